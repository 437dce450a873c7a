# How long do a container's tasks sleep, block on I/O, and wait for a CPU?
# Needs tracefs, the host's pid namespace and `sysctl -w kernel.sched_schedstats=1`.
#   histogram_quantile(0.99, rate(perf_sampled_wait_seconds_bucket[5m]))
samplers:
  - {name: sleep, event: "sched:sched_stat_sleep", histogram: true}
  - {name: blocked, event: "sched:sched_stat_blocked", histogram: true}
  - name: wait
    event: sched:sched_stat_wait
    filter: delay > 10000
    histogram: true
    buckets: [100us, 1ms, 10ms, 100ms]
