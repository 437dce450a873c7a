// The page at /: the findings, the workloads over the last minute, and the collectors' states. It
// is sorted and searched here, so that its size doesn't grow with the host and it works without
// scripts.
#include <math.h>

#include "base/text.h"
#include "exporter/missing.h"
#include "exporter/pages/verdict.h"

enum { MAX_ROWS = 100, MAX_FINDINGS = 20 };

typedef enum { CPU, WAITING, THROTTLED, BLOCKED, FAULTS, IPC, NAME } OverviewColumn;

// As `sort=` takes them. The template has the parts heading-KEY and missing-KEY.
static const char *const keys[] = {"cpu",    "waiting", "throttled", "blocked",
                                   "faults", "ipc",     "name",      NULL};

typedef struct {
    const Answer *answer;
    size_t rank; // among those with findings; SIZE_MAX for the others
    double values[NAME];
    bool stands_out[NAME];
} Row;

typedef struct {
    Page page;
    OverviewColumn sort;
    bool is_sorted; // else those with findings come first, and `sort` orders the rest
    bool is_reversed;
    const char *search;
    bool is_measured[NAME];
    double full_bars[NAME];
    size_t total;
    VECTOR(Row *) rows;
} Overview;

static void find_columns(Overview *overview) {
    const Page *page = &overview->page;
    bool *is_measured = overview->is_measured;
    is_measured[CPU] = page_measures(page, KIND_CPU);
    is_measured[WAITING] = page_measures(page, KIND_WAITING);
    is_measured[THROTTLED] = page_measures(page, KIND_THROTTLED);
    is_measured[BLOCKED] = page_measures(page, KIND_BLOCKED);
    is_measured[FAULTS] = page_measures(page, KIND_FAULTS);
    is_measured[IPC] = page_measures(page, KIND_INSTRUCTIONS) && page_measures(page, KIND_CYCLES);
}

static int take_arguments(Overview *overview, const HttpRequest *request, Error *error) {
    overview->search = page_utf8(&overview->page, request_argument(request, "q"));
    TRY(page_read_query(&overview->page, request, error));
    find_columns(overview);
    const char *sort = request_argument(request, "sort");
    const char *order = request_argument(request, "order");
    int column = sort[0] ? text_index(sort, keys) : CPU;
    if (column < 0 || (order[0] && !text_equal(order, "reverse")))
        return FAIL(error, -EINVAL,
                    "sort= takes name, cpu, waiting, throttled, blocked, faults or ipc, and order= "
                    "takes reverse");
    while (column < NAME && !overview->is_measured[column])
        column++;
    overview->sort = (OverviewColumn)column;
    overview->is_sorted = sort[0] || order[0];
    overview->is_reversed = order[0];
    return 0;
}

// The column that shows a cause's loss; NAME if none does.
static OverviewColumn column_of(Cause cause) {
    switch (cause) {
    case CAUSE_FUNCTION:
        return CPU;
    case CAUSE_THROTTLED:
        return THROTTLED;
    case CAUSE_NEIGHBOUR:
    case CAUSE_SYSTEM:
    case CAUSE_OWN_THREADS:
        return WAITING;
    case CAUSE_MEMORY:
    case CAUSE_DISK:
    case CAUSE_LOCK:
        return BLOCKED;
    default:
        return NAME;
    }
}

static void take_workload(Overview *overview, const Answer *answer) {
    Page *page = &overview->page;
    if (!answer->track)
        return;
    Usage usage = timeline_usage(page->timeline, answer->track, page->minute);
    const double *rates = usage.rates;
    if (answer->ended != 0 && !(rates[KIND_CPU] > 0 || rates[KIND_WAITING] > 0))
        return;
    Row *row = arena_alloc(&page->arena, sizeof *row);
    if (!row)
        return;
    *row = (Row){.answer = answer,
                 .rank = answer->state == ANSWER_FINDINGS ? overview->rows.count : SIZE_MAX,
                 .values = {rates[KIND_CPU], rates[KIND_WAITING], rates[KIND_THROTTLED],
                            usage_blocked(&usage), rates[KIND_FAULTS], usage_ipc(&usage)}};
    FOR_EACH (finding, answer->findings)
        if (column_of((*finding)->cause) < NAME)
            row->stands_out[column_of((*finding)->cause)] = true;
    for (OverviewColumn column = 0; column < NAME; column++)
        overview->full_bars[column] = fmax(overview->full_bars[column], row->values[column]);
    ARENA_APPEND(&page->arena, overview->rows, row);
}

