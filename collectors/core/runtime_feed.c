#include "collectors/core/runtime_feed.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

#define RETRY_NS (600 * NS_PER_SECOND)
#define MAX_LEAD_NS (20 * NS_PER_MS) // of a record over its sample; an emulator takes milliseconds

#define TROUBLE_SHARE 0.2

enum { LATEST_STACKS = 64, MAX_TROUBLES = 4096 };

typedef struct {
    Job job;
    RuntimeFeed *feed;
    size_t cpu_slots;
    SideRecorder *recorder;
    Error error;
} ProgramLoad;

typedef struct {
    uint64_t time_ns; // 0 once it is used
    size_t size;
    uint64_t words[];
} HeldRecord;

static bool spec_for(UNUSED void *data, UNUSED int cpu, PerfSpec *spec) {
    *spec = (PerfSpec){.attr = {.type = PERF_TYPE_SOFTWARE,
                                .config = PERF_COUNT_SW_BPF_OUTPUT,
                                .sample_period = 1,
                                .sample_type = PERF_SAMPLE_RAW}};
    return true;
}

static void hold_record(void *data, const struct perf_event_header *record, UNUSED int cpu,
                        UNUSED double scale) {
    RuntimeFeed *self = data;
    RawSample sample;
    if (record->type != PERF_RECORD_SAMPLE ||
        !record_decode_sample(record, RECORD_BASICS | PERF_SAMPLE_RAW, &sample))
        return;
    size_t size = sample.raw_size & ~(size_t)7;
    self->records.limit = 2 * (size_t)self->context->cpus.slot_count;
    HeldRecord *held =
        dict_put(&self->records, &sample.tid, sizeof sample.tid, sizeof *held + size);
    if (!held)
        return;
    *held = (HeldRecord){.time_ns = sample.time_ns, .size = size};
    memcpy(held->words, sample.raw, size);
}

static void take_held_record(RuntimeFeed *self, RawSample *sample) {
    HeldRecord *held = dict_get(&self->records, &sample->tid, sizeof sample->tid);
    if (!held || !held->time_ns ||
        MAX(sample->time_ns, held->time_ns) - MIN(sample->time_ns, held->time_ns) > MAX_LEAD_NS)
        return;
    sample->side = held->words;
    sample->side_size = held->size;
    held->time_ns = 0;
}

void runtime_feed_complete(RuntimeFeed *self, RawSample *sample) {
    if (!sample->side)
        take_held_record(self, sample);
    // BPF may have followed a plan for a moment after the exec that ended it.
    const SideRecord *side = (const SideRecord *)sample->side;
    if (side && sample->side_size > 0 && side->serial != 0 &&
        !dict_get(&self->plans, &sample->pid, sizeof sample->pid))
        sample->side_size = 0;
}

// The kernel refuses the program on a tracepoint or a probe, whose samples then go without.
static void hook_events(const RuntimeFeed *self) {
    Source *source = NULL;
    LIST_FOREACH (source, &self->context->records->stream.sets[RING_STACKS].sources, link) {
        FOR_EACH_CPU (cpu, &self->context->cpus.online) {
            SourceEvent *event = &source->events[cpu];
            if (!event->perf || event->is_hooked)
                continue;
            event->is_hooked = true;
            if (source == self->output)
                side_recorder_route(self->recorder, cpu, event->perf->fds[0]);
            else
                side_recorder_hook(self->recorder, event->perf->fds[0]);
        }
    }
}

void runtime_feed_refresh(RuntimeFeed *self) {
    if (!self->recorder || (dict_count(&self->plans) == 0 && !self->has_met_return_probe))
        return;
    if (!self->output) {
        Source source = {
            .ring = RING_STACKS, .spec_for = spec_for, .take = hold_record, .data = self};
        self->output = stream_add(&self->context->records->stream, &source);
        records_sync(self->context->records);
    }
    hook_events(self);
}

static void load(Job *job) {
    ProgramLoad *loading = (ProgramLoad *)job;
    side_recorder_open(&loading->recorder, loading->cpu_slots, &loading->error);
}

static void on_loaded(Job *job) {
    ProgramLoad *loading = (ProgramLoad *)job;
    RuntimeFeed *self = loading->feed;
    if (job->is_abandoned) {
        side_recorder_close(loading->recorder);
    } else if (!loading->recorder) {
        log_warn(
            "stacks lack the functions of Python and node, and callers below return probes: %s",
            loading->error.message);
        self->retry_ns = monotonic_ns() + RETRY_NS;
    } else {
        self->recorder = loading->recorder;
        self->retry_ns = 0;
        for (const RuntimePlan *plan = dict_oldest(&self->plans); plan; plan = dict_next(plan))
            side_recorder_plan(self->recorder, *(const uint32_t *)dict_key(plan), plan);
        runtime_feed_refresh(self);
    }
    free(loading);
}

