#include "collectors/linux/host/self.h"

#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

// Not the code, in which a debugger or a probe may have set breakpoints.
static int drop_segments(struct dl_phdr_info *object, UNUSED size_t size, UNUSED void *data) {
    uintptr_t page = (uintptr_t)getpagesize();
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        uintptr_t first = roundup(start, page);
        uintptr_t end = (start + segment->p_filesz) / page * page;
        if (segment->p_type == PT_LOAD && segment->p_flags == PF_R && first < end)
            madvise((void *)first, end - first, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
    }
    return 0;
}

void self_drop_read_only_data(void) {
    dl_iterate_phdr(drop_segments, NULL);
}

size_t self_open_descriptors(void) {
    // Since Linux 6.2 the directory's size is the count, which saves listing thousands of entries.
    struct stat status;
    if (stat("/proc/self/fd", &status) == 0 && status.st_size > 0)
        return (size_t)status.st_size;
    CLEANUP(close_dir) DIR *dir = opendir("/proc/self/fd");
    size_t count = 0;
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        if (entry->d_name[0] != '.')
            count++;
    return count > 0 ? count - 1 : 0;
}

int self_avoid_cpus(const CpuSet *unwanted) {
    static CpuSet at_start;
    if (cpuset_count(&at_start) == 0 &&
        sched_getaffinity(0, sizeof at_start, (cpu_set_t *)&at_start) < 0)
        return last_error();
    CpuSet wanted = cpuset_without(&at_start, unwanted);
    // The caller first, so that the threads which it starts inherit the set.
    if (sched_setaffinity(0, sizeof wanted, (cpu_set_t *)&wanted) < 0)
        return last_error();
    CLEANUP(close_dir) DIR *dir = opendir("/proc/self/task");
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        if (entry->d_name[0] != '.')
            sched_setaffinity((pid_t)strtol(entry->d_name, NULL, 10), sizeof wanted,
                              (cpu_set_t *)&wanted);
    return dir ? 0 : last_error();
}

// The raw calls, since libcap's own allocate, and a failure would pass for holding nothing.
static struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};

Capabilities self_capabilities(void) {
    struct __user_cap_data_struct sets[2] = {0};
    capget(&header, sets);
    return sets[0].effective | (Capabilities)sets[1].effective << 32;
}

int self_use_capabilities(Capabilities wanted, bool for_good) {
    for (int number = 0; for_good && number < cap_max_bits(); number++)
        if (!(wanted & CAPABILITY(number)) && self_has_capability(CAP_SETPCAP))
            cap_drop_bound(number);
    struct __user_cap_data_struct sets[2] = {0};
    if (capget(&header, sets) < 0)
        return last_error();
    for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
        sets[i].effective = sets[i].permitted & (uint32_t)(wanted >> 32 * i);
        if (for_good)
            sets[i] = (struct __user_cap_data_struct){.effective = sets[i].effective,
                                                      .permitted = sets[i].effective};
    }
    return capset(&header, sets) < 0 ? last_error() : 0;
}

// The kernel gives its first namespaces fixed inode numbers.
bool self_in_host_namespace(const char *kind) {
    bool is_pid = text_equal(kind, "pid");
    struct stat status;
    return stat(is_pid ? "/proc/self/ns/pid" : "/proc/self/ns/cgroup", &status) < 0 ||
           status.st_ino == (is_pid ? 0xEFFFFFFC : 0xEFFFFFFB);
}
