# Which container makes many system calls, large writes or processes? Needs tracefs.
#
# Cost: every system call on the machine takes about 270 ns longer, also outside the selected cgroups.
# A cheap call takes 160 ns without it. `./dev bench examples` measures this.
presets: [software]
events:
  - {event: "raw_syscalls:sys_enter", name: syscalls}
  - {event: "syscalls:sys_enter_write", name: large_writes, filter: "count >= 65536"}
  - "sched:sched_process_e*"
