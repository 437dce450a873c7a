#include "exporter/reloads.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/core/registry.h"

#define PMUS_INTERVAL_NS (2 * NS_PER_SECOND)
// Only reading the file may hang; checking thousands of events may just take long.
#define READ_DEADLINE_NS (5 * NS_PER_SECOND)
#define CHECK_DEADLINE_NS (120 * NS_PER_SECOND)

// A new setup while workers make it. One that hangs is abandoned, and may end much later.
typedef struct {
    Job job;
    Reloads *reloads; // for the loop alone
    const Options *options;
    const Privileges *privileges;
    Setup *running;

    Setup *setup;
    bool is_same; // as the running one
    int result;
    Error error;
} Loading;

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
    TRY(app_check_config(loading->options, loading->setup, error));
    if (config_includes(&config->workloads, "pod") != config_includes(&running->workloads, "pod"))
        return FAIL(error, -EINVAL, "restart required to add 'pod' to 'include', or to remove it");
    loading->is_same = prints_alike(config, running) && loading->setup->catalog.pmus_checksum ==
                                                            loading->running->catalog.pmus_checksum;
    return privileges_check(loading->privileges, running, config, &loading->setup->catalog, error);
}

static void run_reading(Job *job) {
    Loading *loading = (Loading *)job;
    loading->result = app_read_config(loading->options, &loading->setup, &loading->error);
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

// After a failure all goes on as before.
static void end_reload(void *data, const Error *failure) {
    Reloads *reloads = data;
    if (!reloads->is_rescan)
        reloads->app->last_reload_failed = failure != NULL;
    if (reloads->is_rescan && failure)
        log_warn("the host's PMUs have changed, but the events stay as they were: %s",
                 failure->message);
    else if (reloads->is_rescan)
        log_info("the host's PMUs have changed, and the events were resolved again");
    else if (failure)
        log_error("can't reload, so the old config stays: %s", failure->message);
    else
        log_info("reloaded the config");
    while (!TAILQ_EMPTY(&reloads->served))
        http_answer(TAILQ_FIRST(&reloads->served), failure ? 500 : 200,
                    failure ? failure->message : "reloaded");
    reloads->is_reloading = false;
    if (reloads->is_wanted)
        reloads->start.due_ns = monotonic_ns();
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
    end_reload(loading->reloads, &error);
}

static void apply(Reloads *reloads, const Loading *loading) {
    App *app = reloads->app;
    if (loading->result < 0)
        end_reload(reloads, &loading->error);
    else if (loading->is_same && !runner_has_failures(&app->runner))
        end_reload(reloads, NULL);
    else
        reloader_apply(&app->reloader, loading->setup, end_reload, reloads);
}

static void finish(Loading *loading) {
    if (!loading->job.is_abandoned)
        apply(loading->reloads, loading);
    setup_release(&loading->setup);
    setup_release(&loading->running);
    free(loading);
}

static void on_done(Job *job);

static void start_job(Loading *loading, void (*run)(Job *job), uint64_t timeout_ns) {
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
        start_job(loading, run_checks, CHECK_DEADLINE_NS);
    else
        finish(loading);
}

// A rescan keeps the running config, and takes the host's events as they are now.
static void start_loading(Reloads *reloads, bool is_rescan) {
    App *app = reloads->app;
    Setup *running = app->runner.setup;
    reloads->is_reloading = true;
    reloads->is_rescan = is_rescan;
    Loading *loading = malloc(sizeof *loading);
    Setup *setup = is_rescan ? malloc(sizeof *setup) : NULL;
    if (!loading || (is_rescan && !setup)) {
        free(loading);
        free(setup);
        end_reload(reloads, &(Error){"out of memory"});
        return;
    }
    *loading = (Loading){.reloads = reloads,
                         .options = app->options,
                         .privileges = &app->privileges,
                         .running = setup_hold(running),
                         .setup = setup};
    if (is_rescan) {
        *setup = (Setup){.users = 1,
                         .lender = setup_hold(running->lender ?: running),
                         .config = running->config};
        start_job(loading, run_rescan, CHECK_DEADLINE_NS);
    } else {
        start_job(loading, run_reading, READ_DEADLINE_NS);
    }
}

static void start_reload(void *data) {
    Reloads *reloads = data;
    if (reloads->is_reloading)
        return;
    while (!TAILQ_EMPTY(&reloads->waiting))
        http_requeue(TAILQ_FIRST(&reloads->waiting), &reloads->served);
    reloads->is_wanted = false;
    start_loading(reloads, false);
}

static void want_reload(void *data) {
    Reloads *reloads = data;
    reloads->is_wanted = true;
    reloads->start.due_ns = monotonic_ns();
}

// By polling, since the kernel's uevents don't reach most containers.
static void poll_pmus(void *data) {
    Reloads *reloads = data;
    App *app = reloads->app;
    uint64_t pmus = 0;
    reloads->poll_pmus.due_ns = monotonic_ns() + PMUS_INTERVAL_NS;
    if (reloads->is_reloading || catalog_checksum_pmus(&app->options->paths, &pmus) < 0)
        return;
    bool is_new = pmus != app->runner.setup->catalog.pmus_checksum && pmus != reloads->tried_pmus;
    reloads->tried_pmus = pmus;
    if (is_new)
        start_loading(reloads, true);
}

void reloads_open(Reloads *reloads, App *app) {
    *reloads = (Reloads){.app = app, .start = {.fd = -1, .fire = start_reload, .data = reloads}};
    TAILQ_INIT(&reloads->waiting);
    TAILQ_INIT(&reloads->served);
    loop_add(&app->loop, &reloads->start);
    reloads->poll_pmus = (Watch){
        .fd = -1, .due_ns = monotonic_ns() + PMUS_INTERVAL_NS, .fire = poll_pmus, .data = reloads};
    loop_add(&app->loop, &reloads->poll_pmus);
    app->on_sighup = want_reload;
    app->sighup_data = reloads;
}

void reloads_add(Reloads *reloads, HttpRequest *request) {
    http_defer(request, &reloads->waiting, "", 0);
    want_reload(reloads);
}
