// The page at /workload?cgroup=PATH: why this workload is slow, and the figures behind that.
#include <math.h>

#include "base/text.h"
#include "exporter/pages/assets.h"
#include "exporter/pages/details.h"
#include "exporter/pages/flame_data.h"
#include "exporter/pages/verdict.h"

// A workload's last 15 minutes as small charts, with a bar for each interval of the timeline. An
// interval that wasn't measured has no bar and no baseline.

typedef enum { CPU, WAITING, THROTTLED, BLOCKED, FAULTS, IPC, STEAL, CHARTS } Chart;

static const struct {
    const char *key;  // the template has the part chart-KEY
    double least_top; // so that noise stays flat
} charts[CHARTS] = {{"cpu", 0.1},    {"waiting", 0.1}, {"throttled", 0.1}, {"blocked", 0.1},
                    {"faults", 100}, {"ipc", 1},       {"steal", 0.1}};

typedef struct {
    double start_seconds; // before now
    double end_seconds;
    double values[CHARTS];
} Bar;

typedef VECTOR(Bar) Bars;

static Bars measure(Page *page, const Track *track) {
    const Timeline *timeline = page->timeline;
    Bars bars = {0};
    for (size_t i = 0; i < page->minute.end; i++) {
        const Interval *interval = &timeline->intervals[i];
        Span span = {.first = i, .end = i + 1};
        if (i > 0 && interval->end - interval->start < 2) // so short an interval would show noise
            break;
        Usage usage = timeline_usage(timeline, track, span);
        const double *rates = usage.rates;
        ARENA_APPEND(&page->arena, bars,
                     (Bar){.start_seconds = page->now - interval->start,
                           .end_seconds = fmax(page->now - interval->end, 0),
                           .values = {rates[KIND_CPU], rates[KIND_WAITING], rates[KIND_THROTTLED],
                                      usage_blocked(&usage), rates[KIND_FAULTS], usage_ipc(&usage),
                                      timeline_steal(timeline, span).cpus}});
    }
    return bars;
}

static const char *format(Page *page, Chart chart, double value) {
    return chart == FAULTS ? page_count(page, value) : page_amount(page, value);
}

// The drawing has a unit for each second, and is 100 high.
static void add_chart(Page *page, Chart chart, Bars bars) {
    double peak = NAN;
    FOR_EACH (bar, bars)
        peak = fmax(peak, bar->values[chart]);
    if (isnan(peak))
        return;
    double top = fmax(peak, charts[chart].least_top);
    PAGE_ADD(page, arena_printf(&page->arena, "chart-%s", charts[chart].key));
    PAGE_ADD(page, "chart", {"peak", format(page, chart, peak)},
             {"latest", format(page, chart, bars.items[bars.count - 1].values[chart])});
    FOR_EACH (bar, bars) {
        double value = bar->values[chart];
        if (isnan(value))
            continue;
        double height = fmax(100 * value / top, 2);
        PAGE_ADD(page, "bar", {"x", page_number(page, TIMELINE_SECONDS - bar->start_seconds)},
                 {"width", page_number(page, bar->start_seconds - bar->end_seconds)},
                 {"y", page_number(page, 100 - height)}, {"height", page_number(page, height)},
                 {"text", format(page, chart, value)},
                 {"time", page_clock(page, page->now - bar->start_seconds)});
    }
    PAGE_ADD(page, "chart-end", {"time", page_clock(page, page->now)});
}

static void charts_add(Page *page, const Track *track) {
    Bars bars = measure(page, track);
    double kept_seconds = bars.items ? fmin(bars.items[0].start_seconds, TIMELINE_SECONDS) : 0;
    PAGE_ADD(page, "charts", {"kept", page_duration(page, kept_seconds)});
    for (Chart chart = 0; chart < CHARTS && bars.items; chart++)
        add_chart(page, chart, bars);
    PAGE_ADD(page, "charts-end");
}

// NULL unless it is exported.
static const Family *family_of(const Page *page, Kind kind) {
    static const char *const names[KIND_DELAY + 1] = {
        [KIND_WAITING] = "perf_cgroup_runqueue_wait_seconds",
        [KIND_THROTTLED] = "perf_cgroup_runqueue_throttled_seconds",
        [KIND_BLOCKED] = "perf_cgroup_blocked_seconds",
        [KIND_DELAY] = "perf_cgroup_runqueue_delay_seconds"};
    const Store *store = &page->context->store;
    return kind < COUNTER_KINDS ? recorder_family(store, kind) : store_family(store, names[kind]);
}

