#include "exporter/pages/verdict.h"

#include <math.h>

#include "base/text.h"
#include "exporter/pages/change.h"

#define IDLE_CPUS 0.05
#define HIGH_STEAL_SHARE 0.1
enum { ENOUGH_SAMPLES = 20 };

// Their amounts are seconds a second.
static Ranking find_losses(Page *page, const Findings *findings) {
    const Usage *usage = &findings->usage;
    Ranked candidates[] = {
        {.part = "loses-waiting", .amount = usage->rates[KIND_WAITING]},
        {.part = "loses-throttled", .amount = usage->rates[KIND_THROTTLED]},
        {.part = "loses-blocked", .amount = usage->stuck},
        // The kernel knows steal only for the node, so its share is taken to hold for all.
        {.part = "loses-steal",
         .amount = findings->steal.share >= HIGH_STEAL_SHARE
                       ? findings->steal.share * usage->rates[KIND_CPU]
                       : 0}};
    Ranking losses = {0};
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        if (!usage_stands_out(usage, candidates[i].amount))
            continue;
        ARENA_APPEND(&page->arena, losses, candidates[i]);
        for (size_t j = losses.count;
             j > 1 && losses.items[j - 1].amount > losses.items[j - 2].amount; j--)
            SWAP(losses.items[j - 1], losses.items[j - 2]);
    }
    return losses;
}

// The largest part of that loss, or NULL.
static const Ranked *cause_of(const Findings *findings, const Ranked *loss) {
    if (text_equal(loss->part, "loses-waiting"))
        return findings->culprits.items;
    if (text_equal(loss->part, "loses-blocked"))
        FOR_EACH (reason, findings->blocked)
            if (reason_is_stuck(reason->name))
                return reason;
    return NULL;
}

static void add_loss(Page *page, const Findings *findings, const Ranked *loss) {
    const Ranked *cause = cause_of(findings, loss);
    PAGE_ADD(page, loss->part, {"amount", page_amount(page, loss->amount)},
             {"share", page_percent(page, cause ? cause->amount / loss->amount : NAN)},
             {"steal", page_percent(page, findings->steal.share)});
    if (cause)
        PAGE_ADD(page, cause->part, {"name", cause->name}, {"detail", cause->detail});
    // A close second is as much of a lead.
    const Ranked *second =
        cause == findings->culprits.items && findings->culprits.count > 1 ? cause + 1 : NULL;
    if (second && second->amount >= loss->amount / 4) {
        PAGE_ADD(page, "loses-also", {"share", page_percent(page, second->amount / loss->amount)});
        PAGE_ADD(page, second->part, {"name", second->name}, {"detail", second->detail});
    }
    PAGE_ADD(page, "full-stop");
}

static void add_change(Page *page, const char *part, const GrownFunction *change) {
    if (change->function)
        PAGE_ADD(page, part, {"name", change->function}, {"now", page_amount(page, change->now)},
                 {"before", page_amount(page, change->before)},
                 {"ago", page_duration(page, change->ago_seconds)});
}

static void add_use(Page *page, const Findings *findings) {
    double cpus = findings->usage.rates[KIND_CPU];
    if (isnan(cpus))
        return;
    const Ranked *hottest = findings->functions.items;
    PAGE_ADD(page, "uses", {"amount", page_amount(page, cpus)});
    if (cpus >= IDLE_CPUS && hottest && findings->samples >= ENOUGH_SAMPLES)
        PAGE_ADD(page, "uses-in", {"name", hottest->name},
                 {"share", page_percent(page, hottest->amount / findings->functions.sum)});
    else if (cpus < IDLE_CPUS && findings->usage.rates[KIND_BLOCKED] > 0.5)
        PAGE_ADD(page, "uses-and-sleeps");
    PAGE_ADD(page, "full-stop");
}

void verdict_add(Page *page, const Findings *findings) {
    const double *rates = findings->usage.rates;
    Ranking losses = find_losses(page, findings);
    bool knows_waits = !isnan(rates[KIND_WAITING]);
    bool knows_all = knows_waits && !isnan(rates[KIND_BLOCKED]);
    GrownFunction running = change_find(page, findings->workload, findings->on_cpu);
    GrownFunction sleeping = change_find(page, findings->workload, findings->off_cpu);
    bool is_calm = knows_all && losses.count == 0 && !running.function && !sleeping.function;
    const char *level = is_calm ? "calm" : "unknown";
    PAGE_ADD(page, "verdict", {"level", losses.count > 0 ? "high" : level});
    FOR_EACH (loss, losses)
        add_loss(page, findings, loss);
    add_change(page, "cpu-grew", &running);
    add_change(page, "sleep-grew", &sleeping);
    if (is_calm)
        PAGE_ADD(page, "loses-nothing");
    add_use(page, findings);
    if (!knows_all)
        PAGE_ADD(page, knows_waits ? "blocked-unknown" : "waits-unknown");
    PAGE_ADD(page, "verdict-end");
}
