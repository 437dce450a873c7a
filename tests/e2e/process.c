// The process collector.
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "support/exporter.h"

#define ONLY_PROCESSES "cpu: {enabled: false}, cgroup: {enabled: false}, uncore: {enabled: false}"

enum { EVENTS_FOR_ONE = SOFTWARE_EVENTS + 1 }; // one tells when the others are taken away

static const char *config_for(const char *target) {
    return TEXT("{presets: [software], collectors: {" ONLY_PROCESSES
                ", process: {targets: [{name: t, %s}]}}}",
                target);
}

static const char *own_name(void) {
    return TEXT("pee-%d", getpid());
}

static const char *gate(const char *name) {
    return TEXT("%s/%s", scratch_directory(), name);
}

static double faults(Exporter *exporter) {
    return metric(scrape(exporter), "perf_process_page_faults_total{process='t'}");
}

static Process *start_until(const char *word, Arguments action) {
    Process *work = work_start(NULL, ANY_CPU, action);
    WAIT_UNTIL(strstr(process_out(work), word));
    return work;
}

TEST(all_threads_and_later_children_count) {
    Process *work = start_until("threads", ARGS("threads", "4", gate("go"), "5000", "threads", "2",
                                                gate("go"), "5000", "fork", "faults", "20000"));
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("pid: %d", work->pid)));
    assert_between(faults(exporter), 0, 20);
    scratch_file("go", "");
    WORK(NULL, ANY_CPU, "faults", "30000");
    work_finish(work);
    assert_near(faults(exporter), 50000, 1);
}

TEST(restarts_are_followed_by_each_kind_of_target) {
    const char *pid_file = scratch_file("pid", "not yet\n");
    Exporter *exporters[] = {
        EXPORTER(.config = config_for(TEXT("comm: %s", own_name()))),
        EXPORTER(.config = config_for(TEXT("cmdline: 'name %s await .*life[0-9]'", own_name()))),
        EXPORTER(.config = config_for(TEXT("pid_file: %s", pid_file)))};
    assert_absent(faults(exporters[0]));
    assert_contains(exporter_log(exporters[0]), "no process matches the target t");
    for (int life = 1; life <= 3; life++) {
        const char *name = TEXT("life%d", life);
        Process *work = work_start(
            NULL, ANY_CPU, ARGS("name", own_name(), "await", gate(name), "faults", "10000"));
        WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/comm", work->pid)), own_name()));
        scratch_file("pid", TEXT("%d\n/var/lib/data\n", work->pid));
        for (size_t i = 0; i < ARRAY_SIZE(exporters); i++)
            scrape(exporters[i]);
        scratch_file(name, "");
        work_finish(work);
        for (size_t i = 0; i < ARRAY_SIZE(exporters); i++)
            assert_near(faults(exporters[i]), 10000 * life, 1);
    }
}

// Both children match by name and have inherited the counters; the second has lost its parent.
TEST(children_that_match_too_count_once) {
    Process *work =
        start_until("threads", ARGS("name", own_name(), "threads", "1", gate("first"), "1", "fork",
                                    "threads", "1", gate("second"), "10000", "detach", "threads",
                                    "1", gate("third"), "20000"));
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("comm: %s", own_name())));
    scratch_file("first", "");
    WAIT_UNTIL(count_occurrences(process_out(work), "threads") == 2);
    scrape(exporter);
    scratch_file("second", "");
    process_wait(work);
    WAIT_UNTIL(count_occurrences(process_out(work), "threads") == 3);
    scrape(exporter);
    scratch_file("third", "");
    WAIT_UNTIL(strstr(process_out(work), "used "));
    assert_near(faults(exporter), 30000, 1);
}

TEST(it_notices_a_start_without_a_scrape) {
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("comm: %s", own_name())));
    size_t events = exporter_event_count(exporter);
    Process *work =
        work_start(NULL, ANY_CPU, ARGS("name", own_name(), "await", gate("go"), "faults", "10000"));
    await_event_count(exporter, events + EVENTS_FOR_ONE);
    scratch_file("go", "");
    work_finish(work);
    assert_near(faults(exporter), 10000, 1);
}

TEST(without_any_capability_it_counts_user_mode_and_says_so) {
    if (strtol(read_text("/proc/sys/kernel/perf_event_paranoid"), NULL, 10) != 2)
        skip_because("kernel.perf_event_paranoid is not 2");
    const char *program = TEXT("%s/workload", scratch_directory());
    process_output(ARGS("cp", built_file("tests/workload"), program));
    Process *work = process_start(
        ARGS(AS_NOBODY, program, "", "-1", "await", gate("go"), "faults", "20000", "burn", "100"));
    WAIT_UNTIL(strstr(process_out(work), "started"));
    Exporter *exporter =
        EXPORTER(.config =
                     config_for(TEXT("pid: %d}, {name: foreign, pid: %d", work->pid, getpid())),
                 .wrapper = ARGS(AS_NOBODY));
    scratch_file("go", "");
    work_finish(work);
    assert_near(faults(exporter), 20000, 1);
    const Exposition *after = exporter->last;
    assert_between(metric(after, "perf_process_cpu_clock_seconds_total"), 0.099, INFINITY);
    assert_string_equal(event_state(after, "process", "page_faults"), "user_only");
    assert_string_equal(event_state(after, "process", "context_switches"), "denied");
    assert_absent(metric(after, "perf_process_context_switches_total"));
    assert_absent(metric(after, "perf_process_page_faults_total{process='foreign'}"));
    assert_contains(exporter_log(exporter), "only user mode is counted");
    assert_contains(exporter_log(exporter), "can't count the target foreign: access is denied");
}

