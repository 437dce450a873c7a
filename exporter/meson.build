sources = files(
  'app.c',
  'commands/check_config.c',
  'commands/doctor.c',
  'commands/doctor_loads.c',
  'commands/doctor_table.c',
  'commands/explain.c',
  'commands/list.c',
  'commands/once.c',
  'commands/once_launcher.c',
  'commands/once_progress.c',
  'commands/once_report.c',
  'commands/once_table.c',
  'commands/print.c',
  'commands/ready.c',
  'commands/serve.c',
  'commands/why.c',
  'formats/folded.c',
  'formats/formats.c',
  'formats/gzip.c',
  'formats/pprof.c',
  'formats/protobuf.c',
  'formats/text.c',
  'http/admission.c',
  'http/answer.c',
  'http/clients.c',
  'http/handshake.c',
  'http/listen.c',
  'http/message.c',
  'http/negotiate.c',
  'http/origin.c',
  'http/policy.c',
  'http/server.c',
  'http/tls.c',
  'missing.c',
  'options.c',
  'profiles.c',
  'readiness.c',
  'reloads.c',
  'routes.c',
  'sandbox/keeper.c',
  'sandbox/privileges.c',
  'sandbox/syscall_filter.c',
  'scrapes.c',
  'why.c',
)
subdir('diagnosis')
subdir('pages')
sources += files(libsystemd.found() ? 'systemd.c' : 'systemd_absent.c')
main_source = files('main.c')

needs = [collectors_layer, libcrypt, libgnutls, libisal, libmicrohttpd, libseccomp]
needs += libsystemd.partial_dependency(compile_args: true) # loaded at run time
exporter_layer = declare_dependency(
  link_with: static_library(
    'exporter',
    sources,
    c_args: strict,
    include_directories: includes,
    dependencies: needs,
  ),
  include_directories: includes,
  dependencies: needs,
)
