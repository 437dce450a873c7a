# How large are the block requests, by kind (R, W, WS, ...)? Needs tracefs.
# A request counts for the task that made it, which for write-back is a kernel thread. This one
# goes by command, for the whole machine.
#
# Cost: each request on the machine takes about 3 µs longer. `./dev bench examples` measures this.
samplers:
  - name: block_request
    event: block:block_rq_issue
    weight: bytes
    histogram: true
    buckets: [4KiB, 16KiB, 64KiB, 256KiB, 1MiB]
    by: [comm, field_rwbs]
