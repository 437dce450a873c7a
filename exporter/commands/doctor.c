// `doctor`: starts the real collectors, and tells what works, what doesn't, and the remedy.
#include <inttypes.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "collectors/core/workloads/workloads.h"
#include "collectors/linux/events/tables.h"
#include "collectors/linux/host/process_scan.h"
#include "collectors/linux/host/self.h"
#include "collectors/profile/collector.h"
#include "exporter/commands/commands.h"
#include "exporter/commands/doctor_table.h"
#include "exporter/missing.h"
#include "exporter/sandbox/syscall_filter.h"

typedef struct {
    App *app;
    Context *context;
    DoctorTable table;
} Doctor;

#define ROW(doctor, ...) doctor_row(&(doctor)->table, __VA_ARGS__)

static void check_host(Doctor *doctor) {
    struct utsname system = {0};
    uname(&system);
    const CpuModel *cpu = &doctor->app->runner.setup->catalog.cpu;
    ROW(doctor, "host", FINE, "Linux %s, %zu CPUs, %s, %s%s", system.release,
        cpuset_count(&doctor->context->cpus.online), cpu->vendor, cpu->model,
        cpu->is_virtual ? ", virtual" : "");
}

// Whether the config needs any of this shows in the rows of its events.
static void check_privilege(Doctor *doctor) {
    const Context *context = doctor->context;
    PerfSpec dummy = {.attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}};
    PerfTarget any_cpu = {
        .kind = TARGET_CPU, .cpu = cpuset_next(&context->cpus.online, 0), .id = -1};
    CLEANUP(close_fd) int fd = perf_open(&dummy, any_cpu, -1);
    long level = 0;
    file_read_integer(&level, "%s/sys/kernel/perf_event_paranoid", context->paths->procfs);
    ROW(doctor, "paranoid level", fd == -EACCES ? NOTE : FINE,
        "%ld, which %s events per CPU and cgroup", level,
        fd == -EACCES ? "denies this process" : "doesn't keep this process from");
    ROW(doctor, "capabilities", fd == -EACCES || fd == -EPERM ? NOTE : FINE,
        "CAP_PERFMON %s, CAP_BPF %s, CAP_SYS_ADMIN %s",
        self_has_capability(CAP_PERFMON) ? "yes" : "no",
        self_has_capability(CAP_BPF) ? "yes" : "no",
        self_has_capability(CAP_SYS_ADMIN) ? "yes" : "no");
    bool is_blocked = fd == -EPERM || fd == -ENOSYS;
    if (doctor->app->inherited_seccomp)
        ROW(doctor, "seccomp", is_blocked ? NOTE : FINE, "a filter is set, and perf_event_open %s",
            is_blocked ? "is refused" : "passes it");
    else
        ROW(doctor, "seccomp", FINE, "no filter");
}

static void check_pmu(Doctor *doctor) {
    const Catalog *catalog = &doctor->app->runner.setup->catalog;
    CLEANUP(buffer_free) Buffer cores = {0};
    size_t uncore_count = 0;
    FOR_EACH (pmu, catalog->pmus) {
        if (pmu->kind == PMU_CORE)
            buffer_add_item(&cores, pmu->name);
        if (pmu->kind == PMU_UNCORE)
            uncore_count++;
        if (pmu->flaw)
            ROW(doctor, "PMU", NOTE, "%s", pmu->flaw);
    }
    ROW(doctor, "PMU", cores.length > 0 ? FINE : NOTE, "%s, and %zu uncore",
        cores.length > 0 ? buffer_string(&cores) : "none for the cores", uncore_count);
    const SelfCheck *check = &doctor->context->pmu->plan.self_check;
    if (check->outcome == PMU_UNTESTED)
        ROW(doctor, "self-check", NOTE, "not run: 'instructions' can't be counted");
    else
        ROW(doctor, "self-check", check->outcome == PMU_PLAUSIBLE ? FINE : NOTE,
            "%" PRIu64 " instructions counted for a loop of %" PRIu64, check->counted,
            check->expected);
    const MappedGroup *own = &doctor->app->own_cost.group;
    if (own->used_pages)
        ROW(doctor, "user-space reads", FINE, "they agree with read()");
    else if (own->count == 0)
        ROW(doctor, "user-space reads", NOTE, "none without hardware counters; read() serves");
    else
        ROW(doctor, "user-space reads", NOTE,
            "not in use; read() serves. On arm64: sysctl -w kernel.perf_user_access=1");
}

