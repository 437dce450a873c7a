// `once`: measures the host for a while, or a command to its end, and prints the result.
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectors/process/collector.h"
#include "exporter/commands/commands.h"
#include "exporter/commands/once_launcher.h"
#include "exporter/commands/once_progress.h"
#include "exporter/commands/once_report.h"
#include "exporter/missing.h"

// Whether `once` has measured anything at all.

static bool is_counting(const EventStatus *status) {
    return status->state == STATE_COUNTING || status->state == STATE_USER_ONLY;
}

static bool serves_series(const Instance *instance) {
    FOR_EACH (declared, instance->families)
        FOR_EACH_SERVED (series, (*declared)->family)
            if (!(*declared)->family->is_withheld)
                return true;
    return false;
}

static bool measures(const Instance *instance, bool by_name) {
    if (!instance->is_running || !serves_series(instance))
        return false;
    FOR_EACH (status, instance->statuses.entries)
        if (is_counting(*status) && !(by_name && (*status)->is_default))
            return true;
    return false;
}

// Fails with the first cause, of at least that severity, for which something doesn't count. With a
// `collector`, only that one's causes are looked at.
static int find_cause(const Runner *runner, const char *collector, Severity least, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    MissingList list = missing_list(runner, &arena);
    if (arena.failed)
        return FAIL_NO_MEMORY(error);
    FOR_EACH (entry, list) {
        const Missing *missing = *entry;
        if (missing->still_counts || missing->severity < least)
            continue;
        FOR_EACH (where, missing->where)
            if (!collector || text_equal(*where, collector))
                return FAIL(error, -ENODATA, "nothing is counted: %s: %s: %s",
                            missing->events.count > 0 ? missing->events.items[0] : *where,
                            missing->state, missing->reason);
    }
    return 0;
}

// Fails, with the first cause, if something was asked for and nothing counts. Hardware that only
// the defaults want is no failure. With `by_name`, as under -e, the defaults are no success either.
static int check_host_is_counted(const Runner *runner, bool by_name, Error *error) {
    FOR_EACH_INSTANCE (instance, runner)
        if (measures(instance, by_name))
            return 0;
    // Without privilege the other collectors fail too, but it is the targets that were wanted.
    const Instance *processes = runner_instance(runner, &process_collector);
    if (processes && processes->is_running && status_any_counts(&processes->statuses) &&
        !serves_series(processes))
        return FAIL(error, -ENODATA,
                    "nothing is counted: no process of any target could be measured; check the "
                    "targets, or start the program with 'once -- COMMAND'");
    TRY(find_cause(runner, NULL, FAILURE, error));
    for (size_t i = 0; i < MAX_COLLECTORS; i++)
        if (runner->results[i] < 0)
            return FAIL(error, -ENODATA, "nothing is counted: %s collector: %s; see the log above",
                        runner->instances[i]->type->section.name, strerror(-runner->results[i]));
    return 0;
}

// Fails unless the process collector has an event to count a command with.
static int check_command_can_be_counted(const Runner *runner, Error *error) {
    const Instance *instance = runner_instance(runner, &process_collector);
    if (instance->is_running && status_any_counts(&instance->statuses))
        return 0;
    TRY(find_cause(runner, process_collector.section.name, NOTE, error));
    return FAIL(error, -ENODATA, "nothing is counted: the config has no events; name some with -e");
}

// `once -- COMMAND`: runs the command as a target of the process collector, and passes signals on
// to it.

static const int passed_signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

#define UNCOUNTED_MARGIN_SECONDS 0.02
#define SHORTEST_PROGRAM_SECONDS 25e-6 // loading one takes longer

typedef struct {
    App *app;
    Report *report;
    Launcher launcher;
    Run run; // its pid is 0 once it is reaped
    Watch signals;
    sigset_t ending; // the signals after which no further run follows
    int ended_by;    // one of those signals, or 0
    int wait_status;
    struct rusage usage;
} Runs;

static bool is_turned_on_by_flag(const Options *options, const ConfigSection *section) {
    bool is_on = false;
    FOR_EACH (flag, options->collector_flags)
        if (flag->section == section)
            is_on = flag->enables;
    return is_on;
}

