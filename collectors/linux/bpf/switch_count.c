#include "collectors/linux/bpf/switch_count.h"

#include <bpf/bpf.h>
#include <fcntl.h>

static _Atomic int kept_fd = -1;

void switch_count_offer(int program_fd) {
    LIBBPF_OPTS(bpf_test_run_opts, options);
    if (kept_fd < 0 && bpf_prog_test_run_opts(program_fd, &options) == 0 && options.retval != 0)
        kept_fd = fcntl(program_fd, F_DUPFD_CLOEXEC, 0);
}

bool switch_count_read(int cpu, uint32_t *count) {
    LIBBPF_OPTS(bpf_test_run_opts, options, .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = (uint32_t)cpu);
    if (kept_fd < 0 || bpf_prog_test_run_opts(kept_fd, &options) < 0)
        return false;
    *count = options.retval;
    return true;
}
