#include "collectors/linux/events/plan.h"

#include "base/nearest.h"
#include "collectors/linux/events/names.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/presets.h"

typedef struct {
    Arena *arena;
    const Catalog *catalog;
    Plan *plan;
    ClaimedNames names;
    Table groups_by_name;  // to copies that the arena keeps when the plan grows
    size_t first_joinable; // no group before it has `slots` and room
    bool uncore_only;
    bool sums_all_cpus;
    Error *error;
} PlanBuilder;

static int add_events(PlanBuilder *builder, EventGroup *group, EventList events) {
    FOR_EACH (event, events) {
        if (builder->uncore_only && !event_is_uncore(event))
            continue;
        int claimed = event->is_input ? 1 : names_claim(&builder->names, event, builder->error);
        TRY(claimed);
        if (claimed > 0)
            ARENA_APPEND(builder->arena, group->events, *event);
    }
    return 0;
}

static bool needs_slots(EventList events) {
    FOR_EACH (event, events)
        FOR_EACH (encoding, event->encodings)
            if (encoding->needs_slots)
                return true;
    return false;
}

// Puts `slots` first. Where another group exports it already, this copy only leads.
static int lead_with_slots(PlanBuilder *builder, EventGroup *group) {
    EventList led = {0};
    TRY(event_parse(builder->arena, builder->catalog, (Word){"slots", group->origin}, &led,
                    builder->error));
    bool was_member = false;
    FOR_EACH (event, group->events) {
        bool is_slots = !was_member && names_same_event(event, &led.items[0]);
        if (is_slots)
            led.items[0] = *event;
        else
            ARENA_APPEND(builder->arena, led, *event);
        was_member |= is_slots;
    }
    if (!was_member) {
        int claimed = names_claim(&builder->names, &led.items[0], builder->error);
        TRY(claimed);
        led.items[0].is_hidden = claimed == 0;
    }
    group->events = led;
    return 0;
}

static bool share_a_pmu(const Event *a, const Event *b) {
    FOR_EACH (one, a->encodings)
        FOR_EACH (other, b->encodings)
            if (one->kind == PMU_OTHER || other->kind == PMU_OTHER || one->pmu == other->pmu)
                return true;
    return a->encodings.count == 0 || b->encodings.count == 0;
}

static int check_one_pmu(const PlanBuilder *builder, EventList events) {
    FOR_EACH (a, events)
        FOR_EACH (b, events)
            if (!share_a_pmu(a, b))
                return FAIL(builder->error, -EINVAL,
                            "%s: a group can't span two hardware PMUs: '%s' is on %s and '%s' on "
                            "%s; put them in separate groups",
                            b->origin, a->text, encoding_pmu_name(a->encodings.items), b->text,
                            encoding_pmu_name(b->encodings.items));
    return 0;
}

static bool exports_any(EventList events) {
    FOR_EACH (event, events)
        if (!event->is_hidden)
            return true;
    return false;
}

static int add_group(PlanBuilder *builder, EventGroup group) {
    if (!exports_any(group.events))
        return 0;
    if (needs_slots(group.events))
        TRY(lead_with_slots(builder, &group));
    if (group.events.count > GROUP_MAX_EVENTS)
        return FAIL(builder->error, -EINVAL, "%s: a group holds at most %d events; split it",
                    group.origin, GROUP_MAX_EVENTS);
    const Event *leader = &group.events.items[group.events.items[0].is_hidden];
    group.name = group.name ?: event_name(builder->arena, leader, "");
    const EventGroup *other = table_get(&builder->groups_by_name, group.name, strlen(group.name));
    if (other)
        return FAIL(builder->error, -EINVAL,
                    "%s: the event group '%s' has the same name as the %s from %s; choose "
                    "another with 'group' or 'name'",
                    group.origin, group.name, other->is_preset ? "preset" : "one", other->origin);
    EventGroup *added = ARENA_PUSH(builder->arena, *builder->plan);
    if (!added || table_put(&builder->groups_by_name, group.name, strlen(group.name), added) < 0)
        return FAIL_NO_MEMORY(builder->error);
    *added = group;
    return 0;
}

