// User-space reads: the pinned readers on any machine, and the instruction where there is a PMU.
#include <glob.h>

#include "collectors/linux/perf/mapped_group.h"
#include "collectors/linux/perf/self_check.h"
#include "collectors/linux/perf/syscall.h"
#include "support/calls.h"

#define CPU_ONLY(read) "collectors: {cgroup: {enabled: false}, cpu: {read: " read "}}\n"
#define INFO "perf_event_exporter_collector_info"

static void close_group(void *data) {
    MappedGroup *group = data;
    close(group->fds[0]);
    mapped_group_close(group);
}

static MappedGroup *open_own_instructions(void) {
    static int fd;
    static MappedGroup group;
    PerfSpec spec = perf_own_hardware_event(PERF_COUNT_HW_INSTRUCTIONS);
    mapped_group_request_access(&spec.attr);
    if (self_check_run().outcome != PMU_PLAUSIBLE || perf_group_open(&spec, 1, OWN_THREAD, &fd) < 0)
        skip_because("this machine has no working hardware PMU");
    mapped_group_open(&group, &fd, 1);
    test_defer(close_group, &group);
    return &group;
}

static void allow_user_access(bool allowed) {
    if (in_guest())
        write_text("/proc/sys/kernel/perf_user_access", allowed ? "1" : "0");
}

TEST(loops_read_from_user_space_grow_linearly_and_agree_with_read) {
    allow_user_access(true);
    MappedGroup *group = open_own_instructions();
    if (!mapped_group_is_offered(group))
        skip_because("the kernel offers no user-space reads with a clock");
    for (uint64_t rounds = 65536; rounds <= 1048576; rounds *= 2) {
        Reading by_read[2];
        Reading by_page[2];
        REQUIRE(perf_group_read(group->fds, 1, &by_read[0]) == 0);
        REQUIRE(page_read(group->pages[0], &perf_sys_registers, &by_page[0]));
        run_known_loop(rounds);
        REQUIRE(page_read(group->pages[0], &perf_sys_registers, &by_page[1]));
        REQUIRE(perf_group_read(group->fds, 1, &by_read[1]) == 0);
        Reading spent = reading_since(by_page[0], by_page[1]);
        // The rest is the reading itself, which the sanitizers make longer.
        assert_in_range(spent.count, 2 * rounds, 2 * rounds + (SANITIZED ? 2000 : 200));
        assert_in_range(by_page[0].count, by_read[0].count, by_page[1].count);
        assert_in_range(by_page[1].count, by_page[0].count, by_read[1].count);
        assert_in_range(spent.enabled_ns, 1,
                        reading_since(by_read[0], by_read[1]).enabled_ns + 1000);
        assert_int_equal(spent.running_ns, spent.enabled_ns);
    }
    REQUIRE(mapped_group_read(group, &(Reading){0}) == 0);
    assert_int_equal(group->trust, PAGES_TRUSTED);
}

TEST(the_exporter_counts_its_own_scrapes) {
    allow_user_access(true);
    bool is_offered = mapped_group_is_offered(open_own_instructions());
    Exporter *exporter = EXPORTER(.config = "presets: [software]");
    scrape(exporter);
    double first = metric(scrape(exporter), "perf_event_exporter_scrape_instructions_total");
    for (int i = 0; i < 10; i++)
        scrape(exporter);
    double ten_more =
        metric(exporter->last, "perf_event_exporter_scrape_instructions_total") - first;
    assert_between(ten_more, 10 * 1e4, 10 * 1e8);
    assert_between(metric(exporter->last, "perf_event_exporter_scrape_cycles_total"), 1e4, 1e10);
    assert_exactly(metric(exporter->last, INFO "{collector='self',read='%s'}",
                          is_offered ? "rdpmc" : "syscall"),
                   1);
}

#ifdef __aarch64__

