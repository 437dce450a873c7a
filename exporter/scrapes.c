#include "exporter/scrapes.h"

#include <stdlib.h>

#include "base/clock.h"

// How long a request whose client has probably hung up waits for others to share a reading with.
#define ABANDONED_WAIT_NS (250 * NS_PER_MS)

// A time that is past, so that the watch fires in this turn of the loop.
enum { AT_ONCE = 1 };

enum { PAGES_PER_READING = 3 };

typedef struct Scrape {
    TAILQ_ENTRY(Scrape) link;
    Scrapes *scrapes;
    HttpRequest *request;
    CollectorMask wanted;
    const Format *format; // or else it is for a page
    PageWriter *write_page;
    bool may_see_stacks;
    uint64_t arrived_ns;
    bool is_being_read; // it arrived before the current reading began
} Scrape;

static void forget(void *data) {
    Scrape *scrape = data;
    TAILQ_REMOVE(&scrape->scrapes->list, scrape, link);
    free(scrape);
}

static void render(App *app, const Scrape *scrape, HttpResponse *response) {
    if (scrape->format) {
        response->status = 200;
        response->content_type = scrape->format->content_type;
        app_render(app, scrape->wanted, scrape->format, &response->text);
    } else {
        PageSource source = {.runner = &app->runner,
                             .timeline = &app->timeline,
                             .telemetry_path = app->options->telemetry_path,
                             .may_see_stacks = scrape->may_see_stacks};
        scrape->write_page(&source, scrape->request, response);
    }
}

static bool ask_for_the_same(const Scrape *a, const Scrape *b) {
    if (!a->format)
        return a->request == b->request;
    return a->wanted == b->wanted && a->format == b->format;
}

// Answers the first in the list, and all that ask for the same.
static void answer_alike(Scrapes *scrapes) {
    const Scrape first = *TAILQ_FIRST(&scrapes->list);
    CLEANUP(http_response_free) HttpResponse response = {0};
    render(scrapes->app, &first, &response);
    Scrape *next = NULL;
    for (Scrape *scrape = TAILQ_FIRST(&scrapes->list); scrape; scrape = next) {
        next = TAILQ_NEXT(scrape, link);
        if (scrape->is_being_read && ask_for_the_same(&first, scrape)) {
            http_respond(scrape->request, &response);
            forget(scrape);
        }
    }
}

static CollectorMask timeline_collectors(const Runner *runner) {
    CollectorMask cgroup = 0;
    CollectorMask scheduler = 0;
    runner_find(runner, "cgroup", &cgroup, &(Error){0});
    runner_find(runner, "scheduler", &scheduler, &(Error){0});
    return cgroup | scheduler;
}

static void feed_timeline(Scrapes *scrapes) {
    App *app = scrapes->app;
    const Context *context = &app->runner.context;
    uint64_t now_ns = monotonic_ns();
    if (now_ns - timeline_recorded_ns(&app->timeline) >= SHORTEST_INTERVAL_NS &&
        (timeline_collectors(&app->runner) & ~scrapes->being_read) == 0)
        timeline_record(&app->timeline, context->workloads, now_ns,
                        cpus_read_times(context->paths));
    scrapes->timeline_due.due_ns = timeline_recorded_ns(&app->timeline) + LONGEST_INTERVAL_NS;
}

static void on_read(void *data) {
    Scrapes *scrapes = data;
    feed_timeline(scrapes);
    while (!TAILQ_EMPTY(&scrapes->list) && TAILQ_FIRST(&scrapes->list)->is_being_read)
        answer_alike(scrapes);
    scrapes->is_reading = false;
    if (!TAILQ_EMPTY(&scrapes->list))
        scrapes->start.due_ns = AT_ONCE;
}

static bool are_all_abandoned(const Scrapes *scrapes) {
    const Scrape *scrape = NULL;
    TAILQ_FOREACH (scrape, &scrapes->list, link)
        if (!http_may_be_abandoned(scrape->request))
            return false;
    return true;
}

