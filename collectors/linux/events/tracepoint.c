#include "collectors/linux/events/tracepoint.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/text.h"

typedef struct {
    const char *name; // subsystem:name
    const char *directory;
    long id;
} Tracepoint;

typedef VECTOR(Tracepoint) Tracepoints;

// The entries of a directory that match. It is listed only for a wildcard, or for a name in
// another letter case.
static NameList match_entries(Arena *arena, const char *directory, const char *pattern) {
    NameList matches = {0};
    bool is_plain = pattern[0] && pattern[0] != '.' && !strpbrk(pattern, "*?[\\/");
    if (is_plain && strchr(pattern, ':'))
        return matches; // it ends in modifiers
    if (is_plain && file_try("%s/%s/", directory, pattern) == 0) {
        ARENA_APPEND(arena, matches, pattern);
        return matches;
    }
    NameList names = {0};
    directory_list(arena, directory, &names);
    FOR_EACH (name, names)
        if (fnmatch(pattern, *name, FNM_CASEFOLD) == 0)
            ARENA_APPEND(arena, matches, *name);
    return matches;
}

static Tracepoints match(Arena *arena, const Catalog *catalog, const char *pattern) {
    Tracepoints found = {0};
    const char *colon = strchr(pattern, ':');
    if (!colon || catalog->tracefs_error)
        return found;
    CLEANUP(arena_free) Arena scratch = {0};
    const char *events = arena_printf(&scratch, "%s/events", catalog->tracefs);
    NameList subsystems =
        match_entries(&scratch, events, arena_text(&scratch, pattern, (size_t)(colon - pattern)));
    FOR_EACH (subsystem, subsystems) {
        const char *directory = arena_printf(&scratch, "%s/%s", events, *subsystem);
        NameList names = match_entries(&scratch, directory, colon + 1);
        FOR_EACH (name, names) {
            long id = 0;
            if (file_read_integer(&id, "%s/%s/id", directory, *name) == 0)
                ARENA_APPEND(
                    arena, found,
                    (Tracepoint){.name = arena_printf(arena, "%s:%s", *subsystem, *name),
                                 .directory = arena_printf(arena, "%s/%s", directory, *name),
                                 .id = id});
        }
    }
    arena->failed |= scratch.failed;
    return found;
}

// System calls are never made in an interrupt, and are spared the cost of asking. sched_stat_* fire
// in the timer's tick, for the task that it interrupts.
static bool may_be_anothers(const char *name) {
    return !text_after(name, "syscalls:") && !text_after(name, "raw_syscalls:") &&
           !text_after(name, "sched:sched_stat_");
}

size_t tracepoint_find(Arena *arena, const Catalog *catalog, const char *pattern, const Event *base,
                       EventList *events) {
    Tracepoints found = match(arena, catalog, pattern);
    FOR_EACH (tracepoint, found) {
        Event event = *base;
        event.text = tracepoint->name;
        event.stem = event_stem_of(arena, tracepoint->name);
        event.tracepoint = tracepoint->directory;
        event.skips_interrupts = may_be_anothers(tracepoint->name);
        event.help = arena_printf(arena, "Hits of the tracepoint %s.", tracepoint->name);
        Encoding encoding = {
            .spec.attr = {.type = PERF_TYPE_TRACEPOINT, .config = (uint64_t)tracepoint->id}};
        // Each hit of these counts as the nanoseconds that it reports.
        if (text_after(tracepoint->name, "sched:sched_stat_")) {
            event.unit = "seconds";
            event.help = arena_printf(arena, "Time reported by the tracepoint %s.", event.text);
            encoding.counts_per_unit = 1e9;
        }
        event_add_encoding(arena, catalog, &event, encoding);
        ARENA_APPEND(arena, *events, event);
    }
    return found.count;
}

void tracepoint_each_name(const Catalog *catalog, NameVisitor *visit, void *data) {
    CLEANUP(arena_free) Arena arena = {0};
    Tracepoints all = match(&arena, catalog, "*:*");
    FOR_EACH (tracepoint, all)
        visit(TRACEPOINT_SOURCE, tracepoint->name, data);
}
