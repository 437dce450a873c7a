// Whether each event counts and, if not, why: the source of perf_event_status and of the log's
// explanations.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "collectors/core/store/store.h"

typedef enum {
    STATE_COUNTING,
    STATE_USER_ONLY,
    STATE_UNSUPPORTED,
    STATE_DENIED,
    STATE_STARVED,
    STATE_IMPLAUSIBLE,
    STATE_UNRELIABLE,
    STATE_FAILED,
} EventState;

extern const char *const event_state_names[];

typedef struct {
    const char *event;
    const char *group;
    EventState state;
    const char *reason; // the cause and the remedy; "" while counting
    const char *logged_reason;
    bool was_refused;  // by some PMU, which acceptance by the next doesn't undo
    bool is_default;   // nobody asked for the event by name
    bool is_user_only; // whenever it counts
    bool is_missing_tracepoint;
} EventStatus;

typedef struct {
    const char *preset;
    const char *recipe;
} PresetUse;

// The events of one collector.
typedef struct {
    Arena arena;
    VECTOR(EventStatus *) entries;
    VECTOR(const char *) reasons; // each distinct text once
    VECTOR(PresetUse) presets;    // of which some event has opened
} StatusBoard;

// Finds or adds the entry; NULL when memory runs out. The entries of a group are added together.
EventStatus *status_entry(StatusBoard *board, const char *event, const char *group);
void status_set(StatusBoard *board, EventStatus *status, EventState state, const char *reason);

// The texts must be static.
void status_note_preset(StatusBoard *board, PresetUse use);
void status_describe_presets(const StatusBoard *board, Store *facts);

// For an Event's `problem`.
EventState status_of_problem(int problem);

// For a BPF program that didn't load.
EventState status_of_bpf_error(int code);

// A note is something missing that the config doesn't ask for.
typedef enum { FINE, NOTE, FAILURE } Severity;
Severity status_severity(const EventStatus *status);

// Logs each new reason once, with all the events of these boards that it applies to.
typedef VECTOR(StatusBoard *) StatusBoards;
void status_log_changes(StatusBoards boards);

bool status_any_counts(const StatusBoard *board);

// Whether the collector was refused events and counts none.
bool status_all_refused(const StatusBoard *board);

void status_describe(const EventStatus *status, const char *collector, Store *facts);
