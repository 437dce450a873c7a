// The time between two events, on the real kernel.
#include <signal.h>
#include <sys/syscall.h>

#include "support/calls.h"
#include "support/disk.h"
#include "support/sampling.h"

#define SPAN "since: 'syscalls:sys_enter_getppid', event: 'syscalls:sys_enter_getpgid'"
// Both have the field `fd`, and fail at once with one that isn't open.
#define BY_FD "since: 'syscalls:sys_enter_fchdir', event: 'syscalls:sys_enter_syncfs', key: fd"
#define CALLS(call, first, count) "calls", TEXT("%d", SYS_##call), #first, #count

static const char *pair(const char *settings) {
    const char *filter = TEXT("'comm == \"%s\"'", caller_name());
    return TEXT("{name: t, since_filter: %s, filter: %s, histogram: true, %s}", filter, filter,
                settings);
}

static double timed(Exporter *exporter, const char *labels) {
    return metric(scrape(exporter), "perf_sampled_t_seconds_count{%s}", labels);
}

static double unpaired(Exporter *exporter) {
    return metric(scrape(exporter), "perf_sampler_unpaired_total");
}

typedef struct {
    double least;
    double most;
} Span;

typedef VECTOR(Span) Spans;

static Spans spans_of(Process *work) {
    work_finish(work);
    Spans spans = {0};
    for (char *text = strstr(process_out(work), "span "); text; text = strstr(text, "span ")) {
        Span span = {strtod(text + strlen("span "), &text), 0};
        span.most = strtod(text, &text);
        ARENA_APPEND(&test_arena, spans, span);
    }
    return spans;
}

// The workload knows each of its spans to within microseconds, however busy the machine is.
static void assert_histogram_has(const Exposition *after, const char *cgroup, Spans spans) {
    static const char *const bounds[] = {"0.001", "0.005", "0.02", "1.0", "+Inf"};
    for (size_t i = 0; i < ARRAY_SIZE(bounds); i++) {
        double surely = 0;
        double perhaps = 0;
        FOR_EACH (span, spans) {
            surely += span->most <= strtod(bounds[i], NULL);
            perhaps += span->least <= strtod(bounds[i], NULL);
        }
        assert_between(
            metric(after, "perf_sampled_t_seconds_bucket{cgroup='%s',le='%s'}", cgroup, bounds[i]),
            surely, perhaps);
    }
    Span sum = {0};
    FOR_EACH (span, spans)
        sum = (Span){sum.least + span->least, sum.most + span->most};
    assert_between(metric(after, "perf_sampled_t_seconds_sum{cgroup='%s'}", cgroup), sum.least,
                   sum.most);
}

static Process *start_spans(const char *cgroup, int cpus) {
    static const char *const microseconds[] = {"100", "2000", "8000", "25000", "100"};
    Arguments actions = ARGS("name", caller_name());
    for (int i = 0; i < 20; i++)
        actions = join_arguments(actions, ARGS("span", microseconds[i % ARRAY_SIZE(microseconds)],
                                               TEXT("%d", (i + 1) % cpus)));
    return work_start(cgroup, 0, actions);
}

TEST(known_durations_land_in_their_buckets_also_across_cpus) {
    if (online_cpus() < 2)
        skip_because("it takes two CPUs");
    cgroup_create("/stays");
    cgroup_create("/hops");
    Exporter *exporter = SAMPLING(pair(SPAN ", buckets: [1ms, 5ms, 20ms, 1s]"));
    Process *stays = start_spans("/stays", 1);
    Spans hopped = spans_of(start_spans("/hops", 2));
    Spans stayed = spans_of(stays);
    assert_int_equal(hopped.count + stayed.count, 40);
    assert_histogram_has(scrape(exporter), "/hops", hopped);
    assert_histogram_has(exporter->last, "/stays", stayed);
    assert_exactly(unpaired(exporter), 0);
}

TEST(a_total_is_the_sum_of_the_times) {
    cgroup_create("/a");
    Exporter *exporter = SAMPLING("{name: t, " SPAN "}");
    Spans spans = spans_of(work_start("/a", 0, ARGS("span", "30000", "0")));
    REQUIRE(spans.count == 1);
    assert_between(metric(scrape(exporter), "perf_sampled_t_seconds_total{cgroup='/a'}"),
                   spans.items[0].least, spans.items[0].most);
}

TEST(it_is_charged_to_where_and_as_whom_it_began) {
    cgroups_create("/c", 2);
    Exporter *exporter = SAMPLING("{name: t, " SPAN ", histogram: true, by: [cgroup, comm]}");
    WORK("/c0", 0, "name", "before", "getppid", "1", "name", "after", "join",
         cgroup_directory("/c1"), CALLS(getpgid, 0, 1));
    assert_exactly(timed(exporter, "cgroup='/c0',comm='before'"), 1);
    assert_int_equal(series_count(exporter->last, "perf_sampled_t_seconds_count"), 1);
}