TEST(without_user_access_read_serves) {
    if (!in_guest())
        skip_because("it changes a sysctl, which only the guest may");
    allow_user_access(false);
    MappedGroup *group = open_own_instructions();
    Reading readings[2];
    assert_false(page_read(group->pages[0], &perf_sys_registers, &readings[0]));
    REQUIRE(mapped_group_read(group, &readings[0]) == 0);
    run_known_loop(65536);
    REQUIRE(mapped_group_read(group, &readings[1]) == 0);
    assert_in_range(readings[1].count - readings[0].count, 131072, 131072 + 500);

    Exporter *exporter = EXPORTER(.config = CPU_ONLY("rdpmc"));
    scrape(exporter);
    assert_between(metric(scrape(exporter), "perf_event_exporter_scrape_instructions_total"), 1e4,
                   1e8);
    assert_exactly(metric(exporter->last, INFO "{collector='self',read='syscall'}"), 1);
    assert_exactly(metric(exporter->last, INFO "{collector='cpu',read='syscall'}"), 1);
    assert_contains(exporter_log(exporter), "kernel.perf_user_access=1");
    assert_contains(exporter_log(exporter), "on arm64 only a thread's own events");
}

TEST(user_access_can_be_withdrawn_at_any_time) {
    if (!in_guest())
        skip_because("it changes a sysctl, which only the guest may");
    allow_user_access(true);
    Exporter *exporter = EXPORTER(.config = "presets: [software]");
    scrape(exporter);
    assert_exactly(metric(scrape(exporter), INFO "{collector='self',read='rdpmc'}"), 1);
    allow_user_access(false);
    double before = metric(scrape(exporter), "perf_event_exporter_scrape_instructions_total");
    assert_between(metric(scrape(exporter), "perf_event_exporter_scrape_instructions_total") -
                       before,
                   1e4, 1e8);
    assert_exactly(metric(exporter->last, INFO "{collector='self',read='syscall'}"), 1);
}

#define ARCHITECTURE_CASES                                                                         \
    CASE(without_user_access_read_serves), CASE(user_access_can_be_withdrawn_at_any_time)
#else

static size_t threads_pinned_to(const Exporter *exporter, int cpu) {
    glob_t threads;
    REQUIRE(glob(TEXT("/proc/%d/task/*/status", exporter->process->pid), 0, NULL, &threads) == 0);
    size_t count = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        const char *status = read_text(threads.gl_pathv[i]);
        count +=
            strstr(status, "\treader\n") && strstr(status, TEXT("Cpus_allowed_list:\t%d\n", cpu));
    }
    globfree(&threads);
    return count;
}

TEST(a_reader_on_each_cpu_delivers_its_counts) {
    Exporter *exporter = EXPORTER(.config = TEXT(CPU_ONLY("rdpmc") "presets: []\nevents: [{%s}]",
                                                 calls_named("calls")));
    int cpus = MIN(online_cpus(), 4);
    for (int cpu = 0; cpu < cpus; cpu++) {
        WAIT_UNTIL(threads_pinned_to(exporter, cpu) == 1); // it names itself once it runs
        make_calls(NULL, cpu, 1000 + cpu);
    }
    scrape(exporter);
    for (int cpu = 0; cpu < cpus; cpu++)
        assert_exactly(metric(exporter->last, "perf_cpu_calls_total{cpu='%d'}", cpu), 1000 + cpu);
    assert_exactly(metric(exporter->last, INFO "{collector='cpu',read='syscall'}"), 1);
    assert_contains(exporter_log(exporter), "offers rdpmc for none of the events");
}

TEST(real_rdpmc_counts_a_known_loop) {
    if (!mapped_group_is_offered(open_own_instructions()))
        skip_because("the kernel offers no user-space reads with a clock");
    Exporter *exporter =
        EXPORTER(.config = CPU_ONLY("rdpmc"), .flags = ARGS("-e", "instructions:u"));
    double before = metric(scrape(exporter), "perf_cpu_instructions_user_total{cpu='0'}");
    WORK(NULL, 0, "instructions", "4000000000");
    assert_between(metric(scrape(exporter), "perf_cpu_instructions_user_total{cpu='0'}") - before,
                   3.96e9, 8e9);
    assert_exactly(metric(exporter->last, INFO "{collector='cpu',read='rdpmc'}"), 1);
}

