# Which system calls fail in each container, and with what? Needs tracefs.
#   topk(10, rate(perf_sampled_failed_syscalls_total[5m]))
#
# Cost: every system call on the machine takes about 220 ns longer, and one that passes the filter
# 710 ns, also outside the selected cgroups.
# A cheap call takes 160 ns without it. `./dev bench examples` measures this.
samplers:
  - name: failed_syscalls
    event: raw_syscalls:sys_exit
    # The kernel drops successes; EAGAIN (11), which only says that a socket is empty; and calls
    # that it restarts by itself after a signal (512 and up).
    filter: ret < 0 && ret != -11 && ret > -512
    by: [cgroup, syscall, errno]
    max_series: 5000
