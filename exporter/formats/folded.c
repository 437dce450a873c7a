// The text that flame graph tools read.
#include "base/text.h"
#include "exporter/formats/profile.h"

// A name must not pass for two frames, or for two lines.
static void add_name(Buffer *out, const char *name) {
    size_t start = out->length;
    text_add_utf8(out, name);
    for (size_t i = start; i < out->length; i++) {
        if (out->data[i] == ';')
            out->data[i] = ':';
        else if ((unsigned char)out->data[i] < ' ' || out->data[i] == '\x7f')
            out->data[i] = '?';
    }
}

static int by_names(const void *first, const void *second) {
    const Stack *a = (*(StackRow *const *)first)->stack;
    const Stack *b = (*(StackRow *const *)second)->stack;
    for (size_t i = 1; i <= a->count && i <= b->count; i++) {
        const Frame *a_frame = a->frames[a->count - i];
        const Frame *b_frame = b->frames[b->count - i];
        int order = a_frame == b_frame ? 0 : strcmp(frame_name(a_frame), frame_name(b_frame));
        if (order != 0)
            return order;
    }
    return (a->count > b->count) - (a->count < b->count);
}

int folded_write(StackRows rows, Buffer *out) {
    if (rows.count > 0)
        qsort(rows.items, rows.count, sizeof(StackRow *), by_names);
    uint64_t weight = 0;
    FOR_EACH (row, rows) {
        weight += (*row)->weight;
        if (row + 1 < rows.items + rows.count && by_names(row, row + 1) == 0)
            continue;
        const Stack *stack = (*row)->stack;
        for (size_t i = stack->count; i-- > 0;) {
            add_name(out, frame_name(stack->frames[i]));
            buffer_add_char(out, i > 0 ? ';' : ' ');
        }
        buffer_printf(out, "%llu\n", (unsigned long long)weight);
        weight = 0;
        if (out->length > MAX_PROFILE_BYTES)
            return -EFBIG;
    }
    return out->failed ? -ENOMEM : 0;
}

typedef struct {
    Arena arena;
    Table by_stack;
    StackRows rows; // without owners
} StackSums;

static int add_to_sum(void *data, const StackRow *part) {
    StackSums *sums = data;
    StackRow *row = table_get(&sums->by_stack, &part->stack, sizeof(Stack *));
    if (!row) {
        if (!(row = arena_alloc(&sums->arena, sizeof *row)))
            return -ENOMEM;
        row->stack = part->stack;
        TRY(table_put(&sums->by_stack, &row->stack, sizeof(Stack *), row));
        ARENA_APPEND(&sums->arena, sums->rows, row);
    }
    row->weight += part->weight;
    return 0;
}

int folded_write_window(const StackHistory *history, const StackQuery *query, Buffer *out) {
    StackSums sums = {0};
    int result = history_visit(history, query, &sums.arena, add_to_sum, &sums);
    table_free(&sums.by_stack);
    if (result == 0)
        result = folded_write(sums.rows, out);
    arena_free(&sums.arena);
    return result;
}
