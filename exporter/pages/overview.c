// The page at /: the workloads over the last minute, and the collectors' states. It is sorted and
// searched here, so that its size doesn't grow with the host and it works without scripts.
#include <math.h>

#include "base/text.h"
#include "exporter/missing.h"
#include "exporter/pages/page.h"

enum { MAX_ROWS = 100, MAX_SEARCH_WORDS = 8 };

typedef enum { CPU, WAITING, THROTTLED, BLOCKED, FAULTS, IPC, NAME } OverviewColumn;

// As `sort=` takes them. The template has the parts heading-KEY and missing-KEY.
static const char *const keys[] = {"cpu",    "waiting", "throttled", "blocked",
                                   "faults", "ipc",     "name",      NULL};

typedef struct {
    const Workload *workload;
    const char *name;
    double values[NAME];
    bool stands_out[NAME];
} Row;

typedef struct {
    Page page;
    OverviewColumn sort;
    bool is_reversed;
    const char *search;
    VECTOR(const char *) words; // of the search
    bool is_measured[NAME];
    double full_bars[NAME];
    size_t total;
    VECTOR(Row *) rows;
} Overview;

static void find_columns(Overview *overview) {
    const Family *const *of = overview->page.moment.families.of;
    bool *is_measured = overview->is_measured;
    is_measured[CPU] = of[KIND_CPU];
    is_measured[WAITING] = of[KIND_WAITING];
    is_measured[THROTTLED] = of[KIND_THROTTLED];
    is_measured[BLOCKED] = of[KIND_BLOCKED];
    is_measured[FAULTS] = of[KIND_FAULTS];
    is_measured[IPC] = of[KIND_INSTRUCTIONS] && of[KIND_CYCLES];
}

// False for a column or an order that doesn't exist.
static bool take_arguments(Overview *overview, const HttpRequest *request) {
    Arena *arena = &overview->page.arena;
    overview->search = page_utf8(&overview->page, request_argument(request, "q"));
    for (const char *rest = overview->search;
         *(rest += strspn(rest, " ")) && overview->words.count < MAX_SEARCH_WORDS;) {
        size_t length = strcspn(rest, " ");
        ARENA_APPEND(arena, overview->words, arena_text(arena, rest, length));
        rest += length;
    }
    const char *sort = request_argument(request, "sort");
    const char *order = request_argument(request, "order");
    int column = sort[0] ? text_index(sort, keys) : CPU;
    if (column < 0 || (order[0] && !text_equal(order, "reverse")))
        return false;
    while (column < NAME && !overview->is_measured[column])
        column++;
    overview->sort = (OverviewColumn)column;
    overview->is_reversed = order[0];
    return true;
}

static bool matches(const Overview *overview, const char *name, const char *cgroup) {
    FOR_EACH (word, overview->words)
        if (!strcasestr(name, *word) && !strcasestr(cgroup, *word))
            return false;
    return true;
}

static void take_workload(Overview *overview, const Workload *workload) {
    Page *page = &overview->page;
    Usage usage = usage_of(&page->moment, workload, page->minute);
    const double *rates = usage.rates;
    if (workload->state == WORKLOAD_LINGERING && !(rates[KIND_CPU] > 0 || rates[KIND_WAITING] > 0))
        return;
    overview->total++;
    const char *name = page_name(page, workload);
    if (!matches(overview, name, cgroup_label(workload)))
        return;
    Row *row = arena_alloc(&page->arena, sizeof *row);
    if (!row)
        return;
    *row = (Row){.workload = workload,
                 .name = name,
                 .values = {rates[KIND_CPU], rates[KIND_WAITING], rates[KIND_THROTTLED],
                            usage.stuck, rates[KIND_FAULTS], usage.ipc}};
    for (OverviewColumn column = WAITING; column <= BLOCKED; column++)
        row->stands_out[column] = usage_stands_out(&usage, row->values[column]);
    for (OverviewColumn column = 0; column < NAME; column++)
        overview->full_bars[column] = fmax(overview->full_bars[column], row->values[column]);
    ARENA_APPEND(&page->arena, overview->rows, row);
}

