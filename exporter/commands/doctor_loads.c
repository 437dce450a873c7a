// `doctor`'s proof: short loads of known size, counted on this machine's PMU.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/presets.h"
#include "collectors/linux/host/mounts.h"
#include "exporter/commands/doctor_table.h"
#include "exporter/missing.h"

// `doctor`'s load of known size in a cgroup of its own, as the real collector counts it under each
// engine. The cgroup exists only meanwhile.

enum { INSTRUCTIONS = 100000000, FAULTS = 10000, PAGES_AT_ONCE = 100 };

// In memory that the children share.
typedef struct {
    const Options *options;
    const CpuSet *excluded_cpus;
    char name[64];
    char directory[PATH_MAX];
    const char *engine;
    bool has_pmu;

    bool was_measured;
    LoadCount comparison;
    Error obstacle;
} Experiment;

// A sanitizer's own pages would add faults.
__attribute__((no_sanitize("address", "thread"))) static bool cause_faults(void) {
    size_t page = (size_t)getpagesize();
    volatile char *memory = mmap(NULL, PAGES_AT_ONCE * page, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise((void *)memory, PAGES_AT_ONCE * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < FAULTS; i++) {
        if (i % PAGES_AT_ONCE == 0)
            madvise((void *)memory, PAGES_AT_ONCE * page, MADV_DONTNEED);
        memory[i % PAGES_AT_ONCE * page] = 1;
    }
    return true;
}

// Waits for a byte at the gate.
static bool run_load(const Experiment *experiment, int gate) {
    char path[PATH_MAX];
    char byte = 0;
    path_format(path, "%s/cgroup.procs", experiment->directory);
    CLEANUP(close_fd) int members = open(path, O_WRONLY | O_CLOEXEC);
    if (read(gate, &byte, 1) != 1 || write(members, "0", 1) != 1)
        return false;
    if (!experiment->has_pmu)
        return cause_faults();
    run_known_loop(INSTRUCTIONS / 2);
    return true;
}

static int write_config(const Experiment *experiment, char path[PATH_MAX]) {
    CLEANUP(buffer_free) Buffer excluded = {0};
    cpuset_format(experiment->excluded_cpus, &excluded);
    int fd = memfd_create("config", MFD_CLOEXEC);
    if (fd < 0)
        return last_error();
    dprintf(fd,
            "presets: []\nevents: [{event: '%s', name: load}]\ncollectors:\n"
            "  cgroup: {enabled: true, engine: %s, include: [/%s]}\n"
            "  cpu: {enabled: false}\n  uncore: {enabled: false}\n",
            experiment->has_pmu ? "instructions:u" : "page-faults", experiment->engine,
            experiment->name);
    if (excluded.length > 0)
        dprintf(fd, "exclude_cpus: '%s'\n", buffer_string(&excluded));
    return path_format(path, "/proc/self/fd/%d", fd);
}

// Over the kinds of core. False if no series is served.
static bool sum_family(const App *app, const char *name, double *sum) {
    const Family *family = store_family(&app->runner.context.store, name);
    bool is_served = false;
    if (!family)
        return false;
    FOR_EACH_SERVED (series, family) {
        *sum += series_value(series);
        is_served = true;
    }
    return is_served;
}

static int explain_absence(const App *app, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    MissingList list = missing_list(&app->runner, &arena);
    FOR_EACH (missing, list)
        if (!(*missing)->still_counts)
            return FAIL(error, -ENODATA, "%s", (*missing)->reason);
    return FAIL(error, -ENODATA, "the cgroup wasn't counted; try --log.level=debug");
}

static int measure(Experiment *experiment, pid_t load, int gate, Error *error) {
    static App app;
    static Options options;
    static char config_file[PATH_MAX];
    if (write_config(experiment, config_file) < 0)
        return FAIL(error, -EIO, "can't write a config to memory");
    options = (Options){.config_file = config_file, .paths = experiment->options->paths};
    TRY(app_configure(&app, &options, error));
    TRY(app_start(&app, error));
    int status = 0;
    if (write(gate, "", 1) != 1 || waitpid(load, &status, 0) < 0 || status != 0)
        return FAIL(error, -EPERM, "can't move a process into %s", experiment->directory);
    CLEANUP(buffer_free) Buffer exposition = {0};
    app_measure(&app, 0, &exposition);

    LoadCount *comparison = &experiment->comparison;
    if (!sum_family(&app, "perf_cgroup_load", &comparison->measured))
        return explain_absence(&app, error);
    double enabled = 0;
    double running = 0;
    sum_family(&app, "perf_cgroup_time_enabled_seconds", &enabled);
    sum_family(&app, "perf_cgroup_time_running_seconds", &running);
    comparison->is_scaled = running < 0.999 * enabled;
    return 0;
}

// In a child, whose end closes all that it has opened.
static void run_experiment(Experiment *experiment) {
    int gate[2];
    pid_t load = pipe2(gate, O_CLOEXEC) < 0 ? -1 : fork();
    if (load < 0)
        return;
    if (load == 0) {
        close(gate[1]);
        _exit(!run_load(experiment, gate[0]));
    }
    experiment->was_measured = measure(experiment, load, gate[1], &experiment->obstacle) == 0;
    close(gate[1]);
    waitpid(load, NULL, 0);
}

static void check_engine(Experiment *experiment, const char *engine, DoctorTable *table) {
    experiment->engine = engine;
    experiment->was_measured = false;
    experiment->comparison = experiment->has_pmu
                                 ? (LoadCount){.what = "instructions", .expected = INSTRUCTIONS}
                                 : (LoadCount){.what = "page faults", .expected = FAULTS};
    error_format(&experiment->obstacle, "a process for it couldn't start, or died");
    pid_t child = fork();
    if (child == 0) {
        run_experiment(experiment);
        _exit(0);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
    char check[32];
    snprintf(check, sizeof check, "cgroup by %s", engine);
    if (experiment->was_measured)
        doctor_compare(table, check, experiment->comparison);
    else
        doctor_row(table, check, NOTE, "not run: %s", experiment->obstacle.message);
}

static int make_cgroup(Experiment *experiment, Error *error) {
    Hierarchy hierarchy;
    TRY(mounts_find_hierarchy(&experiment->options->paths, &hierarchy, error));
    snprintf(experiment->name, sizeof experiment->name, "perf_event_exporter-doctor-%d", getpid());
    int result = path_format(experiment->directory, "%s/%s", hierarchy.root, experiment->name);
    if (result == 0 && mkdir(experiment->directory, 0755) < 0)
        result = last_error();
    if (result < 0)
        return FAIL(error, result,
                    "can't make a cgroup for it in %s: %s; that takes root, and a writable mount",
                    hierarchy.root, strerror(-result));
    return 0;
}

// Counts instructions, or without a PMU page faults. It forks, so there must be no threads yet.
static void doctor_count_cgroup(const App *app, bool has_pmu, DoctorTable *table) {
    Experiment *experiment =
        mmap(NULL, sizeof *experiment, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (experiment == MAP_FAILED) {
        table->out.failed = true;
        return;
    }
    *experiment = (Experiment){.options = app->options,
                               .excluded_cpus = &app->setup->config.excluded_cpus,
                               .has_pmu = has_pmu};
    // Signals wait, so that the cgroup is never left behind.
    sigset_t stopping;
    sigset_t before;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGHUP);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    sigprocmask(SIG_BLOCK, &stopping, &before);
    if (make_cgroup(experiment, &experiment->obstacle) == 0) {
        check_engine(experiment, "bpf", table);
        check_engine(experiment, "events", table);
        rmdir(experiment->directory);
    } else {
        doctor_row(table, "known cgroup", NOTE, "not run: %s", experiment->obstacle.message);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    munmap(experiment, sizeof *experiment);
}

enum {
    ROUNDS = 10000000, // of the known loop: two instructions each, of which one is a branch
    COPIES = 16,       // more than most PMUs have counters
};
// Enough for each copy to have two turns, where the kernel rotates them only every 10 ms.
#define TURNS_NS (400 * NS_PER_MS)

typedef struct {
    Arena arena;
    const Catalog *catalog;
    PerfTarget thread; // our own, on the CPU that it is pinned to
    DoctorTable *table;
} Bench;

static const Encoding *encoding_here(const Bench *bench, const Event *event) {
    FOR_EACH (encoding, event->encodings)
        if (!encoding->pmu || cpuset_has(&encoding->pmu->cpus, bench->thread.cpu))
            return encoding;
    return NULL;
}

// In user mode alone, interrupts add nothing.
static PerfSpec user_mode_spec(const Encoding *encoding) {
    PerfSpec spec = encoding->spec;
    spec.attr.exclude_kernel = spec.attr.exclude_hv = 1;
    return spec;
}

static int find_spec(Bench *bench, const char *name, PerfSpec *spec) {
    EventList events = {0};
    TRY(event_parse(&bench->arena, bench->catalog, (Word){name, ""}, &events, &(Error){""}));
    const Encoding *encoding = encoding_here(bench, events.items);
    if (!encoding)
        return -ENOENT;
    *spec = user_mode_spec(encoding);
    return 0;
}

static double scaled(Reading reading) {
    Total total = {0};
    total_add(&total, reading, true);
    return total.scaled;
}

// -EBUSY if the group didn't get on the PMU.
static int count_loop(const Bench *bench, const PerfSpec *specs, size_t count, Reading *spent) {
    int fds[GROUP_MAX_EVENTS];
    Reading before[GROUP_MAX_EVENTS];
    TRY(perf_group_open(specs, count, bench->thread, fds));
    int result = perf_group_read(fds, count, before);
    run_known_loop(ROUNDS);
    result = result ?: perf_group_read(fds, count, spent);
    perf_group_close(fds, count);
    TRY(result);
    for (size_t i = 0; i < count; i++)
        spent[i] = reading_since(before[i], spent[i]);
    return spent[0].running_ns > 0 ? 0 : -EBUSY;
}

static void note_not_run(Bench *bench, const char *check, int code) {
    const char *cause = "this machine can't count it";
    if (code == -EBUSY)
        cause = "other programs hold the counters";
    else if (code == -EACCES || code == -EPERM)
        cause = "this process may not count";
    doctor_row(bench->table, check, NOTE, "not run: %s", cause);
}

static int check_event(Bench *bench, const char *check, const char *name, double per_round) {
    PerfSpec spec;
    Reading spent = {0};
    int result = find_spec(bench, name, &spec) ?: count_loop(bench, &spec, 1, &spent);
    if (result < 0)
        note_not_run(bench, check, result);
    else
        doctor_compare(bench->table, check,
                       (LoadCount){.what = name,
                                   .expected = per_round * ROUNDS,
                                   .measured = scaled(spent),
                                   .is_scaled = reading_is_partial(spent)});
    return result;
}

// Gives the copy that is furthest off.
static int count_copies(const int *fds, LoadCount *worst) {
    Reading before[COPIES];
    for (size_t i = 0; i < COPIES; i++)
        TRY(perf_group_read(&fds[i], 1, &before[i]));
    uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + TURNS_NS;
    for (; clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns; worst->expected += 2 * ROUNDS)
        run_known_loop(ROUNDS);
    double furthest = -1;
    for (size_t i = 0; i < COPIES; i++) {
        Reading spent;
        TRY(perf_group_read(&fds[i], 1, &spent));
        spent = reading_since(before[i], spent);
        if (spent.running_ns == 0)
            return -EBUSY;
        worst->is_scaled |= reading_is_partial(spent);
        double distance = MAX(scaled(spent) - worst->expected, worst->expected - scaled(spent));
        if (distance > furthest) {
            furthest = distance;
            worst->measured = scaled(spent);
        }
    }
    return 0;
}

static void check_multiplexing(Bench *bench, const PerfSpec *instructions) {
    int fds[COPIES];
    size_t opened = 0;
    int result = 0;
    for (; opened < COPIES && result == 0; opened++)
        result = perf_group_open(instructions, 1, bench->thread, &fds[opened]);
    LoadCount worst = {.what = "instructions in the worst of 16 events that took turns"};
    result = result ?: count_copies(fds, &worst);
    perf_group_close(fds, opened);
    if (result < 0)
        note_not_run(bench, "multiplexing", result);
    else if (!worst.is_scaled)
        doctor_row(bench->table, "multiplexing", NOTE, "not run: all %d events fit at once",
                   COPIES);
    else
        doctor_compare(bench->table, "multiplexing", worst);
}

// -ENOTSUP unless the pages served.
static int count_both_ways(MappedGroup *group, LoadCount *comparison) {
    Reading by_page[2];
    Reading by_call[2];
    group->trust = PAGES_TRUSTED; // or a disagreement would make it fall back to read()
    for (size_t i = 0; i < 2; i++) {
        run_known_loop(ROUNDS);
        TRY(mapped_group_read(group, &by_page[i]));
        if (!group->used_pages)
            return -ENOTSUP;
        TRY(perf_group_read(group->fds, 1, &by_call[i]));
    }
    comparison->expected = (double)reading_since(by_call[0], by_call[1]).count;
    comparison->measured = (double)reading_since(by_page[0], by_page[1]).count;
    return comparison->expected > 0 ? 0 : -ENOTSUP;
}

static void check_user_space_reads(Bench *bench, PerfSpec instructions) {
    LoadCount comparison = {.what = "instructions, as read() has it"};
    mapped_group_request_access(&instructions.attr);
    CLEANUP(close_fd) int fd = -1;
    CLEANUP(mapped_group_close) MappedGroup group = {0};
    if (perf_group_open(&instructions, 1, bench->thread, &fd) == 0)
        mapped_group_open(&group, &fd, 1);
    if (!mapped_group_is_offered(&group) || count_both_ways(&group, &comparison) < 0)
        doctor_row(bench->table, "rdpmc and read()", NOTE,
                   "not run: the kernel allows no user-space reads now");
    else if (comparison.measured == 0) // the exporter notices that, and uses read()
        doctor_row(bench->table, "rdpmc and read()", NOTE, "rdpmc reads 0, so read() serves");
    else
        doctor_compare(bench->table, "rdpmc and read()", comparison);
}

// Where one part is what the others leave, their sum proves little. So the work that was retired is
// checked too: a core may fuse the loop's two instructions into one operation.
static void judge_topdown(Bench *bench, const Preset *preset, const Formulas *formulas,
                          const double *values) {
    LoadCount parts = {.what = "slots in all the parts",
                       .expected = values[formulas_find(formulas, "slots")],
                       .is_scaled = true};
    for (const PresetEvent *part = preset->events + 1; part->name; part++)
        if (formulas_find(formulas, part->name) >= 0)
            parts.measured += MAX(values[formulas_find(formulas, part->name)], 0);
    doctor_compare(bench->table, "top-down parts", parts);
    double retired = values[formulas_find(formulas, "topdown_retiring")];
    double nearest = MIN(MAX(retired, ROUNDS), 2 * ROUNDS);
    doctor_compare(bench->table, "top-down retiring",
                   (LoadCount){.what = "slots, at 1 to 2 a round",
                               .expected = nearest,
                               .measured = retired,
                               .is_scaled = true});
}

static void check_topdown(Bench *bench) {
    PresetRequest request = {
        .catalog = bench->catalog, .preset = presets_find("topdown"), .origin = ""};
    EventList events = {0};
    if (preset_resolve(&bench->arena, request, &events, &(Error){""}) < 0 || bench->arena.failed)
        return;
    PerfSpec specs[RECIPE_MAX_EVENTS];
    size_t count = 0;
    const Formulas *formulas = NULL;
    FOR_EACH (event, events) {
        const Encoding *encoding = encoding_here(bench, event);
        if (encoding && event->is_input && count < RECIPE_MAX_EVENTS)
            specs[count++] = user_mode_spec(encoding);
        else if (encoding)
            formulas = encoding->formulas;
    }
    if (!formulas) {
        doctor_row(bench->table, "top-down parts", NOTE, "not run: %s",
                   events.items[0].reason ?: request.preset->needs);
        return;
    }
    Reading spent[RECIPE_MAX_EVENTS] = {0};
    int result = count_loop(bench, specs, count, spent);
    if (result < 0) {
        note_not_run(bench, "top-down parts", result);
        return;
    }
    double values[FORMULA_MAX_VALUES] = {0};
    for (size_t i = 0; i < count; i++)
        values[i] = scaled(spent[i]);
    formulas_run(formulas, values);
    judge_topdown(bench, request.preset, formulas, values);
}

static void run_all(Bench *bench, const App *app) {
    PerfSpec instructions;
    bool has_pmu = check_event(bench, "known instructions", "instructions", 2) == 0 &&
                   find_spec(bench, "instructions", &instructions) == 0;
    if (has_pmu) {
        check_event(bench, "known branches", "branches", 1);
        check_multiplexing(bench, &instructions);
        check_user_space_reads(bench, instructions);
        check_topdown(bench);
    }
    doctor_count_cgroup(app, has_pmu, bench->table);
}

void doctor_run_loads(const App *app, DoctorTable *table) {
    CpuSet allowed = {0};
    sched_getaffinity(0, sizeof allowed, (cpu_set_t *)&allowed);
    CpuSet usable = cpuset_without(&allowed, &app->setup->config.excluded_cpus);
    int cpu = cpuset_next(&usable, 0);
    CpuSet only = {0};
    cpuset_add(&only, MAX(cpu, 0));
    if (cpu < 0 || sched_setaffinity(0, sizeof only, (cpu_set_t *)&only) < 0) {
        doctor_row(table, "known loads", NOTE,
                   "not run: this process can't pin itself to a CPU outside exclude_cpus");
        return;
    }
    Bench bench = {.arena = {0},
                   .catalog = &app->setup->catalog,
                   .thread = {TARGET_THREAD, cpu, 0},
                   .table = table};
    run_all(&bench, app);
    table->out.failed |= bench.arena.failed;
    arena_free(&bench.arena);
    sched_setaffinity(0, sizeof allowed, (cpu_set_t *)&allowed);
}