// The other collectors measure the host and not the command, so each takes its flag.
static int aim_at_command(const Options *options, Config *config, pid_t launcher, Error *error) {
    FOR_EACH (section, config->sections)
        config_set_enabled(config, *section, is_turned_on_by_flag(options, *section));
    config_set_enabled(config, &process_collector.section, true);
    const char *name = basename(options->command[0]);
    FOR_EACH (target, config->targets)
        if (text_equal(target->name.text, name))
            return FAIL(error, -EINVAL, "%s: the target '%s' has the command's name; rename it",
                        target->name.origin, name);
    // Probes follow forks, and so find each run by the launcher.
    ARENA_APPEND(&config->arena, config->targets,
                 (ProcessTarget){.name = {name, "the command line"},
                                 .pid = (uint64_t)launcher,
                                 .is_command = true});
    return config->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

// A key at the terminal signals the whole foreground group, and the command must not get it twice.
static bool has_reached(const struct signalfd_siginfo *signal, pid_t pid) {
    bool is_key = signal->ssi_signo == SIGINT || signal->ssi_signo == SIGQUIT;
    return is_key && signal->ssi_code == SI_KERNEL && getpgid(pid) == getpgrp();
}

static void take_signals(void *data) {
    Runs *runs = data;
    struct signalfd_siginfo signal;
    while (read(runs->signals.fd, &signal, sizeof signal) == sizeof signal) {
        int number = (int)signal.ssi_signo;
        if (sigismember(&runs->ending, number))
            runs->ended_by = number;
        if (number != SIGCHLD && runs->run.pid > 0 && !has_reached(&signal, runs->run.pid))
            kill(runs->run.pid, number);
    }
}

// Before any thread starts, so that all of them block these.
static int open_signals(Runs *runs, Error *error) {
    sigset_t watched;
    sigemptyset(&watched);
    sigemptyset(&runs->ending);
    sigaddset(&watched, SIGCHLD);
    for (size_t i = 0; i < ARRAY_SIZE(passed_signals); i++) {
        struct sigaction action;
        sigaction(passed_signals[i], NULL, &action);
        sigaddset(&watched, passed_signals[i]);
        bool asks_for_end = passed_signals[i] != SIGUSR1 && passed_signals[i] != SIGUSR2;
        if (asks_for_end && action.sa_handler != SIG_IGN) // as it is under nohup
            sigaddset(&runs->ending, passed_signals[i]);
    }
    sigprocmask(SIG_BLOCK, &watched, NULL);
    runs->signals = (Watch){.fd = signalfd(-1, &watched, SFD_NONBLOCK | SFD_CLOEXEC),
                            .fire = take_signals,
                            .data = runs};
    if (runs->signals.fd < 0)
        return FAIL(error, last_error(), "can't watch for signals: %s", strerror(errno));
    return 0;
}

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

// The kernel takes the counters from a process that executes a set-uid or set-gid program, but goes
// on accounting its CPU time. That also has the fork, the exec and the exit, hence the margin.
static void check_coverage(Runs *runs, Instance *collector, double counted) {
    double used = seconds_of(runs->usage.ru_utime) + seconds_of(runs->usage.ru_stime);
    double certainly_used = used - UNCOUNTED_MARGIN_SECONDS;
    // Under a twentieth, the counts are withheld; under half, they come with a warning.
    bool is_void = counted < SHORTEST_PROGRAM_SECONDS || counted < certainly_used / 20;
    if (is_void)
        process_withhold_command(collector);
    if (is_void || counted < certainly_used / 2)
        report_warn(runs->report,
                    "most of the command's CPU time was not counted: counting stops at a set-uid "
                    "or set-gid program such as sudo; put sudo before perf_event_exporter");
}

// Returns how long it ran.
static uint64_t release_and_wait(Runs *runs) {
    uint64_t start_ns = monotonic_ns();
    run_release(&runs->run);
    while (wait4(runs->run.pid, &runs->wait_status, WNOHANG, &runs->usage) == 0)
        loop_turn(&runs->app->loop);
    runs->run.pid = 0;
    return monotonic_ns() - start_ns;
}

static int run_once(Runs *runs, Error *error) {
    App *app = runs->app;
    Report *report = runs->report;
    Instance *collector = runner_instance(&app->runner, &process_collector);
    TRY(launcher_fork(&runs->launcher, &runs->run, error));
    app_read_now(app);
    report_take_reading(report, &app->runner);
    TRY(process_begin_command(collector, runs->run.pid, error));
    take_signals(runs);
    if (runs->ended_by) {
        runs->wait_status = W_EXITCODE(0, runs->ended_by);
        return 0;
    }
    uint64_t elapsed_ns = release_and_wait(runs);
    uint64_t counted_ns = process_end_command(collector);
    take_signals(runs);
    int result = run_exec_result(&runs->run);
    if (result < 0) {
        log_error("can't run %s: %s", app->options->command[0], strerror(-result));
        return 0;
    }
    if (counted_ns > 0)
        check_coverage(runs, collector, ns_to_seconds(counted_ns));
    app_read_now(app);
    // A run that was cut short would only distort the mean of the whole ones.
    if (report->elapsed.count > 0 && (runs->wait_status != 0 || runs->ended_by))
        return 0;
    report_end_run(report, &app->runner, elapsed_ns);
    spread_add(&report->user, seconds_of(runs->usage.ru_utime));
    spread_add(&report->system, seconds_of(runs->usage.ru_stime));
    return 0;
}

static int repeat(Runs *runs, Error *error) {
    CLEANUP(progress_stop) ProgressLine progress = {.runs = runs->app->options->repeat ?: 1};
    progress_start(&progress, &runs->app->loop);
    while (progress.run < progress.runs && runs->wait_status == 0 && !runs->ended_by) {
        progress.run++;
        int result = run_once(runs, error);
        run_close(&runs->run);
        runs->run.pid = 0;
        TRY(result);
    }
    if (progress.runs > 1 && (runs->wait_status != 0 || runs->ended_by)) {
        Error warning;
        error_format(&warning, "run %" PRIu64 " of %" PRIu64 " %s, and was the last%s",
                     progress.run, progress.runs, runs->ended_by ? "was interrupted" : "failed",
                     progress.run > 1 ? "; the mean is of those before it" : "");
        report_warn(runs->report, warning.message);
    }
    return 0;
}

static void close_runs(Runs *runs) {
    loop_remove(&runs->app->loop, &runs->signals);
    close_fd(&runs->signals.fd);
    launcher_close(&runs->launcher);
}

static bool wants_table(const Options *options) {
    if (options->format == OUTPUT_UNSET)
        return options->repeat > 0;
    return options->format == OUTPUT_TABLE;
}

static void warn_of_gaps(const Runner *runner, Report *report) {
    const Instance *instance = runner_instance(runner, &process_collector);
    if (!instance || !instance->is_running)
        return;
    NameList gaps = process_describe_gaps(instance, &report->arena);
    FOR_EACH (gap, gaps)
        report_warn(report, *gap);
}

static int print_result(App *app, Report *report, Error *error) {
    CLEANUP(buffer_free) Buffer output = {0};
    warn_of_gaps(&app->runner, report);
    if (wants_table(app->options))
        report_write_table(report, &app->runner, &output);
    else
        app_render(app, ALL_COLLECTORS, &format_text, &output);
    return command_print(&output, error);
}

static int measure_host(App *app, Report *report, Error *error) {
    const Options *options = app->options;
    TRY(app_start(app, error));
    // The collectors began at different moments, and the table's rates need one.
    if (wants_table(options)) {
        app_read_now(app);
        report_take_reading(report, &app->runner);
    }
    uint64_t start_ns = monotonic_ns();
    ProgressLine progress = {.duration_ns = options->duration_ns};
    progress_start(&progress, &app->loop);
    app_wait(app, options->duration_ns);
    progress_stop(&progress);
    app_read_now(app);
    if (wants_table(options))
        report_end_run(report, &app->runner, monotonic_ns() - start_ns);

    int result = check_host_is_counted(&app->runner, options->events.count > 0, error);
    // The events' states are still worth printing, but no collector has succeeded.
    for (size_t i = 0; result < 0 && i < MAX_COLLECTORS; i++)
        app->runner.results[i] = result;
    TRY(print_result(app, report, error));
    return result;
}

// Runs the command until a run fails or all are done, and passes on the last run's status.
static int measure_command(App *app, Report *report, Error *error) {
    CLEANUP(close_runs)
    Runs runs = {.app = app, .report = report, .run.socket = -1, .signals.fd = -1};
    TRY(launcher_start(&runs.launcher, app->options->command, error));
    TRY(aim_at_command(app->options, &app->setup->config, runs.launcher.pid, error));
    TRY(open_signals(&runs, error));
    TRY(app_start(app, error));
    // Signals are the command's, and stop nothing of ours.
    loop_remove(&app->loop, &app->signals);
    loop_add(&app->loop, &runs.signals);
    TRY(check_command_can_be_counted(&app->runner, error));
    TRY(repeat(&runs, error));
    // The report has no run if the command couldn't be executed.
    int result = report->elapsed.count > 0 ? print_result(app, report, error) : 0;
    if (runs.wait_status == 0)
        return result;
    if (result < 0)
        log_error("%s", error->message);
    return COMMAND_PASSES_ON | runs.wait_status;
}

int command_once(App *app, UNUSED WordList operands, Error *error) {
    CLEANUP(report_free) Report report = {0};
    if (app->options->command)
        return measure_command(app, &report, error);
    return measure_host(app, &report, error);
}
