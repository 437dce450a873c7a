#include "collectors/profile/history.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/helper/frame.h"

// What malloc and a table's slots add to each value.
enum { OVERHEAD_BYTES = 96, CHUNK_SAMPLES = 512 };

typedef struct {
    size_t users;
    size_t size;
    char bytes[];
} Interned;

typedef struct {
    uint64_t profile_id;
    const char *reason;
    uint32_t pid;
    char comm[COMM_SIZE];
    char process[COMM_SIZE];
    char texts[]; // the workload's path, then each label's name and value, then an empty name
} KeptOwner;

typedef struct {
    const Stack *stack;
    const KeptOwner *owner;
    uint64_t time_ns;
    uint64_t weight;
    uint64_t sweeps; // if not 0, it is a span: its weight is the time up to `time_ns`
} KeptSample;

typedef struct SampleChunk {
    TAILQ_ENTRY(SampleChunk) link;
    size_t first;
    size_t end;
    uint64_t latest_ns;
    KeptSample samples[CHUNK_SAMPLES];
} SampleChunk;

static Interned *interned_of(const void *value) {
    return (Interned *)((const char *)value - offsetof(Interned, bytes));
}

// The one copy of these bytes, with one more user. NULL when memory runs out.
static const void *intern(StackHistory *history, Table *table, const void *bytes, size_t size) {
    Interned *interned = table_get(table, bytes, size);
    if (!interned) {
        if (table_reserve(table, 1) < 0 || !(interned = malloc(sizeof *interned + size)))
            return NULL;
        *interned = (Interned){.size = size};
        memcpy(interned->bytes, bytes, size);
        table_put(table, interned->bytes, size, interned);
        history->bytes += size + OVERHEAD_BYTES;
    }
    interned->users++;
    return interned->bytes;
}

static void release(StackHistory *history, Table *table, const void *value) {
    Interned *interned = value ? interned_of(value) : NULL;
    if (!interned || --interned->users > 0)
        return;
    table_remove(table, interned->bytes, interned->size);
    history->bytes -= interned->size + OVERHEAD_BYTES;
    free(interned);
}

static void release_frames(StackHistory *history, const Stack *stack) {
    for (size_t i = 0; i < stack->count; i++)
        release(history, &history->frames, stack->frames[i]);
}

static void release_sample(StackHistory *history, const KeptSample *sample) {
    if (sample->stack && interned_of(sample->stack)->users == 1)
        release_frames(history, sample->stack);
    release(history, &history->stacks, sample->stack);
    release(history, &history->owners, sample->owner);
}

static const Frame *intern_truncation(StackHistory *history) {
    CLEANUP(buffer_free) Buffer frame = {0};
    frame_write(&frame, &(Frame){0}, TRUNCATED_NAME, TRUNCATED_NAME, "");
    return frame.failed ? NULL : intern(history, &history->frames, frame.data, frame.length);
}

static const Stack *intern_stack(StackHistory *history, const Unwound *unwound) {
    union {
        Stack stack;
        char room[sizeof(Stack) + (MAX_FRAMES + 1) * sizeof(Frame *)];
    } draft;
    Stack *stack = &draft.stack;
    bool is_truncated = !unwound->is_complete || unwound->count == 0;
    stack->count = is_truncated ? unwound->count + 1 : unwound->count;
    bool has_all = true;
    for (size_t i = 0; i < stack->count; i++) {
        const Frame *frame = i < unwound->count ? unwound->frames[i] : NULL;
        stack->frames[i] = frame ? intern(history, &history->frames, frame, frame->size)
                                 : intern_truncation(history);
        has_all &= stack->frames[i] != NULL;
    }
    size_t size = sizeof *stack + stack->count * sizeof(Frame *);
    const Stack *kept = has_all ? intern(history, &history->stacks, stack, size) : NULL;
    if (!kept || interned_of(kept)->users > 1)
        release_frames(history, stack);
    return kept;
}

static void add_with_nul(Buffer *out, const char *text) {
    buffer_add(out, text, strlen(text) + 1);
}

static const KeptOwner *intern_owner(StackHistory *history, const SampleFacts *facts) {
    KeptOwner head = {.profile_id = facts->profile_id, .reason = facts->reason, .pid = facts->pid};
    memcpy(head.comm, facts->comm, sizeof head.comm);
    memcpy(head.process, facts->process, sizeof head.process);
    CLEANUP(buffer_free) Buffer owner = {0};
    buffer_add(&owner, &head, offsetof(KeptOwner, texts));
    const Workload *workload = facts->workload;
    add_with_nul(&owner, workload ? workload->path : "");
    if (workload && workload->subject.labels) {
        FOR_EACH (label, workload->subject.labels->pairs) {
            add_with_nul(&owner, label->name);
            add_with_nul(&owner, label->value);
        }
    }
    add_with_nul(&owner, "");
    return owner.failed ? NULL : intern(history, &history->owners, owner.data, owner.length);
}

