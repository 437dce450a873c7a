sources = files(
  'bounds.c',
  'cgroup/cgroup.c',
  'cgroup/events_engine.c',
  'counting/counters.c',
  'counting/export.c',
  'counting/probe.c',
  'counting/site.c',
  'counting/tally.c',
  'cpu.c',
  'cpu_watch.c',
  'events/event.c',
  'events/generic.c',
  'events/names.c',
  'events/plan.c',
  'events/presets.c',
  'host/cgroup_tree.c',
  'host/cpus.c',
  'host/mounts.c',
  'host/selection.c',
  'host/self.c',
  'labels.c',
  'metrics.c',
  'perf/group.c',
  'perf/scale.c',
  'refusal.c',
  'registry.c',
  'status.c',
  'workloads.c',
)

# Linked last, so that the tests can put a scripted kernel in its place.
perf_syscalls = files('perf/syscall.c')

needs = [config_layer, libcap]
collectors_layer = declare_dependency(
  link_with: static_library(
    'collectors',
    sources,
    c_args: strict,
    include_directories: includes,
    dependencies: needs,
  ),
  include_directories: includes,
  dependencies: needs,
)
