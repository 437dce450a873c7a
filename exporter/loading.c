#include "exporter/loading.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/core/registry.h"
#include "collectors/linux/host/cpus.h"

// Only reading the file may hang; checking thousands of events may just take long.
#define READ_DEADLINE_NS (5 * NS_PER_SECOND)
#define CHECK_DEADLINE_NS (120 * NS_PER_SECOND)

typedef struct {
    Job job;
    const Options *options;
    const Privileges *privileges;
    Setup *running;
    LoadingCallback *done;
    void *data;

    Setup *setup;
    bool is_same;
    int result;
    Error error;
} Loading;

static int read_config(const Options *options, Setup **setup, Error *error) {
    if (!(*setup = calloc(1, sizeof **setup)))
        return FAIL_NO_MEMORY(error);
    Config *config = &setup_hold(*setup)->config;
    TRY(config_load(config, registry_sections(), options->config_file, error));
    FOR_EACH (flag, options->collector_flags)
        config_set_enabled(config, flag->section, flag->enables);
    return 0;
}

static int check_excluded_cpus(const Options *options, const Config *config, Error *error) {
    CpuSet online;
    if (cpus_read(&options->paths, "online", &online) < 0)
        return 0; // the start says why
    CpuSet counted = cpuset_without(&online, &config->excluded_cpus);
    if (cpuset_count(&counted) > 0)
        return 0;
    return FAIL(error, -EINVAL, "%s: 'exclude_cpus' names every CPU that is online; leave one out",
                options->config_file);
}

static int check_on_host(const Options *options, Setup *setup, Error *error) {
    TRY(check_excluded_cpus(options, &setup->config, error));
    TRY(catalog_load(&setup->catalog, &options->paths, error));
    // The file's own events must be right too, even where -e replaces them.
    TRY(registry_check(&setup->config, &setup->catalog, error));
    if (options->events.count == 0)
        return 0;
    TRY(config_replace_events(&setup->config, &options->events, error));
    return registry_check(&setup->config, &setup->catalog, error);
}

int loading_read(const Options *options, Setup **setup, Error *error) {
    TRY(read_config(options, setup, error));
    return check_on_host(options, *setup, error);
}

static bool prints_alike(const Config *a, const Config *b) {
    CLEANUP(buffer_free) Buffer first = {0};
    CLEANUP(buffer_free) Buffer second = {0};
    return config_print(a, &first) == 0 && config_print(b, &second) == 0 &&
           text_equal(buffer_string(&first), buffer_string(&second));
}

static int check_as_successor(Loading *loading) {
    const Config *config = &loading->setup->config;
    const Config *running = &loading->running->config;
    Error *error = &loading->error;
    TRY(check_on_host(loading->options, loading->setup, error));
    if (config_includes(&config->workloads, "pod") != config_includes(&running->workloads, "pod"))
        return FAIL(error, -EINVAL, "restart required to add 'pod' to 'include', or to remove it");
    loading->is_same = prints_alike(config, running) && loading->setup->catalog.pmus_checksum ==
                                                            loading->running->catalog.pmus_checksum;
    return privileges_check(loading->privileges, running, config, &loading->setup->catalog, error);
}

static void run_reading(Job *job) {
    Loading *loading = (Loading *)job;
    loading->result = read_config(loading->options, &loading->setup, &loading->error);
}

static void run_checks(Job *job) {
    Loading *loading = (Loading *)job;
    loading->result = check_as_successor(loading);
}

static void run_rescan(Job *job) {
    Loading *loading = (Loading *)job;
    Setup *setup = loading->setup;
    loading->result = catalog_load(&setup->catalog, &loading->options->paths, &loading->error)
                          ?: registry_check(&setup->config, &setup->catalog, &loading->error);
}

static void on_late(Job *job) {
    const Loading *loading = (Loading *)job;
    Error error;
    if (job->held_ns)
        error_format(&error, "earlier reloads still hang; restart the exporter");
    else if (job->run == run_reading)
        error_format(&error,
                     "%s: reading it hangs; make it a regular file, on a file system that answers",
                     loading->options->config_file);
    else
        error_format(&error, "checking the config hangs; see that the files which it names, sysfs "
                             "and tracefs answer");
    job_abandon(job);
    loading->done(loading->data, NULL, false, &error);
}

static void finish(Loading *loading) {
    bool is_awaited = !loading->job.is_abandoned;
    if (is_awaited && loading->result < 0)
        loading->done(loading->data, NULL, false, &loading->error);
    else if (is_awaited)
        loading->done(loading->data, loading->setup, loading->is_same, NULL);
    setup_release(&loading->setup);
    setup_release(&loading->running);
    free(loading);
}

static void on_done(Job *job);

static void start(Loading *loading, void (*run)(Job *job), uint64_t timeout_ns) {
    loading->job = (Job){
        .run = run, .done = on_done, .late = on_late, .deadline_ns = monotonic_ns() + timeout_ns};
    if (job_start(&loading->job) == 0)
        return;
    loading->result = FAIL(&loading->error, -ENOMEM, "out of memory, or of threads");
    finish(loading);
}

static void on_done(Job *job) {
    Loading *loading = (Loading *)job;
    if (job->run == run_reading && !job->is_abandoned && loading->result == 0)
        start(loading, run_checks, CHECK_DEADLINE_NS);
    else
        finish(loading);
}

// After a failure it has called `done`.
static Loading *loading_new(const Options *options, Setup *running, LoadingCallback *done,
                            void *data) {
    Loading *loading = malloc(sizeof *loading);
    if (!loading) {
        done(data, NULL, false, &(Error){"out of memory"});
        return NULL;
    }
    *loading =
        (Loading){.options = options, .running = setup_hold(running), .done = done, .data = data};
    return loading;
}

void loading_start(const Options *options, const Privileges *privileges, Setup *running,
                   LoadingCallback *done, void *data) {
    Loading *loading = loading_new(options, running, done, data);
    if (!loading)
        return;
    loading->privileges = privileges;
    start(loading, run_reading, READ_DEADLINE_NS);
}

void loading_rescan(const Options *options, Setup *running, LoadingCallback *done, void *data) {
    Loading *loading = loading_new(options, running, done, data);
    if (!loading)
        return;
    if (!(loading->setup = malloc(sizeof(Setup)))) {
        loading->result = FAIL_NO_MEMORY(&loading->error);
        finish(loading);
        return;
    }
    *loading->setup = (Setup){
        .users = 1, .lender = setup_hold(running->lender ?: running), .config = running->config};
    start(loading, run_rescan, CHECK_DEADLINE_NS);
}
