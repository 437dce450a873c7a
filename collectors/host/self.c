#include "host/self.h"

#include <sys/capability.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "base/text.h"

size_t self_open_descriptors(void) {
    // Since Linux 6.2 the directory's size is the count, which saves listing thousands of entries.
    struct stat status;
    if (stat("/proc/self/fd", &status) == 0 && status.st_size > 0)
        return (size_t)status.st_size;
    CLEANUP(close_dir) DIR *dir = opendir("/proc/self/fd");
    size_t count = 0;
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        count += entry->d_name[0] != '.';
    return count > 0 ? count - 1 : 0;
}

bool self_has_capability(int capability) {
    cap_flag_value_t held = CAP_CLEAR;
    cap_t capabilities = cap_get_proc();
    if (capabilities)
        cap_get_flag(capabilities, capability, CAP_EFFECTIVE, &held);
    cap_free(capabilities);
    return held == CAP_SET;
}

void self_raise_capabilities(void) {
    cap_t capabilities = cap_get_proc();
    if (capabilities && cap_fill(capabilities, CAP_EFFECTIVE, CAP_PERMITTED) == 0)
        cap_set_proc(capabilities);
    cap_free(capabilities);
}

// The kernel gives its first namespaces fixed inode numbers.
bool self_in_host_namespace(const char *kind) {
    bool is_pid = text_equal(kind, "pid");
    struct stat status;
    return stat(is_pid ? "/proc/self/ns/pid" : "/proc/self/ns/cgroup", &status) < 0 ||
           status.st_ino == (is_pid ? 0xEFFFFFFC : 0xEFFFFFFB);
}
