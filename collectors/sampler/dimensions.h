// A sampler's labels other than the cgroup's: what `by` may name, and how each value is read from a
// sample. Values are packed into a key as they are, and become text only for a new series.
#pragma once

#include "collectors/linux/events/field_printer.h"
#include "collectors/linux/perf/record.h"
#include "collectors/sampler/sampler.h"

#define INTERRUPT_LABEL "__interrupt__"

enum { MAX_DIMENSIONS = 8, MAX_TEXT_BYTES = 128 }; // a longer field is cut

typedef enum {
    BY_CPU,
    BY_COMM,
    BY_MODE,
    BY_PROCESS,
    BY_SYSCALL,
    BY_ERRNO,
    BY_FIELD,
    BY_TEXT, // a field, as the tracepoint prints it
} DimensionKind;

typedef struct Dimension {
    DimensionKind kind;
    const char *label;
    size_t position; // as it was written
    bool is_closing; // it is read from the second event of a pair
    const char *field_name;
    TraceField field;
    FieldPrinter *printer; // from dimensions_open on
} Dimension;

// Leaves out `cgroup` and `function`. A field is looked for in `event`, and then in `since`, which
// may be NULL.
int dimensions_resolve(Arena *arena, WordList by, SampledEvent *event, SampledEvent *since,
                       Dimensions *dimensions, Error *error);

int dimensions_open(Dimensions dimensions, const Event *event, const Event *since, Error *error);
void dimensions_close(Dimensions dimensions);

bool dimensions_have(Dimensions dimensions, DimensionKind kind);

// Whether they pack their values alike.
bool dimensions_equal(Dimensions a, Dimensions b);

typedef struct {
    size_t size;
    char bytes[MAX_DIMENSIONS * (MAX_TEXT_BYTES + 1)];
} PackedValues;

void values_add_number(PackedValues *values, uint64_t number);

// What a sample's own record doesn't say.
typedef struct {
    int cpu;
    const char *comm;
    const char *process;
} SampleContext;

// Appends the values of the closing event, or of the other one. False if the record is too short.
bool dimensions_pack(Dimensions dimensions, bool is_closing, const RawSample *sample,
                     const SampleContext *context, PackedValues *values);

typedef char ValueText[48];

// The label's value; moves `packed` on to the next.
const char *dimension_unpack(const Dimension *dimension, const char **packed, ValueText text);
