#include "collectors/core/counting/counters.h"

#include "base/text.h"
#include "collectors/linux/events/parse.h"

int counters_check(const PlanRequest *request, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    Plan plan;
    return plan_build(&arena, request, &plan, error);
}

static bool is_closed_event(const Catalog *catalog, Word text) {
    CLEANUP(arena_free) Arena arena = {0};
    EventList events = {0};
    return text.text && strchr(text.text, ':') &&
           event_parse(&arena, catalog, text, &events, &(Error){""}) == 0 &&
           events.items[0].problem == -EACCES;
}

Capabilities counters_needs(const Catalog *catalog, EntryList events) {
    if (catalog->tracefs_error != -EACCES)
        return 0;
    FOR_EACH (entry, events)
        if (is_closed_event(catalog, entry->event) || counters_needs(catalog, entry->members))
            return CAPABILITY(CAP_DAC_READ_SEARCH);
    return 0;
}

void counters_succeed(const Counters *counters, Counters *old) {
    FOR_EACH (before, old->groups)
        FOR_EACH (group, counters->groups)
            if (group->kind == before->kind && text_equal(group->key, before->key))
                before->successor = group;
}

bool counters_use_pmu(const Counters *counters) {
    FOR_EACH (group, counters->groups)
        if (group->on_core_pmu)
            return true;
    return false;
}

bool counter_group_covers(const CounterGroup *group, int cpu) {
    return !group->pmu || cpu < 0 ||
           cpuset_has(group->per_package ? &group->pmu->package_cpus : &group->pmu->cpus, cpu);
}

size_t counters_on_cpu(const Counters *counters, TargetKind kind, int cpu) {
    size_t count = 0;
    FOR_EACH (group, counters->groups)
        if (group->kind == kind && counter_group_covers(group, cpu))
            count += group->count;
    return count;
}
