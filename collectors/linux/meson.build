sources += files(
  'bpf/reasons.c',
  'events/catalog.c',
  'events/event.c',
  'events/field_printer.c',
  'events/fields.c',
  'events/formula.c',
  'events/generic.c',
  'events/names.c',
  'events/parse.c',
  'events/plan.c',
  'events/preset_table.c',
  'events/presets.c',
  'events/probe_point.c',
  'events/table_json.c',
  'events/tables.c',
  'events/terms.c',
  'events/tracepoint.c',
  'host/cpu_model.c',
  'host/cpus.c',
  'host/kernel.c',
  'host/mounts.c',
  'host/process_scan.c',
  'host/processes.c',
  'host/roots.c',
  'host/self.c',
  'perf/cpu_watch.c',
  'perf/group.c',
  'perf/mapped_group.c',
  'perf/page.c',
  'perf/record.c',
  'perf/ring.c',
  'perf/scale.c',
  'perf/self_check.c',
)

# The compiler doesn't report what the assembler embeds, so tables.c includes their checksums.
sources += custom_target(
  input: ['events/tables/amd.txt', 'events/tables/arm.txt', 'events/tables/intel.txt'],
  output: 'table_checksums.h',
  command: ['sh', '-c', 'echo "// $(cat "$@" | cksum)"', 'sh', '@INPUT@'],
  capture: true,
)

# Linked last, so that the tests can put a scripted kernel in its place.
perf_syscalls = files('perf/syscall.c')

sources += files(libpfm.found() ? 'events/vendor_libpfm.c' : 'events/vendor_absent.c')

if has_bpf
  sources += files(
    'bpf/cgroup_map.c',
    'bpf/cgroup_set.c',
    'bpf/counters.c',
    'bpf/object.c',
    'bpf/off_cpu.c',
    'bpf/requests.c',
    'bpf/scheduler.c',
    'bpf/side_records.c',
    'bpf/stalls.c',
    'bpf/sweep.c',
    'bpf/switch_count.c',
  )
  programs = [
    'counters',
    'counters_cast',
    'off_cpu',
    'requests',
    'scheduler',
    'side_records',
    'stalls',
    'sweep',
    'times_trial',
  ]
  foreach name : programs
    # Older verifiers refuse a loop whose end falls through to its start, as clang may lay it out.
    in_order = name == 'side_records' ? ['-mllvm', '-disable-block-placement'] : []
    object = custom_target(
      input: 'bpf' / name + '.bpf.c',
      output: '@BASENAME@.o',
      depfile: '@BASENAME@.d',
      command: [clang, bpf_flags, in_order, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
    # The bytes as an initializer, to embed them in the program.
    sources += custom_target(
      input: object,
      output: name + '.bpf.inc',
      command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed -E "s/[0-9]+/&,/g"', '@INPUT@'],
      capture: true,
    )
  endforeach
else
  sources += files('bpf/off_cpu_absent.c')
endif
