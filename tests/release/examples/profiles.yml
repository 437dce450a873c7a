# Which function? CPU time and blocked time for each workload, and where its page faults come from.
# Whole stacks are at /debug/pprof/profile, /debug/pprof/off_cpu and /debug/pprof/faults.
collectors:
  profile: {enabled: true}
samplers:
  - {name: faults, event: page-faults, frequency: 49, stacks: true, by: [cgroup, function]}
