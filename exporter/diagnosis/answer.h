// The answer to "why is it slow?" for some workloads at some time, as a value. The pages, the text
// and the JSON are all written from it, so they agree.
#pragma once

#include "exporter/diagnosis/judge.h"

typedef enum {
    ANSWER_FINDINGS,
    ANSWER_UNKNOWN,
    ANSWER_CALM,
    ANSWER_ENDED,
    ANSWER_STATES
} AnswerState;

extern const char *const answer_state_names[ANSWER_STATES];

typedef struct {
    const char *name;
    const char *cgroup;
    Cause cause; // of its finding
} Named;

// Texts are UTF-8, and times are on the timeline's clock.
typedef struct {
    const Track *track; // NULL if only its findings are left
    const Labels *labels;
    const char *name;
    AnswerState state;
    VECTOR(const Finding *) findings; // the cause before its symptoms
    bool has_later_figures;           // than the time that was asked for
    Doubts doubts;
    VECTOR(const Finding *) suspicions; // exact losses that have yet to last
    VECTOR(Named) victims;              // whose findings name it as the culprit
    double severity;                    // its loss against its use
    // Where its first finding leads through servers, and in how many hops; else itself, and 0.
    uint32_t root_id;
    size_t hops;

    // Context, which is NAN where it is unknown.
    double cpus;
    double wakeups;
    double earlier_cpus; // some minutes before
    double earlier_wakeups;
    double earlier_requests;
    Speed speed;
    Speed usual_speed;
    double baseline_seconds;
    double started;  // 0 unless that was lately
    double oom_kill; // likewise
    double ended;    // 0 while it lives
} Answer;

typedef struct {
    LabelList labels;           // all must be equal
    VECTOR(const char *) words; // each must be in the name or the path, in any letter case
    double at;                  // on the timeline's clock; 0 for now
    bool is_alone;              // there is only one interval, and no past
    Doubts unmeasured;          // for a workload that has yet to be judged
} Query;

typedef struct {
    double from;
    double until;
    bool is_past;
    VECTOR(Answer *) answers; // the worst first, and a server before those that wait for it
    size_t counts[ANSWER_STATES];
    size_t doubt_counts[DOUBTS];     // among the unknown
    VECTOR(const Episode *) earlier; // findings of these workloads that had ended; the latest first
} Answers;

// It lies in the arena, and is valid until the timeline or the judge changes.
Answers answers_for(const Judge *judge, const Query *query, Arena *arena);

// Whether the query selects workloads, or is about all.
static inline bool query_selects(const Query *query) {
    return query->labels.count > 0 || query->words.count > 0;
}

// Adds the words of a search, which white space separates; at most 8 in all.
void query_add_words(Query *query, const char *utf8, Arena *arena);

// The workload's name that comes closest to what a query without answers asked for, or NULL.
const char *query_nearest_name(const Judge *judge, const Query *query, Arena *arena);

const char *name_of(const Labels *labels, Arena *arena);
