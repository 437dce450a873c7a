// Hardware counters against a known truth, on the emulated PMU: 6 counters and one for cycles.
#include "collectors/linux/perf/group.h"
#include "support/cgroup_exporter.h"

enum { COUNTERS = 6 };
#define TRUTH 1e9

static double instructions_of(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_instructions_user_total{cgroup='%s'}", cgroup);
}

TEST(known_instructions_read_within_a_tenth_of_a_percent) {
    cgroups_create("/c", 4);
    Exporter *exporter =
        EXPORTER(.config = cgroup_config(""), .flags = ARGS("-e", "instructions:u"));
    Process *works[4];
    for (int i = 1; i <= 3; i++)
        works[i] = work_start(TEXT("/c%d", i), 0, ARGS("instructions", TEXT("%d00000000", i)));
    for (int i = 1; i <= 3; i++)
        work_finish(works[i]);
    assert_exactly(instructions_of(scrape(exporter), "/c0"), 0);
    for (int i = 1; i <= 3; i++) {
        assert_near(instructions_of(exporter->last, TEXT("/c%d", i)), i * 1e8, 0.1);
        print_message("%d00000000 read as %.0f\n", i,
                      instructions_of(exporter->last, TEXT("/c%d", i)));
    }
}

TEST(the_default_config_counts_without_multiplexing) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = TEXT("collectors: {cgroup: {engine: %s}}", test_engine()));
    WORK("/a", 0, "instructions", "300000000");
    const Exposition *after = scrape(exporter);
    assert_string_equal(event_state(after, "cgroup", "instructions"), "counting");
    assert_string_equal(event_state(after, "cgroup", "cache_misses"), "unsupported");
    assert_near(metric(after, "perf_cgroup_instructions_total"), 3e8, 2);
    assert_near(metric(after, "perf_cgroup_cycles_total"), 3e8, 2);
    assert_near(metric(after, "perf_cgroup_time_running_seconds_total"),
                metric(after, "perf_cgroup_time_enabled_seconds_total"), 0.001);
    assert_null(strstr(exporter_log(exporter), "no hardware PMU"));
}

// Each collector gets `instructions:u` the given number of times, as i0, i1 and so on.
static Exporter *start_copies(int per_cpu, int per_cgroup) {
    const char *lists[2] = {"", ""};
    for (int i = 0; i < MAX(per_cpu, per_cgroup); i++)
        for (int which = 0; which < 2; which++)
            if (i < (which ? per_cgroup : per_cpu))
                lists[which] = TEXT("%s{event: 'instructions:u', name: i%d},", lists[which], i);
    cgroup_create("/a");
    return EXPORTER(.config = TEXT("{presets: [], collectors: {cpu: {events: [%s]}, cgroup: "
                                   "{engine: %s, events: [%s]}}}",
                                   lists[0], test_engine(), lists[1]));
}

static void assert_copies_near(const Exposition *before, const Exposition *after, const char *scope,
                               double truth, double percent) {
    double worst = 0;
    for (int i = 0; i < 2 * COUNTERS; i++) {
        const char *name = TEXT("perf_%s_i%d_total", scope, i);
        double count = metric(after, "%s", name) - fmax(metric(before, "%s", name), 0);
        assert_near(count, truth, percent);
        worst = MAX(worst, fabs(count / truth - 1));
        assert_near(
            metric(after, "perf_%s_time_running_seconds_total{event_group='i%d'}", scope, i) /
                metric(after, "perf_%s_time_enabled_seconds_total{event_group='i%d'}", scope, i),
            0.5, 10);
    }
    print_message("12 %s events on 6 counters: at most %.3f%% off\n", scope, 100 * worst);
}

// Of the guests that run the events engine, only 6.1 times multiplexed cgroup events rightly.
static bool times_are_wrong(void) {
    if (text_equal(test_engine(), "bpf"))
        return getenv("TEST_BPF_LACKS_TIMES");
    return !text_after(read_text("/proc/sys/kernel/osrelease"), "6.1.");
}

