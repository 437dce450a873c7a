#include "exporter/pages/findings.h"

#include <math.h>

#include "base/text.h"

const Workload *findings_find_workload(Page *page, const char *cgroup) {
    WorkloadList workloads = page_workloads(page);
    FOR_EACH (workload, workloads)
        if (text_equal(cgroup_label(*workload), cgroup))
            return *workload;
    return NULL;
}

static void add_share(Page *page, Ranking *shares, Ranked share) {
    if (!(share.amount > 0))
        return;
    ARENA_APPEND(&page->arena, *shares, share);
    shares->sum += share.amount;
}

static int largest_first(const void *first, const void *second) {
    const Ranked *a = first;
    const Ranked *b = second;
    return (a->amount < b->amount) - (a->amount > b->amount) ?: strcmp(a->name, b->name);
}

static void sort(Ranking *shares) {
    if (shares->items)
        qsort(shares->items, shares->count, sizeof(Ranked), largest_first);
}

static void gather_own_series(Page *page, Findings *findings) {
    const Moment *moment = &page->moment;
    double named = 0;
    const Series *series = NULL;
    LIST_FOREACH (series, &findings->workload->subject.series, of_subject) {
        Kind kind = families_kind(&moment->families, series);
        if (kind != KIND_BLOCKED && kind != KIND_DELAY)
            continue;
        double rate = usage_of_series(moment, &findings->usage, series);
        const char *culprit = series_label(series, "culprit");
        const char *by = series_label(series, "by");
        if (kind == KIND_BLOCKED) {
            const char *reason = series_label(series, "reason");
            const char *part = arena_printf(&page->arena, "reason-%s", reason);
            add_share(page, &findings->blocked,
                      (Ranked){.part = part, .name = reason, .detail = "", .amount = rate});
        } else if (!text_equal(by, "workload")) {
            const char *part = arena_printf(&page->arena, "by-%s", by);
            add_share(page, &findings->culprits,
                      (Ranked){.part = part, .name = "", .detail = "", .amount = rate});
            named += rate;
        } else if (culprit && !text_equal(culprit, "__other__")) {
            add_share(page, &findings->culprits,
                      (Ranked){.part = "by-name", .name = culprit, .detail = "", .amount = rate});
            named += rate;
        }
    }
    // That is __other__, and the culprits whose series have expired since. A rest as small as the
    // timeline's rounding is none.
    double waiting = findings->usage.rates[KIND_WAITING];
    if (waiting - named > waiting * 1e-4)
        add_share(
            page, &findings->culprits,
            (Ranked){.part = "by-others", .name = "", .detail = "", .amount = waiting - named});
}

// A culprit is known only by its name. Where two workloads have that name, it gets no link.
static void link_culprits(Page *page, Findings *findings, WorkloadList workloads) {
    FOR_EACH (workload, workloads) {
        const char *name = page_name(page, *workload);
        FOR_EACH (culprit, findings->culprits) {
            if (*workload == findings->workload || !text_equal(culprit->name, name))
                continue;
            culprit->part = culprit->detail[0] ? "by-name" : "by-workload";
            culprit->detail = cgroup_label(*workload);
        }
    }
}

static void gather_victims(Page *page, Findings *findings, WorkloadList workloads) {
    const Moment *moment = &page->moment;
    FOR_EACH (other, workloads) {
        const Series *series = NULL;
        LIST_FOREACH (series, &(*other)->subject.series, of_subject) {
            if (*other == findings->workload ||
                series->key.family != moment->families.of[KIND_DELAY] ||
                !text_equal(series_label(series, "culprit"), findings->name))
                continue;
            Usage usage = usage_of(moment, *other, page->minute);
            add_share(page, &findings->victims,
                      (Ranked){.part = "by-workload",
                               .name = page_name(page, *other),
                               .detail = cgroup_label(*other),
                               .amount = usage_of_series(moment, &usage, series)});
        }
    }
}

double findings_select_samples(Page *page, const ProfileInfo *info, const char *cgroup,
                               uint64_t until_ns, uint64_t length_ns, StackRows *rows) {
    const Profiler *profiler = page->profiler;
    uint64_t whole_ns = MAX(profiler->history.whole_since_ns, info->since_ns);
    uint64_t from_ns = MIN(MAX(until_ns - MIN(length_ns, until_ns), whole_ns), until_ns);
    StackQuery query = {.profile_id = info->id,
                        .from_ns = from_ns,
                        .until_ns = until_ns,
                        .filters = LABELS({"cgroup", cgroup}),
                        .workloads = page->context->workloads};
    if (history_select(&profiler->history, &query, &page->arena, rows) < 0) {
        page->arena.failed = true;
        rows->count = 0;
    }
    return ns_to_seconds(until_ns - from_ns);
}

static int by_identity(const void *first, const void *second) {
    const Ranked *a = first;
    const Ranked *b = second;
    return strcmp(a->detail, b->detail) ?: strcmp(a->name, b->name);
}

// Adds up the neighbours in that order. With `by_detail`, names needn't match, and the one with the
// largest amount stays: a process's threads may each have their own.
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

static void find_profiles(const Profiler *profiler, Findings *findings) {
    const ProfileInfo *info = NULL;
    TAILQ_FOREACH (info, &profiler->stacks->profiles, link) {
        if (info->status->state != STATE_COUNTING)
            continue;
        if (info->is_on_cpu && !findings->on_cpu)
            findings->on_cpu = info;
        if (info->is_off_cpu && !findings->off_cpu)
            findings->off_cpu = info;
    }
}

static void gather_samples(Page *page, Findings *findings) {
    const Profiler *profiler = page->profiler;
    if (!profiler || !page->source->may_see_stacks)
        return;
    find_profiles(profiler, findings);
    if (!findings->on_cpu)
        return;
    StackRows rows = {0};
    findings->sampled_seconds = findings_select_samples(
        page, findings->on_cpu, cgroup_label(findings->workload), page->kernel_now_ns,
        page->moment.now_ns - span_start_ns(&page->moment, page->minute), &rows);
    FOR_EACH (entry, rows) {
        const StackRow *row = *entry;
        double weight = (double)row->weight;
        findings->samples += row->count;
        add_share(page, &findings->functions,
                  (Ranked){.part = "function",
                           .name = page_utf8(page, frame_name(row->stack->frames[0])),
                           .detail = "",
                           .amount = weight});
        add_share(page, &findings->processes,
                  (Ranked){.part = "process",
                           .name = page_utf8(page, row->owner->comm),
                           .detail = arena_printf(&page->arena, "%u", row->owner->pid),
                           .amount = weight});
    }
    merge(&findings->functions, false);
    merge(&findings->processes, false);
    merge(&findings->processes, true);
    if (findings->processes.count > MAX_ROWS)
        merge_namesakes(page, &findings->processes);
}

Findings findings_gather(Page *page, const Workload *workload) {
    Findings findings = {.workload = workload,
                         .name = page_name(page, workload),
                         .usage = usage_of(&page->moment, workload, page->minute),
                         .steal = steal_of(&page->moment, page->minute)};
    WorkloadList workloads = page_workloads(page);
    gather_own_series(page, &findings);
    link_culprits(page, &findings, workloads);
    gather_victims(page, &findings, workloads);
    gather_samples(page, &findings);
    sort(&findings.blocked);
    sort(&findings.culprits);
    sort(&findings.victims);
    sort(&findings.processes);
    sort(&findings.functions);
    return findings;
}