#define CYCLES "type=0 config=0 enabled=10 running=10 "

TEST(rdpmc_serves_once_it_has_agreed_with_read) {
    Exporter *exporter = EXPORTER(.config = CPU_ONLY("rdpmc"), .flags = ARGS("-e", "cycles"),
                                  .kernel = CYCLES "count=500 pmc=500");
    WAIT_UNTIL(metric(scrape(exporter), INFO "{collector='cpu',read='rdpmc'}") == 1);
    // From here on read() would fail, and be counted.
    script_kernel(CYCLES "count=500 pmc=500 read=5");
    WAIT_UNTIL(metric(scrape(exporter),
                      "perf_event_exporter_scrape_collector_success{collector='cpu'}") == 1);
    assert_exactly(metric(exporter->last, "perf_cpu_cycles_total"), 500 * online_cpus());
}

// As when someone writes 0 to the PMU's `rdpmc` file.
TEST(rdpmc_that_starts_to_fault_gives_way_to_read) {
    Exporter *exporter = EXPORTER(.config = CPU_ONLY("rdpmc"), .flags = ARGS("-e", "cycles"),
                                  .kernel = CYCLES "count=500 pmc=500");
    WAIT_UNTIL(metric(scrape(exporter), INFO "{collector='cpu',read='rdpmc'}") == 1);
    script_kernel("type=0 config=0 enabled=20 running=20 count=700 pmc=500 fault=1");
    assert_exactly(metric(scrape(exporter), "perf_cpu_cycles_total"), 700 * online_cpus());
    WAIT_UNTIL(metric(scrape(exporter), INFO "{collector='cpu',read='syscall'}") == 1);
}

TEST(rdpmc_that_returns_zero_is_not_trusted) {
    Exporter *exporter = EXPORTER(.config = CPU_ONLY("rdpmc"), .flags = ARGS("-e", "cycles"),
                                  .kernel = CYCLES "count=500 pmc=0");
    assert_exactly(metric(scrape(exporter), "perf_cpu_cycles_total"), 500 * online_cpus());
    assert_exactly(metric(exporter->last, INFO "{collector='cpu',read='syscall'}"), 1);
    assert_contains(exporter_log(exporter), "rdpmc disagreed");
}

static void assert_auto_picks(const char *method, const char *costs) {
    Exporter *exporter = EXPORTER(.config = CPU_ONLY("auto"), .flags = ARGS("-e", "cycles"),
                                  .kernel = TEXT(CYCLES "count=500 pmc=500 %s", costs));
    WAIT_UNTIL(strstr(exporter_log(exporter), "ns with rdpmc and"));
    assert_exactly(metric(scrape(exporter), INFO "{collector='cpu',read='%s'}", method), 1);
    assert_exactly(metric(exporter->last, "perf_cpu_cycles_total"), 500 * online_cpus());
    assert_int_equal(threads_pinned_to(exporter, 0), text_equal(method, "rdpmc"));
}

TEST(auto_picks_the_cheaper_way) {
    assert_auto_picks("rdpmc", "read_ns=1000000");
    assert_auto_picks("syscall", "pmc_ns=1000000");
}

#define ARCHITECTURE_CASES                                                                         \
    CASE(a_reader_on_each_cpu_delivers_its_counts), CASE(real_rdpmc_counts_a_known_loop),          \
        CASE(rdpmc_serves_once_it_has_agreed_with_read),                                           \
        CASE(rdpmc_that_starts_to_fault_gives_way_to_read),                                        \
        CASE(rdpmc_that_returns_zero_is_not_trusted), CASE(auto_picks_the_cheaper_way)
#endif

int main(void) {
    require_tracefs();
    return RUN_CASES(CASE(loops_read_from_user_space_grow_linearly_and_agree_with_read),
                     CASE(the_exporter_counts_its_own_scrapes), ARCHITECTURE_CASES);
}