TEST(a_closed_pid_file_is_not_taken_for_an_absent_process) {
    const char *program = TEXT("%s/workload", scratch_directory());
    process_output(ARGS("cp", built_file("tests/workload"), program));
    Process *work =
        process_start(ARGS(AS_NOBODY, program, "", "-1", "await", gate("go"), "faults", "10000"));
    WAIT_UNTIL(strstr(process_out(work), "started"));
    const char *pid_file = scratch_file("pid", TEXT("%d\n", work->pid));
    REQUIRE(chmod(pid_file, 0600) == 0);
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("pid_file: %s", pid_file)),
                                  .wrapper = ARGS(WITH_CAPABILITIES("+perfmon")));
    assert_absent(faults(exporter));
    assert_contains(exporter_log(exporter), TEXT("access is denied to it or to %s", pid_file));
    assert_lacks(exporter_log(exporter), "no process matches");
    REQUIRE(chmod(pid_file, 0644) == 0);
    scrape(exporter);
    scratch_file("go", "");
    work_finish(work);
    assert_near(faults(exporter), 10000, 1);
}

TEST(too_few_descriptors_withhold_the_target) {
    Process *work = start_until("threads", ARGS("threads", "60", gate("never"), "1"));
    Exporter *exporter =
        EXPORTER(.config = config_for(TEXT("pid: %d", work->pid)),
                 .wrapper = ARGS("prlimit", TEXT("--nofile=%d", 128 + online_cpus())));
    assert_absent(faults(exporter));
    assert_exactly(metric(exporter->last, "perf_event_exporter_limit_reached{limit='descriptors'}"),
                   1);
}

TEST(a_restart_takes_the_descriptors_of_the_process_before) {
    const char *pid_file = scratch_file("pid", "");
    Exporter *exporter =
        EXPORTER(.config = config_for(TEXT("pid_file: %s", pid_file)),
                 .wrapper = ARGS("prlimit", TEXT("--nofile=%d", 254 + online_cpus())));
    for (int life = 1; life <= 3; life++) {
        const char *name = TEXT("life%d", life);
        Process *work = start_until("threads", ARGS("threads", "25", gate(name), "1000"));
        scratch_file("pid", TEXT("%d\n", work->pid));
        scrape(exporter);
        scratch_file(name, "");
        work_finish(work);
        assert_near(faults(exporter), 25000 * life, 1);
    }
    assert_lacks(exporter_log(exporter), "can't count");
}

static const char *set_gid_workload(void) {
    struct statvfs mount;
    REQUIRE(statvfs(scratch_directory(), &mount) == 0);
    if (mount.f_flag & ST_NOSUID)
        skip_because("the scratch directory is mounted nosuid");
    const char *program = gate("set-gid");
    process_output(ARGS("cp", built_file("tests/workload"), program));
    REQUIRE(chown(program, 0, 65534) == 0 && chmod(program, 02755) == 0);
    return program;
}

// The kernel takes the counters away at that moment. The new program matches no longer.
TEST(a_set_gid_program_is_counted_on) {
    Process *work = work_start(NULL, ANY_CPU,
                               ARGS("name", own_name(), "threads", "1", gate("exec"), "10000",
                                    "exec", set_gid_workload(), "", "-1", "await", gate("go"),
                                    "burn", "200", "faults", "20000"));
    WAIT_UNTIL(strstr(process_out(work), "threads"));
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("comm: %s", own_name())));
    size_t events = exporter_event_count(exporter);
    scratch_file("exec", "");
    // It has one thread fewer now, and no scrape prompts the exporter.
    await_event_count(exporter, events - SOFTWARE_EVENTS);
    scratch_file("go", "");
    work_finish(work);
    assert_near(faults(exporter), 30000, 1);
    assert_between(metric(exporter->last, "perf_process_cpu_clock_seconds_total"), 0.199, INFINITY);
}

TEST(so_is_one_that_a_later_child_executes) {
    Process *work =
        start_until("started", ARGS("await", gate("exec"), "fork", "exec", set_gid_workload(), "",
                                    "-1", "await", gate("go"), "faults", "20000"));
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("pid: %d", work->pid)));
    size_t events = exporter_event_count(exporter);
    scrape(exporter);
    scratch_file("exec", "");
    await_event_count(exporter, events + EVENTS_FOR_ONE);
    scrape(exporter); // waits until the search has ended
    scratch_file("go", "");
    work_finish(work);
    assert_near(faults(exporter), 20000, 1);
}