static int add_preset(PlanBuilder *builder, Word name) {
    const Preset *preset = presets_find(name.text);
    if (!preset) {
        Nearest nearest = {.typed = name.text};
        CLEANUP(buffer_free) Buffer all = {0};
        for (preset = presets; preset->name; preset++) {
            nearest_offer(&nearest, preset->name);
            buffer_add_item(&all, preset->name);
        }
        return FAIL(
            builder->error, -EINVAL,
            "%s: unknown preset '%s'%s Single events go under 'events'; the presets are: %s",
            name.origin, name.text, nearest_guess(nearest).text, buffer_string(&all));
    }
    EventList events = {0};
    PresetRequest request = {.catalog = builder->catalog,
                             .preset = preset,
                             .origin = name.origin,
                             .sums_all_cpus = builder->sums_all_cpus};
    TRY(preset_resolve(builder->arena, request, &events, builder->error));
    EventGroup group = {.name = preset->name, .origin = name.origin, .is_preset = true};
    TRY(add_events(builder, &group, events));
    return add_group(builder, group);
}

static int add_group_entry(PlanBuilder *builder, const EventEntry *entry) {
    EventGroup group = {.name = entry->group.text,
                        .origin = entry->group.origin ?: entry->members.items[0].event.origin};
    EventList events = {0};
    FOR_EACH (member, entry->members)
        TRY(entry_resolve(builder->arena, builder->catalog, member, &events, builder->error));
    TRY(add_events(builder, &group, events));
    // A larger one is refused anyway, and a wildcard can make it very large.
    if (group.events.count <= GROUP_MAX_EVENTS)
        TRY(check_one_pmu(builder, events));
    return add_group(builder, group);
}

// A core has one slots counter, so lone top-down events join the group that holds it.
static EventGroup *group_to_join(PlanBuilder *builder, EventList lone) {
    if (!needs_slots(lone))
        return NULL;
    for (; builder->first_joinable < builder->plan->count; builder->first_joinable++) {
        EventGroup *group = &builder->plan->items[builder->first_joinable];
        if (needs_slots(group->events) && group->events.count < GROUP_MAX_EVENTS)
            return group;
    }
    return NULL;
}

static int add_lone_entry(PlanBuilder *builder, const EventEntry *entry) {
    EventList events = {0};
    TRY(entry_resolve(builder->arena, builder->catalog, entry, &events, builder->error));
    FOR_EACH (event, events) {
        EventList lone = {.items = event, .count = 1};
        EventGroup own = {.origin = event->origin};
        TRY(add_events(builder, group_to_join(builder, lone) ?: &own, lone));
        TRY(add_group(builder, own));
    }
    return 0;
}

// An event that comes twice is counted where it comes first, so groups go before lone events.
static int add_all(PlanBuilder *builder, EventSelection selection) {
    FOR_EACH (name, selection.presets)
        TRY(add_preset(builder, *name));
    EntryList entries;
    TRY(entries_for_host(builder->arena, &builder->catalog->cpu, selection.events, &entries,
                         builder->error));
    FOR_EACH (entry, entries)
        if (entry->members.given)
            TRY(add_group_entry(builder, entry));
    FOR_EACH (entry, entries)
        if (!entry->members.given)
            TRY(add_lone_entry(builder, entry));
    return 0;
}

int plan_build(Arena *arena, const PlanRequest *request, Plan *plan, Error *error) {
    *plan = (Plan){0};
    PlanBuilder builder = {.arena = arena,
                           .catalog = request->catalog,
                           .plan = plan,
                           .names.reserved = request->reserved,
                           .sums_all_cpus = request->sums_all_cpus,
                           .error = error};
    int result = add_all(&builder, request->selection);
    builder.uncore_only = true;
    result = result ?: add_all(&builder, request->uncore_only);
    names_free(&builder.names);
    table_free(&builder.groups_by_name);
    return arena->failed ? FAIL_NO_MEMORY(error) : result;
}
