# How long do PostgreSQL's queries wait for locks? To the scheduler such a waiter looks idle.
#   rate(perf_sampled_lock_wait_seconds_sum[5m])    sessions that are waiting, on average
#   histogram_quantile(0.99, rate(perf_sampled_lock_wait_seconds_bucket[5m]))
# A wait shows when it ends. The path is looked up in the server's own root, so it may run in a
# container. It takes a server built with --enable-dtrace, as Debian's is, the host's pid namespace,
# CAP_SYS_PTRACE, and on recent kernels CAP_SYS_ADMIN; see docs/probes.md.
#
# Cost: each wait takes two probe hits, about 3 µs of CPU; a query that doesn't wait pays nothing.
# `./dev bench probes` measures the hits.
collectors:
  process:
    enabled: false # the target only says where the server is
    targets: [{name: db, comm: postgres}]
samplers:
  - name: lock_wait
    since: usdt:/usr/lib/postgresql/15/bin/postgres:postgresql:lock__wait__start
    event: usdt:/usr/lib/postgresql/15/bin/postgres:postgresql:lock__wait__done
    process: db
    histogram: true
    buckets: [1ms, 10ms, 100ms, 1s, 10s]