// The name of that kind's counter, or "".
static const char *metric_of(Page *page, Kind kind) {
    const Family *family = family_of(page, kind);
    if (!family)
        return "";
    return arena_printf(&page->arena, "%s_%s", family->spec.name,
                        family->spec.type == METRIC_HISTOGRAM ? "sum" : "total");
}

// What stands between the quotes of a PromQL string.
static const char *quoted(Page *page, const char *text) {
    CLEANUP(buffer_free) Buffer escaped = {0};
    text_add_escaped(&escaped, text, "\\\"\n");
    page->arena.failed |= escaped.failed;
    return arena_printf(&page->arena, "%s", buffer_string(&escaped));
}

static void add_query(Page *page, const char *part, Kind kind) {
    if (family_of(page, kind))
        PAGE_ADD(page, part, {"metric", metric_of(page, kind)});
}

static void add_queries(Page *page, const char *part, Kind kind) {
    PAGE_ADD(page, "queries");
    add_query(page, part, kind);
    PAGE_ADD(page, "queries-end");
}

// Without a unit it shows only the share.
static void add_row(Page *page, const Ranked *share, double whole, const char *unit) {
    PAGE_ADD(page, "share");
    PAGE_ADD(page, share->part, {"name", share->name}, {"detail", share->detail});
    if (unit)
        PAGE_ADD(page, "share-amount", {"amount", page_amount(page, share->amount)},
                 {"unit", unit});
    double part = whole > 0 ? share->amount / whole : NAN;
    PAGE_ADD(page, "share-end", {"percent", page_percent(page, part)},
             {"value", page_number(page, part)});
}

static void add_rows(Page *page, const Ranking *shares, const char *unit, const char *if_none) {
    if (shares->count == 0) {
        PAGE_ADD(page, if_none);
        return;
    }
    PAGE_ADD(page, "shares");
    for (size_t i = 0; i < shares->count && i < MAX_ROWS; i++)
        add_row(page, &shares->items[i], shares->sum, unit);
    PAGE_ADD(page, "shares-end");
}

static void add_history(Page *page, const Track *track) {
    charts_add(page, track);
    PAGE_ADD(page, "queries");
    add_query(page, "query-rate", KIND_CPU);
    add_query(page, "query-rate", KIND_WAITING);
    add_query(page, "query-rate", KIND_THROTTLED);
    add_query(page, "query-stuck", KIND_BLOCKED);
    add_query(page, "query-rate", KIND_FAULTS);
    if (family_of(page, KIND_INSTRUCTIONS) && family_of(page, KIND_CYCLES))
        PAGE_ADD(page, "query-ratio", {"metric", metric_of(page, KIND_INSTRUCTIONS)},
                 {"whole", metric_of(page, KIND_CYCLES)});
    PAGE_ADD(page, "queries-end");
}

static void add_thread_time(Page *page, const Details *details) {
    const double *rates = details->usage.rates;
    PAGE_ADD(page, "threads");
    if (isnan(rates[KIND_WAITING])) {
        PAGE_ADD(page, "needs-scheduler");
        return;
    }
    const Ranked states[] = {{"state-running", "", "", rates[KIND_CPU]},
                             {"state-waiting", "", "", rates[KIND_WAITING]},
                             {"state-throttled", "", "", rates[KIND_THROTTLED]}};
    // Without one of the states there are no shares of the whole.
    double whole = rates[KIND_CPU] + rates[KIND_WAITING] + rates[KIND_THROTTLED] +
                   usage_asleep(&details->usage);
    PAGE_ADD(page, "shares");
    for (size_t i = 0; i < ARRAY_SIZE(states); i++)
        add_row(page, &states[i], whole, "s/s");
    FOR_EACH (reason, details->blocked)
        add_row(page, reason, whole, "s/s");
    PAGE_ADD(page, "shares-end");
    PAGE_ADD(page, isnan(rates[KIND_BLOCKED]) ? "needs-blocked" : "threads-note");
    PAGE_ADD(page, "queries");
    add_query(page, "query-rate", KIND_CPU);
    add_query(page, "query-rate", KIND_WAITING);
    add_query(page, "query-rate", KIND_THROTTLED);
    add_query(page, "query-reasons", KIND_BLOCKED);
    PAGE_ADD(page, "queries-end");
}

