#include "exporter/diagnosis/diagnosis.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/profile/collector.h"

// An interval is longer on a larger host, so that judging takes the same small share of a CPU.
#define SHORTEST_INTERVAL_SECONDS 5.0
#define LONGEST_INTERVAL_SECONDS 20.0
#define SECONDS_PER_WORKLOAD 0.02
#define RIPE 0.6 // of its length

#define STACK_LAG_SECONDS 2.0

enum { MAX_LOGGED = 100 }; // in one interval

Wording diagnosis_wording(const Diagnosis *diagnosis, bool may_see_stacks, Arena *arena) {
    const Config *config = &diagnosis->recorder.runner->setup->config;
    return (Wording){.unix_offset = diagnosis->timeline.unix_offset,
                     .hides_functions = !may_see_stacks && config->stacks.max_functions == 0,
                     .arena = arena};
}

static void log_change(void *data, const Episode *episode) {
    Diagnosis *diagnosis = data;
    if (++diagnosis->logged > MAX_LOGGED)
        return;
    CLEANUP(arena_free) Arena arena = {0};
    Wording wording = diagnosis_wording(diagnosis, false, &arena);
    const Finding *finding = episode->worst;
    const char *fields[] = {"workload",
                            name_of(episode->labels, &arena),
                            "cgroup",
                            labels_value(episode->labels, "cgroup"),
                            "cause",
                            cause_names[finding->cause],
                            "culprit",
                            finding->culprit,
                            "function",
                            wording.hides_functions ? NULL : finding->function,
                            "seconds_per_second",
                            arena_printf(&arena, "%.3f", finding->seconds),
                            "since",
                            words_of_time(&wording, finding->since),
                            "text",
                            words_of_finding(&wording, finding),
                            NULL};
    log_with_fields(LEVEL_INFO, finding->until != 0 ? "finding ends" : "finding begins", fields);
}

void diagnosis_open(Diagnosis *diagnosis, Runner *runner) {
    recorder_open(&diagnosis->recorder, &diagnosis->timeline, runner);
    stall_recorder_open(&diagnosis->stall_recorder, &diagnosis->recorder);
    judge_open(&diagnosis->judge, &diagnosis->timeline);
    diagnosis->judge.on_change = log_change;
    diagnosis->judge.data = diagnosis;
}

void diagnosis_close(Diagnosis *diagnosis) {
    if (!diagnosis->recorder.runner)
        return;
    diagnosis->recorder.runner->context.wait_observer = NULL;
    diagnosis->recorder.runner->context.request_observer = NULL;
    diagnosis->judge.on_change = NULL; // what ends with the exporter hasn't been mended
    stall_recorder_close(&diagnosis->stall_recorder);
    timeline_close(&diagnosis->timeline);
    judge_close(&diagnosis->judge);
    diagnosis->recorder.runner = NULL;
}

Doubts diagnosis_unmeasured(const Diagnosis *diagnosis) {
    const Runner *runner = diagnosis->recorder.runner;
    bool has_scheduler = runner_find(runner, "scheduler", &(CollectorMask){0}, &(Error){0}) == 0;
    return (has_scheduler ? 0 : DOUBT(WAITS_UNMEASURED)) |
           (profiler_of(runner) ? 0 : DOUBT(FUNCTIONS_UNMEASURED));
}

static double interval_seconds(const Diagnosis *diagnosis) {
    const Workloads *workloads = diagnosis->recorder.runner->context.workloads;
    // With only counters there is little to find.
    bool has_only_counters =
        diagnosis_unmeasured(diagnosis) ==
            (DOUBT(WAITS_UNMEASURED) | DOUBT(FUNCTIONS_UNMEASURED)) &&
        runner_find(diagnosis->recorder.runner, "requests", &(CollectorMask){0}, &(Error){0}) < 0;
    if (!workloads || has_only_counters)
        return LONGEST_INTERVAL_SECONDS;
    double seconds = SECONDS_PER_WORKLOAD * (double)workloads->served;
    return fmin(fmax(seconds, SHORTEST_INTERVAL_SECONDS), LONGEST_INTERVAL_SECONDS);
}