static void check_tables(Doctor *doctor) {
    const Catalog *catalog = &doctor->app->runner.setup->catalog;
    CLEANUP(arena_free) Arena arena = {0};
    const char *model = tables_model(&arena, &catalog->cpu);
    if (catalog->loaded_table)
        ROW(doctor, "event names", FINE, "for %s, from %s", catalog->cpu.id,
            catalog->paths->event_tables);
    else if (model[0])
        ROW(doctor, "event names", FINE, "for %s, built in as %s", catalog->cpu.id, model);
    else
        ROW(doctor, "event names", NOTE,
            "no table of perf's is for the CPU '%s'; give one that is with --path.event-tables",
            catalog->cpu.id);
}

static void check_file_systems(Doctor *doctor) {
    const Catalog *catalog = &doctor->app->runner.setup->catalog;
    const Workloads *workloads = doctor->context->workloads;
    size_t selected = 0;
    if (workloads) {
        const Hierarchy *hierarchy = &workloads->tree.hierarchy;
        FOR_EACH_WORKLOAD (workload, workloads)
            selected++;
        ROW(doctor, "cgroups", selected > 0 ? FINE : NOTE, "v%d at %s, %zu selected%s",
            hierarchy->is_v1 ? 1 : 2, hierarchy->root, selected,
            selected > 0 ? "" : "; see collectors.cgroup.include");
    }
    ROW(doctor, "tracefs", catalog->tracefs_error ? NOTE : FINE, "%s",
        catalog->tracefs_error ? catalog->tracefs_problem.message : catalog->tracefs);
}

// What matches nothing now is no failure, since it may yet come.
static void check_selections(Doctor *doctor) {
    const Config *config = &doctor->app->runner.setup->config;
    const Workloads *workloads = doctor->context->workloads;
    FOR_EACH (pattern, config->workloads.include) {
        bool is_keyword = pattern->text[0] != '/' && !config_is_name_pattern(pattern->text);
        if (workloads && !is_keyword && !workloads_any_match(workloads, pattern))
            ROW(doctor, "include", NOTE, "'%s' selects no cgroup now; check it, and 'exclude'",
                pattern->text);
    }
    CLEANUP(process_scan_free) ProcessScan scan = {.procfs = doctor->context->paths->procfs};
    CLEANUP(cmdlines_free) Cmdlines cmdlines = {.targets = config->targets};
    FOR_EACH (target, config->targets)
        if (process_scan_match(&scan, target, &cmdlines).count == 0)
            ROW(doctor, "target", NOTE, "no process matches '%s' now; it is counted once one does",
                target->name.text);
}

static void check_limits(Doctor *doctor) {
    const Limits *limits = &doctor->context->limits;
    if (limits->kinds[LIMIT_DESCRIPTORS].holding == 0)
        ROW(doctor, "descriptors", FINE, "events take %zu of %zu", limits->event_descriptors_used,
            limits->descriptor_limit);
    struct rlimit locked = {0};
    long per_cpu_kib = 0;
    getrlimit(RLIMIT_MEMLOCK, &locked);
    file_read_integer(&per_cpu_kib, "%s/sys/kernel/perf_event_mlock_kb",
                      doctor->context->paths->procfs);
    if (locked.rlim_cur == RLIM_INFINITY || self_has_capability(CAP_IPC_LOCK))
        ROW(doctor, "locked memory", FINE, "unlimited");
    else
        ROW(doctor, "locked memory", FINE, "%ld KiB per CPU, then %llu KiB in all", per_cpu_kib,
            (unsigned long long)locked.rlim_cur / 1024);
}

// The reason for a fallback is in the list of what is missing.
static void check_bpf(Doctor *doctor, const Instance *cgroups) {
    if (cgroups->fallback.message[0] && text_equal(cgroups->engine, "bpf"))
        ROW(doctor, "BPF", NOTE, "the program is loaded, with the fallback below");
    else if (cgroups->fallback.message[0])
        ROW(doctor, "BPF", NOTE, "not in use, so the events engine serves as the fallback below");
    else if (!text_equal(cgroups->engine, "bpf"))
        ROW(doctor, "BPF", FINE, "not asked for");
    else if (cgroups->is_running && status_any_counts(&cgroups->statuses))
        ROW(doctor, "BPF", FINE, "the program is loaded, and reads counters with their times");
    else if (cgroups->is_running)
        ROW(doctor, "BPF", NOTE, "not tried, since no event can be counted");
}