static void add_neighbours(Page *page, const Details *details) {
    bool is_measured = !isnan(details->usage.rates[KIND_WAITING]);
    PAGE_ADD(page, "culprits");
    add_rows(page, &details->culprits, "s/s", is_measured ? "no-culprit" : "needs-scheduler");
    if (is_measured)
        add_queries(page, "query-culprits", KIND_DELAY);
    PAGE_ADD(page, "victims");
    add_rows(page, &details->victims, "s/s", is_measured ? "no-victim" : "needs-scheduler");
    if (is_measured)
        add_queries(page, "query-victims", KIND_DELAY);
    PAGE_ADD(page, isnan(details->steal.cpus) ? "steal-unknown" : "steal",
             {"amount", page_amount(page, details->steal.cpus)},
             {"share", page_percent(page, details->steal.share)});
}

static void add_topdown(Page *page, const Details *details) {
    static const char *const parts[KINDS] = {[KIND_RETIRING] = "retiring",
                                             [KIND_BAD_SPEC] = "bad-spec",
                                             [KIND_FE_BOUND] = "fe-bound",
                                             [KIND_BE_BOUND] = "be-bound",
                                             [KIND_SMT_CONTENTION] = "smt-contention"};
    const double *rates = details->usage.rates;
    PAGE_ADD(page, "topdown");
    if (!(rates[KIND_SLOTS] > 0)) {
        PAGE_ADD(page, family_of(page, KIND_SLOTS) ? "no-slots" : "needs-topdown");
        return;
    }
    PAGE_ADD(page, "shares");
    for (Kind kind = KIND_RETIRING; kind <= KIND_SMT_CONTENTION; kind++)
        if (!isnan(rates[kind]))
            add_row(page,
                    &(Ranked){.part = parts[kind], .name = "", .detail = "", .amount = rates[kind]},
                    rates[KIND_SLOTS], NULL);
    PAGE_ADD(page, "shares-end");
    PAGE_ADD(page, "queries");
    for (Kind kind = KIND_RETIRING; kind <= KIND_SMT_CONTENTION; kind++)
        if (!isnan(rates[kind]))
            PAGE_ADD(page, "query-ratio", {"metric", metric_of(page, kind)},
                     {"whole", metric_of(page, KIND_SLOTS)});
    PAGE_ADD(page, "queries-end");
}

// The value of one of its own labels, or NULL.
static const char *series_label(const Series *series, const char *name) {
    return series->key.shared ? labels_value(series->key.shared->labels, name) : NULL;
}

// Only a sampler that is by cgroup and function has such series.
static void add_function_query(Page *page, const Details *details, const ProfileInfo *info) {
    const char *unit = text_equal(info->unit, "nanoseconds") ? "seconds" : info->unit;
    const char *plain = arena_printf(&page->arena, "perf_sampled_%s", info->name);
    const char *with_unit = arena_printf(&page->arena, "%s_%s", plain, unit);
    const char *path = details->track->path;
    const Workload *workload = workloads_find(page->context->workloads, path, strlen(path));
    if (!workload)
        return;
    const Series *series = NULL;
    LIST_FOREACH (series, &workload->subject.series, of_subject) {
        const FamilySpec *spec = &series->key.family->spec;
        if (series->place != SERIES_SHOWN || !series_label(series, "function") ||
            !(text_equal(spec->name, plain) || text_equal(spec->name, with_unit)))
            continue;
        PAGE_ADD(page, "queries");
        PAGE_ADD(page, "query-functions", {"family", spec->name});
        PAGE_ADD(page, "queries-end");
        return;
    }
}

static void add_hottest(Page *page, const Details *details) {
    const ProfileInfo *info = details->on_cpu;
    const char *unit = details->has_cpus ? "CPUs" : NULL;
    const char *if_none = details->sampled_seconds > 0 ? "no-sample" : "samples-forgotten";
    PAGE_ADD(page, "processes", {"samples", page_count(page, (double)details->samples)},
             {"sampled", page_duration(page, details->sampled_seconds)});
    if (!info->is_of_all)
        PAGE_ADD(page, "partial-sampler", {"sampler", info->name});
    add_rows(page, &details->processes, unit, if_none);
    if (details->samples > 0)
        PAGE_ADD(page, "processes-query", {"sampler", info->name},
                 {"from", page_unix_time(page, page->now - details->sampled_seconds)},
                 {"until", page_unix_time(page, page->now)});
    PAGE_ADD(page, "functions");
    const RuntimeTrouble *trouble =
        runtime_feed_trouble(&page->profiler->stacks->unwinding.runtimes, details->track->path);
    if (trouble)
        PAGE_ADD(page, "runtime-unnamed", {"runtime", runtime_names[trouble->runtime]},
                 {"remedy", runtime_problems[trouble->problem].text});
    add_rows(page, &details->functions, unit, if_none);
    add_function_query(page, details, info);
}