static void assert_unreliable(Exporter *exporter, int copies) {
    for (int again = 0; again < 2; again++) {
        scrape(exporter);
        for (int i = 0; i < copies; i++) {
            assert_string_equal(event_state(exporter->last, "cgroup", TEXT("i%d", i)),
                                "unreliable");
            assert_absent(metric(exporter->last, "perf_cgroup_i%d_total", i));
        }
    }
    const char *reason =
        text_equal(test_engine(), "bpf") ? "doesn't give BPF the times" : "use 'engine: bpf'";
    assert_int_equal(count_occurrences(exporter_log(exporter), reason), 1);
}

TEST(twelve_cgroup_events_on_six_counters) {
    Exporter *exporter = start_copies(0, 2 * COUNTERS);
    const Exposition *before = scrape(exporter);
    WORK("/a", 0, "instructions", "1000000000");
    if (times_are_wrong())
        assert_unreliable(exporter, 2 * COUNTERS);
    else
        assert_copies_near(before, scrape(exporter), "cgroup", TRUTH, 1);
}

TEST(cgroup_events_that_compete_with_per_cpu_ones) {
    Exporter *exporter = start_copies(4, 4);
    WORK("/a", 0, "instructions", "1000000000");
    if (times_are_wrong())
        assert_unreliable(exporter, 4);
    else
        assert_near(metric(scrape(exporter), "perf_cgroup_i3_total"), TRUTH, 1);
}

// A CPU's events also run in the 20 ms around the load, each for another part of them, so the
// load must be long beside that.
TEST(twelve_per_cpu_events_on_six_counters) {
    Exporter *exporter = start_copies(2 * COUNTERS, 0);
    const Exposition *before = scrape(exporter);
    WORK("/a", 0, "instructions", "4000000000");
    assert_copies_near(before, scrape(exporter), "cpu", 4 * TRUTH, 1);
}

// One scrape is within 1% of the truth, so a hundred must be within 4%.
TEST(a_hundred_scrapes_agree_with_one) {
    bool per_cpu = times_are_wrong();
    Exporter *exporter = per_cpu ? start_copies(2 * COUNTERS, 0) : start_copies(0, 2 * COUNTERS);
    const Exposition *before = scrape(exporter);
    // A CPU's count takes in the scrapes too, so its load must be long beside them.
    int billions = per_cpu ? 4 : 2;
    Process *work = work_start("/a", 0, ARGS("instructions", TEXT("%d000000000", billions)));
    // Bodies are checked afterwards, so that checking adds no instructions to the CPU's count.
    const char *bodies[100];
    CURL *client = http_client();
    for (size_t i = 0; i < ARRAY_SIZE(bodies); i++, usleep(8500 * billions))
        bodies[i] = http_request(client, TEXT("%s/metrics", exporter->url), NULL).body;
    assert_false(process_has_ended(work));
    work_finish(work);
    assert_copies_near(before, scrape(exporter), per_cpu ? "cpu" : "cgroup", billions * TRUTH, 4);
    for (size_t i = 1; i < ARRAY_SIZE(bodies); i++)
        assert_no_counter_fell(exposition_parse(bodies[i - 1]), exposition_parse(bodies[i]));
}

static void close_hogs(void *fds) {
    perf_group_close(fds, COUNTERS);
}

TEST(a_group_that_never_gets_a_counter_is_starved) {
    static int hogs[COUNTERS];
    PerfSpec pinned = {
        .attr = {.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_INSTRUCTIONS, .pinned = 1}};
    test_defer(close_hogs, hogs);
    for (int i = 0; i < COUNTERS; i++)
        REQUIRE(perf_group_open(&pinned, 1, (PerfTarget){TARGET_CPU, 0, -1}, &hogs[i]) == 0);
    Exporter *exporter =
        EXPORTER(.config = cgroup_config(""), .flags = ARGS("-e", "instructions,cs"));
    assert_contains(exporter_log(exporter), "instructions: starved: ");
    assert_string_equal(event_state(scrape(exporter), "cgroup", "instructions"), "starved");
    assert_string_equal(event_state(exporter->last, "cpu", "instructions"), "starved");
    assert_absent(metric(exporter->last, "perf_cpu_instructions_total"));
    assert_string_equal(event_state(exporter->last, "cpu", "context_switches"), "counting");
    close_hogs(hogs);
    WAIT_UNTIL(metric(scrape(exporter), "perf_cpu_instructions_total") > 0);
    assert_string_equal(event_state(exporter->last, "cpu", "instructions"), "counting");
}