static void check_stacks(Doctor *doctor) {
    const Profiler *profiler = profiler_of(&doctor->app->runner);
    const char *shortcoming = doctor->app->stacks_shortcoming;
    if (profiler && profiler->stacks->unwinding.socket < 0)
        ROW(doctor, "stacks", FAILURE,
            "the unwinder doesn't run; allow the system calls clone, memfd_create and seccomp");
    else if (profiler)
        ROW(doctor, "stacks", shortcoming ? NOTE : FINE, "%s", shortcoming ?: "the unwinder runs");
}

// What some distributions turn off or forbid, and no event's state would show.
static void check_distribution(Doctor *doctor) {
    const Runner *runner = &doctor->app->runner;
    const char *procfs = doctor->context->paths->procfs;
    char text[256];
    FOR_EACH_INSTANCE (instance, runner)
        if (text_equal(instance->type->section.name, "scheduler") &&
            file_read_value(text, sizeof text, "%s/pressure/memory", procfs) < 0)
            ROW(doctor, "pressure", NOTE,
                "the kernel has no pressure stall information, so some waits for memory go unseen; "
                "boot with psi=1");
    if (!profiler_of(runner))
        return;
    long restriction = 0;
    file_read_integer(&restriction, "%s/sys/kernel/kptr_restrict", procfs);
    if (restriction >= 2)
        ROW(doctor, "kernel symbols", NOTE,
            "hidden, so the kernel's functions are all [kernel]; sysctl -w kernel.kptr_restrict=1");
    if (file_read_value(text, sizeof text, "%s/self/attr/current", procfs) == 0 &&
        strstr(text, ":container_t:"))
        ROW(doctor, "SELinux", NOTE,
            "the type container_t can't read other containers' programs, so their stacks have no "
            "names; run as spc_t");
}

static void check_collectors(Doctor *doctor) {
    CLEANUP(arena_free) Arena arena = {0};
    FOR_EACH_INSTANCE (instance, &doctor->app->runner) {
        const char *name = instance->type->section.name;
        if (text_equal(name, "cgroup"))
            check_bpf(doctor, instance);
        NameList counting = counting_events(instance, &arena);
        if (counting.count > 0)
            ROW(doctor, name, FINE, "counting: %s", names_join(counting, &arena));
    }
    MissingList list = missing_list(&doctor->app->runner, &arena);
    FOR_EACH (entry, list) {
        const Missing *missing = *entry;
        ROW(doctor, names_join(missing->where, &arena), missing->severity, "%s%s%s", missing->state,
            missing->events.count > 0 ? ": " : "", names_join(missing->events, &arena));
        doctor_continue_row(&doctor->table, missing->reason);
    }
    doctor->table.out.failed |= arena.failed;
}

int command_doctor(App *app, UNUSED WordList operands, Error *error) {
    // The table says all that the log would.
    if (app->options->log_level != LEVEL_DEBUG)
        log_mute();
    DoctorTable loads = {0};
    doctor_run_loads(app, &loads);
    CLEANUP(buffer_free) Buffer load_rows = loads.out;
    syscall_filter_load(); // so that it meets what the server would
    int result = app_start(app, error);
    CLEANUP(buffer_free) Buffer exposition = {0};
    if (result == 0)
        app_measure(app, 100 * NS_PER_MS, &exposition);
    log_configure(app->options->log_level, app->options->log_format);
    TRY(result);
    Doctor doctor = {
        .app = app, .context = &app->runner.context, .table = {.has_failure = loads.has_failure}};
    Buffer *out = &doctor.table.out;
    buffer_printf(out, "%-18s %-6s %s\n", "CHECK", "RESULT", "DETAILS");
    check_host(&doctor);
    check_privilege(&doctor);
    check_pmu(&doctor);
    check_tables(&doctor);
    check_file_systems(&doctor);
    check_selections(&doctor);
    check_limits(&doctor);
    check_collectors(&doctor);
    check_stacks(&doctor);
    check_distribution(&doctor);
    buffer_add(out, load_rows.data, load_rows.length);
    out->failed |= load_rows.failed;
    result = command_print(out, error);
    buffer_free(out);
    TRY(result);
    return doctor.table.has_failure ? COMMAND_FAILED : 0;
}
