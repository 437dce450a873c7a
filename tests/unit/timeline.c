// The diagnosis's history: its rates, and its limits.
#include "support/made_up.h"
#include "support/test.h"

static Load using(double cpus) {
    return (Load){.activities = {{.stack = "main", cpus}}};
}

static void run_at(MadeUpNode *node, Track *track, double cpus, double seconds) {
    Load load = using(cpus);
    node_run(node, track, &load, seconds);
}

static Usage last_minute(const MadeUpNode *node, const Track *track) {
    const Timeline *timeline = &node->timeline;
    return timeline_usage(timeline, track,
                          timeline_before(timeline, timeline->open + 1, MINUTE_SECONDS));
}

TEST(a_minute_forgets_what_came_before_and_includes_this_moment) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/a", NO_LABELS);
    run_at(node, track, 2, 100);
    run_at(node, track, 0.5, 60);
    assert_near(last_minute(node, track).rates[KIND_CPU], 0.5, 0.01);
    Interval *open = &node->timeline.intervals[node->timeline.open];
    open->end += 2;
    open->measured = 1U << KIND_CPU;
    timeline_add(track, KIND_CPU, 32);
    assert_near(last_minute(node, track).rates[KIND_CPU], 1, 0.01);
}

TEST(it_keeps_15_minutes_and_no_amounts_for_the_idle) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/a", NO_LABELS);
    Track *idle = node_add(node, "/idle", NO_LABELS);
    run_at(node, track, 1, 2000);
    assert_between(node_now(node) - node->timeline.intervals[0].start, 900, 905);
    assert_int_equal(node->timeline.bytes, node->timeline.open * sizeof(Amount));
    assert_exactly(last_minute(node, idle).rates[KIND_CPU], 0);
}

TEST(a_young_workload_is_measured_over_its_life) {
    MadeUpNode *node = node_open(1);
    for (int i = 0; i < 20; i++)
        node_step(node);
    Track *track = node_add(node, "/a", NO_LABELS);
    run_at(node, track, 0.8, 10);
    assert_near(last_minute(node, track).rates[KIND_CPU], 0.8, 0.01);
    assert_exactly(last_minute(node, track).seconds, 10);
}

TEST(what_was_withheld_or_is_not_measured_is_absent) {
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/a", NO_LABELS);
    run_at(node, track, 1, 30);
    assert_absent(last_minute(node, track).rates[KIND_CYCLES]);
    timeline_add(track, KIND_CPU, NAN);
    run_at(node, track, 1, 30);
    assert_absent(last_minute(node, track).rates[KIND_CPU]);
    run_at(node, track, 1, 35);
    assert_near(last_minute(node, track).rates[KIND_CPU], 1, 0.01);
}

TEST(the_largest_culprit_is_kept_however_many_there_are) {
    MadeUpNode *node = node_open(1);
    Track *victim = node_add(node, "/victim", NO_LABELS);
    for (int i = 0; i < 200; i++)
        timeline_add(victim, KIND_DELAY + node_add(node, TEXT("/%d", i), NO_LABELS)->id,
                     i == 150 ? 4 : 0.001);
    node_step(node);
    Delays delays = timeline_delays(&node->timeline, victim, (Span){0, 1}, 5, &test_arena);
    assert_int_equal(delays.count, MAX_CULPRITS);
    assert_string_equal(delays.items[0].culprit->path, "/150");
    assert_near(delays.items[0].seconds, 0.8, 0.01);
}

TEST(past_its_budget_the_oldest_intervals_and_tracks_go) {
    MadeUpNode *node = node_open(1);
    node->interval = 20;
    for (int i = 0; i < 4000; i++)
        node_add(node, TEXT("/%d", i), NO_LABELS);
    for (int step = 0; step < 12; step++) {
        FOR_EACH_TRACK(track, &node->timeline)
        for (Kind kind = 0; kind < KINDS; kind++)
            timeline_add(track, kind, 1e-3);
        node_step(node);
    }
    assert_between(node->timeline.bytes, TIMELINE_MAX_BYTES * 0.8, TIMELINE_MAX_BYTES);
    FOR_EACH_TRACK(track, &node->timeline)
    timeline_set_ended(&node->timeline, track, node_now(node));
    node_step(node);
    assert_int_equal(dict_count(&node->timeline.tracks), MAX_ENDED_TRACKS);
}

int main(void) {
    return RUN_CASES(CASE(a_minute_forgets_what_came_before_and_includes_this_moment),
                     CASE(it_keeps_15_minutes_and_no_amounts_for_the_idle),
                     CASE(a_young_workload_is_measured_over_its_life),
                     CASE(what_was_withheld_or_is_not_measured_is_absent),
                     CASE(the_largest_culprit_is_kept_however_many_there_are),
                     CASE(past_its_budget_the_oldest_intervals_and_tracks_go));
}
