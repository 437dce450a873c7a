cmocka = dependency('cmocka', required: get_option('tests'))
libcurl = dependency('libcurl', required: get_option('tests'))
libseccomp = dependency('libseccomp', required: get_option('tests'))
if not (cmocka.found() and libcurl.found() and libseccomp.found())
  subdir_done()
endif

test_arguments = [
  '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  '-DHAVE_LIBPFM=@0@'.format(libpfm.found().to_int()),
  '-DIS_X86=@0@'.format((host_machine.cpu_family() == 'x86_64').to_int()),
  '-DSANITIZED=@0@'.format((get_option('b_sanitize') != 'none').to_int()),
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
    'support/process.c',
    'support/prometheus.c',
    'support/test.c',
    perf_syscalls,
    c_args: test_arguments,
    dependencies: [exporter_layer, cmocka, libcurl],
  ),
  compile_args: test_arguments,
  include_directories: '.',
  dependencies: [exporter_layer, cmocka, libcurl],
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
    'workload',
    'support/workload.c',
    include_directories: includes,
    dependencies: threads,
    override_options: unsanitized,
  ),
  executable('deny', 'support/deny.c', dependencies: libseccomp, override_options: unsanitized),
]

foreach name : ['base', 'formats', 'identity', 'page', 'ring', 'scale', 'selection']
  test(name, executable('unit_' + name, 'unit' / name + '.c', dependencies: support), suite: 'unit')
endforeach

# One at a time, since they measure the machine.
e2e = [
  'config',
  'counts',
  'doctor',
  'events',
  'http',
  'judges',
  'lifecycle',
  'machines',
  'names',
  'pod',
  'process',
  'rdpmc',
  'refusals',
  'sampling',
  'scripted',
]
alone = {'suite': 'e2e', 'depends': programs, 'is_parallel': false, 'timeout': 300}
foreach name : e2e + (has_bpf ? ['bpf', 'scheduler'] : [])
  program = executable('e2e_' + name, 'e2e' / name + '.c', dependencies: support)
  test(name, program, kwargs: alone)
  if has_bpf and name in ['counts', 'lifecycle', 'pod']
    test(name + '_bpf', program, env: {'TEST_ENGINE': 'bpf'}, kwargs: alone)
  endif
endforeach

# These run in the emulated guest alone: ./dev test vm
foreach name : ['hardware', 'sleeps', 'system']
  executable('vm_' + name, 'vm' / name + '.c', dependencies: support)
endforeach