static void add_lost_samples(Page *page, const ProfileInfo *info) {
    const Family *lost = store_family(&page->context->store, "perf_sampler_lost");
    if (!lost)
        return;
    FOR_EACH_SERVED (series, lost)
        if (text_equal(series_label(series, "sampler"), info->name) && series_value(series) > 0)
            PAGE_ADD(page, "flame-lossy", {"lost", page_count(page, series_value(series))});
}

// A snapshot holds what the page's script would ask for.
static void embed_stacks(Page *page, Flame flame, bool compares) {
    CLEANUP(buffer_free) Buffer json = {0};
    Error error;
    flame.compares = compares;
    if (flame_data_add(page, &flame, &json, &error) == 0)
        PAGE_ADD(page, "flame-data", {"kind", compares ? "compared" : "plain"},
                 {"json", buffer_string(&json)});
    page->arena.failed |= json.failed;
}

static void add_flame(Page *page, const Answer *answer, const Details *details,
                      const ProfileInfo *info) {
    const EventStatus *status = info->status;
    bool counts = status->state == STATE_COUNTING;
    PAGE_ADD(page, counts ? "flame" : "flame-missing", {"sampler", info->name},
             {"unit", info->unit}, {"event", page_utf8(page, status->event)},
             {"state", event_state_names[status->state]},
             {"reason", page_utf8(page, status->reason)});
    if (counts) {
        PAGE_ADD(page, "flame-controls", {"sampler", info->name});
        PAGE_ADD(page, flame_finding(answer) ? "compare-finding" : "compare-window");
        PAGE_ADD(page, "flame-graph");
    }
    if (counts && page->is_snapshot) {
        Flame flame = {.info = info,
                       .cgroup = cgroup_label(answer->labels),
                       .answer = answer,
                       .seconds = MINUTE_SECONDS};
        embed_stacks(page, flame, false);
        embed_stacks(page, flame, true);
    }
    add_lost_samples(page, info);
    add_function_query(page, details, info);
}

// A file on disk can't import modules, so they become one. Each import is one line.
static void embed_scripts(Page *page) {
    static const char *const names[] = {"support.js", "frames.js", "flame.js", "charts.js"};
    buffer_add_text(page->out, "<script type=\"module\">\n");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        for (const char *line = assets_find(names[i]); *line;) {
            size_t length = strcspn(line, "\n");
            length += line[length] == '\n';
            if (!text_after(line, "import "))
                buffer_add(page->out, line, length);
            line += length;
        }
    }
    buffer_add_text(page->out, "</script>");
}

// Those that a twentieth of its stacks have. Debian's C library always lacks some names.
static void add_stack_problems(Page *page, const Details *details) {
    ProblemCounts counts = stack_problems_of(&page->profiler->stacks->problems,
                                             details->track->path, page->kernel_now_ns);
    for (size_t i = 0; i < STACK_PROBLEMS; i++) {
        if (i == STACK_STRIPPED_LIBRARY || counts.with[i] == 0 ||
            counts.with[i] < counts.stacks / 20)
            continue;
        PAGE_ADD(page, "stack-problem",
                 {"share", page_percent(page, (double)counts.with[i] / (double)counts.stacks)},
                 {"cause", stack_problem_texts[i].cause},
                 {"remedy", stack_problem_texts[i].remedy});
    }
}

static void add_stacks(Page *page, const Answer *answer, const Details *details) {
    const Profiler *profiler = page->profiler;
    if (!profiler) {
        PAGE_ADD(page, "needs-profile");
        return;
    }
    if (!page->source->may_see_stacks) {
        PAGE_ADD(page, "stacks-elsewhere", {"refusal", page->source->stacks_refusal});
        return;
    }
    if (details->on_cpu)
        add_hottest(page, details);
    else
        PAGE_ADD(page, "needs-cpu-profile");
    add_stack_problems(page, details);
    const ProfileInfo *on_cpu = profiler_main(profiler, true);
    const ProfileInfo *off_cpu = profiler_main(profiler, false);
    if (on_cpu)
        add_flame(page, answer, details, on_cpu);
    if (off_cpu)
        add_flame(page, answer, details, off_cpu);
    const ProfileInfo *info = NULL;
    TAILQ_FOREACH (info, &profiler->stacks->profiles, link)
        if (info != on_cpu && info != off_cpu)
            add_flame(page, answer, details, info);
}