TEST(a_key_pairs_across_tasks_and_over_a_reload) {
    cgroups_create("/c", 3);
    Exporter *exporter = EXPORTER(.config = sampler_config(pair(BY_FD), ""), .flags = RELOADABLE);
    WORK("/c0", 0, "name", caller_name(), CALLS(fchdir, 1000, 30));
    WORK("/c1", 0, "name", caller_name(), CALLS(fchdir, 1030, 12));
    assert_int_equal(reload(exporter, sampler_config(pair(BY_FD), "linger: 1h")).status, 200);
    WORK("/c2", 0, "name", caller_name(), CALLS(syncfs, 1000, 47));
    assert_exactly(timed(exporter, "cgroup='/c0'"), 30);
    assert_exactly(timed(exporter, "cgroup='/c1'"), 12);
    assert_exactly(timed(exporter, "cgroup='/c2'"), 0);
    assert_exactly(unpaired(exporter), 5);
}

TEST(labels_come_from_either_event) {
    cgroup_create("/a");
    Exporter *exporter =
        SAMPLING(pair("since: 'syscalls:sys_enter_fsync', event: 'syscalls:sys_exit_fsync', "
                      "by: [errno, cgroup, field_fd, syscall]"));
    WORK("/a", 0, "name", caller_name(), "fsyncs", "7", CALLS(fsync, 900, 2));
    assert_exactly(timed(exporter, "cgroup='/a',errno='0',syscall='fsync'"), 7);
    assert_exactly(timed(exporter, "cgroup='/a',errno='EBADF',field_fd='901'"), 1);
}

TEST(what_finds_no_partner_is_counted) {
    cgroup_create("/a");
    Exporter *exporter = SAMPLING(pair(SPAN));
    // Three ends without a start, four starts that are replaced, a pair, and a start that exits.
    WORK("/a", 0, "name", caller_name(), CALLS(getpgid, 0, 3), "getppid", "5", CALLS(getpgid, 0, 1),
         "getppid", "1");
    assert_exactly(timed(exporter, "cgroup='/a'"), 1);
    assert_exactly(unpaired(exporter), 8);
}

TEST(starts_are_bounded_and_the_oldest_give_way) {
    cgroup_create("/a");
    Exporter *exporter = SAMPLING(pair(BY_FD));
    WORK("/a", 0, "name", caller_name(), CALLS(fchdir, 1000, 32768));
    assert_exactly(unpaired(exporter), 0);
    WORK("/a", 0, "name", caller_name(), CALLS(fchdir, 100000, 32778));
    assert_exactly(unpaired(exporter), 10);
    WORK("/a", 0, "name", caller_name(), CALLS(syncfs, 1000, 25));
    assert_exactly(timed(exporter, "cgroup='/a'"), 15);
}

// The first span's end and the second's start are lost, and the second ends on a CPU with room.
TEST(nothing_is_paired_across_a_loss) {
    if (online_cpus() < 2)
        skip_because("it takes two CPUs");
    cgroup_create("/a");
    // The flood is of a call that no other test samples.
    Exporter *exporter =
        SAMPLING(TEXT("%s, {name: flood, event: 'syscalls:sys_enter_getsid'}", pair(SPAN)));
    kill(exporter->process->pid, SIGSTOP);
    WORK("/a", 0, "name", caller_name(), "getppid", "1", CALLS(getsid, 0, 120000),
         CALLS(getpgid, 0, 1), "span", "100", "1");
    kill(exporter->process->pid, SIGCONT);
    assert_exactly(timed(exporter, "cgroup='/a'"), 0);
    assert_between(metric(exporter->last, "perf_sampler_lost_total"), 1, 120002);
    WORK("/a", 0, "name", caller_name(), "span", "100", "1");
    assert_exactly(timed(exporter, "cgroup='/a'"), 1);
}

TEST(threads_outside_the_exporters_pid_namespace_are_told_apart) {
    cgroups_create("/c", 2);
    Exporter *exporter =
        EXPORTER(.config = sampler_config(pair(SPAN ", buckets: [1ms, 5ms, 20ms, 1s]"), ""),
                 .wrapper = in_a_pid_namespace());
    Process *other = start_spans("/c0", 1);
    Spans spans = spans_of(start_spans("/c1", 1));
    work_finish(other);
    assert_histogram_has(scrape(exporter), "/c1", spans);
    assert_exactly(unpaired(exporter), 0);
}

