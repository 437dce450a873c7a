// The diagnosis: why each workload is slow. Readings go into a timeline (recorder.h). At the end of
// each interval every workload is judged (judge.h) by the rules (rules.h). A query is answered
// from what that has found (answer.h), and put into words (words.h).
//
// This file ties them together, and writes the findings' log lines and series.
#pragma once

#include "exporter/diagnosis/stall_recorder.h"
#include "exporter/diagnosis/words.h"

typedef struct {
    Timeline timeline;
    Recorder recorder;
    StallRecorder stall_recorder;
    Judge judge;
    size_t logged;   // findings that began or ended in this interval
    uint64_t cpu_ns; // that it has taken
} Diagnosis;

// Once the collectors run. Closing also takes one that is all zeros.
void diagnosis_open(Diagnosis *diagnosis, Runner *runner);
void diagnosis_close(Diagnosis *diagnosis);

// When it needs a reading of recorder_collectors, on the monotonic clock. Any reading that comes a
// little earlier will do, so on a large host that is scraped every 15 s it needs none of its own.
uint64_t diagnosis_due_ns(const Diagnosis *diagnosis);

// Whether a reading at this moment would end the interval.
bool diagnosis_is_ripe(const Diagnosis *diagnosis);

// After a reading: brings the open interval up to this moment.
void diagnosis_take(Diagnosis *diagnosis);

// After diagnosis_take: judges every workload.
void diagnosis_end_interval(Diagnosis *diagnosis);

// What can't be judged because its collector is off.
Doubts diagnosis_unmeasured(const Diagnosis *diagnosis);

// How a client's sentences are to be worded. `max_functions: 0` keeps the functions' names from
// those that get no stacks.
Wording diagnosis_wording(const Diagnosis *diagnosis, bool may_see_stacks, Arena *arena);

// Adds perf_cgroup_finding, and its own cost. The arena must outlast the store.
void diagnosis_describe(const Diagnosis *diagnosis, Store *facts, Arena *arena);
