sources = files(
  'config.c',
  'event_list.c',
  'printer.c',
  'reader.c',
  'samplers.c',
  'targets.c',
  'types.c',
  'web.c',
)

needs = [base_layer, libyaml]
config_layer = declare_dependency(
  link_with: static_library(
    'config',
    sources,
    c_args: strict,
    include_directories: includes,
    dependencies: needs,
  ),
  include_directories: includes,
  dependencies: needs,
)
