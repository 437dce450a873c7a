#include "collectors/core/store/status.h"

#include <errno.h>

#include "base/log.h"
#include "base/text.h"

enum { MAX_LOGGED_NAMES_BYTES = 400 };

const char *const event_state_names[] = {"counting", "user_only",   "unsupported", "denied",
                                         "starved",  "implausible", "unreliable",  "failed"};

EventStatus *status_entry(StatusBoard *board, const char *event, const char *group) {
    for (size_t i = board->entries.count;
         i-- > 0 && text_equal(board->entries.items[i]->group, group);)
        if (text_equal(board->entries.items[i]->event, event))
            return board->entries.items[i];
    Arena *arena = &board->arena;
    EventStatus *status = arena_alloc(arena, sizeof *status);
    if (!status)
        return NULL;
    *status = (EventStatus){.event = arena_printf(arena, "%s", event),
                            .group = arena_printf(arena, "%s", group),
                            .reason = ""};
    if (!arena->failed)
        ARENA_APPEND(arena, board->entries, status);
    bool failed = arena->failed;
    arena->failed = false;
    return failed ? NULL : status;
}

// Sharing the texts bounds the memory of a state that comes and goes.
static const char *shared_reason(StatusBoard *board, const char *reason) {
    FOR_EACH (known, board->reasons)
        if (text_equal(*known, reason))
            return *known;
    const char *copy = arena_printf(&board->arena, "%s", reason);
    ARENA_APPEND(&board->arena, board->reasons, copy);
    return copy;
}

void status_set(StatusBoard *board, EventStatus *status, EventState state, const char *reason) {
    if (state == STATE_COUNTING && status->is_user_only) {
        state = STATE_USER_ONLY;
        reason = "only user mode is counted, since kernel.perf_event_paranoid allows no more; "
                 "grant CAP_PERFMON to count the kernel's share too";
    }
    status->state = state;
    status->reason = shared_reason(board, reason);
}

void status_note_preset(StatusBoard *board, PresetUse use) {
    FOR_EACH (known, board->presets)
        if (known->preset == use.preset && known->recipe == use.recipe)
            return;
    ARENA_APPEND(&board->arena, board->presets, use);
}

void status_describe_presets(const StatusBoard *board, Store *facts) {
    static const FamilySpec spec = {
        .name = "perf_preset_info",
        .type = METRIC_GAUGE,
        .help = "How a preset is counted on this CPU; 'perf_event_exporter explain PRESET' has the "
                "events."};
    FOR_EACH (use, board->presets)
        store_put(facts, &spec, LABELS({"preset", use->preset}, {"recipe", use->recipe}), 1);
}

EventState status_of_problem(int problem) {
    if (problem == -EACCES)
        return STATE_DENIED;
    return problem == -EINVAL ? STATE_FAILED : STATE_UNSUPPORTED;
}

EventState status_of_bpf_error(int code) {
    return code == -EPERM || code == -EACCES ? STATE_DENIED : STATE_UNSUPPORTED;
}

Severity status_severity(const EventStatus *status) {
    if (status->state == STATE_COUNTING)
        return FINE;
    bool is_harmless = status->state == STATE_USER_ONLY ||
                       (status->state == STATE_UNSUPPORTED && status->is_default);
    return is_harmless ? NOTE : FAILURE;
}

static bool is_news(const EventStatus *status) {
    return status->reason[0] && status->reason != status->logged_reason;
}

static bool is_listed(Buffer *names, const char *name) {
    size_t length = strlen(name);
    for (const char *item = buffer_string(names); *item; item += strspn(item, ", ")) {
        size_t item_length = strcspn(item, ",");
        if (item_length == length && memcmp(item, name, length) == 0)
            return true;
        item += item_length;
    }
    return false;
}

static void log_reason(StatusBoards boards, EventState state, const char *reason) {
    CLEANUP(buffer_free) Buffer names = {0};
    bool more = false;
    FOR_EACH (board, boards) {
        FOR_EACH (entry, (*board)->entries) {
            EventStatus *status = *entry;
            if (!is_news(status) || !text_equal(status->reason, reason))
                continue;
            status->logged_reason = status->reason;
            if (names.length > MAX_LOGGED_NAMES_BYTES)
                more = true;
            else if (!is_listed(&names, status->event))
                buffer_add_item(&names, status->event);
        }
    }
    log_warn("%s%s: %s: %s", buffer_string(&names), more ? " and more" : "",
             event_state_names[state], reason);
}

void status_log_changes(StatusBoards boards) {
    FOR_EACH (board, boards)
        FOR_EACH (entry, (*board)->entries)
            if (is_news(*entry))
                log_reason(boards, (*entry)->state, (*entry)->reason);
}

bool status_any_counts(const StatusBoard *board) {
    FOR_EACH (entry, board->entries)
        if ((*entry)->state == STATE_COUNTING || (*entry)->state == STATE_USER_ONLY)
            return true;
    return false;
}

bool status_all_refused(const StatusBoard *board) {
    bool refused = false;
    FOR_EACH (entry, board->entries)
        refused |= (*entry)->state == STATE_DENIED || (*entry)->state == STATE_FAILED;
    return refused && !status_any_counts(board);
}

void status_describe(const EventStatus *status, const char *collector, Store *facts) {
    static const FamilySpec spec = {
        .name = "perf_event_status",
        .type = METRIC_GAUGE,
        .help = "The state of each configured event. The log has the cause and the remedy."};
    // `unsupported` is normal for a VM's hardware events, so an alert needs these set apart.
    static const FamilySpec missing = {
        .name = "perf_event_tracepoint_missing",
        .type = METRIC_GAUGE,
        .help = "A tracepoint that the config names and tracefs lacks. The log has the remedy."};
    if (status->is_missing_tracepoint && status->state == STATE_UNSUPPORTED)
        store_put(facts, &missing,
                  LABELS({"collector", collector}, {"event", status->event},
                         {"event_group", status->group}),
                  1);
    store_put(facts, &spec,
              LABELS({"collector", collector}, {"event", status->event},
                     {"event_group", status->group}, {"state", event_state_names[status->state]}),
              1);
}
