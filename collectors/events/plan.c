#include "events/plan.h"

#include "base/nearest.h"
#include "base/text.h"
#include "events/names.h"
#include "events/presets.h"

typedef struct {
    Arena *arena;
    Plan *plan;
    Names names;
    Error *error;
} Builder;

static int add_event(Builder *builder, EventGroup *group, const Event *event) {
    int claimed = names_claim(&builder->names, event, builder->error);
    if (claimed > 0)
        ARENA_APPEND(builder->arena, group->events, *event);
    return claimed;
}

static int add_group(Builder *builder, EventGroup group) {
    if (group.events.count == 0)
        return 0;
    if (group.events.count > GROUP_MAX_EVENTS)
        return FAIL(builder->error, -EINVAL, "%s: a group holds at most %d events; split it",
                    group.origin, GROUP_MAX_EVENTS);
    if (!group.name)
        group.name = event_name(builder->arena, &group.events.items[0], "");
    FOR_EACH (other, *builder->plan)
        if (text_equal(other->name, group.name))
            return FAIL(builder->error, -EINVAL,
                        "%s: the event group '%s' has the same name as the %s from %s; choose "
                        "another with 'group' or 'name'",
                        group.origin, group.name, other->is_preset ? "preset" : "one",
                        other->origin);
    ARENA_APPEND(builder->arena, *builder->plan, group);
    return 0;
}

static int add_preset(Builder *builder, Word name) {
    Nearest nearest = {.typed = name.text};
    const Preset *preset = presets;
    for (; preset->name && strcasecmp(preset->name, name.text) != 0; preset++)
        nearest_offer(&nearest, preset->name);
    if (!preset->name)
        return FAIL(builder->error, -EINVAL, "%s: unknown preset '%s'; did you mean '%s'?",
                    name.origin, name.text, nearest.name);
    EventList events = {0};
    for (const char *const *text = preset->events; *text; text++)
        TRY(event_parse(builder->arena, (Word){*text, name.origin}, &events, builder->error));
    EventGroup group = {.name = preset->name, .origin = name.origin, .is_preset = true};
    FOR_EACH (event, events)
        TRY(add_event(builder, &group, event));
    return add_group(builder, group);
}

static int resolve_entry(Builder *builder, const EventEntry *entry, EventList *events) {
    TRY(event_parse(builder->arena, entry->event, events, builder->error));
    FOR_EACH (event, *events) {
        if (entry->name.text)
            TRY(names_rename(builder->arena, event, entry->name, builder->error));
        if (entry->help.text)
            event->help = entry->help.text;
    }
    return 0;
}

static int add_group_entry(Builder *builder, const EventEntry *entry) {
    EventGroup group = {.name = entry->group.text,
                        .origin = entry->group.origin ?: entry->members.items[0].event.origin};
    FOR_EACH (member, entry->members) {
        EventList events = {0};
        TRY(resolve_entry(builder, member, &events));
        FOR_EACH (event, events)
            TRY(add_event(builder, &group, event));
    }
    return add_group(builder, group);
}

static int add_lone_entry(Builder *builder, const EventEntry *entry) {
    EventList events = {0};
    TRY(resolve_entry(builder, entry, &events));
    FOR_EACH (event, events) {
        EventGroup group = {.origin = event->origin};
        TRY(add_event(builder, &group, event));
        TRY(add_group(builder, group));
    }
    return 0;
}

// An event that comes twice is counted where it comes first, so groups go before lone events.
static int add_all(Builder *builder, EventSelection selection) {
    FOR_EACH (name, selection.presets)
        TRY(add_preset(builder, *name));
    FOR_EACH (entry, selection.events)
        if (entry->members.given)
            TRY(add_group_entry(builder, entry));
    FOR_EACH (entry, selection.events)
        if (!entry->members.given)
            TRY(add_lone_entry(builder, entry));
    return 0;
}

int plan_build(Arena *arena, EventSelection selection, const char *const *reserved, Plan *plan,
               Error *error) {
    *plan = (Plan){0};
    Builder builder = {arena, plan, {.arena = arena, .reserved = reserved}, error};
    int result = add_all(&builder, selection);
    return arena->failed ? FAIL_NO_MEMORY(error) : result;
}
