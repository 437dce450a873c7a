// The fields of a tracepoint's raw record, and filters on them. Their places differ between
// kernels.
#pragma once

#include "collectors/linux/events/event.h"

typedef enum { FIELD_ABSENT, FIELD_UNSIGNED, FIELD_SIGNED, FIELD_TEXT, FIELD_BYTES } FieldKind;

typedef struct {
    FieldKind kind;
    bool is_dynamic;  // its content lies elsewhere in the record, and the field says where
    bool is_relative; // that place is counted from the field's end
    size_t offset;
    size_t size;
} TraceField;

// Every tracepoint's record starts with these. The pid is a thread's, in the host's namespace.
#define COMMON_FLAGS ((TraceField){.kind = FIELD_UNSIGNED, .offset = 2, .size = 1})
#define COMMON_PID ((TraceField){.kind = FIELD_UNSIGNED, .offset = 4, .size = 4})

// The error lists the fields that there are.
int field_find(const Event *tracepoint, const char *name, TraceField *field, Error *error);

static inline bool field_is_number(TraceField field) {
    return field.kind == FIELD_UNSIGNED || field.kind == FIELD_SIGNED;
}

// Both are false if the record is too short. A signed number comes sign-extended. Text ends before
// its first NUL, and bytes come whole.
bool field_read_number(TraceField field, const uint8_t *raw, size_t raw_size, uint64_t *value);
bool field_read_text(TraceField field, const uint8_t *raw, size_t raw_size, const char **text,
                     size_t *length);

// Finds the fault in the tracepoint's filter, since all that the kernel says of it is EINVAL.
// Leaves the reason as it is if it finds none.
void filter_explain(const Event *tracepoint, Error *reason);

// Reads the tracepoint's format file, and cuts it in two before what follows "print fmt:".
int format_read(const Event *tracepoint, Buffer *layout, const char **printing, Error *error);

// Parses such a layout with a print format; NULL if that fails. tep_free takes its `tep`.
struct tep_event *format_parse(const char *layout, const char *printing);
