#include "exporter/pages/change.h"

#include "base/text.h"
#include "collectors/helper/frame.h"

#define SHORTEST_WINDOW_NS (5 * NS_PER_SECOND)
// Less than this, in seconds a second, isn't worth a sentence.
#define LEAST_CPU 0.05
#define LEAST_SLEEP 0.2
// Chance hardly ever gives so many samples after a quarter of them.
enum { ENOUGH_SAMPLES = 30, FACTOR = 4 };

// One function in one window, with all that it calls.
typedef struct {
    double seconds;
    double depth; // how far below it the samples were, weighted by their seconds
    uint64_t samples;
    const StackRow *last_row; // so that a recursive function counts once
} Time;

typedef struct {
    const char *name;
    Time before;
    Time now;
} Function;

typedef struct {
    Page *page;
    const ProfileInfo *info;
    const char *cgroup;
    uint64_t window_ns;
    Table by_name;
    VECTOR(Function *) functions;
} TwoWindows;

// NULL when memory runs out.
static Function *function_named(TwoWindows *comparison, const char *name) {
    Arena *arena = &comparison->page->arena;
    Function *function = table_get(&comparison->by_name, name, strlen(name));
    if (function || !(function = arena_alloc(arena, sizeof *function)))
        return function;
    *function = (Function){.name = name};
    if (table_put(&comparison->by_name, name, strlen(name), function) < 0)
        arena->failed = true;
    ARENA_APPEND(arena, comparison->functions, function);
    return function;
}

// All sleeps end in the same few functions of the C library and the kernel.
static bool tells_the_reader_something(const Frame *frame) {
    return !frame->is_kernel && !frame_is_in_c_library(frame) && frame_has_name(frame);
}

static void add_row(TwoWindows *comparison, const StackRow *row, bool is_now) {
    double seconds = ns_to_seconds(row->weight);
    for (size_t depth = 0; depth < row->stack->count; depth++) {
        const Frame *frame = row->stack->frames[depth];
        if (!tells_the_reader_something(frame))
            continue;
        Function *function = function_named(comparison, frame_name(frame));
        if (!function)
            return;
        Time *time = is_now ? &function->now : &function->before;
        if (time->last_row == row)
            continue;
        time->last_row = row;
        time->seconds += seconds;
        time->depth += seconds * (double)depth;
        time->samples += row->count;
    }
}

static void add_window(TwoWindows *comparison, uint64_t until_ns, bool is_now) {
    StackRows rows = {0};
    findings_select_samples(comparison->page, comparison->info, comparison->cgroup, until_ns,
                            comparison->window_ns, &rows);
    FOR_EACH (row, rows) {
        // Without sweeps a sleep counts when it ends, all at once, and a long one would look like
        // growth. With them, so would a sample that stands for many threads.
        bool is_long = (*row)->weight / (*row)->count > comparison->window_ns / 4;
        if (!is_long || !is_now)
            add_row(comparison, *row, is_now);
    }
}

// In seconds a second, or 0 if it is small or may be chance.
static double growth_of(const TwoWindows *comparison, const Function *function) {
    double growth =
        (function->now.seconds - function->before.seconds) / ns_to_seconds(comparison->window_ns);
    if (growth < (comparison->info->is_on_cpu ? LEAST_CPU : LEAST_SLEEP) ||
        function->now.samples < ENOUGH_SAMPLES ||
        function->now.seconds < FACTOR * function->before.seconds)
        return 0;
    return growth;
}

static double mean_depth(const Function *function) {
    return function->now.depth / function->now.seconds;
}

// A function's callers grow with it. The innermost one that has most of the growth says the most.
static const Function *most_grown(const TwoWindows *comparison) {
    double most = 0;
    FOR_EACH (function, comparison->functions)
        most = MAX(most, growth_of(comparison, *function));
    if (most == 0)
        return NULL;
    const Function *innermost = NULL;
    FOR_EACH (function, comparison->functions)
        if (growth_of(comparison, *function) >= 0.75 * most &&
            (!innermost || mean_depth(*function) < mean_depth(innermost)))
            innermost = *function;
    return innermost;
}

GrownFunction change_find(Page *page, const Workload *workload, const ProfileInfo *info) {
    if (!info || !text_equal(info->unit, "nanoseconds") || workload->state != WORKLOAD_LIVE)
        return (GrownFunction){0};
    uint64_t now_ns = page->kernel_now_ns;
    uint64_t whole_ns = MAX(page->profiler->history.whole_since_ns, info->since_ns);
    whole_ns =
        MAX(whole_ns, info->warm_ns); // or an idle thread that was found late would be growth
    uint64_t known_ns =
        MIN(now_ns - MIN(whole_ns, now_ns), page->moment.now_ns - workload->since_ns);
    TwoWindows comparison = {.page = page,
                             .info = info,
                             .cgroup = cgroup_label(workload),
                             .window_ns = MIN(MINUTE_NS, known_ns / 3)};
    if (comparison.window_ns < SHORTEST_WINDOW_NS)
        return (GrownFunction){0};

    uint64_t ago_ns = known_ns - comparison.window_ns;
    add_window(&comparison, now_ns - ago_ns, false);
    add_window(&comparison, now_ns, true);
    table_free(&comparison.by_name);
    const Function *function = most_grown(&comparison);
    if (!function)
        return (GrownFunction){0};
    double seconds = ns_to_seconds(comparison.window_ns);
    return (GrownFunction){.function = page_utf8(page, function->name),
                           .now = function->now.seconds / seconds,
                           .before = function->before.seconds / seconds,
                           .ago_seconds = ns_to_seconds(ago_ns)};
}