// The largest first, and those without a value last.
static int compare_rows(const void *first, const void *second, void *data) {
    const Overview *overview = data;
    const Row *a = *(Row *const *)first;
    const Row *b = *(Row *const *)second;
    int direction = overview->is_reversed ? -1 : 1;
    if (overview->sort == NAME)
        return direction * strverscmp(a->name, b->name);
    double x = a->values[overview->sort];
    double y = b->values[overview->sort];
    if (!isnan(x) != !isnan(y))
        return isnan(x) ? 1 : -1;
    if (x > y)
        return -direction;
    if (x < y)
        return direction;
    return strverscmp(a->name, b->name);
}

static void add_heading(Overview *overview, OverviewColumn column) {
    Page *page = &overview->page;
    bool is_sorted = column == overview->sort;
    bool ascends = (column == NAME) != overview->is_reversed;
    const char *direction = ascends ? "ascending" : "descending";
    PAGE_ADD(page, "heading", {"key", keys[column]}, {"sorted", is_sorted ? direction : "none"},
             {"next_order", is_sorted && !overview->is_reversed ? "reverse" : ""});
    PAGE_ADD(page, arena_printf(&page->arena, "heading-%s", keys[column]));
}

static void add_row(Overview *overview, const Row *row) {
    Page *page = &overview->page;
    const char *cgroup = cgroup_label(row->workload);
    PAGE_ADD(page, "row", {"name", row->name}, {"cgroup", cgroup},
             {"path", text_equal(cgroup, row->name) ? "" : cgroup},
             {"state", row->workload->state == WORKLOAD_LIVE ? "live" : "removed"});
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

static void add_table(Overview *overview) {
    Page *page = &overview->page;
    if (overview->rows.items)
        qsort_r(overview->rows.items, overview->rows.count, sizeof(Row *), compare_rows, overview);
    size_t shown = MIN(overview->rows.count, (size_t)MAX_ROWS);
    PAGE_ADD(page, "table", {"shown", arena_printf(&page->arena, "%zu", shown)},
             {"total", arena_printf(&page->arena, "%zu", overview->total)},
             {"window", page_window(page)});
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

static void add_collectors(Page *page) {
    const Runner *runner = page->source->runner;
    PAGE_ADD(page, "collectors");
    FOR_EACH_INSTANCE (instance, runner) {
        bool runs = instance->is_running;
        PAGE_ADD(page, "collector", {"name", instance->type->section.name},
                 {"level", runs ? "ok" : "bad"}, {"state", runs ? "running" : "failed"},
                 {"engine", instance->engine}, {"read", instance->read},
                 {"events", listed(page, counting_events(instance, &page->arena))});
    }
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

void overview_write(const PageSource *source, const HttpRequest *request, HttpResponse *response) {
    Overview overview = {.page = page_open(source, "overview.html", response),
                         .full_bars = {1, 1, 1, 1, 1000, 4}};
    Page *page = &overview.page;
    find_columns(&overview);
    bool is_valid = take_arguments(&overview, request);
    page->fields = LABELS({"search", overview.search}, {"sort", keys[overview.sort]},
                          {"order", overview.is_reversed ? "reverse" : ""});
    PAGE_ADD(page, "head", {"title", "Workloads"}, {"version", EXPORTER_VERSION},
             {"metrics", source->telemetry_path});
    if (is_valid) {
        WorkloadList workloads = page_workloads(page);
        FOR_EACH (workload, workloads)
            take_workload(&overview, *workload);
        PAGE_ADD(page, "start");
        if (overview.total > 0)
            add_table(&overview);
        else
            PAGE_ADD(page, "no-workload");
        add_collectors(page);
    } else {
        response->status = 400;
        PAGE_ADD(page, "bad-sort");
    }
    PAGE_ADD(page, "foot");
    page_close(page);
}
