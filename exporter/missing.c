#include "exporter/missing.h"

typedef struct {
    Arena *arena;
    MissingList list;
    Table entries; // by severity, state and reason
    Table names;   // by their list's address and their text
} Gathering;

static void free_tables(Gathering *gathering) {
    table_free(&gathering->entries);
    table_free(&gathering->names);
}

static void add_name_once(Gathering *gathering, NameList *names, const char *name) {
    const char *key = arena_printf(gathering->arena, "%p %s", (void *)names, name);
    if (table_get(&gathering->names, key, strlen(key)))
        return;
    gathering->arena->failed |= table_put(&gathering->names, key, strlen(key), names) < 0;
    ARENA_APPEND(gathering->arena, *names, name);
}

// `event` may be NULL.
static void add(Gathering *gathering, const char *where, const char *event, Missing found) {
    Arena *arena = gathering->arena;
    const char *key = arena_printf(arena, "%d %s %s", found.severity, found.state, found.reason);
    Missing *entry = table_get(&gathering->entries, key, strlen(key));
    bool is_new = !entry;
    if (is_new && !(entry = arena_alloc(arena, sizeof *entry)))
        return;
    if (is_new) {
        *entry = found;
        arena->failed |= table_put(&gathering->entries, key, strlen(key), entry) < 0;
        ARENA_APPEND(arena, gathering->list, entry);
    }
    add_name_once(gathering, &entry->where, where);
    if (event)
        add_name_once(gathering, &entry->events, event);
}

static void add_failure(Gathering *gathering, const char *where, const char *state,
                        const char *reason) {
    add(gathering, where, NULL, (Missing){.state = state, .reason = reason, .severity = FAILURE});
}

static void add_collector(Gathering *gathering, const Instance *instance) {
    const char *name = instance->type->section.name;
    if (!instance->is_running)
        add_failure(gathering, name, "failed", instance->failure.message);
    FOR_EACH (entry, instance->statuses.entries) {
        const EventStatus *status = *entry;
        if (status->state == STATE_COUNTING)
            continue;
        add(gathering, name, status->event,
            (Missing){.state = event_state_names[status->state],
                      .reason = status->reason,
                      .severity = status_severity(status),
                      .still_counts = status->state == STATE_USER_ONLY,
                      .is_refusal =
                          status->state == STATE_DENIED || status->state == STATE_FAILED});
    }
    if (instance->is_running && instance->fallback.message[0])
        add(gathering, name, NULL,
            (Missing){.state = "fallback",
                      .reason = instance->fallback.message,
                      .severity = NOTE,
                      .still_counts = true});
}

// Workloads and targets that no collector gets to count.
static void add_unreached(Gathering *gathering, const Runner *runner) {
    Arena *arena = gathering->arena;
    const Workloads *workloads = runner->context.workloads;
    const char *closed = workloads ? workloads_closed_path(workloads) : NULL;
    if (closed)
        add_failure(
            gathering, "cgroups", "denied",
            arena_printf(arena, CLOSED_DIRECTORY_FORMAT, workloads->tree.hierarchy.root, closed));
    if (!runner_is_ready(runner))
        add_failure(gathering, "pod", "unseen", POD_OUT_OF_SIGHT);

    const Limits *limits = &runner->context.limits;
    size_t targets = limits->kinds[LIMIT_DESCRIPTORS].holding;
    if (targets > 0)
        add_failure(
            gathering, "descriptors", "limited",
            arena_printf(
                arena,
                "the limit of %zu keeps %zu targets out; run 'ulimit -n %zu' or set LimitNOFILE=",
                limits->descriptor_limit, targets,
                limits_descriptors_needed(limits, limits->descriptors_lacking)));
    size_t by_count = limits->kinds[LIMIT_CGROUPS].holding;
    size_t by_series = limits->kinds[LIMIT_SERIES].holding;
    if (by_count + by_series > 0)
        add_failure(gathering, "limits", "limited",
                    arena_printf(arena, "%zu cgroups are kept out; raise collectors.cgroup.max_%s",
                                 by_count + by_series, by_count > 0 ? "cgroups" : "series"));
}

MissingList missing_list(const Runner *runner, Arena *arena) {
    CLEANUP(free_tables) Gathering gathering = {.arena = arena};
    FOR_EACH_INSTANCE (instance, runner)
        add_collector(&gathering, instance);
    add_unreached(&gathering, runner);
    return gathering.list;
}

NameList counting_events(const Instance *instance, Arena *arena) {
    CLEANUP(free_tables) Gathering gathering = {.arena = arena};
    NameList names = {0};
    FOR_EACH (status, instance->statuses.entries)
        if ((*status)->state == STATE_COUNTING)
            add_name_once(&gathering, &names, (*status)->event);
    return names;
}

const char *names_join(NameList names, Arena *arena) {
    CLEANUP(buffer_free) Buffer text = {0};
    FOR_EACH (name, names)
        buffer_add_item(&text, *name);
    arena->failed |= text.failed;
    return arena_printf(arena, "%s", buffer_string(&text));
}
