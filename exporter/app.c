#include "exporter/app.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/log.h"
#include "exporter/process_metrics.h"

int app_configure(App *app, const Options *options, Error *error) {
    *app =
        (App){.options = options, .signals.fd = -1, .inherited_seccomp = prctl(PR_GET_SECCOMP) > 0};
    TRY(config_load(&app->config, options->config_file, error));
    TRY(catalog_load(&app->catalog, &options->paths, error));
    // The file's own events must be right too, even where -e replaces them.
    TRY(registry_check(&app->config, &app->catalog, error));
    if (options->events.count == 0)
        return 0;
    TRY(config_replace_events(&app->config, &options->events, error));
    return registry_check(&app->config, &app->catalog, error);
}

static void on_signal(void *data) {
    App *app = data;
    struct signalfd_siginfo signal;
    if (read(app->signals.fd, &signal, sizeof signal) != sizeof signal)
        return;
    log_info("stopping on SIG%s", sigabbrev_np((int)signal.ssi_signo));
    app->loop.stopped = true;
}

int app_start(App *app, Error *error) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    app->signals = (Watch){signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), 0, on_signal, app};
    if (app->signals.fd < 0)
        return FAIL(error, last_error(), "can't watch for signals: %s", strerror(errno));
    loop_add(&app->loop, &app->signals);
    TRY(registry_open(&app->config, &app->catalog, &app->loop, &app->registry, error));
    own_cost_open(&app->own_cost, registry_context(app->registry));
    return 0;
}

void app_scrape(App *app, CollectorMask wanted, const Format *format, Buffer *out) {
    CLEANUP(snapshot_free) Snapshot snapshot = {0};
    own_cost_start(&app->own_cost);
    registry_collect(app->registry, wanted, &snapshot);
    own_cost_collect(&app->own_cost, &snapshot);
    process_metrics_collect(&snapshot);
    if (snapshot.arena.failed)
        out->failed = true;
    else
        format->write(&snapshot, out);
    own_cost_stop(&app->own_cost);
}

static void stop_loop(void *loop) {
    ((Loop *)loop)->stopped = true;
}

void app_measure(App *app, uint64_t duration_ns, Buffer *out) {
    Watch timer = {-1, monotonic_ns() + duration_ns, stop_loop, &app->loop};
    loop_add(&app->loop, &timer);
    loop_run(&app->loop);
    loop_remove(&app->loop, &timer);
    app_scrape(app, ALL_COLLECTORS, &format_text, out);
}

void app_close(App *app) {
    ranking_free(&app->ranking);
    own_cost_close(&app->own_cost);
    registry_close(&app->registry);
    if (app->options)
        close_fd(&app->signals.fd);
    catalog_free(&app->catalog);
    config_free(&app->config);
}
