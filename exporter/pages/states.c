#include "exporter/pages/states.h"

#include "base/text.h"

// Names for a list, each once.
typedef struct {
    Table seen;
    Buffer text;
} Names;

static void names_add(Names *names, const char *name) {
    if (table_get(&names->seen, name, strlen(name)))
        return;
    names->text.failed |= table_put(&names->seen, name, strlen(name), names) < 0;
    buffer_add_item(&names->text, name);
}

// Also frees them.
static const char *names_take(Page *page, Names *names) {
    const char *text = page_utf8(page, buffer_string(&names->text));
    page->arena.failed |= names->text.failed;
    table_free(&names->seen);
    buffer_free(&names->text);
    return text;
}

typedef struct {
    const char *state;
    const char *reason;
    Severity severity; // the worst
    Names collectors;
    Names events;
} Problem;

typedef struct {
    Page *page;
    Table by_reason;
    VECTOR(Problem *) list;
} Problems;

static void note_problem(Problems *problems, const Instance *instance, const char *event,
                         Problem found) {
    Arena *arena = &problems->page->arena;
    Problem *problem = table_get(&problems->by_reason, found.reason, strlen(found.reason));
    if (!problem) {
        if (!(problem = arena_alloc(arena, sizeof *problem)))
            return;
        *problem = found;
        ARENA_APPEND(arena, problems->list, problem);
        arena->failed |=
            table_put(&problems->by_reason, found.reason, strlen(found.reason), problem) < 0;
    }
    if (arena->failed) // it may be missing from the list, and its names would never be freed
        return;
    problem->severity = MAX(problem->severity, found.severity);
    names_add(&problem->collectors, instance->type->section.name);
    if (event)
        names_add(&problem->events, event);
}

static void add_collector(Problems *problems, const Instance *instance) {
    Page *page = problems->page;
    Names counting = {0};
    FOR_EACH (entry, instance->statuses.entries) {
        const EventStatus *status = *entry;
        if (status->state == STATE_COUNTING)
            names_add(&counting, status->event);
        else
            note_problem(problems, instance, status->event,
                         (Problem){event_state_names[status->state], status->reason,
                                   .severity = status_severity(status)});
    }
    bool runs = instance->is_running;
    if (!runs)
        note_problem(problems, instance, NULL,
                     (Problem){"failed", instance->failure.message, .severity = FAILURE});
    else if (instance->fallback.message[0])
        note_problem(problems, instance, NULL,
                     (Problem){"fallback", instance->fallback.message, .severity = NOTE});
    PAGE_ADD(page, "collector", {"name", instance->type->section.name},
             {"level", runs ? "ok" : "bad"}, {"state", runs ? "running" : "failed"},
             {"engine", instance->engine}, {"read", instance->read},
             {"events", names_take(page, &counting)});
}

void states_add(Page *page) {
    Problems problems = {.page = page};
    PAGE_ADD(page, "collectors");
    FOR_EACH_INSTANCE (instance, page->source->runner)
        add_collector(&problems, instance);
    FOR_EACH (entry, problems.list) {
        Problem *problem = *entry;
        PAGE_ADD(page, "problem", {"level", problem->severity == FAILURE ? "bad" : "note"},
                 {"state", problem->state}, {"reason", page_utf8(page, problem->reason)},
                 {"collectors", names_take(page, &problem->collectors)},
                 {"events", names_take(page, &problem->events)});
    }
    PAGE_ADD(page, "collectors-end");
    table_free(&problems.by_reason);
}