// Pages share no body, so a crowd of them would hold up the loop. All but the first few go to the
// end of the list, and wait for the next reading.
static CollectorMask choose_scrapes(Scrapes *scrapes) {
    TAILQ_HEAD(, Scrape) later = TAILQ_HEAD_INITIALIZER(later);
    CollectorMask wanted = 0;
    size_t pages = 0;
    for (Scrape *scrape = TAILQ_FIRST(&scrapes->list), *next; scrape; scrape = next) {
        next = TAILQ_NEXT(scrape, link);
        if (!scrape->format && ++pages > PAGES_PER_READING) {
            TAILQ_REMOVE(&scrapes->list, scrape, link);
            TAILQ_INSERT_TAIL(&later, scrape, link);
        } else {
            scrape->is_being_read = true;
            wanted |= scrape->wanted;
        }
    }
    TAILQ_CONCAT(&scrapes->list, &later, link);
    return wanted;
}

static void start_reading(void *data) {
    Scrapes *scrapes = data;
    if (scrapes->is_reading || TAILQ_EMPTY(&scrapes->list))
        return;
    uint64_t latest_ns = TAILQ_FIRST(&scrapes->list)->arrived_ns + ABANDONED_WAIT_NS;
    if (monotonic_ns() < latest_ns && are_all_abandoned(scrapes)) {
        scrapes->start.due_ns = latest_ns;
        return;
    }
    CollectorMask wanted = choose_scrapes(scrapes);
    scrapes->is_reading = true;
    scrapes->being_read = wanted;
    app_read(scrapes->app, wanted, on_read, scrapes);
}

// Not through app_read, since this is no part of what scrapes cost.
static void read_for_timeline(void *data) {
    Scrapes *scrapes = data;
    if (scrapes->is_reading) // its end sets the watch again
        return;
    scrapes->is_reading = true;
    scrapes->being_read = timeline_collectors(&scrapes->app->runner);
    runner_read(&scrapes->app->runner, scrapes->being_read, on_read, scrapes);
}

void scrapes_open(Scrapes *scrapes, App *app) {
    uint64_t now_ns = monotonic_ns();
    *scrapes = (Scrapes){.app = app,
                         .start = {.fd = -1, .fire = start_reading, .data = scrapes},
                         .timeline_due = {.fd = -1,
                                          .due_ns = now_ns + LONGEST_INTERVAL_NS,
                                          .fire = read_for_timeline,
                                          .data = scrapes}};
    TAILQ_INIT(&scrapes->list);
    timeline_open(&app->timeline, now_ns, cpus_read_times(&app->options->paths));
    loop_add(&app->loop, &scrapes->start);
    loop_add(&app->loop, &scrapes->timeline_due);
}

static void add(Scrapes *scrapes, Scrape fields) {
    Scrape *scrape = malloc(sizeof *scrape);
    if (!scrape) {
        http_answer(fields.request, 503, "out of memory");
        return;
    }
    *scrape = fields;
    scrape->scrapes = scrapes;
    scrape->arrived_ns = monotonic_ns();
    TAILQ_INSERT_TAIL(&scrapes->list, scrape, link);
    http_defer(scrape->request, forget, scrape);
    // Not from here: the server first takes in the other requests that have arrived.
    scrapes->start.due_ns = AT_ONCE;
}

void scrapes_add(Scrapes *scrapes, HttpRequest *request, CollectorMask wanted,
                 const Format *format) {
    add(scrapes, (Scrape){.request = request, .wanted = wanted, .format = format});
}

void scrapes_add_page(Scrapes *scrapes, HttpRequest *request, PageWriter *write,
                      bool may_see_stacks) {
    add(scrapes, (Scrape){.request = request,
                          .wanted = ALL_COLLECTORS,
                          .write_page = write,
                          .may_see_stacks = may_see_stacks});
}
