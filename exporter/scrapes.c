#include "exporter/scrapes.h"

#include "base/clock.h"

// How long a request whose client has probably hung up waits for others to share a reading with.
#define ABANDONED_WAIT_NS (250 * NS_PER_MS)

// Judging waits this long after its reading, so that the scrapes' answers are sent first.
#define JUDGING_DELAY_NS (20 * NS_PER_MS)

// A time that is past, so that the watch fires in this turn of the loop.
enum { AT_ONCE = 1 };

enum { PAGES_PER_READING = 3 };

static void render(App *app, const HttpRequest *request, HttpResponse *response) {
    const Scrape *scrape = request->note;
    if (scrape->format) {
        response->status = 200;
        response->content_type = scrape->format->content_type;
        app_render(app, scrape->wanted, scrape->format, &response->text);
    } else {
        PageSource source = {.runner = &app->runner,
                             .diagnosis = &app->diagnosis,
                             .telemetry_path = app->options->telemetry_path,
                             .may_see_stacks = scrape->may_see_stacks,
                             .stacks_refusal = scrape->stacks_refusal};
        scrape->write_page(&source, request, response);
    }
}

static bool ask_for_the_same(const Scrape *a, const Scrape *b) {
    return a == b || (a->format && a->format == b->format && a->wanted == b->wanted);
}

// Answers the first in the queue, and all that ask for the same.
static void answer_alike(Scrapes *scrapes) {
    HttpRequest *first = TAILQ_FIRST(&scrapes->served);
    CLEANUP(http_response_free) HttpResponse response = {0};
    render(scrapes->app, first, &response);
    const Scrape *asked = first->note;
    for (HttpRequest *request = first, *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (ask_for_the_same(asked, request->note))
            http_respond(request, &response);
    }
}

static bool has_page(const Scrapes *scrapes) {
    const HttpRequest *request = NULL;
    TAILQ_FOREACH (request, &scrapes->served, link)
        if (((const Scrape *)request->note)->write_page)
            return true;
    return false;
}

static void on_read(void *data) {
    Scrapes *scrapes = data;
    Diagnosis *diagnosis = &scrapes->app->diagnosis;
    bool is_whole = (recorder_collectors(&diagnosis->recorder) & ~scrapes->being_read) == 0;
    if (is_whole && diagnosis_is_ripe(diagnosis) && !scrapes->judging.due_ns)
        scrapes->judging.due_ns = monotonic_ns() + JUDGING_DELAY_NS;
    if (has_page(scrapes) || (is_whole && scrapes->judging.due_ns))
        diagnosis_take(diagnosis);
    while (!TAILQ_EMPTY(&scrapes->served))
        answer_alike(scrapes);
    scrapes->interval_due.due_ns = scrapes->judging.due_ns ? 0 : diagnosis_due_ns(diagnosis);
    scrapes->is_reading = false;
    if (!TAILQ_EMPTY(&scrapes->waiting))
        scrapes->start.due_ns = AT_ONCE;
}

static bool are_all_abandoned(const Scrapes *scrapes) {
    const HttpRequest *request = NULL;
    TAILQ_FOREACH (request, &scrapes->waiting, link)
        if (!http_may_be_abandoned(request))
            return false;
    return true;
}

// Pages share no body, so a crowd of them would hold up the loop. All but the first few wait for
// the next reading.
static CollectorMask choose_scrapes(Scrapes *scrapes) {
    CollectorMask wanted = 0;
    size_t pages = 0;
    for (HttpRequest *request = TAILQ_FIRST(&scrapes->waiting), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        const Scrape *scrape = request->note;
        if (scrape->format || ++pages <= PAGES_PER_READING) {
            http_requeue(request, &scrapes->served);
            wanted |= scrape->wanted;
        }
    }
    return wanted;
}

static void start_reading(void *data) {
    Scrapes *scrapes = data;
    if (scrapes->is_reading || TAILQ_EMPTY(&scrapes->waiting))
        return;
    const Scrape *first = TAILQ_FIRST(&scrapes->waiting)->note;
    uint64_t latest_ns = first->arrived_ns + ABANDONED_WAIT_NS;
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
static void read_for_diagnosis(void *data) {
    Scrapes *scrapes = data;
    if (scrapes->is_reading) // its end sets the watch again
        return;
    scrapes->is_reading = true;
    scrapes->being_read = recorder_collectors(&scrapes->app->diagnosis.recorder);
    runner_read(&scrapes->app->runner, scrapes->being_read, on_read, scrapes);
}

static void judge(void *data) {
    Scrapes *scrapes = data;
    diagnosis_end_interval(&scrapes->app->diagnosis);
    scrapes->interval_due.due_ns = diagnosis_due_ns(&scrapes->app->diagnosis);
}

void scrapes_open(Scrapes *scrapes, App *app) {
    diagnosis_open(&app->diagnosis, &app->runner);
    *scrapes = (Scrapes){.app = app,
                         .judging = {.fd = -1, .fire = judge, .data = scrapes},
                         .start = {.fd = -1, .fire = start_reading, .data = scrapes},
                         .interval_due = {.fd = -1,
                                          .due_ns = diagnosis_due_ns(&app->diagnosis),
                                          .fire = read_for_diagnosis,
                                          .data = scrapes}};
    TAILQ_INIT(&scrapes->waiting);
    TAILQ_INIT(&scrapes->served);
    loop_add(&app->loop, &scrapes->start);
    loop_add(&app->loop, &scrapes->judging);
    loop_add(&app->loop, &scrapes->interval_due);
}

void scrapes_add(Scrapes *scrapes, HttpRequest *request, Scrape scrape) {
    scrape.arrived_ns = monotonic_ns();
    http_defer(request, &scrapes->waiting, &scrape, sizeof scrape);
    // Not from here: the server first takes in the other requests that have arrived.
    scrapes->start.due_ns = AT_ONCE;
}
