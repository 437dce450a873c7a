presets: [ipc, cache, branch, llc, tlb, topdown, software]
events:
  - minor-faults
  - [major-faults, alignment-faults]
  - {group: tlb, events: [dTLB-loads, dTLB-load-misses]}
  - {event: "cs:k", name: kernel_switches, help: Switches in the kernel.}
  - {event: "syscalls:sys_enter_write", name: large_writes, filter: "count > 4096"}
  - {event: "instructions:k", name: kernel_work, when: {vendor: intel, model: Xeon}}
  - {event: "instructions:u", name: user_work, when: {vendor: amd}}
  - {event: "cycles:u", name: user_cycles, when: {vendor: arm}}
  - {event: "net:netif_rx", interrupts: true}
  - {event: "uretprobe:/no/such/app:f", name: returns, process: by_file, unsafe: true}
raw: true
exclude_cpus: none
collectors:
  cpu:
    enabled: true
    presets: [software]
    events: [minor-faults, "no:such_tracepoint"]
    cpus: 0-3,8
    per_cpu: true
    read: syscall
  cgroup:
    enabled: true
    presets: [software]
    events: [minor-faults]
    engine: events
    include: [workloads, "/batch/*", namespace=shop-*, pod=web-*, unit=postgresql*, slurm_job=42]
    exclude: ["/user.slice/**", container=POD]
    per_cpu: true
    linger: 1h
    max_cgroups: 100
    max_series: 100000
  uncore:
    enabled: true
    presets: [energy, memory]
    events: []
  process:
    enabled: true
    presets: [software]
    events: [minor-faults]
    targets:
      - {name: by_pid, pid: 4194303}
      - {name: by_file, pid_file: /run/no-such-server.pid}
      - {name: by_comm, comm: e2e_release}
      - {name: by_cmdline, cmdline: 'no-such-java .*api\.jar'}
  sampler:
    enabled: true
  scheduler:
    enabled: true
    histogram: true
    blocked: true
    max_culprits: 5
  profile:
    enabled: true
    retention: 15m
    max_functions: 10
    max_memory: 64MiB
    stack_size: 32KiB
    debug_dirs: [/usr/lib/debug]
samplers:
  - name: on_cpu
    event: cpu-clock
    help: Time on a CPU.
    frequency: 997
    by: [cgroup, cpu, comm, mode]
    max_series: 100
  - name: written
    event: syscalls:sys_enter_write
    period: 1
    filter: fd > 2
    by: [cgroup, field_fd]
    weight: count
    unit: bytes
    histogram: true
    buckets: [512, 4096]
  - {name: runtime, event: "sched:sched_stat_runtime", task: pid, weight: runtime, unit: ns}
  - {name: micros, event: "syscalls:sys_enter_write", weight: count, unit: us}
  - {name: items, event: "syscalls:sys_enter_write", weight: count, unit: count}
  - name: calls
    since: syscalls:sys_enter_write
    since_filter: count == 100
    event: syscalls:sys_exit_write
    by: [cgroup, process, syscall, errno, text_count]
    histogram: true
    buckets: [500ns, 100us, 1ms, 1s, 1m, 1h]
  - name: disk
    since: block:block_rq_issue
    event: block:block_rq_complete
    key: [dev, sector]
    histogram: true
    buckets: [0.0001, 0.001, 0.01, 0.1]
  - name: packets
    event: net:netif_rx
    interrupts: true
    weight: len
    unit: bytes
    histogram: true
    buckets: [64B, 1kB, 4KiB, 1MB, 4MiB, 1GB, 4GiB]
  - {name: faults, event: page-faults, frequency: 49, stacks: true}
  - {name: returned, event: "uretprobe:/no/such/app:g", process: by_file, unsafe: true}
