#include "exporter/pages/details.h"

#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectors/helper/frame.h"
#include "collectors/linux/bpf/reasons.h"

static void add_share(Page *page, Ranking *shares, Ranked share) {
    if (!(share.amount > 0))
        return;
    ARENA_APPEND(&page->arena, *shares, share);
    shares->sum += share.amount;
}

static int largest_first(const void *first, const void *second) {
    const Ranked *a = first;
    const Ranked *b = second;
    return (a->amount < b->amount) - (a->amount > b->amount) ?: strcmp(a->name, b->name) ?: strcmp(a->part, b->part);
}

static void sort(Ranking *shares) {
    if (shares->items)
        qsort(shares->items, shares->count, sizeof(Ranked), largest_first);
}

static Ranked workload_share(Page *page, const Track *track, double amount) {
    if (track->is_outsider && text_equal(track->path, "/"))
        return (Ranked){.part = "by-root", .name = "", .detail = "", .amount = amount};
    return (Ranked){.part = track->is_outsider ? "by-name" : "by-workload",
                    .name = name_of(track->labels, &page->arena),
                    .detail = cgroup_label(track->labels),
                    .amount = amount};
}

static void add_part(Page *page, Ranking *shares, const char *part, double amount) {
    add_share(page, shares, (Ranked){.part = part, .name = "", .detail = "", .amount = amount});
}

static void gather_waits(Page *page, Details *details) {
    const double *rates = details->usage.rates;
    for (size_t reason = 0; reason < BLOCKED_REASONS; reason++)
        add_part(page, &details->blocked,
                 arena_printf(&page->arena, "state-%s", reason_names[reason]),
                 rates[KIND_BLOCKED + reason]);
    add_part(page, &details->culprits, "by-self", rates[KIND_BEHIND_SELF]);
    add_part(page, &details->culprits, "by-system", rates[KIND_BEHIND_SYSTEM]);
    Delays delays = timeline_delays(page->timeline, details->track, page->minute,
                                    details->usage.seconds, &page->arena);
    FOR_EACH (delay, delays)
        add_share(page, &details->culprits, workload_share(page, delay->culprit, delay->seconds));
    // A rest as small as the timeline's rounding is none.
    double rest = rates[KIND_WAITING] - details->culprits.sum;
    if (rest > rates[KIND_WAITING] * 1e-4)
        add_part(page, &details->culprits, "by-others", rest);
}

static void gather_victims(Page *page, Details *details) {
    const Timeline *timeline = page->timeline;
    FOR_EACH_TRACK(other, timeline) {
        double seconds =
            timeline_sum(timeline, other, page->minute, KIND_DELAY + details->track->id);
        if (seconds > 0 && other->labels)
            add_share(
                page, &details->victims,
                workload_share(page, other,
                               seconds / timeline_usage(timeline, other, page->minute).seconds));
    }
}

static uint64_t kernel_ns_at(const Page *page, double time) {
    return (uint64_t)fmax((double)page->kernel_now_ns - (page->now - time) * 1e9, 0);
}

Samples details_select_samples(Page *page, const ProfileInfo *info, const char *cgroup, double from,
                               double until) {
    const StackHistory *history = &page->profiler->history;
    uint64_t whole_ns = MAX(history->whole_since_ns, info->since_ns);
    double whole = page->now - ns_to_seconds(page->kernel_now_ns) + ns_to_seconds(whole_ns);
    Samples samples = {.from = fmin(fmax(from, whole), until), .until = until};
    StackQuery query = {.profile_id = info->id,
                        .from_ns = kernel_ns_at(page, samples.from),
                        .until_ns = kernel_ns_at(page, until),
                        .filters = LABELS({"cgroup", cgroup}),
                        .workloads = page->context->workloads};
    if (history_select(history, &query, &page->arena, &samples.rows) < 0) {
        page->arena.failed = true;
        samples.rows.count = 0;
    }
    FOR_EACH (row, samples.rows)
        samples.count += (*row)->count;
    return samples;
}

static int by_identity(const void *first, const void *second) {
    const Ranked *a = first;
    const Ranked *b = second;
    return strcmp(a->detail, b->detail) ?: strcmp(a->name, b->name);
}

// Adds up the neighbours in that order. With `by_detail`, names needn't match, and the one with the
// largest amount stays: a process gets a new name with each program that it executes.
static void merge(Ranking *shares, bool by_detail) {
    if (!shares->items)
        return;
    qsort(shares->items, shares->count, sizeof(Ranked), by_identity);
    Ranked *kept = shares->items;
    double largest = kept->amount;
    for (const Ranked *next = kept + 1; next < shares->items + shares->count; next++) {
        if (by_detail ? !text_equal(kept->detail, next->detail) : by_identity(kept, next) != 0) {
            *++kept = *next;
            largest = kept->amount;
            continue;
        }
        kept->amount += next->amount;
        if (next->amount > largest)
            kept->name = next->name;
        largest = MAX(largest, next->amount);
    }
    shares->count = (size_t)(kept + 1 - shares->items);
}

