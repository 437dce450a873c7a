cmocka = dependency('cmocka', required: get_option('tests'))
libcurl = dependency('libcurl', required: get_option('tests'))
if not (cmocka.found() and libcurl.found() )
  subdir_done()
endif

test_arguments = [
  '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  '-DHAVE_LIBPFM=@0@'.format(libpfm.found().to_int()),
  '-DIS_X86=@0@'.format((host_machine.cpu_family() == 'x86_64').to_int()),
  ]
support = declare_dependency(
  link_with: static_library(
    'support',
    'support/cgroups.c',
    'support/exporter.c',
    'support/exposition.c',
    'support/http.c',
    'support/judges.c',
    'support/machine.c',
    'support/made_up.c',
    'support/process.c',
    'support/prometheus.c',
    'support/test.c',
    perf_syscalls,
    c_args: test_arguments,
    dependencies: [exporter_layer, cmocka, libcurl],
  ),
  compile_args: test_arguments,
  include_directories: '.',
  dependencies: [exporter_layer, cmocka, libcurl, cc.find_library('m')],
)

unsanitized = ['b_sanitize=none']
programs = [
  exporter,
  executable(
    'perf_event_exporter_scripted',
    main_source,
    'support/scripted_kernel.c',
    dependencies: exporter_layer,
  ),
  executable(
    'perf_event_exporter_failing_malloc',
    main_source,
    perf_syscalls,
    'support/failing_malloc.c',
    dependencies: exporter_layer,
    link_args: get_option('b_sanitize') == 'none' ? [] : '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc',
  ),
  executable(
    'workload',
    'support/workload.c',
    include_directories: includes,
    dependencies: threads,
    override_options: unsanitized,
  ),
  executable(
    'blocker',
    'support/blocker.c',
    include_directories: includes,
    dependencies: threads,
    override_options: unsanitized,
  ),
  executable('probed', 'support/probed.c', include_directories: includes, override_options: unsanitized),
  executable(
    'probed_static',
    'support/probed.c',
    include_directories: includes,
    link_args: '-static',
    override_options: unsanitized + 'b_pie=false',
  ),
  executable('disk_user', 'support/disk_user.c', include_directories: includes, override_options: unsanitized),
  executable('deny', 'support/deny.c', dependencies: libseccomp, override_options: unsanitized),
]

foreach name, flag : {'profiled': '-fomit-frame-pointer', 'profiled_with_frame_pointers': '-fno-omit-frame-pointer'}
  programs += executable(
    name,
    'support/profiled.c',
    c_args: flag,
    link_args: '-Wl,-z,lazy',
    include_directories: includes,
    dependencies: threads,
    override_options: unsanitized + 'optimization=2',
  )
endforeach

units = ['base', 'catalog', 'diagnosis', 'field_printer', 'formats', 'identity', 'job', 'layers', 'merge', 'page', 'pprof', 'regex', 'ring', 'scale', 'selection', 'slowness', 'stalls', 'store', 'top_series', 'timeline']
foreach name : units
  test(name, executable('unit_' + name, 'unit' / name + '.c', dependencies: support), suite: 'unit', timeout: 300)
endforeach

# The slowest come first.
together = ['exhaustion', 'docs', 'web', 'http', 'probes', 'sampling', 'release', 'names']
together += has_bpf ? ['bpf', 'model', 'limits', 'collectors', 'requests'] : []
together += ['judges', 'events', 'lifecycle', 'profiles']
together += ['hung_files', 'sharing', 'endurance', 'reload', 'process', 'log', 'since', 'config', 'presets', 'interrupts']
together += ['totals', 'sample_labels', 'quirks', 'hints', 'machines', 'event_names', 'refusals', 'excluded_cpus']
together += ['once', 'once_table', 'runtimes', 'continuity', 'confinement', 'rdpmc', 'scripted', 'mounts', 'why']
# These hold a CPU at real-time priority, or compare times that such a neighbour would disturb.
alone = ['counts', 'doctor', 'ordering', 'pages', 'pod', 'stacks'] + (has_bpf ? ['blocked', 'culprits', 'scheduler'] : [])
foreach name : together + alone
  program = executable('e2e_' + name, 'e2e' / name + '.c', dependencies: support)
  options = {'suite': 'e2e', 'depends': programs, 'is_parallel': name in together, 'timeout': 300}
  test(name, program, kwargs: options)
  if has_bpf and name in ['continuity', 'counts', 'excluded_cpus', 'lifecycle', 'pod']
    test(name + '_bpf', program, env: {'TEST_ENGINE': 'bpf'}, kwargs: options)
  elif has_bpf and name == 'presets'
    test(name + '_bpf', program, env: {'TEST_ENGINE': 'bpf', 'TEST_FILTER': 'each_cgroup_*'}, kwargs: options)
  endif
endforeach

replay = executable('fuzz_replay', 'fuzz/replay.c', 'fuzz/hotspot.c', 'fuzz/node.c', 'fuzz/python.c', 'fuzz/stacks.c', 'fuzz/targets.c', dependencies: support)
test('corpus', replay, suite: 'unit')
if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  executable('fuzzer', 'fuzz/main.c', 'fuzz/hotspot.c', 'fuzz/node.c', 'fuzz/python.c', 'fuzz/stacks.c', 'fuzz/targets.c', dependencies: support, link_args: '-fsanitize=fuzzer')
endif

# ./dev test probes
executable('e2e_probes_slow', 'e2e/probes_slow.c', dependencies: support)

# ./dev test profiles
foreach name : ['profiles_files', 'profiles_native', 'profiles_programs', 'profiles_sleeps']
  executable('e2e_' + name, 'e2e' / name + '.c', dependencies: support)
endforeach

# ./dev test drills
executable('e2e_memory_and_disk', 'e2e/memory_and_disk.c', dependencies: support)
executable('simulation', 'drills/simulation.c', dependencies: support)
executable('bank', 'drills/bank.c', c_args: '-fno-optimize-sibling-calls', dependencies: threads, override_options: unsanitized + 'optimization=2')

# These run in the emulated guest alone: ./dev test vm
foreach name : ['hardware', 'kernel', 'kprobes', 'memory', 'native', 'python', 'sleeps', 'system', 'writeback']
  executable('vm_' + name, 'vm' / name + '.c', dependencies: support)
endforeach
go = find_program('go', required: false)
if meson.is_cross_build() and host_machine.cpu_family() == 'aarch64' and go.found()
  foreach name : ['growing', 'three']
    custom_target(
      input: 'support' / name + '.go',
      output: name + '_go',
      command: [go, 'build', '-o', '@OUTPUT@', '@INPUT@'],
      env: {'GOARCH': 'arm64', 'GOCACHE': meson.project_build_root() / 'go-cache'},
      build_by_default: true,
    )
  endforeach
endif