// Returns the scrape, or NULL if the kernel counted a completion and wrote no sample of it. Some do
// that when it interrupts one of their own tasks, and then a request can't be timed.
static const Exposition *write_to_disk(const Disk *disk) {
    const char *done =
        TEXT("{name: done, event: 'block:block_rq_complete', filter: '%s'}", disk->filter);
    const char *issued =
        TEXT("{name: issued, event: 'block:block_rq_issue', filter: '%s', weight: bytes, "
             "by: [cgroup, comm]}",
             disk->filter);
    const char *times = disk_sampler(disk, "cgroup, text_dev, field_bytes, field_comm, errno");
    Exporter *exporter =
        EXPORTER(.config = TEXT("{presets: [], events: [%s], samplers: [%s, %s, %s]}", done, done,
                                issued, times));
    WORK("/c0", 0, "name", "writer", "blocks", disk->path, "40", "direct");
    WORK("/c1", ANY_CPU, "blocks", disk->path, "15", "direct");
    const Exposition *after = scrape(exporter);
    assert_exactly(metric(after, "perf_sampler_lost_total"), 0);
    double unsampled = metric(after, "perf_cpu_done_total") -
                       metric(after, "perf_sampler_samples_total{sampler='done'}");
    assert_between(unsampled, 0, 55);
    if (unsampled == 0)
        return after;
    print_message("the kernel wrote no sample of %.0f completions\n", unsampled);
    return NULL;
}

// A write that must reach the disk goes through the flush machinery, which a worker runs.
TEST(a_block_request_is_its_makers_whoever_issues_it) {
    cgroups_create("/c", 2);
    const Disk *disk = disk_create();
    const Exposition *after = NULL;
    WAIT_UNTIL((after = write_to_disk(disk)));
    const char *count = "perf_sampled_disk_seconds_count";
    assert_exactly(metric(after, "%s{cgroup='/c0',field_bytes='4096',text_dev='%s',errno='0'}",
                          count, disk->name),
                   40);
    assert_exactly(metric(after, "%s{cgroup='/c1',field_bytes='4096'}", count), 15);
    assert_contains(after->text, "field_comm=\"kworker/");
    // Each write brings a flush of its own, and one for the device.
    assert_exactly(metric(after, "%s{cgroup='/c0',field_bytes='0'}", count), 80);
    assert_exactly(metric(after, "%s{cgroup='/c1',field_bytes='0'}", count), 30);
    assert_exactly(metric(after, "perf_sampled_issued_bytes_total{cgroup='/c0',comm='writer'}"),
                   40 * 4096);
}

// One exporter runs them all, since closing a tracepoint is slow.
TEST(the_examples_answer_their_questions) {
    static const char *const examples[] = {"slow-fsync", "disk-latency", "failing-syscalls",
                                           "which-syscalls"};
    const char *config = "presets: []\nsamplers:\n";
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        const char *text = read_text(source_file(TEXT("config/examples/%s.yml", examples[i])));
        config = TEXT("%s%s", config, strstr(text, "samplers:\n") + strlen("samplers:\n"));
    }
    cgroup_create("/a");
    const Disk *disk = disk_create();
    Exporter *exporter = EXPORTER(.config = config);
    WORK("/a", 0, "fsyncs", "12", CALLS(fdatasync, 900, 3), "blocks", disk->path, "10", "direct",
         "getppid", "10100");
    const Exposition *after = scrape(exporter);
    assert_exactly(metric(after, "perf_sampled_fsync_seconds_count{cgroup='/a',errno='0'}"), 12);
    assert_exactly(metric(after, "perf_sampled_fdatasync_seconds_count{errno='EBADF'}"), 3);
    assert_between(metric(after, "perf_sampled_disk_seconds_count{text_dev='%s'}", disk->name), 10,
                   30);
    assert_exactly(
        metric(after, "perf_sampled_failed_syscalls_total{syscall='fdatasync',errno='EBADF'}"), 3);
    assert_near(metric(after, "perf_sampled_syscalls_total{syscall='getppid'}"), 10100, 10);
}

int main(void) {
    require_tracefs();
    return RUN_CASES(
        CASE(known_durations_land_in_their_buckets_also_across_cpus),
        CASE(a_total_is_the_sum_of_the_times), CASE(it_is_charged_to_where_and_as_whom_it_began),
        CASE(a_key_pairs_across_tasks_and_over_a_reload), CASE(labels_come_from_either_event),
        CASE(what_finds_no_partner_is_counted), CASE(starts_are_bounded_and_the_oldest_give_way),
        CASE(nothing_is_paired_across_a_loss),
        CASE(threads_outside_the_exporters_pid_namespace_are_told_apart),
        CASE(a_block_request_is_its_makers_whoever_issues_it),
        CASE(the_examples_answer_their_questions));
}
