#include "collectors/linux/events/entry.h"

#include "base/regex.h"
#include "base/table.h"
#include "base/text.h"
#include "collectors/linux/events/names.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/probe_point.h"

// 1 if it does, 0 if not.
static int holds(const Condition *when, const CpuModel *cpu, Error *error) {
    if (when->vendor.text && strcasecmp(when->vendor.text, cpu->vendor) != 0)
        return 0;
    if (!when->model.text)
        return 1;
    CLEANUP(regex_free) Regex *regex = NULL;
    TRY(regex_compile(when->model.text, &regex, error));
    int result = regex_match(regex, cpu->model);
    if (result == -E2BIG)
        return FAIL(error, -EINVAL, "%s: 'model' takes too many steps to match '%s'; simplify it",
                    when->model.origin, cpu->model);
    return result < 0 ? FAIL_NO_MEMORY(error) : result;
}

// The name that an entry with a `when` shares with its alternatives, or NULL.
static const char *alternative_name(const EventEntry *entry) {
    if (!entry->when.vendor.text && !entry->when.model.text)
        return NULL;
    return entry->name.text ?: entry->group.text;
}

int entries_for_host(Arena *arena, const CpuModel *cpu, EntryList entries, EntryList *taken,
                     Error *error) {
    *taken = (EntryList){.given = entries.given};
    CLEANUP(table_free) Table taken_names = {0};
    FOR_EACH (entry, entries) {
        int applies = holds(&entry->when, cpu, error);
        TRY(applies);
        const char *name = alternative_name(entry);
        if (!applies || (name && table_get(&taken_names, name, strlen(name))))
            continue;
        EventEntry copy = *entry;
        TRY(entries_for_host(arena, cpu, entry->members, &copy.members, error));
        if (copy.members.given && copy.members.count == 0)
            continue;
        ARENA_APPEND(arena, *taken, copy);
        if (name && table_put(&taken_names, name, strlen(name), entry) < 0)
            return FAIL_NO_MEMORY(error);
    }
    return 0;
}

static int set_filter(Event *event, Word filter, Error *error) {
    event->filter = filter.text;
    FOR_EACH (encoding, event->encodings) {
        if (encoding->spec.attr.type != PERF_TYPE_TRACEPOINT)
            return FAIL(error, -EINVAL, "%s: only tracepoints take a filter, and '%s' is none",
                        filter.origin, event->text);
        encoding->spec.filter = filter.text;
    }
    return 0;
}

int entry_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry, EventList *events,
                  Error *error) {
    size_t first = events->count;
    TRY(event_parse(arena, catalog, entry->event, events, error));
    for (size_t i = first; i < events->count; i++) {
        Event *event = &events->items[i];
        if (entry->name.text)
            TRY(names_rename(arena, event, entry->name, error));
        if (entry->filter.text)
            TRY(set_filter(event, entry->filter, error));
        TRY(probe_point_configure(event, entry, error));
        event->help = entry->help.text ?: event->help;
        event->skips_interrupts &= !entry->interrupts;
    }
    return 0;
}