static uint64_t after_start_ns(const Diagnosis *diagnosis, double share) {
    const Timeline *timeline = &diagnosis->timeline;
    double start = timeline->intervals[timeline->open].start;
    return (uint64_t)((start + share * interval_seconds(diagnosis)) * 1e9);
}

uint64_t diagnosis_due_ns(const Diagnosis *diagnosis) {
    return after_start_ns(diagnosis, 1);
}

bool diagnosis_is_ripe(const Diagnosis *diagnosis) {
    return monotonic_ns() >= after_start_ns(diagnosis, RIPE);
}

void diagnosis_take(Diagnosis *diagnosis) {
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    recorder_take(&diagnosis->recorder);
    diagnosis->cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

void diagnosis_end_interval(Diagnosis *diagnosis) {
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    diagnosis->logged = 0;
    stall_recorder_take(&diagnosis->stall_recorder);
    recorder_end_interval(&diagnosis->recorder, STACK_LAG_SECONDS);
    judge_all(&diagnosis->judge);
    diagnosis->cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    if (diagnosis->logged > MAX_LOGGED)
        log_info("%zu more findings began or ended; see /why", diagnosis->logged - MAX_LOGGED);
    // Months of heavy churn use up the tracks' ids. Then the history starts anew.
    if (diagnosis->timeline.last_id > MAX_TRACK_ID) {
        Runner *runner = diagnosis->recorder.runner;
        diagnosis_close(diagnosis);
        diagnosis_open(diagnosis, runner);
    }
}

static void free_labels(Subject *subject) {
    free(subject->labels);
}

static void describe_episode(const Episode *episode, const Wording *wording, Store *facts) {
    static const FamilySpec spec = {
        .name = "perf_cgroup_finding",
        .type = METRIC_GAUGE,
        .help = "Seconds a second that the cgroup loses to a cause, while that finding holds."};
    const Finding *finding = episode->latest;
    VECTOR(Label) pairs = {0};
    FOR_EACH (pair, episode->labels->pairs)
        ARENA_APPEND(wording->arena, pairs, *pair);
    const char *function = wording->hides_functions ? NULL : finding->function;
    ARENA_APPEND(wording->arena, pairs, (Label){"cause", cause_names[finding->cause]});
    ARENA_APPEND(wording->arena, pairs, (Label){"culprit", finding->culprit ?: ""});
    ARENA_APPEND(wording->arena, pairs, (Label){"function", function ?: ""});
    Subject *subject = arena_alloc(wording->arena, sizeof *subject);
    Labels *labels = labels_of_utf8((LabelList){pairs.items, pairs.count});
    if (subject && labels) {
        *subject = (Subject){.labels = labels, .is_served = true, .on_empty = free_labels};
        store_put_for(facts, &spec, subject, NO_LABELS, round(finding->seconds * 1000) / 1000);
    }
    facts->failed |= !subject || !labels || wording->arena->failed;
    if (!subject || LIST_EMPTY(&subject->series))
        free(labels);
}

void diagnosis_describe(const Diagnosis *diagnosis, Store *facts, Arena *arena) {
    static const FamilySpec cost = {.name = "perf_event_exporter_judging_cpu_seconds",
                                    .type = METRIC_COUNTER,
                                    .unit = "seconds",
                                    .help = "CPU time that judging the workloads has taken."};
    if (!diagnosis->recorder.runner)
        return;
    store_put(facts, &cost, NO_LABELS, ns_to_seconds(diagnosis->cpu_ns));
    Wording wording = diagnosis_wording(diagnosis, false, arena);
    const Episode *episode = NULL;
    TAILQ_FOREACH (episode, &diagnosis->judge.open, link)
        describe_episode(episode, &wording, facts);
}
