# Which system calls does each container make? field_id is the number of the call.
# One call in 101 is sampled, and weighs 101. Needs tracefs.
#
# Cost: every system call on the machine takes about 220 ns longer, also outside the selected cgroups.
# A cheap call takes 160 ns without it. `./dev bench examples` measures this.
samplers:
  - name: syscalls
    event: raw_syscalls:sys_enter
    period: 101
    by: [cgroup, syscall, field_id]
    max_series: 5000
