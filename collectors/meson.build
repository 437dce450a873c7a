sources = files(
  'cgroup/collector.c',
  'cgroup/counted.c',
  'cpu.c',
  'process/collector.c',
  'process/opening.c',
  'profile/collector.c',
  'profile/history.c',
  'requests/collector.c',
  'sampler/attribute.c',
  'sampler/block_requests.c',
  'sampler/checks.c',
  'sampler/collector.c',
  'sampler/dimensions.c',
  'sampler/family.c',
  'sampler/pairs.c',
  'sampler/profile.c',
  'sampler/resolve.c',
  'sampler/running.c',
  'sampler/sampler.c',
  'sampler/series.c',
  'sampler/sleepers.c',
  'scheduler/collector.c',
  'uncore.c',
)

if has_bpf
  sources += files('cgroup/bpf_engine.c', 'requests/traffic.c', 'scheduler/waits.c')
else
  sources += files('cgroup/bpf_engine_absent.c')
endif

subdir('linux')
subdir('helper')
subdir('core')

needs = [config_layer, libbpf, libcap, libelf, libpfm, libseccomp, libtraceevent, cc.find_library('m')]
needs += [libdw, libiberty, liblzma]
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
