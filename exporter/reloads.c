#include "exporter/reloads.h"

#include "base/clock.h"

#define PMUS_INTERVAL_NS (2 * NS_PER_SECOND)

static void on_reloaded(void *data, const Error *failure) {
    Reloads *reloads = data;
    while (!TAILQ_EMPTY(&reloads->served))
        http_answer(TAILQ_FIRST(&reloads->served), failure ? 500 : 200,
                    failure ? failure->message : "reloaded");
    reloads->is_reloading = false;
    if (reloads->is_wanted)
        reloads->start.due_ns = monotonic_ns();
}

static void start_reload(void *data) {
    Reloads *reloads = data;
    if (reloads->is_reloading)
        return;
    while (!TAILQ_EMPTY(&reloads->waiting))
        http_requeue(TAILQ_FIRST(&reloads->waiting), &reloads->served);
    reloads->is_wanted = false;
    reloads->is_reloading = true;
    app_reload(reloads->app, on_reloaded, reloads);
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
    if (!is_new)
        return;
    reloads->is_reloading = true;
    app_rescan(app, on_reloaded, reloads);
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
