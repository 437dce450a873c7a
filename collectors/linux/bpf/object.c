#include "collectors/linux/bpf/object.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/linux/host/self.h"

enum { MAX_RUN_TRIES = 100, RUN_PAUSE_MICROSECONDS = 100 };

// Why the verifier last refused a program that this thread loaded.
static _Thread_local char refusal[160];

// The verifier's log ends with the reason, and then its statistics.
static void keep_refusal(const char *log) {
    const char *end = strstr(log, "\nprocessed ");
    if (!end)
        return;
    const char *newline = memrchr(log, '\n', (size_t)(end - log));
    const char *line = newline ? newline + 1 : log;
    if (line == log) // only libbpf's heading
        snprintf(refusal, sizeof refusal, "it gives no reason");
    else
        snprintf(refusal, sizeof refusal, "%.*s", (int)(end - line), line);
}

static int log_libbpf(enum libbpf_print_level level, const char *format, va_list arguments) {
    char *message = NULL;
    if (level != LIBBPF_WARN || vasprintf(&message, format, arguments) < 0)
        return 0;
    keep_refusal(message);
    log_debug("%s", message);
    free(message);
    return 0;
}

static bool is_locked_down(void) {
    char modes[128];
    return file_read_value(modes, sizeof modes, "/sys/kernel/security/lockdown") == 0 &&
           strstr(modes, "[confidentiality]");
}

// Before Linux 5.11 maps count as locked memory, and too many of them give EPERM. A map without
// entries gives EINVAL if the call isn't blocked.
static bool lacks_locked_memory(void) {
    CLEANUP(close_fd) int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 0, NULL);
    struct rlimit limit;
    return fd == -EINVAL && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
           limit.rlim_cur != RLIM_INFINITY;
}

int object_explain(int code, Error *error) {
    bool is_capable = self_has_capability(CAP_SYS_ADMIN) ||
                      (self_has_capability(CAP_BPF) && self_has_capability(CAP_PERFMON));
    if ((code == -EPERM || code == -EACCES) && !is_capable)
        return FAIL(error, code,
                    "BPF is not permitted; grant CAP_BPF beside CAP_PERFMON (setcap "
                    "cap_perfmon,cap_bpf=ep on the program, AmbientCapabilities= in a systemd "
                    "unit, --cap-add BPF for a container)");
    if (code == -ENOMEM || code == -EMFILE)
        return FAIL(error, code, "can't load BPF programs: %s; raise the limit", strerror(-code));
    if (is_locked_down() || strstr(refusal, "bpf_probe_read"))
        return FAIL(error, code,
                    "the kernel's lockdown keeps BPF from reading kernel memory; boot with "
                    "lockdown=integrity in place of lockdown=confidentiality");
    if (code == -EPERM && !refusal[0] && lacks_locked_memory())
        return FAIL(error, code,
                    "the kernel refuses memory for BPF; before Linux 5.11, lift the limit on "
                    "locked memory (ulimit -l unlimited, LimitMEMLOCK=infinity)");
    if ((code == -EPERM && !refusal[0]) || code == -ENOSYS)
        return FAIL(error, code,
                    "the system call bpf is blocked or missing; allow it in the seccomp profile or "
                    "the unit's SystemCallFilter=, on a kernel with CONFIG_BPF_SYSCALL");
    return FAIL(error, code,
                "the kernel refuses the BPF program (%s); use another kernel: Linux 5.10 or later, "
                "with CONFIG_DEBUG_INFO_BTF",
                refusal[0] ? refusal : strerror(-code));
}

// libbpf does it with its first map, on the kernels that need it.
void bpf_lift_memory_limit(void) {
    int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 1, NULL);
    close_fd(&fd);
}

int object_open(BpfObject *object, const unsigned char *bytes, size_t size, Error *error) {
    refusal[0] = '\0';
    libbpf_set_print(log_libbpf);
    object->libbpf = bpf_object__open_mem(bytes, size, NULL);
    // The bytes are our own, so only memory can be lacking, whichever error libelf makes of it.
    return object->libbpf ? 0 : FAIL_NO_MEMORY(error);
}

int object_configure(const BpfObject *object, const ProgramSettings *settings, Error *error) {
    int result =
        bpf_map__set_initial_value(object_map(object, ".rodata"), settings, sizeof *settings);
    return result < 0 ? object_explain(result, error) : 0;
}

static int attach_programs(BpfObject *object) {
    struct bpf_program *program = NULL;
    bpf_object__for_each_program (program, object->libbpf) {
        if (bpf_program__expected_attach_type(program) != BPF_TRACE_RAW_TP ||
            !bpf_program__autoload(program) || !bpf_program__autoattach(program))
            continue;
        struct bpf_link *link = bpf_program__attach(program);
        if (!link)
            return last_error();
        object->links[object->link_count++] = link;
    }
    return 0;
}

int object_load(BpfObject *object, Error *error) {
    int result = bpf_object__load(object->libbpf);
    // libbpf has read and freed the kernel's BTF, which is as large as all the rest of our memory.
    malloc_trim(0);
    if (result == 0)
        result = attach_programs(object);
    return result < 0 ? object_explain(result, error) : 0;
}

void object_close(BpfObject *object) {
    while (object->link_count > 0)
        bpf_link__destroy(object->links[--object->link_count]);
    bpf_object__close(object->libbpf);
    object->libbpf = NULL;
}

struct bpf_map *object_map(const BpfObject *object, const char *name) {
    return bpf_object__find_map_by_name(object->libbpf, name);
}

void object_leave_out(const BpfObject *object, const char *program_name) {
    bpf_program__set_autoload(bpf_object__find_program_by_name(object->libbpf, program_name),
                              false);
}

int object_program(const BpfObject *object, const char *name) {
    return bpf_program__fd(bpf_object__find_program_by_name(object->libbpf, name));
}

int object_iterate(const BpfObject *object, const char *program_name) {
    CLEANUP(close_fd)
    int link_fd = bpf_link_create(object_program(object, program_name), 0, BPF_TRACE_ITER, NULL);
    TRY(link_fd);
    CLEANUP(close_fd) int fd = bpf_iter_create(link_fd);
    TRY(fd);
    // The programs write nothing, so a read ends only at the end, or after a million entries.
    while (read(fd, &(char){0}, 1) < 0)
        if (errno != EAGAIN)
            return last_error();
    return 0;
}

int object_run_on(int program_fd, int cpu, uint64_t first_argument, uint64_t second_argument) {
    uint64_t arguments[] = {first_argument, second_argument};
    LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = arguments, .ctx_size_in = sizeof arguments,
                .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = (uint32_t)cpu);
    for (int tries = 0; tries < MAX_RUN_TRIES; tries++) {
        TRY(bpf_prog_test_run_opts(program_fd, &options));
        if (options.retval != TRY_AGAIN)
            return 0;
        usleep(RUN_PAUSE_MICROSECONDS);
    }
    return -EBUSY;
}

int object_run_here(int program_fd, uint64_t argument) {
    LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = &argument, .ctx_size_in = sizeof argument);
    return bpf_prog_test_run_opts(program_fd, &options);
}
