#include "collectors/sampler/block_requests.h"

#include "collectors/linux/events/parse.h"
#include "collectors/linux/events/tracepoint.h"

enum { MAX_QUEUED = 1 << 16, MAX_ISSUED = 1 << 12, MAX_WRITERS = 1 << 12, ROOT_CGROUP_ID = 1 };

#define SAMPLE_TYPE (RECORD_BASICS | PERF_SAMPLE_RAW | PERF_SAMPLE_CGROUP)

#define FOR_EACH_SOURCE(side, requests)                                                            \
    for (__auto_type side = &(requests)->sources[0]; side < (requests)->sources + REQUEST_STEPS;   \
         side++)

static int plan_step(RequestStepPlan *plan, RequestStep step, const Catalog *catalog,
                     Error *error) {
    static const char *const names[REQUEST_STEPS] = {
        "block:block_getrq", "block:block_bio_frontmerge", "writeback:writeback_single_inode_start",
        "writeback:writeback_single_inode"};
    CLEANUP(arena_free) Arena arena = {0};
    EventList events = {0};
    TRY(event_parse(&arena, catalog, (Word){names[step], ""}, &events, error));
    const Event *event = events.items;
    if (event->problem)
        return FAIL(error, event->problem, "placing a block request takes the tracepoint %s: %s",
                    names[step], event->reason);
    plan->spec = event->encodings.items[0].spec;
    plan->spec.attr.sample_period = 1;
    plan->spec.attr.sample_type = SAMPLE_TYPE;
    if (step >= WRITEBACK_STARTED) {
        plan->spec.filter = "cgroup_ino > 1";
        TRY(field_find(event, "cgroup_ino", &plan->cgroup, error));
    } else {
        TRY(field_find(event, "dev", &plan->device, error));
        TRY(field_find(event, "sector", &plan->sector, error));
        TRY(field_find(event, "rwbs", &plan->kind, error));
    }
    plan->is_wanted = true;
    return 0;
}

int block_requests_plan(BlockRequestsPlan *plan, const Catalog *catalog, bool follows_writeback,
                        Error *error) {
    BlockRequestsPlan whole = {0};
    for (RequestStep step = 0; step < (follows_writeback ? REQUEST_STEPS : WRITEBACK_STARTED);
         step++)
        TRY(plan_step(&whole.steps[step], step, catalog, error));
    *plan = whole;
    return 0;
}

static uint64_t number_in(const RawSample *sample, TraceField field) {
    uint64_t number = 0;
    field_read_number(field, sample->raw, sample->raw_size, &number);
    return number;
}

static uint64_t gaps_of(const BlockRequests *requests) {
    return requests->stream->sets[RING_LARGE].gaps;
}

static void remember(Dict *table, const void *key, size_t key_size, RequestOwner owner) {
    RequestOwner *place = dict_put(table, key, key_size, sizeof owner);
    if (place)
        *place = owner;
}

static bool asks_for_a_flush(const RawSample *sample, TraceField kind) {
    const char *letters = NULL;
    size_t length = 0;
    return field_read_text(kind, sample->raw, sample->raw_size, &letters, &length) &&
           memchr(letters, 'F', length);
}

static void take_record(void *data, const struct perf_event_header *record, UNUSED int cpu,
                        UNUSED double scale) {
    const struct RequestSource *side = data;
    BlockRequests *requests = side->requests;
    RawSample sample;
    if (record->type != PERF_RECORD_SAMPLE || !record_decode_sample(record, SAMPLE_TYPE, &sample))
        return;
    RequestOwner owner = {.task = {.pid = sample.pid, .tid = sample.tid},
                          .cgroup_id = sample.cgroup_id,
                          .gaps = gaps_of(requests)};
    uint64_t thread = number_in(&sample, COMMON_PID);
    RequestOwner *writer = dict_get(&requests->writers, &thread, sizeof thread);

    if (side->step == WRITEBACK_ENDED) {
        dict_remove(&requests->writers, writer);
    } else if (side->step == WRITEBACK_STARTED) {
        // A task that writes back for itself keeps its own cgroup, since that of the pages may be
        // a parent of it.
        owner.cgroup_id = number_in(&sample, side->plan.cgroup);
        if (sample.cgroup_id == ROOT_CGROUP_ID)
            remember(&requests->writers, &thread, sizeof thread, owner);
    } else {
        RequestId id = {.device = number_in(&sample, side->plan.device),
                        .sector = number_in(&sample, side->plan.sector)};
        if (number_in(&sample, COMMON_FLAGS) & TRACEPOINT_IN_INTERRUPT)
            owner = (RequestOwner){.cgroup_id = ROOT_CGROUP_ID, .gaps = owner.gaps};
        else if (writer && writer->gaps == owner.gaps)
            owner = *writer;
        remember(&requests->queued, &id, sizeof id, owner);
        // The kernel sends the flush as a request of its own, which has no sector.
        RequestId flush = {.device = id.device};
        if (asks_for_a_flush(&sample, side->plan.kind))
            remember(&requests->queued, &flush, sizeof flush, owner);
    }
}

bool block_requests_find_owner(BlockRequests *requests, RequestId id, RequestOwner *owner) {
    RequestOwner *queued = dict_get(&requests->queued, &id, sizeof id);
    const RequestOwner *found = queued ?: dict_get(&requests->issued, &id, sizeof id);
    if (!found)
        return false;
    *owner = *found;
    if (queued) {
        remember(&requests->issued, &id, sizeof id, *owner);
        dict_remove(&requests->queued, queued);
    }
    return owner->gaps == gaps_of(requests);
}

static bool spec_for(void *side, UNUSED int cpu, PerfSpec *spec) {
    *spec = ((const struct RequestSource *)side)->plan.spec;
    return true;
}

void block_requests_add_sources(BlockRequests *requests) {
    FOR_EACH_SOURCE (side, requests)
        if (side->plan.is_wanted && !side->source)
            side->source = stream_add(requests->stream, &(Source){.ring = RING_LARGE,
                                                                  .spec_for = spec_for,
                                                                  .take = take_record,
                                                                  .data = side});
}

void block_requests_apply(BlockRequests *requests, const BlockRequestsPlan *plan) {
    FOR_EACH_SOURCE (side, requests) {
        side->plan = plan->steps[side->step];
        if (!side->plan.is_wanted)
            stream_remove(requests->stream, &side->source);
    }
    if (!plan->steps[WRITEBACK_STARTED].is_wanted)
        dict_clear(&requests->writers);
    if (!plan->steps[REQUEST_MADE].is_wanted) {
        dict_clear(&requests->queued);
        dict_clear(&requests->issued);
    }
}

int block_requests_error(const BlockRequests *requests) {
    FOR_EACH_SOURCE (side, requests)
        if (side->plan.is_wanted && (!side->source || side->source->error))
            return side->source ? side->source->error : -ENOMEM;
    return 0;
}

void block_requests_init(BlockRequests *requests, Stream *stream) {
    requests->stream = stream;
    for (RequestStep step = 0; step < REQUEST_STEPS; step++)
        requests->sources[step] = (struct RequestSource){.requests = requests, .step = step};
    requests->queued = (Dict){.limit = MAX_QUEUED};
    requests->issued = (Dict){.limit = MAX_ISSUED};
    requests->writers = (Dict){.limit = MAX_WRITERS};
}

void block_requests_close(BlockRequests *requests) {
    block_requests_apply(requests, &(BlockRequestsPlan){0});
}