static void drop_oldest(StackHistory *history) {
    SampleChunk *chunk = TAILQ_FIRST(&history->chunks);
    const KeptSample *sample = &chunk->samples[chunk->first++];
    history->whole_since_ns = MAX(history->whole_since_ns, sample->time_ns + 1);
    release_sample(history, sample);
    if (chunk->first < chunk->end)
        return;
    TAILQ_REMOVE(&history->chunks, chunk, link);
    history->bytes -= sizeof *chunk;
    free(chunk);
}

// NULL when memory runs out.
static KeptSample *append(StackHistory *history, uint64_t time_ns) {
    SampleChunk *chunk = TAILQ_LAST(&history->chunks, SampleChunks);
    if (!chunk || chunk->end == CHUNK_SAMPLES) {
        if (!(chunk = calloc(1, sizeof *chunk)))
            return NULL;
        TAILQ_INSERT_TAIL(&history->chunks, chunk, link);
        history->bytes += sizeof *chunk;
    }
    chunk->latest_ns = MAX(chunk->latest_ns, time_ns);
    return &chunk->samples[chunk->end++];
}

static void keep(StackHistory *history, KeptSample sample) {
    KeptSample *place = sample.stack && sample.owner ? append(history, sample.time_ns) : NULL;
    if (place) {
        *place = sample;
    } else {
        release_sample(history, &sample);
        history->whole_since_ns = MAX(history->whole_since_ns, sample.time_ns + 1);
    }
    history_drop_before(history, 0);
}

void history_add_sample(StackHistory *history, const SampleFacts *facts, const Unwound *unwound) {
    keep(history, (KeptSample){.stack = intern_stack(history, unwound),
                               .owner = intern_owner(history, facts),
                               .time_ns = facts->time_ns,
                               .weight = facts->weight});
}

static KeptSample sample_of(const StackSpan *span) {
    return (KeptSample){.stack = span->stack,
                        .owner = span->owner,
                        .time_ns = span->until_ns,
                        .weight = span->weight_ns,
                        .sweeps = span->sweeps};
}

void history_open_span(StackHistory *history, StackSpan *span, const SampleFacts *facts,
                       const Unwound *unwound) {
    KeptSample sample = {.stack = intern_stack(history, unwound),
                         .owner = intern_owner(history, facts)};
    if (!sample.stack || !sample.owner) {
        release_sample(history, &sample);
        return;
    }
    span->stack = sample.stack;
    span->owner = sample.owner;
    LIST_INSERT_HEAD(&history->spans, span, link);
}

void history_close_span(StackHistory *history, StackSpan *span) {
    KeptSample sample = sample_of(span);
    LIST_REMOVE(span, link);
    *span = (StackSpan){0};
    if (sample.sweeps > 0)
        keep(history, sample);
    else
        release_sample(history, &sample);
}

void history_drop_before(StackHistory *history, uint64_t time_ns) {
    for (const SampleChunk *chunk; (chunk = TAILQ_FIRST(&history->chunks));) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it can't follow TAILQ_REMOVE
        if (chunk->samples[chunk->first].time_ns >= time_ns && history->bytes <= history->max_bytes)
            return;
        drop_oldest(history);
    }
}

void history_open(StackHistory *history) {
    *history = (StackHistory){.whole_since_ns = kernel_monotonic_ns()};
    TAILQ_INIT(&history->chunks);
}

void history_close(StackHistory *history) {
    while (!LIST_EMPTY(&history->spans))
        history_close_span(history, LIST_FIRST(&history->spans));
    history_drop_before(history, UINT64_MAX);
    table_free(&history->frames);
    table_free(&history->stacks);
    table_free(&history->owners);
}

static const char *after(const char *text) {
    return strchr(text, '\0') + 1;
}

static void add_labels(Arena *arena, const KeptOwner *kept, const Workloads *workloads,
                       SampleOwner *owner) {
    const char *path = kept->texts;
    for (const char *name = after(path); *name; name = after(after(name)))
        ARENA_APPEND(arena, owner->labels, (Label){name, after(name)});
    if (owner->labels.count > 0 || !path[0])
        return;
    const Workload *workload = workloads ? workloads_find(workloads, path, strlen(path)) : NULL;
    if (!workload || !workload->subject.labels) {
        ARENA_APPEND(arena, owner->labels, (Label){"cgroup", path});
        return;
    }
    FOR_EACH (label, workload->subject.labels->pairs)
        ARENA_APPEND(arena, owner->labels, *label);
}

