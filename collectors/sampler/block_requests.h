// Whose each block request is, as of the stream's position.
//
// A request is often issued by a kernel worker, or by another task that happens to run the queue.
// But it is made in the task that asks for the I/O, so that is remembered, by device and sector.
// Dirty pages are written back by a worker too, which first announces the cgroup that they are of.
#pragma once

#include "base/dict.h"
#include "collectors/core/records/stream.h"
#include "collectors/core/records/tasks.h"
#include "collectors/linux/events/fields.h"

typedef enum {
    REQUEST_MADE,
    REQUEST_GROWN, // at its front, so it has a new sector
    WRITEBACK_STARTED,
    WRITEBACK_ENDED,
    REQUEST_STEPS,
} RequestStep;

// It is made on a worker.
typedef struct {
    bool is_wanted;
    PerfSpec spec;
    TraceField device;
    TraceField sector;
    TraceField kind; // as letters: W for a write, F for a flush before or after it, and so on
    TraceField cgroup;
} RequestStepPlan;

typedef struct {
    RequestStepPlan steps[REQUEST_STEPS];
} BlockRequestsPlan;

// The cgroups that write-back names are those of v2.
int block_requests_plan(BlockRequestsPlan *plan, const Catalog *catalog, bool follows_writeback,
                        Error *error);

typedef struct BlockRequests {
    Stream *stream;
    struct RequestSource {
        struct BlockRequests *requests;
        RequestStep step;
        RequestStepPlan plan;
        Source *source;
    } sources[REQUEST_STEPS];
    Dict queued;
    Dict issued;  // the latest, for further samplers and for a second try of the driver
    Dict writers; // the cgroup that each worker writes back for
} BlockRequests;

void block_requests_init(BlockRequests *requests, Stream *stream);
void block_requests_close(BlockRequests *requests);

// Keeps the sources that both plans have.
void block_requests_apply(BlockRequests *requests, const BlockRequestsPlan *plan);

// Adds the sources that are missing; before stream_sync.
void block_requests_add_sources(BlockRequests *requests);

// Why some source is missing on some CPU, or 0.
int block_requests_error(const BlockRequests *requests);

typedef struct {
    uint64_t device;
    uint64_t sector;
} RequestId;

typedef struct {
    TaskId task;
    uint64_t cgroup_id;
    uint64_t gaps; // of the stream, when it was made
} RequestOwner;

// False if it is unknown.
bool block_requests_find_owner(BlockRequests *requests, RequestId id, RequestOwner *owner);
