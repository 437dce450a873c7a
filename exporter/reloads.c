#include "exporter/reloads.h"

#include <stdlib.h>

#include "base/clock.h"

#define PMUS_INTERVAL_NS (2 * NS_PER_SECOND)

typedef struct ReloadRequest {
    TAILQ_ENTRY(ReloadRequest) link;
    Reloads *reloads;
    HttpRequest *request;
    bool is_under_way; // it arrived before the current reload began
} ReloadRequest;

static void forget(void *data) {
    ReloadRequest *waiting = data;
    TAILQ_REMOVE(&waiting->reloads->list, waiting, link);
    free(waiting);
}

static void on_reloaded(void *data, const Error *failure) {
    Reloads *reloads = data;
    ReloadRequest *waiting = TAILQ_FIRST(&reloads->list);
    while (waiting && waiting->is_under_way) {
        ReloadRequest *next = TAILQ_NEXT(waiting, link);
        if (failure)
            http_answer(waiting->request, 500, failure->message);
        else
            http_answer(waiting->request, 200, "reloaded");
        forget(waiting);
        waiting = next;
    }
    reloads->is_reloading = false;
    if (reloads->is_wanted)
        reloads->start.due_ns = monotonic_ns();
}

static void start_reload(void *data) {
    Reloads *reloads = data;
    if (reloads->is_reloading)
        return;
    ReloadRequest *waiting = NULL;
    TAILQ_FOREACH (waiting, &reloads->list, link)
        waiting->is_under_way = true;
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
    TAILQ_INIT(&reloads->list);
    loop_add(&app->loop, &reloads->start);
    reloads->poll_pmus = (Watch){
        .fd = -1, .due_ns = monotonic_ns() + PMUS_INTERVAL_NS, .fire = poll_pmus, .data = reloads};
    loop_add(&app->loop, &reloads->poll_pmus);
    app->on_sighup = want_reload;
    app->sighup_data = reloads;
}

void reloads_add(Reloads *reloads, HttpRequest *request) {
    ReloadRequest *waiting = malloc(sizeof *waiting);
    if (!waiting) {
        http_answer(request, 503, "out of memory");
        return;
    }
    *waiting = (ReloadRequest){.reloads = reloads, .request = request};
    TAILQ_INSERT_TAIL(&reloads->list, waiting, link);
    http_defer(request, forget, waiting);
    want_reload(reloads);
}
