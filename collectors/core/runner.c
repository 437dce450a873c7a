#include "collectors/core/runner.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/linux/perf/cpu_watch.h"

#define REFRESH_NS NS_PER_SECOND
#define WAIT_NS (3 * NS_PER_SECOND)

Instance *runner_instance_from(const Runner *runner, size_t index) {
    for (; index < registry_collectors().count; index++)
        if (runner->instances[index])
            return runner->instances[index];
    return NULL;
}

static CollectorMask bit_of(const Instance *instance) {
    return 1U << instance->index;
}

#define FOR_EACH_RUNNING(instance, runner, wanted)                                                 \
    FOR_EACH_INSTANCE (instance, runner)                                                           \
        if (instance->is_running && bit_of(instance) & (wanted))

static bool any_uses_workloads(const Runner *runner, CollectorMask wanted) {
    FOR_EACH_INSTANCE (instance, runner)
        if (bit_of(instance) & wanted && instance_uses_workloads(instance))
            return true;
    return false;
}

static Workloads *workloads_for(const Runner *runner, CollectorMask wanted) {
    return any_uses_workloads(runner, wanted) ? runner->context.workloads : NULL;
}

static void log_statuses(Runner *runner) {
    StatusBoard *boards[MAX_COLLECTORS];
    size_t count = 0;
    FOR_EACH_INSTANCE (instance, runner)
        boards[count++] = &instance->statuses;
    status_log_changes((StatusBoards){boards, count});
}

static void refresh_collectors(Runner *runner, CollectorMask wanted, bool for_scrape) {
    FOR_EACH_RUNNING (instance, runner, wanted)
        if (instance->type->refresh)
            instance->type->refresh(instance, for_scrape);
}

void runner_follow_cpus(Runner *runner, bool thoroughly) {
    CpuWatch *cpus = &runner->context.cpus;
    if (!runner->setup || runner->is_catalog_lent)
        return;
    uint64_t version = cpus->version;
    cpu_watch_update(cpus, thoroughly);
    if (runner->catalog_cpus_version != cpus->version)
        catalog_reload_cpus(&runner->setup->catalog);
    runner->catalog_cpus_version = cpus->version;
    if (cpus->version == version)
        return;
    refresh_collectors(runner, ALL_COLLECTORS, false);
    CLEANUP(buffer_free) Buffer list = {0};
    cpuset_format(&cpus->online, &list);
    log_info("counting on CPUs %s after a change", buffer_string(&list));
}

static void move_off_excluded_cpus(const Runner *runner) {
    int result = self_avoid_cpus(&runner->context.cpus.excluded);
    if (result < 0)
        log_warn("can't keep the exporter's own threads off exclude_cpus: %s; let it run on "
                 "another CPU (taskset, CPUAffinity=, its cpuset)",
                 result == -EINVAL ? "it may run on no other" : strerror(-result));
}

void runner_exclude_cpus(Runner *runner, const CpuSet *excluded) {
    if (cpuset_equal(excluded, &runner->context.cpus.excluded))
        return;
    runner->context.cpus.excluded = *excluded;
    move_off_excluded_cpus(runner);
    runner_follow_cpus(runner, false);
}

// glibc keeps the pages of small blocks unless it is asked.
static void expire(Runner *runner) {
    Store *store = &runner->context.store;
    runner->most_series = MAX(runner->most_series, store->series_by_key.count);
    if (runner->setup)
        store_expire(store, runner->setup->config.workloads.linger_ns);
    if (store->series_by_key.count >= runner->most_series - runner->most_series / 8)
        return;
    runner->most_series = store->series_by_key.count;
    table_shrink(&store->series_by_key);
    malloc_trim(0);
}

static void on_tick(void *data) {
    Runner *runner = data;
    runner_follow_cpus(runner, false);
    refresh_collectors(runner, ALL_COLLECTORS, false);
    expire(runner);
    log_statuses(runner);
    runner->tick.due_ns = monotonic_ns() + REFRESH_NS;
}

static void on_uevent(void *data) {
    Runner *runner = data;
    if (uevents_mention_cpu(runner->uevents.fd))
        runner_follow_cpus(runner, true);
}

static void catch_up(Runner *runner, CollectorMask wanted) {
    runner_follow_cpus(runner, true);
    Workloads *workloads = workloads_for(runner, wanted);
    if (workloads)
        workloads_update(workloads, true);
    uint64_t version = workloads ? workloads->version : 0;
    refresh_collectors(runner, wanted, true);
    // A collector may have announced cgroups, which need their names.
    if (workloads && workloads->version != version)
        workloads_update(workloads, true);
}

