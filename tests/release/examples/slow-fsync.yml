# How long do each container's fsync and fdatasync take, and do they fail? Needs tracefs.
#   histogram_quantile(0.99, sum by (pod, le) (rate(perf_sampled_fsync_seconds_bucket[5m])))
#
# Cost: each of these calls takes about 1.2 µs longer, and every other system call on the machine
# 130 ns, also outside the selected cgroups.
# A cheap call takes 160 ns without it. `./dev bench examples` measures this.
samplers:
  - &fsync
    name: fsync
    since: syscalls:sys_enter_fsync
    event: syscalls:sys_exit_fsync
    by: [cgroup, errno]
    histogram: true
    buckets: [100us, 1ms, 5ms, 20ms, 100ms, 1s, 10s]
  - <<: *fsync
    name: fdatasync
    since: syscalls:sys_enter_fdatasync
    event: syscalls:sys_exit_fdatasync