TEST(regexes_as_people_write_them_see_the_whole_command_line) {
    static const char *const patterns[] = {"node\\d+", "Main$", ".*api\\.jar", "java.{0,4096}Main",
                                           "app=[\\w\\d]+7x"};
    const char *targets = "cmdline: 'no such [p]rocess'";
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        targets = TEXT("%s}, {name: p%zu, cmdline: '%s .*%s'", targets, i, own_name(), patterns[i]);
    Exporter *exporter = EXPORTER(.config = config_for(targets));
    Process *work = start_until("started", ARGS("name", own_name(), "await", gate("go"), "faults",
                                                "10000", "name", TEXT("%078000d:api.jar", 0),
                                                "name", "node17", "name", "java -Dapp=web7x Main"));
    scrape(exporter);
    scratch_file("go", "");
    work_finish(work);
    assert_absent(faults(exporter));
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        assert_near(metric(exporter->last, "perf_process_page_faults_total{process='p%zu'}", i),
                    10000, 1);
}

TEST(a_command_line_that_changes_is_matched_again) {
    Exporter *exporter =
        EXPORTER(.config = config_for(TEXT("cmdline: '^[^ ]+  -1 name %s'", own_name())));
    Process *work = start_until(
        "started", ARGS("await", gate("exec"), "exec", built_file("tests/workload"), "", "-1",
                        "name", own_name(), "await", gate("go"), "faults", "10000"));
    assert_absent(faults(exporter));
    scratch_file("exec", "");
    WAIT_UNTIL(count_occurrences(process_out(work), "started") == 2);
    scrape(exporter);
    scratch_file("go", "");
    work_finish(work);
    assert_near(faults(exporter), 10000, 1);
}

static double reads_of(const Exporter *exporter) {
    const char *path = TEXT("/proc/%d/io", exporter->process->pid);
    if (access(path, R_OK) < 0)
        skip_because("the kernel doesn't count the reads of a process");
    return strtod(strstr(read_text(path), "syscr:") + strlen("syscr:"), NULL);
}

TEST(twenty_cmdline_targets_read_no_more_than_one) {
    const char *first = "cmdline: 'no such [p]rocess'";
    const char *twenty = first;
    for (int i = 1; i < 20; i++)
        twenty = TEXT("%s}, {name: p%d, cmdline: 'no such [p]rocess %d'", twenty, i, i);
    Exporter *one = EXPORTER(.config = config_for(first));
    Exporter *many = EXPORTER(.config = config_for(twenty));
    // In turns, since other tests start and end processes meanwhile.
    for (int i = 0; i < 50; i++) {
        scrape(one);
        scrape(many);
    }
    assert_between(reads_of(many), 0, 2 * reads_of(one));
}

TEST(a_bad_target_is_a_config_error) {
    static const char *const cases[][2] = {{"comm: a, pid: 1", "just one of"},
                                           {"cmdline: '('", "takes a regex"},
                                           {"cmdline: '\\<a'", "write \\b"},
                                           {"pid: 1}, {name: t, pid: 2", "rename one"}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Process *run = process_run(exporter_command(
            (Launch){.config = config_for(cases[i][0]), .flags = ARGS("check-config")}));
        assert_int_equal(run->status, 2);
        assert_contains(process_err(run), cases[i][1]);
    }
}

TEST(a_target_that_keeps_starting_tasks_is_always_read) {
    Process *work = start_until("started", ARGS("await", gate("go"), "spawn", "100000000"));
    Exporter *exporter = EXPORTER(.config = config_for(TEXT("pid: %d", work->pid)));
    scratch_file("go", "");
    WAIT_UNTIL(metric(scrape(exporter), "perf_process_context_switches_total") >= 100);
    for (int i = 0; i < 300; i++)
        assert_exactly(metric(scrape(exporter), "perf_event_exporter_read_errors_total"), 0);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(all_threads_and_later_children_count),
        CASE(restarts_are_followed_by_each_kind_of_target),
        CASE(children_that_match_too_count_once), CASE(it_notices_a_start_without_a_scrape),
        CASE(without_any_capability_it_counts_user_mode_and_says_so),
        CASE(too_few_descriptors_withhold_the_target), CASE(a_bad_target_is_a_config_error),
        CASE(a_restart_takes_the_descriptors_of_the_process_before),
        CASE(a_set_gid_program_is_counted_on), CASE(so_is_one_that_a_later_child_executes),
        CASE(regexes_as_people_write_them_see_the_whole_command_line),
        CASE(a_command_line_that_changes_is_matched_again),
        CASE(a_closed_pid_file_is_not_taken_for_an_absent_process),
        CASE(twenty_cmdline_targets_read_no_more_than_one),
        CASE(a_target_that_keeps_starting_tasks_is_always_read));
}