static void start_loading(RuntimeFeed *self) {
    if (self->loading.job || monotonic_ns() < self->retry_ns)
        return;
    ProgramLoad *loading = malloc(sizeof *loading);
    if (!loading)
        return;
    *loading = (ProgramLoad){.job = {.run = load, .done = on_loaded},
                             .feed = self,
                             .cpu_slots = (size_t)self->context->cpus.slot_count};
    chore_start(&self->loading, &loading->job);
}

void runtime_feed_note_return_probe(RuntimeFeed *self) {
    self->has_met_return_probe = true;
    if (!self->recorder)
        start_loading(self);
}

static void drop_plan(RuntimeFeed *self, RuntimePlan *plan) {
    if (plan && self->recorder)
        side_recorder_plan(self->recorder, *(const uint32_t *)dict_key(plan), NULL);
    dict_remove(&self->plans, plan);
}

static void add_plan(RuntimeFeed *self, uint32_t pid, const RuntimePlan *wanted) {
    RuntimePlan *plan = dict_get(&self->plans, &pid, sizeof pid);
    if (!plan && dict_count(&self->plans) == MAX_PLANS)
        drop_plan(self, dict_oldest(&self->plans));
    if (!plan && !(plan = dict_put(&self->plans, &pid, sizeof pid, sizeof *plan)))
        return;
    *plan = *wanted;
    if (self->recorder)
        side_recorder_plan(self->recorder, pid, plan);
    else
        start_loading(self);
}

bool runtime_feed_take_note(RuntimeFeed *self, RuntimeNote *note, Vouched *vouched) {
    if (note->runtime >= RUNTIME_KINDS || note->problem >= RUNTIME_PROBLEMS)
        return false;
    if (note->problem == RUNTIME_UNRECORDED && self->retry_ns)
        note->problem = RUNTIME_NO_BPF;
    if (note->problem) {
        self->problems[note->runtime][note->problem]++;
        self->troubled |= RUNTIME_BIT(note->runtime);
    }
    _Atomic uint32_t *slot = &vouched->pids[note->pid % VOUCHED_SLOTS];
    if (note->has_plan && note->pid && *slot == note->pid) {
        *slot = 0;
        add_plan(self, note->pid, &note->plan);
    }
    return true;
}

void runtime_feed_follow(RuntimeFeed *self, const struct perf_event_header *record) {
    if (dict_count(&self->plans) == 0 || record_word_count(record) < 2)
        return;
    uint32_t ids[4]; // pid, parent pid, tid, parent tid; or pid, tid for an exec
    memcpy(ids, record_words(record), sizeof ids);
    if ((record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC) ||
        (record->type == PERF_RECORD_FORK && ids[0] != ids[1]) ||
        (record->type == PERF_RECORD_EXIT && ids[0] == ids[2]))
        drop_plan(self, dict_get(&self->plans, &ids[0], sizeof ids[0]));
}

void runtime_feed_count_stack(RuntimeFeed *self, const char *path, RuntimeKind runtime,
                              RuntimeProblem problem) {
    self->troubles.limit = MAX_TROUBLES;
    RuntimeTrouble *trouble = dict_get(&self->troubles, path, strlen(path));
    if (!trouble && problem)
        trouble = dict_put(&self->troubles, path, strlen(path), sizeof *trouble);
    if (!trouble)
        return;
    trouble->share += ((problem ? 1 : 0) - trouble->share) / LATEST_STACKS;
    if (problem) {
        trouble->runtime = runtime;
        trouble->problem = problem;
        dict_touch(&self->troubles, trouble);
    }
}

const RuntimeTrouble *runtime_feed_trouble(const RuntimeFeed *self, const char *path) {
    const RuntimeTrouble *trouble = dict_get(&self->troubles, path, strlen(path));
    return trouble && trouble->share >= TROUBLE_SHARE ? trouble : NULL;
}

void runtime_feed_reset(RuntimeFeed *self) {
    while (dict_count(&self->plans) > 0)
        drop_plan(self, dict_oldest(&self->plans));
    dict_clear(&self->plans);
    dict_clear(&self->records);
}

void runtime_feed_close(RuntimeFeed *self) {
    runtime_feed_reset(self);
    dict_clear(&self->troubles);
    chore_abandon(&self->loading);
    side_recorder_close(self->recorder);
    self->recorder = NULL;
}
