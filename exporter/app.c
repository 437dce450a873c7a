#include "exporter/app.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "collectors/core/registry.h"
#include "collectors/core/store/store.h"
#include "collectors/linux/events/probe_point.h"
#include "collectors/linux/host/cpus.h"
#include "collectors/linux/host/self.h"
#include "exporter/sandbox/keeper.h"

// The exporter's own version and the standard process_ metrics.

static double start_time_seconds;

__attribute__((constructor)) static void note_start_time(void) {
    start_time_seconds = unix_time_seconds();
}

static void put_gauge(Store *facts, const char *name, const char *unit, const char *help,
                      double value) {
    store_put(facts, &(FamilySpec){.name = name, .type = METRIC_GAUGE, .unit = unit, .help = help},
              NO_LABELS, value);
}

static void put_memory(Store *facts) {
    char pages[128];
    if (file_read_value(pages, sizeof pages, "/proc/self/statm") < 0)
        return;
    double page_bytes = (double)sysconf(_SC_PAGESIZE);
    char *resident = NULL;
    put_gauge(facts, "process_virtual_memory_bytes", "bytes", "Virtual memory size in bytes.",
              strtod(pages, &resident) * page_bytes);
    put_gauge(facts, "process_resident_memory_bytes", "bytes", "Resident memory size in bytes.",
              strtod(resident, NULL) * page_bytes);
}

static void put_descriptors(Store *facts) {
    size_t open = self_open_descriptors();
    if (open > 0)
        put_gauge(facts, "process_open_fds", NULL, "Number of open file descriptors.",
                  (double)open);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        put_gauge(facts, "process_max_fds", NULL, "Maximum number of open file descriptors.",
                  (double)limit.rlim_cur);
}

static void process_metrics_describe(Store *facts) {
    static const FamilySpec build = {.name = "perf_event_exporter_build_info",
                                     .type = METRIC_GAUGE,
                                     .help = "The exporter's version."};
    static const FamilySpec cpu = {.name = "process_cpu_seconds",
                                   .type = METRIC_COUNTER,
                                   .unit = "seconds",
                                   .help = "Total user and system CPU time spent in seconds."};
    store_put(facts, &build, LABELS({"version", EXPORTER_VERSION}), 1);
    store_put(facts, &cpu, NO_LABELS, ns_to_seconds(clock_ns(CLOCK_PROCESS_CPUTIME_ID)));
    put_gauge(facts, "process_start_time_seconds", "seconds",
              "Start time of the process since unix epoch in seconds.", start_time_seconds);
    put_memory(facts);
    put_descriptors(facts);
}