static bool is_busy(const Runner *runner, CollectorMask wanted) {
    FOR_EACH_RUNNING (instance, runner, wanted)
        if (instance->type->is_busy && instance->type->is_busy(instance))
            return true;
    const Workloads *workloads = workloads_for(runner, wanted);
    return workloads && workloads_are_busy(workloads);
}

static void read_collectors(Runner *runner, CollectorMask wanted) {
    FOR_EACH_RUNNING (instance, runner, wanted) {
        uint64_t start_ns = monotonic_ns();
        runner->results[instance->index] = instance->type->read(instance);
        runner->durations_ns[instance->index] = monotonic_ns() - start_ns;
    }
    Workloads *workloads = workloads_for(runner, wanted);
    if (workloads)
        workloads_take_late_names(workloads);
}

// A job that was running when the wait began may have looked too early. So it first waits for
// those, then catches up, and then waits for the jobs that this starts.
static void advance(Runner *runner, Waiter *waiter) {
    bool is_patient = monotonic_ns() < waiter->deadline_ns;
    while (waiter->done && !(is_patient && is_busy(runner, waiter->wanted))) {
        if (!waiter->has_caught_up) {
            waiter->has_caught_up = true;
            catch_up(runner, waiter->wanted);
            continue;
        }
        if (waiter == &runner->reading)
            read_collectors(runner, waiter->wanted);
        expire(runner);
        log_statuses(runner);
        Waiter ended = *waiter;
        waiter->done = NULL;
        ended.done(ended.data);
        return;
    }
    if (waiter->done)
        runner->progress.due_ns = MIN(runner->progress.due_ns ?: UINT64_MAX, waiter->deadline_ns);
}

static void on_progress(void *data) {
    Runner *runner = data;
    advance(runner, &runner->settling);
    advance(runner, &runner->reading);
}

void runner_read(Runner *runner, CollectorMask wanted, void (*done)(void *data), void *data) {
    runner->reading = (Waiter){
        .done = done, .data = data, .wanted = wanted, .deadline_ns = monotonic_ns() + WAIT_NS};
    advance(runner, &runner->reading);
}

void runner_settle(Runner *runner, void (*done)(void *data), void *data) {
    refresh_collectors(runner, ALL_COLLECTORS, false);
    runner->settling = (Waiter){.done = done,
                                .data = data,
                                .wanted = ALL_COLLECTORS,
                                .has_caught_up = true,
                                .deadline_ns = monotonic_ns() + WAIT_NS};
    advance(runner, &runner->settling);
}

void runner_note_delivery(Runner *runner, CollectorMask delivered) {
    uint64_t now_ns = monotonic_ns();
    const Dict *families = &runner->context.store.families;
    for (Family *family = dict_oldest(families); family; family = dict_next(family))
        if (family->collector & delivered && !family->is_withheld)
            family->delivered_ns = now_ns;
}

int runner_open(Runner *runner, const HostPaths *paths, const CpuSet *excluded_cpus, Loop *loop,
                Error *error) {
    *runner = (Runner){
        .context = {.paths = paths,
                    .loop = loop,
                    .pmu = &runner->pmu,
                    .records = &runner->records,
                    .targets = &runner->targets,
                    .stacks = &runner->stacks},
        .tick = {.fd = -1, .due_ns = monotonic_ns() + REFRESH_NS, .fire = on_tick, .data = runner},
        .uevents = {.fd = uevents_open(), .fire = on_uevent, .data = runner},
        .progress = {.fd = -1, .fire = on_progress, .data = runner}};
    store_init(&runner->context.store);
    loop_add(loop, &runner->tick);
    loop_add(loop, &runner->uevents);
    loop_add(loop, &runner->progress);
    int result = jobs_open(loop, &runner->progress);
    if (result < 0)
        return FAIL(error, result, "can't start the workers: %s", strerror(-result));
    limits_raise_descriptors();
    TRY(cpu_watch_open(&runner->context.cpus, paths, excluded_cpus, error));
    if (cpuset_count(excluded_cpus) > 0)
        move_off_excluded_cpus(runner);
    runner->catalog_cpus_version = runner->context.cpus.version;
    limits_init(&runner->context.limits);
    pmu_owner_init(&runner->pmu, &runner->context.limits);
    stacks_open(&runner->stacks, &runner->context);
    process_targets_open(&runner->targets, &runner->context);
    return records_open(&runner->records, &runner->context, error);
}

