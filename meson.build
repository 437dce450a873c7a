project(
  'perf_event_exporter',
  'c',
  version: '0.3.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DEXPORTER_VERSION="@0@"'.format(meson.project_version()),
  '-DSANITIZED=@0@'.format((get_option('b_sanitize') != 'none').to_int()),
  language: 'c',
)

# For the product alone; `./dev lint` turns them into errors.
strict = ['-Wconversion', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla']
includes = include_directories('.')


libbpf = dependency('libbpf', version: '>= 1.1', required: get_option('libbpf'))
libcap = dependency('libcap')
libcrypt = dependency('libxcrypt')
libdw = dependency('libdw')
libelf = dependency('libelf')
libgnutls = dependency('gnutls')
libiberty = cc.find_library('iberty', has_headers: 'libiberty/demangle.h')
libisal = dependency('libisal')
liblzma = dependency('liblzma')
libmicrohttpd = dependency('libmicrohttpd', version: '>= 0.9.75')
libpfm = cc.find_library('pfm', has_headers: 'perfmon/pfmlib.h', required: get_option('libpfm'))
libpcre2 = dependency('libpcre2-8')
libseccomp = dependency('libseccomp')
libsystemd = dependency('libsystemd', required: get_option('libsystemd'))
libtraceevent = dependency('libtraceevent')
libunistring = cc.find_library('unistring', has_headers: 'unistr.h')
libyajl = dependency('yajl', version: '>= 2')
libyaml = dependency('yaml-0.1')
threads = dependency('threads')

clang = find_program('clang', native: true, required: get_option('libbpf'))
has_bpf = libbpf.found() and clang.found()
add_project_arguments('-DHAVE_BPF=@0@'.format(has_bpf.to_int()), language: 'c')
bpf_flags = [
  ['-target', 'bpf', '-mcpu=v3', '-O2', '-g', '-Wall', '-Wconversion'],
  ['-I' + meson.project_source_root(), '-fdebug-prefix-map=' + meson.project_source_root() + '='],
  ['-idirafter', '/usr/include/@0@-linux-gnu'.format(build_machine.cpu_family())],
  get_option('werror') ? '-Werror' : [],
]

subdir('base')
subdir('config')
subdir('collectors')
subdir('exporter')

exporter = executable(
  'perf_event_exporter',
  main_source,
  perf_syscalls,
  c_args: strict,
  dependencies: exporter_layer,
  install: true,
)

executable(
  'generate_table',
  'collectors/linux/events/tables/generate.c',
  c_args: strict,
  dependencies: collectors_layer,
)

subdir('deploy')
subdir('tests')
