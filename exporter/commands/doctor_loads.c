#include "exporter/commands/doctor_loads.h"

#include <sched.h>

#include "base/clock.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/presets.h"
#include "exporter/commands/doctor_cgroup.h"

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
        doctor_compare(
            bench->table, check,
            (Comparison){name, per_round * ROUNDS, scaled(spent), reading_is_partial(spent)});
    return result;
}

// Gives the copy that is furthest off.
static int count_copies(const int *fds, Comparison *worst) {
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
    Comparison worst = {.what = "instructions in the worst of 16 events that took turns"};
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
static int count_both_ways(MappedGroup *group, Comparison *comparison) {
    Reading by_page[2];
    Reading by_call[2];
    group->verdict = PAGES_TRUSTED; // or a disagreement would make it fall back to read()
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
    Comparison comparison = {.what = "instructions, as read() has it"};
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
    Comparison parts = {"slots in all the parts", values[formulas_find(formulas, "slots")], 0,
                        true};
    for (const PresetEvent *part = preset->events + 1; part->name; part++)
        if (formulas_find(formulas, part->name) >= 0)
            parts.measured += MAX(values[formulas_find(formulas, part->name)], 0);
    doctor_compare(bench->table, "top-down parts", parts);
    double retired = values[formulas_find(formulas, "topdown_retiring")];
    double nearest = MIN(MAX(retired, ROUNDS), 2 * ROUNDS);
    doctor_compare(bench->table, "top-down retiring",
                   (Comparison){"slots, at 1 to 2 a round", nearest, retired, true});
}

static void check_topdown(Bench *bench) {
    PresetRequest request = {bench->catalog, presets_find("topdown"), "", false};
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
    Bench bench = {{0}, &app->setup->catalog, {TARGET_THREAD, cpu, 0}, table};
    run_all(&bench, app);
    table->out.failed |= bench.arena.failed;
    arena_free(&bench.arena);
    sched_setaffinity(0, sizeof allowed, (cpu_set_t *)&allowed);
}
