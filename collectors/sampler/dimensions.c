#include "collectors/sampler/dimensions.h"

#include <inttypes.h>
#include <seccomp.h>
#include <stdlib.h>

#include "base/nearest.h"
#include "base/text.h"
#include "collectors/linux/events/names.h"

// A system call's result is an error from here to -1.
enum { LOWEST_ERROR = -4095 };

// In the order of DimensionKind.
static const char *const plain_labels[] = {"cpu",   "comm",   "mode",     "process", "syscall",
                                           "errno", "cgroup", "function", NULL};

// The field that `syscall` or `errno` is read from, or NULL.
static const char *implied_field(const SampledEvent *sampled, DimensionKind kind) {
    static const char *const results[] = {"ret", "error", "err", "errno", "retval"};
    if (kind == BY_SYSCALL && text_after(sampled->event.text, "raw_syscalls:"))
        return "id";
    if (kind == BY_SYSCALL)
        return sampled_event_has_field(sampled, "__syscall_nr") ? "__syscall_nr" : NULL;
    for (size_t i = 0; i < ARRAY_SIZE(results); i++)
        if (sampled_event_has_field(sampled, results[i]))
            return results[i];
    return NULL;
}

static bool can_give(const SampledEvent *sampled, const Dimension *dimension) {
    if (dimension->field_name)
        return sampled_event_has_field(sampled, dimension->field_name);
    return implied_field(sampled, dimension->kind);
}

static int find_field(Arena *arena, Dimension *dimension, Word by, SampledEvent *event,
                      SampledEvent *since, Error *error) {
    bool is_opening = since && !can_give(event, dimension) && can_give(since, dimension);
    SampledEvent *sampled = is_opening ? since : event;
    dimension->is_closing = since && !is_opening;
    TRY(sampled_event_check_fields(sampled, by, error));
    bool is_implied = !dimension->field_name;
    if (is_implied)
        dimension->field_name = implied_field(sampled, dimension->kind);
    if (!dimension->field_name && !sampled->event.problem)
        event_set_problem(
            arena, &sampled->event, -EINVAL,
            arena_printf(arena, "%s has no field that gives '%s'; that takes an event such as %s",
                         sampled->event.text, dimension->label, "raw_syscalls:sys_exit"));
    dimension->field = sampled_event_use_field(arena, sampled, dimension->field_name, is_implied);
    // Only the tracepoint knows what its bytes are: mostly an address.
    if (dimension->field.kind == FIELD_BYTES)
        dimension->kind = BY_TEXT;
    return 0;
}

static int fail_unknown_label(Word by, Error *error) {
    static const char *const names[] = {"namespace", "pod", "container", "unit", "slurm_job", NULL};
    if (text_index(by.text, names) >= 0)
        return FAIL(error, -EINVAL,
                    "%s: '%s' comes with 'cgroup'; write by: [cgroup], and 'sum by (%s)' in the "
                    "query",
                    by.origin, by.text, by.text);
    CLEANUP(buffer_free) Buffer labels = {0};
    for (const char *const *label = plain_labels; *label; label++)
        buffer_add_item(&labels, *label);
    return FAIL(
        error, -EINVAL,
        "%s: can't sample by '%s'%s Write 'field_%s' for a tracepoint's field, or one of: %s",
        by.origin, by.text, nearest_guess(nearest_of(by.text, plain_labels)).text, by.text,
        buffer_string(&labels));
}

static int parse_label(Word by, Dimension *dimension, Error *error) {
    const char *field = text_after(by.text, "field_");
    const char *printed = text_after(by.text, "text_");
    if (field || printed) {
        *dimension = (Dimension){
            .kind = field ? BY_FIELD : BY_TEXT, .label = by.text, .field_name = field ?: printed};
        return names_check(by, error);
    }
    int kind = text_index(by.text, plain_labels);
    if (kind < 0)
        return fail_unknown_label(by, error);
    *dimension = (Dimension){.kind = (DimensionKind)kind, .label = plain_labels[kind]};
    return 0;
}

static bool has_label(Dimensions dimensions, const char *label) {
    FOR_EACH (dimension, dimensions)
        if (text_equal(dimension->label, label))
            return true;
    return false;
}

static int compare(const void *first, const void *second) {
    const Dimension *a = first;
    const Dimension *b = second;
    if (a->is_closing != b->is_closing)
        return a->is_closing ? 1 : -1;
    return strcmp(a->label, b->label);
}

int dimensions_resolve(Arena *arena, WordList by, SampledEvent *event, SampledEvent *since,
                       Dimensions *dimensions, Error *error) {
    FOR_EACH (word, by) {
        Dimension dimension = {0};
        TRY(parse_label(*word, &dimension, error));
        if (text_equal(dimension.label, "cgroup") || text_equal(dimension.label, "function") ||
            has_label(*dimensions, dimension.label))
            continue;
        if (dimensions->count == MAX_DIMENSIONS)
            return FAIL(error, -EINVAL, "%s: 'by' takes at most %d labels besides cgroup",
                        word->origin, MAX_DIMENSIONS);
        if (dimension.kind >= BY_SYSCALL)
            TRY(find_field(arena, &dimension, *word, event, since, error));
        dimension.position = dimensions->count;
        ARENA_APPEND(arena, *dimensions, dimension);
    }
    if (dimensions->items)
        qsort(dimensions->items, dimensions->count, sizeof(Dimension), compare);
    return 0;
}

