// Judges every workload at the end of each interval, and keeps the findings.
//
// The rules look at the last seconds. What they see there is a suspicion. Once that has lasted,
// they look at all the time since it began, and need proof. A finding then holds until they haven't
// seen it for a while. Intervals go into the baseline late, and only if nothing was wrong in them.
#pragma once

#include "exporter/diagnosis/rules.h"

#define RECENT_SECONDS 15.0
#define KEPT_SECONDS 86400.0

enum { MAX_ENDED_FINDINGS = 1000 };

// One finding through its life, which may outlast the workload's track.
typedef struct Episode {
    TAILQ_ENTRY(Episode) link; // among the open or the ended ones, once it is confirmed
    uint32_t track_id;
    Labels *labels; // the workload's; NULL until it is confirmed
    Finding *latest;
    Finding *worst; // NULL until it is confirmed; it has the same times
    double confirmed;
    bool is_relapse;
} Episode;

typedef TAILQ_HEAD(Episodes, Episode) Episodes;

// What the judge keeps for a track.
typedef struct Case {
    Baseline baseline;
    double settled; // the intervals up to here have been learned or passed over
    double tainted; // and those up to here were a part of some change
    double puzzled; // since when it has a change that no rule explains; or 0
    double life;    // the `started` of the life in which the baseline was begun
    bool has_inherited;
    Doubts doubts;
    Episode *episodes[CAUSES];
    float last_ends[CAUSES]; // since the track's `since`
} Case;

typedef struct {
    Timeline *timeline;
    Episodes open;
    Episodes ended; // the oldest first
    size_t ended_count;
    Dict predecessors; // the ids of ended containers' tracks, by service
    void (*on_change)(void *data, const Episode *episode); // it has begun or ended; may be NULL
    void *data;
} Judge;

void judge_open(Judge *judge, Timeline *timeline);

// After timeline_close.
void judge_close(Judge *judge);

// After timeline_end_interval.
void judge_all(Judge *judge);

// What is wrong in that span by itself, with nothing to compare it with and no time to wait.
Opinion judge_alone(const Timeline *timeline, const Track *track, Span span, Arena *arena);

// From when its present life says what is usual for it. A start is no change.
double track_settled(const Track *track);