int app_read_config(const Options *options, Setup **setup, Error *error) {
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

int app_check_config(const Options *options, Setup *setup, Error *error) {
    TRY(check_excluded_cpus(options, &setup->config, error));
    TRY(catalog_load(&setup->catalog, &options->paths, error));
    // The file's own events must be right too, even where -e replaces them.
    TRY(registry_check(&setup->config, &setup->catalog, error));
    if (options->events.count == 0)
        return 0;
    TRY(config_replace_events(&setup->config, &options->events, error));
    return registry_check(&setup->config, &setup->catalog, error);
}

int app_configure(App *app, const Options *options, Error *error) {
    *app =
        (App){.options = options,
              .signals.fd = -1,
              .inherited_seccomp = prctl(PR_GET_SECCOMP) > 0,
              .privileges = {.config_file = options->config_file, .web_files = &app->policy.files}};
    TRY(app_read_config(options, &app->setup, error));
    return app_check_config(options, app->setup, error);
}

static void on_signal(void *data) {
    App *app = data;
    struct signalfd_siginfo signal;
    if (read(app->signals.fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGHUP && app->on_sighup) {
        app->on_sighup(app->sighup_data);
        return;
    }
    log_info("stopping on SIG%s", sigabbrev_np((int)signal.ssi_signo));
    app->loop.stopped = true;
}

static bool has_probes_in_files(const Setup *setup) {
    CLEANUP(arena_free) Arena arena = {0};
    EventList probes = {0};
    registry_list_probes(&arena, &setup->config, &setup->catalog, &probes, &(Error){""});
    FOR_EACH (probe, probes)
        if (probe->probe->path)
            return true;
    return false;
}

int app_start_keeper(App *app, bool may_add_probes, Error *error) {
    bool has_stacks = config_has_stacks(&app->setup->config);
    if (has_stacks || may_add_probes || has_probes_in_files(app->setup))
        app->keeper = keeper_start(&app->options->paths, has_stacks);
    // A probe tells of a missing keeper in its status.
    if (!has_stacks)
        return 0;
    if (app->keeper < 0)
        return FAIL(error, app->keeper,
                    "can't start the helper processes for stacks: %s; allow three more processes "
                    "(TasksMax=, pids.max)",
                    strerror(-app->keeper));
    app->stacks_shortcoming = keeper_shortcoming();
    return 0;
}

typedef struct {
    bool has_ended;
    Error failure;
} Outcome;

static void note_outcome(void *data, const Error *failure) {
    *(Outcome *)data = (Outcome){.has_ended = true, .failure = failure ? *failure : (Error){""}};
}

// Signals wait meanwhile, since nobody may be there yet to take a SIGHUP.
static int start_collectors(App *app, Error *error) {
    TRY(runner_open(&app->runner, &app->options->paths, &app->setup->config.excluded_cpus,
                    &app->loop, error));
    reloader_open(&app->reloader, &app->runner);
    Outcome outcome = {0};
    reloader_apply(&app->reloader, app->setup, note_outcome, &outcome);
    setup_release(&app->setup);
    while (!outcome.has_ended)
        loop_turn(&app->loop);
    return outcome.failure.message[0] ? FAIL(error, -ENOMEM, "%s", outcome.failure.message) : 0;
}

int app_start(App *app, Error *error) {
    if (app->stacks_shortcoming)
        log_warn("%s", app->stacks_shortcoming);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    app->signals = (Watch){
        .fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), .fire = on_signal, .data = app};
    if (app->signals.fd < 0)
        return FAIL(error, last_error(), "can't watch for signals: %s", strerror(errno));
    TRY(start_collectors(app, error));
    loop_add(&app->loop, &app->signals);
    own_cost_open(&app->own_cost, &app->runner.pmu);
    return 0;
}

// glibc would give a large scrape's memory back, and the next would fault it in again.
static void keep_memory_between_scrapes(void) {
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

static void on_read(void *data) {
    App *app = data;
    app->on_read(app->read_data);
    own_cost_stop(&app->own_cost);
}

void app_read(App *app, CollectorMask wanted, void (*done)(void *data), void *data) {
    app->on_read = done;
    app->read_data = data;
    own_cost_start(&app->own_cost);
    runner_read(&app->runner, wanted, on_read, app);
}

// What is true only of this moment, or of the exporter itself.
static void describe(const App *app, CollectorMask wanted, Store *facts) {
    static const FamilySpec reloaded = {
        .name = "perf_event_exporter_config_last_reload_successful",
        .type = METRIC_GAUGE,
        .help = "0 if the last reload was refused, and the config before it runs."};
    runner_describe(&app->runner, wanted, facts);
    own_cost_describe(&app->own_cost, facts);
    if (app->own_cost.perf)
        runner_describe_method(facts, "self", "events",
                               app->own_cost.group.used_pages ? "rdpmc" : "syscall");
    process_metrics_describe(facts);
    store_put(facts, &reloaded, NO_LABELS, !app->last_reload_failed);
}

void app_render(App *app, CollectorMask wanted, const Format *format, Buffer *out) {
    CLEANUP(arena_free) Arena arena = {0};
    CLEANUP(store_free) Store facts;
    store_init(&facts);
    describe(app, wanted, &facts);
    // With the cgroup collector, so that jobs which split the collectors don't each get them.
    CollectorMask cgroups = ALL_COLLECTORS;
    runner_find(&app->runner, "cgroup", &cgroups, &(Error){0});
    if (wanted & cgroups)
        diagnosis_describe(&app->diagnosis, &facts, &arena);
    format_write(format, &app->runner.context.store, wanted, out);
    format_write(format, &facts, ALL_COLLECTORS, out);
    buffer_add_text(out, format->ending);
    out->failed |= facts.failed;
    if (!out->failed)
        runner_note_delivery(&app->runner, wanted);
    if (out->length > 1 << 20)
        keep_memory_between_scrapes();
}

static void set_flag(void *flag) {
    *(bool *)flag = true;
}

void app_wait(App *app, uint64_t duration_ns) {
    Watch timer = {.fd = -1,
                   .due_ns = monotonic_ns() + duration_ns,
                   .fire = set_flag,
                   .data = &app->loop.stopped};
    loop_add(&app->loop, &timer);
    loop_run(&app->loop);
    loop_remove(&app->loop, &timer);
}

void app_read_now(App *app) {
    bool is_read = false;
    app_read(app, ALL_COLLECTORS, set_flag, &is_read);
    while (!is_read)
        loop_turn(&app->loop);
}

void app_measure(App *app, uint64_t duration_ns, Buffer *out) {
    app_wait(app, duration_ns);
    app_read_now(app);
    app_render(app, ALL_COLLECTORS, &format_text, out);
}

bool app_close(App *app) {
    if (!jobs_close())
        return false;
    diagnosis_close(&app->diagnosis);
    policy_close(&app->policy);
    own_cost_close(&app->own_cost);
    reloader_close(&app->reloader);
    runner_close(&app->runner);
    keeper_stop(&app->keeper);
    if (app->options)
        close_fd(&app->signals.fd);
    setup_release(&app->setup);
    return true;
}
