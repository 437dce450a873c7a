#include "collectors/sampler/pairs.h"

enum { MAX_STARTS = 1 << 16, MAX_KEY_TEXT_BYTES = 64 };

// Threads are told apart by our own pid namespace's id where they have one.
typedef enum { THREAD_OWN, THREAD_HOST, THREAD_IDLE } ThreadKind;

typedef struct {
    size_t size;
    char bytes[MAX_KEY_FIELDS * (MAX_KEY_TEXT_BYTES + 1)];
} PairKey;

typedef struct {
    uint64_t time_ns;
    uint64_t gaps; // of the stream
    uint64_t call;
    Charge charge;
    size_t values_size;
    char values[];
} Start;

void pairs_init(Pairs *pairs) {
    pairs->starts = (Dict){.limit = MAX_STARTS};
}

void pairs_take_over(Pairs *pairs, Pairs *old) {
    SWAP(pairs->starts, old->starts);
}

void pairs_free(Pairs *pairs) {
    dict_clear(&pairs->starts);
}

static uint64_t thread_key(ThreadKind kind, uint64_t id) {
    return (uint64_t)kind << 32 | id;
}

static void add_bytes(PairKey *key, const void *bytes, size_t size) {
    memcpy(key->bytes + key->size, bytes, size);
    key->size += size;
}

// 0 if the field is absent.
static uint64_t number_in(const RawSample *sample, TraceField field) {
    uint64_t number = 0;
    field_read_number(field, sample->raw, sample->raw_size, &number);
    return number;
}

// Each CPU has an idle task, and all have the id 0.
static bool find_thread(const SampledEvent *sampled, const RawSample *sample, int cpu,
                        PairKey *key) {
    uint64_t thread = thread_key(THREAD_OWN, sample->tid);
    if (sample->tid == 0) {
        if (!sampled->event.tracepoint && !sampled->event.probe)
            return false;
        uint64_t host_tid = number_in(sample, sampled->host_tid);
        thread =
            host_tid ? thread_key(THREAD_HOST, host_tid) : thread_key(THREAD_IDLE, (uint64_t)cpu);
    }
    add_bytes(key, &thread, sizeof thread);
    return true;
}

static bool add_field(PairKey *key, TraceField field, const RawSample *sample, bool is_request) {
    uint64_t number = 0;
    const char *text = NULL;
    size_t length = 0;
    if (field_is_number(field)) {
        if (!field_read_number(field, sample->raw, sample->raw_size, &number))
            return false;
        // A flush has no sector, which is 0 as it is issued and -1 as it completes.
        if (is_request && number == UINT64_MAX)
            number = 0;
        add_bytes(key, &number, sizeof number);
        return true;
    }
    if (!field_read_text(field, sample->raw, sample->raw_size, &text, &length))
        return false;
    add_bytes(key, text, MIN(length, MAX_KEY_TEXT_BYTES));
    add_bytes(key, "", 1);
    return true;
}

static bool find_key(const SampledEvent *sampled, const RawSample *sample, int cpu, PairKey *key) {
    key->size = 0;
    if (sampled->key.count == 0)
        return find_thread(sampled, sample, cpu, key);
    FOR_EACH (field, sampled->key)
        if (!add_field(key, *field, sample, sampled->is_block_request))
            return false;
    return true;
}

static uint64_t gaps_of(const SampleOrigin *origin) {
    return origin->stream->sets[RING_LARGE].gaps;
}

SampleFate pairs_start(Pairs *pairs, const SampleOrigin *origin, const Sampler *sampler,
                       const RawSample *sample, const Charge *charge, const PackedValues *values) {
    PairKey key;
    if (!find_key(sampler->since, sample, origin->cpu, &key)) {
        pairs->starts.dropped++;
        return SAMPLE_TAKEN;
    }
    Start *start = dict_put(&pairs->starts, key.bytes, key.size, sizeof *start + values->size);
    if (start) {
        *start = (Start){.time_ns = sample->time_ns,
                         .gaps = gaps_of(origin),
                         .call = number_in(sample, sampler->since->call),
                         .charge = *charge,
                         .values_size = values->size};
        memcpy(start->values, values->bytes, values->size);
    }
    return SAMPLE_TAKEN;
}

static SampleFate add_pair(const Start *start, const SampleOrigin *origin, const RawSample *sample,
                           SamplerSeries *set) {
    if (start->charge.is_left_out)
        return SAMPLE_TAKEN;
    SampleKey key;
    key.values.size = start->values_size;
    memcpy(key.values.bytes, start->values, start->values_size);
    if (!dimensions_pack(set->sampler->dimensions, true, sample, NULL, &key.values))
        return SAMPLE_MALFORMED;
    uint64_t duration_ns = sample->time_ns - MIN(start->time_ns, sample->time_ns);
    Observation observation = {.weight = duration_ns, .amount = duration_ns};
    return attribute_add(origin, &start->charge, &key, &observation, set);
}

static bool is_same_call(const Sampler *sampler, const Start *start, const RawSample *end) {
    return !sampler->since->call.kind || !sampler->main.call.kind ||
           start->call == number_in(end, sampler->main.call);
}

SampleFate pairs_end(Pairs *pairs, const SampleOrigin *origin, const RawSample *sample,
                     SamplerSeries *set) {
    PairKey key;
    Start *start = NULL;
    if (find_key(&set->sampler->main, sample, origin->cpu, &key))
        start = dict_get(&pairs->starts, key.bytes, key.size);
    SampleFate fate = SAMPLE_TAKEN;
    if (start && start->gaps == gaps_of(origin) && is_same_call(set->sampler, start, sample))
        fate = add_pair(start, origin, sample, set);
    else
        pairs->starts.dropped += start ? 2 : 1;
    dict_remove(&pairs->starts, start);
    return fate;
}

void pairs_forget_thread(Pairs *pairs, uint32_t tid) {
    uint64_t thread = thread_key(THREAD_OWN, tid);
    Start *start = dict_get(&pairs->starts, &thread, sizeof thread);
    if (start)
        pairs->starts.dropped++;
    dict_remove(&pairs->starts, start);
}

uint64_t pairs_take_unpaired(Pairs *pairs) {
    uint64_t count = pairs->starts.dropped;
    pairs->starts.dropped = 0;
    return count;
}
