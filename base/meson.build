sources = files(
  'arena.c',
  'buffer.c',
  'clock.c',
  'closing.c',
  'cpuset.c',
  'dict.c',
  'error.c',
  'file.c',
  'job.c',
  'json.c',
  'log.c',
  'loop.c',
  'memory_limit.c',
  'nearest.c',
  'passing.c',
  'regex.c',
  'table.c',
  'text.c',
)

needs = [libpcre2, libunistring, libyajl, threads]
base_layer = declare_dependency(
  link_with: static_library(
    'base',
    sources,
    c_args: strict,
    include_directories: includes,
    dependencies: needs,
  ),
  include_directories: includes,
  dependencies: needs,
)