static bool passes(const SampleOwner *owner, const Label *filter) {
    const char *value = "";
    FOR_EACH (label, owner->labels)
        if (text_equal(label->name, filter->name))
            value = label->value;
    if (text_equal(value, filter->value))
        return true;
    const char *rest = text_after(value, filter->value);
    return text_equal(filter->name, "cgroup") && rest && rest > value &&
           (rest[0] == '/' || rest[-1] == '/');
}

typedef struct {
    const StackQuery *query;
    Arena *arena;
    Table owners;
    StackVisitor *visit;
    void *data;
} RowSearch;

// NULL when memory runs out.
static const SampleOwner *owner_of(RowSearch *search, const KeptSample *sample) {
    SampleOwner *owner = table_get(&search->owners, &sample->owner, sizeof(KeptOwner *));
    if (owner)
        return owner;
    if (!(owner = arena_alloc(search->arena, sizeof *owner)))
        return NULL;
    *owner = (SampleOwner){.kept = sample->owner,
                           .path = sample->owner->texts,
                           .pid = sample->owner->pid,
                           .comm = sample->owner->comm,
                           .process = sample->owner->process,
                           .reason = sample->owner->reason,
                           .is_wanted = true};
    add_labels(search->arena, sample->owner, search->query->workloads, owner);
    FOR_EACH (filter, search->query->filters)
        owner->is_wanted &= passes(owner, filter);
    return table_put(&search->owners, &owner->kept, sizeof(KeptOwner *), owner) < 0 ? NULL : owner;
}

// The count and the weight that it has in the window; the count is 0 if it lies outside.
static StackRow part_within(const KeptSample *sample, bool goes_on, const StackQuery *query) {
    if (sample->sweeps == 0) {
        bool is_within = sample->time_ns >= query->from_ns && sample->time_ns < query->until_ns;
        return (StackRow){.count = is_within, .weight = sample->weight, .firsts = is_within};
    }
    uint64_t from_ns = MAX(sample->time_ns - sample->weight, query->from_ns);
    uint64_t until_ns = goes_on ? query->until_ns : MIN(sample->time_ns, query->until_ns);
    if (from_ns >= until_ns)
        return (StackRow){0};
    double share = (double)(until_ns - from_ns) / (double)sample->weight;
    return (StackRow){.count = MAX((uint64_t)(share * (double)sample->sweeps), 1),
                      .weight = until_ns - from_ns};
}

static int visit_sample(RowSearch *search, const KeptSample *sample, bool goes_on) {
    const StackQuery *query = search->query;
    StackRow part = part_within(sample, goes_on, query);
    if (part.count == 0 || sample->owner->profile_id != query->profile_id)
        return 0;
    const SampleOwner *owner = owner_of(search, sample);
    if (!owner || !owner->is_wanted)
        return owner ? 0 : -ENOMEM;
    part.stack = sample->stack;
    part.owner = owner;
    return search->visit(search->data, &part);
}

int history_visit(const StackHistory *history, const StackQuery *query, Arena *arena,
                  StackVisitor *visit, void *data) {
    RowSearch search = {.query = query, .arena = arena, .visit = visit, .data = data};
    int result = 0;
    const SampleChunk *chunk = NULL;
    TAILQ_FOREACH (chunk, &history->chunks, link) {
        if (chunk->latest_ns < query->from_ns)
            continue;
        for (size_t i = chunk->first; i < chunk->end && result == 0; i++)
            result = visit_sample(&search, &chunk->samples[i], false);
    }
    const StackSpan *span = NULL;
    LIST_FOREACH (span, &history->spans, link) {
        KeptSample sample = sample_of(span);
        if (span->sweeps > 0 && result == 0)
            result = visit_sample(&search, &sample, true);
    }
    table_free(&search.owners);
    return arena->failed ? -ENOMEM : result;
}

typedef struct {
    Arena *arena;
    Table by_key;
    StackRows *rows;
} RowSums;

static int add_to_rows(void *data, const StackRow *part) {
    RowSums *sums = data;
    size_t key_size = offsetof(StackRow, count);
    StackRow *row = table_get(&sums->by_key, part, key_size);
    if (!row) {
        if (!(row = arena_alloc(sums->arena, sizeof *row)))
            return -ENOMEM;
        *row = (StackRow){.stack = part->stack, .owner = part->owner};
        TRY(table_put(&sums->by_key, row, key_size, row));
        ARENA_APPEND(sums->arena, *sums->rows, row);
    }
    row->count += part->count;
    row->weight += part->weight;
    row->firsts += part->firsts;
    return 0;
}

int history_select(const StackHistory *history, const StackQuery *query, Arena *arena,
                   StackRows *rows) {
    RowSums sums = {.arena = arena, .rows = rows};
    int result = history_visit(history, query, arena, add_to_rows, &sums);
    table_free(&sums.by_key);
    return result;
}