TEST(a_group_larger_than_the_pmu_names_what_doesnt_fit) {
    const char *members = "";
    for (int i = 0; i <= COUNTERS; i++)
        members = TEXT("%s{event: instructions, name: i%d},", members, i);
    const Exposition *exposition =
        scrape(EXPORTER(.config = TEXT("{presets: [], events: [[%s]]}", members)));
    assert_string_equal(event_state(exposition, "cpu", "i5"), "counting");
    assert_string_equal(event_state(exposition, "cpu", "i6"), "failed");
}

// Six events for each of two collectors fit six counters only if both use the same.
TEST(under_bpf_both_collectors_share_their_counters) {
    bool shares = text_equal(test_engine(), "bpf");
    Exporter *exporter = start_copies(COUNTERS, COUNTERS);
    WORK("/a", 0, "instructions", "100000000");
    double coverage = metric(scrape(exporter), "perf_cpu_time_running_seconds_total") /
                      metric(exporter->last, "perf_cpu_time_enabled_seconds_total");
    assert_between(coverage, shares ? 0.9999 : 0, shares ? 1 : 0.99);
}

TEST(a_pinned_event_counts) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = cgroup_config(""), .flags = ARGS("-e", "instructions:uD,cs"));
    WORK("/a", 0, "instructions", "100000000");
    assert_near(instructions_of(scrape(exporter), "/a"), 1e8, 0.1);
}

TEST(a_process_and_its_child_read_within_a_tenth_of_a_percent) {
    const char *gate = TEXT("%s/go", scratch_directory());
    Process *work = work_start(
        NULL, 0,
        ARGS("await", gate, "instructions", "100000000", "fork", "instructions", "200000000"));
    WAIT_UNTIL(strstr(process_out(work), "started"));
    Exporter *exporter =
        EXPORTER(.config =
                     TEXT("collectors: {process: {targets: [{name: t, pid: %d}]}}", work->pid),
                 .flags = ARGS("-e", "instructions:u"));
    scratch_file("go", "");
    work_finish(work);
    assert_near(metric(scrape(exporter), "perf_process_instructions_user_total"), 3e8, 0.1);
}

TEST(doctor_finds_its_known_loads_right) {
    static const char *const checks[] = {"known instructions", "multiplexing", "rdpmc and read()",
                                         "cgroup by bpf", "cgroup by events"};
    write_text("/proc/sys/kernel/perf_user_access", "1");
    const Process *doctor = process_run(exporter_command((Launch){.flags = ARGS("doctor")}));
    write_text("/proc/sys/kernel/perf_user_access", "0");
    const char *table = process_out(doctor);
    fputs(table, stdout);
    assert_int_equal(doctor->status, 0);
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
        assert_contains(table, TEXT("\n%-18s ok     expected ", checks[i]));
}

int main(void) {
    // The engine has no part in these, and they take long.
    int failed = text_equal(test_engine(), "events")
                     ? RUN_CASES(CASE(twelve_per_cpu_events_on_six_counters),
                                 CASE(doctor_finds_its_known_loads_right))
                     : 0;
    return failed + RUN_CASES(CASE(known_instructions_read_within_a_tenth_of_a_percent),
                              CASE(the_default_config_counts_without_multiplexing),
                              CASE(twelve_cgroup_events_on_six_counters),
                              CASE(cgroup_events_that_compete_with_per_cpu_ones),
                              CASE(a_hundred_scrapes_agree_with_one),
                              CASE(a_group_that_never_gets_a_counter_is_starved),
                              CASE(a_group_larger_than_the_pmu_names_what_doesnt_fit),
                              CASE(under_bpf_both_collectors_share_their_counters),
                              CASE(a_pinned_event_counts),
                              CASE(a_process_and_its_child_read_within_a_tenth_of_a_percent));
}