static void add_figures(Page *page, const Answer *answer) {
    if (answer->ended != 0 && answer->ended < page->now)
        page_go_back(page, answer->ended);
    Details details = answer->track ? details_gather(page, answer->track) : (Details){0};
    if (!answer->track || (details.usage.seconds == 0 && (page->at[0] || answer->ended != 0))) {
        PAGE_ADD(page, "forgotten");
        return;
    }
    // They are of whole intervals, and a young workload's are of its life so far.
    double until =
        page->minute.end > 0 ? page->timeline->intervals[page->minute.end - 1].end : page->now;
    PAGE_ADD(page, "window", {"window", page_duration(page, details.usage.seconds)},
             {"until", page_clock(page, answer->ended != 0 ? answer->ended : until)});
    add_history(page, answer->track);
    add_thread_time(page, &details);
    add_neighbours(page, &details);
    add_topdown(page, &details);
    add_stacks(page, answer, &details);
    PAGE_ADD(page, "end");
}

static void add_other_matches(Page *page, const Answers *answers) {
    size_t count = answers->answers.count;
    if (count < 2)
        return;
    PAGE_ADD(page, "matches", {"count", arena_printf(&page->arena, "%zu", count)});
    for (size_t i = 1; i < count && i <= MAX_ROWS; i++) {
        const Answer *other = answers->answers.items[i];
        PAGE_ADD(page, "match", {"state", answer_state_names[other->state]});
        PAGE_ADD(page, "by-workload", {"name", other->name},
                 {"detail", cgroup_label(other->labels)});
    }
    PAGE_ADD(page, count - 1 > MAX_ROWS ? "more-matches" : "matches-end");
}

// The page is of the worst that matches, and a live one comes before one that has ended.
static void add_workload(Page *page, const Answers *answers) {
    const Answer *answer = answers->answers.items[0];
    const char *cgroup = cgroup_label(answer->labels);
    page->fields = LABELS({"cgroup", cgroup}, {"quoted_cgroup", quoted(page, cgroup)},
                          {"quoted_name", quoted(page, answer->name)},
                          {"moment", page_unix_time(page, page->now)});
    const char *argument = page_argument(page, "cgroup", cgroup);
    page_add_head(page, answer->name,
                  arena_printf(&page->arena, "workload?%s", text_after(argument, "&") ?: ""));
    PAGE_ADD(page, "start", {"name", answer->name},
             {"path", text_equal(cgroup, answer->name) ? "" : cgroup},
             {"state", answer_state_names[answer->state]});
    add_other_matches(page, answers);
    verdict_add(page, answer);
    PAGE_ADD(page, "as-text");
    if (page->source->may_see_stacks)
        PAGE_ADD(page, "as-snapshot");
    verdict_add_earlier(page, answers);
    add_figures(page, answer);
    if (page->is_snapshot)
        embed_scripts(page);
    else
        PAGE_ADD(page, "scripts");
    page->fields = NO_LABELS;
}

static int find_answers(Page *page, const HttpRequest *request, Answers *answers, Error *error) {
    const Diagnosis *diagnosis = page->source->diagnosis;
    const char *format = request_argument(request, "format");
    if (format[0] && !asks_for_snapshot(request))
        return FAIL(error, -EINVAL,
                    "format= takes snapshot, not '%.64s'; text and json are at /why", format);
    TRY(page_read_query(page, request, error));
    if (!query_selects(&page->query))
        return FAIL(error, -EINVAL,
                    "give its path or its name, as in workload?cgroup=/system.slice/db.service or "
                    "workload?q=db");
    *answers = answers_for(&diagnosis->judge, &page->query, &page->arena);
    return answers->answers.count > 0 ? 0 : why_fail_unknown(diagnosis, &page->query, error);
}

void workload_page_write(const PageSource *source, const HttpRequest *request,
                         HttpResponse *response) {
    CLEANUP(page_close) Page opened;
    Page *page = &opened;
    page_open(page, source, "workload.html", response);
    Answers answers = {0};
    Error error;
    int result = find_answers(page, request, &answers, &error);
    if (answers.answers.count > 0) {
        page->is_snapshot = asks_for_snapshot(request);
        response->is_page = !page->is_snapshot; // it carries a policy of its own
        add_workload(page, &answers);
    } else if (answers.earlier.count > 0) {
        page_add_head(page, "Only findings are left", "./");
        PAGE_ADD(page, "only-findings");
        verdict_add_earlier(page, &answers);
    } else {
        response->status = result == -ENOENT ? 404 : 400;
        page_add_head(page, "No such workload", "./");
        PAGE_ADD(page, "unknown", {"problem", page_utf8(page, error.message)});
    }
    PAGE_ADD(page, "foot");
}
