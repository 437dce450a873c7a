// Fills the timeline from the collectors: the counters from the store, the waits and requests as
// their collectors count them, and the samples through sample_recorder.h.
#pragma once

#include "collectors/core/request_observer.h"
#include "collectors/core/runner.h"
#include "collectors/core/wait_observer.h"
#include "exporter/diagnosis/timeline.h"

typedef struct {
    Timeline *timeline;
    Runner *runner;
    WaitObserver observer;
    RequestObserver request_observer;
    double opened;
    double taken;             // the last time that it took the counters
    uint32_t pass;            // counts its passes over the workloads
    uint64_t version;         // of the workloads at the last pass, plus their endings
    CpuTimes at_start;        // of the open interval
    Kinds unmeasured;         // that have been missing in the open interval
    size_t new_addresses;     // of servers, that have got tracks in it
    uint32_t last_checked_id; // of the last track that was looked up for its threads
} Recorder;

// Opens the timeline too. What the collectors have counted so far belongs to its first interval.
void recorder_open(Recorder *recorder, Timeline *timeline, Runner *runner);

// The collectors that a reading must cover for recorder_take.
CollectorMask recorder_collectors(const Recorder *recorder);

// Without a reading: gives new workloads their tracks, and ends those of the removed.
void recorder_follow(Recorder *recorder);

// After a reading: brings the open interval up to this moment.
void recorder_take(Recorder *recorder);

// After recorder_take. The interval gets the samples of a time that lies `lag` seconds earlier,
// since a stack takes a moment.
void recorder_end_interval(Recorder *recorder, double lag);

// For a culprit or a server, which needn't be selected. NULL when memory runs out.
const Track *recorder_track_of_other(const Recorder *recorder, const char *path,
                                     const Labels *labels);

// The track whose last life was in the cgroup with this id, or NULL. It looks through all.
Track *recorder_find_cgroup(const Recorder *recorder, uint64_t cgroup_id);

// The family that a counter's kind is read from; NULL unless it is measured.
const Family *recorder_family(const Store *store, Kind kind);