static int by_name(const void *first, const void *second) {
    return strcmp(((const Ranked *)first)->name, ((const Ranked *)second)->name);
}

// A job that forks has thousands of pids with a sample each, which say nothing one by one.
static void merge_namesakes(Page *page, Ranking *processes) {
    qsort(processes->items, processes->count, sizeof(Ranked), by_name);
    size_t kept = 0;
    for (size_t next = 0; next < processes->count;) {
        Ranked merged = processes->items[next++];
        size_t pids = 1;
        for (; next < processes->count && by_name(&merged, &processes->items[next]) == 0; pids++)
            merged.amount += processes->items[next++].amount;
        if (pids > 1) {
            merged.part = "namesakes";
            merged.detail = page_count(page, (double)pids);
        }
        processes->items[kept++] = merged;
    }
    processes->count = kept;
}

Ranking details_own_functions(Page *page, StackRows rows) {
    Ranking ranking = {0};
    Functions functions = {0};
    FOR_EACH (entry, rows) {
        const StackRow *row = *entry;
        CLEANUP(arena_free) Arena scratch = {0};
        const Place *place = place_of(&functions, row->stack, row->owner->reason, 0, &scratch);
        page->arena.failed |= !place;
        const char *name = frame_name(row->stack->frames[0]);
        if (place && place->depth > 0) {
            size_t own = place_first_own(place);
            name = place->functions[own < place->depth ? own : 0]->name;
        }
        add_share(page, &ranking,
                  (Ranked){.part = "function",
                           .name = page_utf8(page, name),
                           .detail = "",
                           .amount = (double)row->weight});
    }
    functions_forget(&functions, INFINITY);
    merge(&ranking, false);
    return ranking;
}

static void scale_to(Ranking *shares, double sum) {
    FOR_EACH (share, *shares)
        share->amount *= sum / shares->sum;
    shares->sum = sum;
}

static void gather_samples(Page *page, Details *details) {
    const Profiler *profiler = page->profiler;
    if (!profiler || !page->source->may_see_stacks)
        return;
    const ProfileInfo *on_cpu = profiler_main(profiler, true);
    if (!on_cpu || on_cpu->status->state != STATE_COUNTING || page->minute.end == 0)
        return;
    details->on_cpu = on_cpu;
    // The same time as the counter's, so an earlier life is left out.
    double from = page->timeline->intervals[page->minute.first].start;
    if (details->track->started != 0 && details->track->since < page->now)
        from = fmax(from, details->track->since - 1);
    Samples samples =
        details_select_samples(page, on_cpu, cgroup_label(details->track->labels), from, page->now);
    details->samples = samples.count;
    details->sampled_seconds = samples.until - samples.from;
    FOR_EACH (entry, samples.rows) {
        const StackRow *row = *entry;
        double weight = (double)row->weight;
        const char *process = row->owner->process[0] ? row->owner->process : row->owner->comm;
        const Frame *function = frames_language_function(row->stack->frames, row->stack->count)
                                    ?: row->stack->frames[0];
        add_share(page, &details->functions,
                  (Ranked){.part = "function",
                           .name = page_utf8(page, frame_name(function)),
                           .detail = "",
                           .amount = weight});
        add_share(page, &details->processes,
                  (Ranked){.part = "process",
                           .name = page_utf8(page, process),
                           .detail = arena_printf(&page->arena, "%u", row->owner->pid),
                           .amount = weight});
    }
    merge(&details->functions, false);
    merge(&details->processes, false);
    merge(&details->processes, true);
    if (details->processes.count > MAX_ROWS)
        merge_namesakes(page, &details->processes);
    // Samples tell the shares well, but a load that beats with them spoils their sum.
    double cpus = details->usage.rates[KIND_CPU];
    details->has_cpus = on_cpu->is_of_all && cpus > 0;
    if (details->has_cpus) {
        scale_to(&details->functions, cpus);
        scale_to(&details->processes, cpus);
    }
}

Details details_gather(Page *page, const Track *track) {
    Details details = {.track = track,
                       .usage = timeline_usage(page->timeline, track, page->minute),
                       .steal = timeline_steal(page->timeline, page->minute)};
    gather_waits(page, &details);
    gather_victims(page, &details);
    gather_samples(page, &details);
    sort(&details.blocked);
    sort(&details.culprits);
    sort(&details.victims);
    sort(&details.processes);
    sort(&details.functions);
    return details;
}