// The largest first, and those without a value last.
static int compare_rows(const void *first, const void *second, void *data) {
    const Overview *overview = data;
    const Row *a = *(Row *const *)first;
    const Row *b = *(Row *const *)second;
    if (!overview->is_sorted && a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    int direction = overview->is_reversed ? -1 : 1;
    if (overview->sort == NAME)
        return direction * strverscmp(a->answer->name, b->answer->name);
    double x = a->values[overview->sort];
    double y = b->values[overview->sort];
    if (!isnan(x) != !isnan(y))
        return isnan(x) ? 1 : -1;
    if (x > y)
        return -direction;
    if (x < y)
        return direction;
    return strverscmp(a->answer->name, b->answer->name);
}

static void add_heading(Overview *overview, OverviewColumn column) {
    Page *page = &overview->page;
    bool is_sorted = overview->is_sorted && column == overview->sort;
    bool ascends = (column == NAME) != overview->is_reversed;
    const char *direction = ascends ? "ascending" : "descending";
    PAGE_ADD(page, "heading", {"key", keys[column]}, {"sorted", is_sorted ? direction : "none"},
             {"next_order", is_sorted && !overview->is_reversed ? "reverse" : ""});
    PAGE_ADD(page, arena_printf(&page->arena, "heading-%s", keys[column]));
}

static void add_row(Overview *overview, const Row *row) {
    Page *page = &overview->page;
    const Answer *answer = row->answer;
    const char *cgroup = cgroup_label(answer->labels);
    PAGE_ADD(page, "row", {"name", answer->name}, {"cgroup", cgroup},
             {"path", text_equal(cgroup, answer->name) ? "" : cgroup},
             {"state", answer_state_names[answer->state]});
    for (OverviewColumn column = 0; column < NAME; column++) {
        double value = row->values[column];
        if (overview->is_measured[column])
            PAGE_ADD(
                page, "cell", {"key", keys[column]},
                {"level", row->stands_out[column] ? "high" : "usual"},
                {"text", column == FAULTS ? page_count(page, value) : page_amount(page, value)},
                {"value", page_number(page, value)},
                {"full", page_number(page, overview->full_bars[column])});
    }
}

static void add_missing_columns(Overview *overview) {
    Page *page = &overview->page;
    for (OverviewColumn column = 0; column < NAME; column++) {
        bool is_covered =
            (column == THROTTLED || column == BLOCKED) && !overview->is_measured[WAITING];
        if (!overview->is_measured[column] && !is_covered)
            PAGE_ADD(page, arena_printf(&page->arena, "missing-%s", keys[column]));
    }
}

static void add_unmeasured(Page *page) {
    const char *key = NULL;
    size_t count = why_unmeasured(page->source->diagnosis, &key);
    if (count > 0)
        PAGE_ADD(page, "unmeasured", {"count", arena_printf(&page->arena, "%zu", count)},
                 {"key", key});
}

static void add_table(Overview *overview) {
    Page *page = &overview->page;
    if (overview->rows.items)
        qsort_r(overview->rows.items, overview->rows.count, sizeof(Row *), compare_rows, overview);
    size_t shown = MIN(overview->rows.count, (size_t)MAX_ROWS);
    PAGE_ADD(page, "table", {"shown", arena_printf(&page->arena, "%zu", shown)},
             {"total", arena_printf(&page->arena, "%zu", overview->total)},
             {"window", page_window(page)});
    add_unmeasured(page);
    PAGE_ADD(page, "table-head");
    add_heading(overview, NAME);
    for (OverviewColumn column = 0; column < NAME; column++)
        if (overview->is_measured[column])
            add_heading(overview, column);
    PAGE_ADD(page, "table-body");
    for (size_t i = 0; i < shown; i++)
        add_row(overview, overview->rows.items[i]);
    PAGE_ADD(page, "table-end");
    if (shown < overview->rows.count)
        PAGE_ADD(page, "more-rows");
    else if (shown == 0)
        PAGE_ADD(page, "no-match");
    add_missing_columns(overview);
}

static const char *listed(Page *page, NameList names) {
    return page_utf8(page, names_join(names, &page->arena));
}

// One that runs may still count nothing.
static void add_collector(Page *page, const Instance *instance) {
    const EventStatus *worst = NULL;
    size_t counting = 0;
    FOR_EACH (entry, instance->statuses.entries) {
        const EventStatus *status = *entry;
        if (status->state == STATE_COUNTING || status->state == STATE_USER_ONLY)
            counting++;
        else if (!worst || status_severity(status) == FAILURE)
            worst = status;
    }
    const char *state = instance->is_running ? "running" : "failed";
    const char *level = instance->is_running ? "ok" : "bad";
    if (instance->is_running && worst && counting == 0) {
        state = event_state_names[worst->state];
        level = status_severity(worst) == FAILURE ? "bad" : "note";
    } else if (instance->is_running && worst && status_severity(worst) == FAILURE) {
        state = "running in part";
        level = "note";
    }
    PAGE_ADD(page, "collector", {"name", instance->type->section.name}, {"level", level},
             {"state", state}, {"engine", instance->engine}, {"read", instance->read},
             {"events", listed(page, counting_events(instance, &page->arena))});
}

static void add_collectors(Page *page) {
    const Runner *runner = page->source->runner;
    PAGE_ADD(page, "collectors");
    FOR_EACH_INSTANCE (instance, runner)
        add_collector(page, instance);
    MissingList list = missing_list(runner, &page->arena);
    FOR_EACH (entry, list) {
        const Missing *missing = *entry;
        PAGE_ADD(page, "problem", {"level", missing->severity == FAILURE ? "bad" : "note"},
                 {"state", missing->state}, {"reason", page_utf8(page, missing->reason)},
                 {"collectors", listed(page, missing->where)},
                 {"events", listed(page, missing->events)});
    }
    PAGE_ADD(page, "collectors-end");
}

// Why they can't be judged, so that a missing flag isn't taken for calm.
static void add_doubts(Page *page, const Answers *answers) {
    PAGE_ADD(page, "doubts");
    for (Doubt doubt = 0; doubt < DOUBTS; doubt++)
        if (answers->doubt_counts[doubt] > 0)
            PAGE_ADD(page, "doubt",
                     {"count", arena_printf(&page->arena, "%zu", answers->doubt_counts[doubt])},
                     {"text", words_of_doubt(doubt)});
    PAGE_ADD(page, "doubts-end");
}

static void add_findings(Page *page, const Answers *answers) {
    const size_t *counts = answers->counts;
    const char *level = counts[ANSWER_UNKNOWN] > 0 || counts[ANSWER_CALM] == 0 ? "unknown" : "calm";
    PAGE_ADD(page, "findings", {"level", counts[ANSWER_FINDINGS] > 0 ? "high" : level});
    for (size_t i = 0; i < counts[ANSWER_FINDINGS] && i < MAX_FINDINGS; i++) {
        const Answer *answer = answers->answers.items[i];
        PAGE_ADD(page, "findings-of", {"name", answer->name},
                 {"cgroup", cgroup_label(answer->labels)});
        verdict_add_findings(page, answer);
    }
    if (counts[ANSWER_FINDINGS] > MAX_FINDINGS)
        PAGE_ADD(page, "more-findings");
    PAGE_ADD(page, "counts",
             {"findings", arena_printf(&page->arena, "%zu", counts[ANSWER_FINDINGS])},
             {"calm", arena_printf(&page->arena, "%zu", counts[ANSWER_CALM])},
             {"unknown", arena_printf(&page->arena, "%zu", counts[ANSWER_UNKNOWN])});
    if (counts[ANSWER_UNKNOWN] > 0)
        add_doubts(page, answers);
    PAGE_ADD(page, "findings-end");
    verdict_add_earlier(page, answers);
}

// The address's selectors, which a search or a sort must keep.
static const char *selection_of(Page *page) {
    const char *selection = "";
    FOR_EACH (label, page->query.labels)
        selection = arena_printf(&page->arena, "%s%s", selection,
                                 page_argument(page, label->name, label->value));
    return selection;
}

static void add_form(Page *page) {
    PAGE_ADD(page, "form", {"at", page->at});
    FOR_EACH (label, page->query.labels)
        PAGE_ADD(page, "selector", {"name", label->name}, {"value", page_utf8(page, label->value)});
    PAGE_ADD(page, "form-end");
}

static void add_workloads(Overview *overview) {
    Page *page = &overview->page;
    const Diagnosis *diagnosis = page->source->diagnosis;
    Answers answers = answers_for(&diagnosis->judge, &page->query, &page->arena);
    FOR_EACH (answer, answers.answers)
        take_workload(overview, *answer);
    overview->total = overview->rows.count;
    if (query_selects(&page->query))
        overview->total =
            MAX(overview->total, dict_count(&page->timeline->tracks) - page->timeline->ended_count);
    add_form(page);
    if (overview->total > 0 || answers.answers.count + answers.earlier.count > 0) {
        add_findings(page, &answers);
        if (page->minute.end > 0)
            add_table(overview);
        else
            PAGE_ADD(page, "forgotten");
    } else {
        PAGE_ADD(page, "no-workload");
        add_unmeasured(page);
    }
    add_collectors(page);
}

void overview_write(const PageSource *source, const HttpRequest *request, HttpResponse *response) {
    Overview overview = {.full_bars = {1, 1, 1, 1, 1000, 4}};
    Page *page = &overview.page;
    page_open(page, source, "overview.html", response);
    Error error;
    int result = take_arguments(&overview, request, &error);
    page->fields = LABELS(
        {"search", overview.search}, {"sort", overview.is_sorted ? keys[overview.sort] : ""},
        {"order", overview.is_reversed ? "reverse" : ""}, {"and_selection", selection_of(page)});
    page_add_head(page, "Workloads", "./");
    if (result == 0) {
        add_workloads(&overview);
    } else {
        response->status = 400;
        PAGE_ADD(page, "bad-address", {"problem", page_utf8(page, error.message)});
    }
    PAGE_ADD(page, "foot");
    page_close(page);
}
