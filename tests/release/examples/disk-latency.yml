# How long does each disk take over each container's requests? text_dev is the disk's major and
# minor number, as in lsblk. Needs tracefs.
#   histogram_quantile(0.99, sum by (pod, text_dev, le) (rate(perf_sampled_disk_seconds_bucket[5m])))
#
# Cost: each request on the machine takes about 5 µs longer, also outside the selected cgroups. System
# calls without block I/O cost no more. `./dev bench examples` measures this.
samplers:
  - name: disk
    since: block:block_rq_issue
    event: block:block_rq_complete
    key: [dev, sector]
    by: [cgroup, text_dev]
    histogram: true
    buckets: [100us, 500us, 2ms, 10ms, 50ms, 250ms, 1s]
