sources = files(
  'bounds.c',
  'cgroup/cgroup.c',
  'cgroup/events_engine.c',
  'counting/counters.c',
  'counting/export.c',
  'counting/probe.c',
  'counting/read_method.c',
  'counting/readers.c',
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
  'host/kernel.c',
  'host/mounts.c',
  'host/selection.c',
  'host/self.c',
  'host/uevents.c',
  'labels.c',
  'metrics.c',
  'own_cost.c',
  'perf/group.c',
  'perf/mapped_group.c',
  'perf/page.c',
  'perf/scale.c',
  'perf/self_check.c',
  'refusal.c',
  'registry.c',
  'status.c',
  'workloads.c',
)

# Linked last, so that the tests can put a scripted kernel in its place.
perf_syscalls = files('perf/registers.c', 'perf/syscall.c')

needs = [config_layer, libcap, dependency('threads')]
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
