#include "exporter/pages/flame_data.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "exporter/formats/profile.h"
#include "exporter/pages/details.h"

// A start is noticed from samples, so its time is no more exact than this.
#define START_SLACK_SECONDS 3.0

const Finding *flame_finding(const Answer *answer) {
    if (!answer || answer->findings.count == 0)
        return NULL;
    FOR_EACH (finding, answer->findings)
        if ((*finding)->is_change)
            return *finding;
    return answer->findings.items[0];
}

static Samples select_samples(Page *page, const Flame *flame, double from, double until) {
    return details_select_samples(page, flame->info, flame->cgroup, from, until);
}

static int add_samples(Page *page, const Flame *flame, Samples samples, Buffer *out, Error *error) {
    CLEANUP(buffer_free) Buffer folded = {0};
    int result = folded_write(samples.rows, &folded);
    if (result == -EFBIG)
        return FAIL(error, -EINVAL, "the stacks would be over 16 MiB; choose a shorter window");
    page->arena.failed |= result < 0;
    buffer_printf(out, "{\"from\": %s, \"until\": %s, \"samples\": %llu, \"folded\": ",
                  page_unix_time(page, samples.from), page_unix_time(page, samples.until),
                  (unsigned long long)samples.count);
    json_add_utf8(out, buffer_string(&folded));
    buffer_add_text(out, ", \"functions\": [");
    Ranking functions = flame->compares ? details_own_functions(page, samples.rows) : (Ranking){0};
    FOR_EACH (function, functions) {
        buffer_add_text(out, function > functions.items ? ", [" : "[");
        json_add_utf8(out, function->name);
        buffer_printf(out, ", %.0f]", function->amount);
    }
    buffer_add_text(out, "]}");
    return 0;
}

static double baseline_end(const Track *track, const Finding *finding) {
    // The rules look this far back, so the change may be that much older than the finding.
    double end = finding->since - RECENT_SECONDS;
    // As the diagnosis does, it passes over a start, to the run before.
    if (track && track->started != 0 && end > track->started && end < track_settled(track))
        return track->started - START_SLACK_SECONDS;
    return end;
}

static int add_comparison(Page *page, const Flame *flame, Buffer *out, Error *error) {
    const Track *track = flame->answer ? flame->answer->track : NULL;
    const Finding *finding = flame_finding(flame->answer);
    double from = page->now - flame->seconds;
    double before_until = from;
    if (finding) {
        from = fmax(from, finding->since);
        before_until = baseline_end(track, finding);
    }
    double before_from = before_until - flame->seconds;

    // Against a time in which it wasn't there, all would have grown.
    double started = track && track->started < page->now ? track->started : 0;
    double unborn = fmin(started - START_SLACK_SECONDS, before_until);
    bool is_young = started != 0 && started > before_from &&
                    select_samples(page, flame, before_from, unborn).count == 0;
    if (is_young)
        before_from = started;
    buffer_printf(out,
                  "{\"is_young\": %s, \"has_finding\": %s, \"now\": ", is_young ? "true" : "false",
                  finding ? "true" : "false");
    TRY(add_samples(page, flame, select_samples(page, flame, from, page->now), out, error));
    buffer_add_text(out, ",\n\"before\": ");
    return add_samples(page, flame, select_samples(page, flame, before_from, before_until), out,
                       error);
}

int flame_data_add(Page *page, const Flame *flame, Buffer *out, Error *error) {
    if (flame->compares) {
        TRY(add_comparison(page, flame, out, error));
    } else {
        buffer_add_text(out, "{\"now\": ");
        Samples samples = select_samples(page, flame, page->now - flame->seconds, page->now);
        TRY(add_samples(page, flame, samples, out, error));
    }
    buffer_add_text(out, "}\n");
    return 0;
}

static int add_requested(Page *page, const HttpRequest *request, Error *error) {
    const Profiler *profiler = page->profiler;
    const char *sampler = request_argument(request, "sampler");
    const char *last = request_argument(request, "last");
    Flame flame = {.info = profiler ? profiler_find(profiler, sampler) : NULL,
                   .cgroup = request_argument(request, "cgroup"),
                   .compares = request_argument(request, "compare")[0]};
    if (!flame.info)
        return FAIL(error, -ENOENT, "no sampler '%.64s' has stacks; load the page again", sampler);
    if (flame.info->status->state != STATE_COUNTING)
        return FAIL(error, -ENOENT, "the sampler has stopped: %s", flame.info->status->reason);
    if (!flame.cgroup[0])
        return FAIL(error, -EINVAL, "give the workload as cgroup=PATH");
    uint64_t length_ns = 0;
    if (text_to_duration(last, &length_ns) < 0 || length_ns == 0)
        return FAIL(error, -EINVAL, "last= takes a duration such as 30s or 5m, not '%.64s'", last);
    flame.seconds = ns_to_seconds(length_ns);
    TRY(page_read_query(page, request, error));

    Answers answers = answers_for(&page->source->diagnosis->judge, &page->query, &page->arena);
    flame.answer = answers.answers.count > 0 ? answers.answers.items[0] : NULL;
    if (flame.answer && flame.answer->ended != 0 && flame.answer->ended < page->now)
        page_go_back(page, flame.answer->ended);
    return flame_data_add(page, &flame, page->out, error);
}

void flame_data_write(const PageSource *source, const HttpRequest *request,
                      HttpResponse *response) {
    CLEANUP(page_close) Page page;
    page_open(&page, source, "common.html", response);
    response->content_type = "application/json";
    Error error;
    int result = add_requested(&page, request, &error);
    if (result == 0)
        return;
    response->status = result == -ENOENT ? 404 : 400;
    response->content_type = NULL;
    response->text.length = 0;
    text_add_utf8(&response->text, error.message);
    buffer_add_char(&response->text, '\n');
}