void runner_close(Runner *runner) {
    Context *context = &runner->context;
    if (!context->loop)
        return;
    loop_remove(context->loop, &runner->tick);
    loop_remove(context->loop, &runner->uevents);
    loop_remove(context->loop, &runner->progress);
    close_fd(&runner->uevents.fd);
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        instance_close(runner->instances[i]);
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        instance_release(&runner->instances[i]);
    stacks_close(&runner->stacks);
    process_targets_close(&runner->targets);
    records_close(&runner->records);
    workloads_close(context->workloads);
    setup_release(&runner->setup);
    store_free(&context->store);
    pmu_owner_free(&runner->pmu);
    cpu_watch_close(&context->cpus);
}

void runner_describe_method(Store *facts, const char *name, const char *engine, const char *read) {
    static const FamilySpec info = {"perf_event_exporter_collector_info", METRIC_GAUGE,
                                    .help =
                                        "How the collector attaches its events and reads them."};
    store_put(facts, &info, LABELS({"collector", name}, {"engine", engine}, {"read", read}), 1);
}

static void describe_instance(const Runner *runner, size_t index, Store *facts) {
    static const FamilySpec success = {"perf_event_exporter_scrape_collector_success", METRIC_GAUGE,
                                       .help =
                                           "Whether the collector delivered all that it should."};
    static const FamilySpec duration = {"perf_event_exporter_scrape_collector_duration_seconds",
                                        METRIC_GAUGE, "seconds",
                                        .help = "How long the collector took."};
    static const FamilySpec read_errors = {"perf_event_exporter_read_errors", METRIC_COUNTER,
                                           .help = "Reads of an event group that failed."};
    static const EventStatus closed_tree = {
        .event = "cgroup_tree", .group = "cgroups", .state = STATE_DENIED};
    const Instance *instance = runner->instances[index];
    const char *name = instance->type->section.name;
    bool misses_cgroups = instance->is_running && instance_uses_workloads(instance) &&
                          workloads_closed_path(runner->context.workloads);
    bool succeeded = instance->is_running && runner->results[index] == 0 && !misses_cgroups &&
                     !status_all_refused(&instance->statuses);

    LabelList labels = LABELS({"collector", name});
    store_put(facts, &duration, labels, ns_to_seconds(runner->durations_ns[index]));
    store_put(facts, &success, labels, succeeded);
    store_put(facts, &read_errors, labels,
              (double)(runner->earlier_read_errors[index] + instance->read_errors));
    runner_describe_method(facts, name, instance->engine, instance->read);
    FOR_EACH (status, instance->statuses.entries)
        status_describe(*status, name, facts);
    status_describe_presets(&instance->statuses, facts);
    if (misses_cgroups)
        status_describe(&closed_tree, name, facts);
}

void runner_describe(const Runner *runner, CollectorMask wanted, Store *facts) {
    static const FamilySpec pmu_info = {
        "perf_pmu_info", METRIC_GAUGE,
        .help = "The PMUs of this host, and the CPU that they belong to."};
    FOR_EACH_INSTANCE (instance, runner)
        if (bit_of(instance) & wanted)
            describe_instance(runner, instance->index, facts);
    const Catalog *catalog = &runner->setup->catalog;
    const CpuModel *cpu = &catalog->cpu;
    FOR_EACH (pmu, catalog->pmus)
        if (catalog_is_first_instance(catalog, pmu))
            store_put(facts, &pmu_info,
                      LABELS({"pmu", pmu->family}, {"vendor", cpu->vendor}, {"model", cpu->model},
                             {"virtual", cpu->is_virtual ? "true" : "false"}),
                      1);
    limits_describe(&runner->context.limits, facts);
}

bool runner_has_failures(const Runner *runner) {
    FOR_EACH_INSTANCE (instance, runner) {
        if (!instance->is_running)
            return true;
        FOR_EACH (status, instance->statuses.entries)
            if (status_severity(*status) == FAILURE)
                return true;
    }
    return false;
}

bool runner_is_ready(const Runner *runner) {
    if (!any_uses_workloads(runner, ALL_COLLECTORS) ||
        !config_includes(&runner->setup->config.workloads, "pod"))
        return true;
    return runner->context.workloads && workloads_are_in_sight(runner->context.workloads);
}

Instance *runner_instance(const Runner *runner, const Collector *type) {
    FOR_EACH_INSTANCE (instance, runner)
        if (instance->type == type)
            return instance;
    return NULL;
}

int runner_find(const Runner *runner, const char *name, CollectorMask *bit, Error *error) {
    CLEANUP(buffer_free) Buffer names = {0};
    FOR_EACH_INSTANCE (instance, runner) {
        if (text_equal(instance->type->section.name, name)) {
            *bit = bit_of(instance);
            return 0;
        }
        buffer_add_item(&names, instance->type->section.name);
    }
    return FAIL(error, -ENOENT, "no collector '%.64s' is enabled; these are: %s", name,
                buffer_string(&names));
}