int dimensions_open(Dimensions dimensions, const Event *event, const Event *since, Error *error) {
    FOR_EACH (dimension, dimensions)
        if (dimension->kind == BY_TEXT)
            TRY(field_printer_open(since && !dimension->is_closing ? since : event,
                                   dimension->field_name, dimension->field, &dimension->printer,
                                   error));
    return 0;
}

void dimensions_close(Dimensions dimensions) {
    FOR_EACH (dimension, dimensions)
        field_printer_close(&dimension->printer);
}

bool dimensions_have(Dimensions dimensions, DimensionKind kind) {
    FOR_EACH (dimension, dimensions)
        if (dimension->kind == kind)
            return true;
    return false;
}

bool dimensions_equal(Dimensions a, Dimensions b) {
    for (size_t i = 0; i < a.count && i < b.count; i++)
        if (compare(&a.items[i], &b.items[i]) != 0 ||
            a.items[i].field.kind != b.items[i].field.kind)
            return false;
    return a.count == b.count;
}

void values_add_number(PackedValues *values, uint64_t number) {
    memcpy(values->bytes + values->size, &number, sizeof number);
    values->size += sizeof number;
}

static void add_text(PackedValues *values, const char *text, size_t length) {
    length = MIN(length, MAX_TEXT_BYTES);
    memcpy(values->bytes + values->size, text, length);
    values->bytes[values->size + length] = '\0';
    values->size += length + 1;
}

static bool is_text(const Dimension *dimension) {
    return dimension->kind == BY_COMM || dimension->kind == BY_PROCESS ||
           dimension->kind == BY_TEXT || dimension->field.kind == FIELD_TEXT;
}

// A result above 0 is a success, but a field for errors alone may have them with either sign.
static uint64_t errno_in(const Dimension *dimension, uint64_t bits) {
    int64_t value = dimension->field.size == sizeof(int32_t) ? (int32_t)bits : (int64_t)bits;
    if (value < 0)
        return value >= LOWEST_ERROR ? (uint64_t)-value : 0;
    return text_after(dimension->field_name, "err") ? (uint64_t)value : 0;
}

static bool pack_text(const Dimension *dimension, const RawSample *sample,
                      const SampleContext *context, PackedValues *values) {
    const char *text = NULL;
    size_t length = 0;
    if (dimension->kind == BY_FIELD) {
        field_read_text(dimension->field, sample->raw, sample->raw_size, &text, &length);
    } else {
        if (dimension->kind == BY_TEXT)
            text = field_print(dimension->printer, sample->raw, sample->raw_size);
        else
            text = dimension->kind == BY_COMM ? context->comm : context->process;
        length = text ? strlen(text) : 0;
    }
    if (text)
        add_text(values, text, length);
    return text;
}

static bool pack_number(const Dimension *dimension, const RawSample *sample,
                        const SampleContext *context, PackedValues *values) {
    uint64_t number = 0;
    if (dimension->kind == BY_CPU)
        number = (uint64_t)context->cpu;
    else if (dimension->kind == BY_MODE)
        number = sample->in_user_mode;
    else if (!field_read_number(dimension->field, sample->raw, sample->raw_size, &number))
        return false;
    values_add_number(values, dimension->kind == BY_ERRNO ? errno_in(dimension, number) : number);
    return true;
}

bool dimensions_pack(Dimensions dimensions, bool is_closing, const RawSample *sample,
                     const SampleContext *context, PackedValues *values) {
    FOR_EACH (dimension, dimensions) {
        if (dimension->is_closing != is_closing)
            continue;
        if (!(is_text(dimension) ? pack_text : pack_number)(dimension, sample, context, values))
            return false;
    }
    return true;
}

// Tracepoints also see the codes that the kernel keeps to itself, such as those of a call that a
// signal has interrupted.
static const char *errno_name(uint64_t number) {
    enum { FIRST_INTERNAL = 512, NOT_SUPPORTED = 524 };
    static const char *const internal[] = {"ERESTARTSYS", "ERESTARTNOINTR", "ERESTARTNOHAND",
                                           "ENOIOCTLCMD", "ERESTART_RESTARTBLOCK"};
    if (number >= FIRST_INTERNAL && number < FIRST_INTERNAL + ARRAY_SIZE(internal))
        return internal[number - FIRST_INTERNAL];
    if (number == NOT_SUPPORTED)
        return "ENOTSUPP";
    return number < FIRST_INTERNAL ? strerrorname_np((int)number) : NULL;
}

// libseccomp has names for negative numbers too, which are its own.
static const char *syscall_name(uint64_t number, ValueText text) {
    char *name =
        number <= INT_MAX ? seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)number) : NULL;
    if (!name)
        return NULL;
    snprintf(text, sizeof(ValueText), "%s", name);
    free(name);
    return text;
}

const char *dimension_unpack(const Dimension *dimension, const char **packed, ValueText text) {
    const char *start = *packed;
    if (is_text(dimension)) {
        *packed += strlen(start) + 1;
        return start;
    }
    uint64_t number = 0;
    memcpy(&number, start, sizeof number);
    *packed += sizeof number;
    const char *name = NULL;
    if (dimension->kind == BY_MODE)
        name = number ? "user" : "kernel";
    else if (dimension->kind == BY_ERRNO)
        name = errno_name(number);
    else if (dimension->kind == BY_SYSCALL)
        name = syscall_name(number, text);
    if (name)
        return name;
    if (dimension->field.kind == FIELD_SIGNED)
        snprintf(text, sizeof(ValueText), "%" PRId64, (int64_t)number);
    else
        snprintf(text, sizeof(ValueText), "%" PRIu64, number);
    return text;
}
