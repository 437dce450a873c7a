// Memory and descriptors run out, at the start and in mid-scrape. TEST_EXHAUSTIVE=1 fails every
// allocation in turn, instead of a spread of them.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "support/cgroup_exporter.h"
#include "support/failing_malloc.h"

#define PROGRAM "tests/perf_event_exporter_failing_malloc"
#define CONFIG(more)                                                                               \
    "{presets: [software], samplers: [{name: f, event: page-faults, by: [cgroup, comm], "          \
    "histogram: true}], "                                                                          \
    "collectors: {scheduler: {enabled: true}, process: {targets: [{name: init, pid: 1}]}}, " more  \
    "}"

static MallocPlan *share_plan(void) {
    setenv("FAILING_MALLOC", scratch_file("plan", ""), 1);
    CLEANUP(close_fd) int fd = open(getenv("FAILING_MALLOC") ?: "", O_RDWR);
    REQUIRE(ftruncate(fd, sizeof(MallocPlan)) == 0);
    return mmap(NULL, sizeof(MallocPlan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

// Arms the failure of this turn: one allocation, or on every other turn all from there on. Returns
// false once the turn before has ended without reaching its failure.
static bool arm(MallocPlan *plan, long turn, long stride) {
    if (turn > 0 && plan->to_pass >= 0) {
        print_message("made allocations fail at %ld places\n", turn - 1);
        assert_between(turn, 5, INFINITY);
        return false;
    }
    plan->to_pass = getenv("TEST_EXHAUSTIVE") ? turn / 2 : turn * stride;
    plan->to_fail = turn % 2 ? LONG_MAX : 1;
    return true;
}

static bool reports_a_gap(const Exposition *exposition) {
    const char *success = "perf_event_exporter_scrape_collector_success";
    return metric(exposition, "%s", success) < (double)series_count(exposition, success);
}

static void assert_recovers(Exporter *exporter) {
    WAIT_UNTIL(!reports_a_gap(scrape(exporter)));
    double before = faults_of(exporter->last, "/a");
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), "/a") - before, 10000, 1);
}

TEST(failed_allocations_at_the_start_give_an_error) {
    cgroup_create("/a");
    MallocPlan *plan = share_plan();
    Arguments command = exporter_command(
        (Launch){.config = CONFIG(""), .flags = ARGS("once", "--duration=0"), .program = PROGRAM});
    for (long turn = 0; arm(plan, turn, 97); turn++) {
        const Process *process = process_run(command);
        if (process->status == 0)
            exposition_parse(process_out(process));
        else if (process->status != 1 || !strcasestr(process_err(process), "memory") ||
                 strstr(process_err(process), "Sanitizer"))
            FAIL_TEST("turn %ld ended it with %d: %s", turn, process->status, process_err(process));
    }
}

// A GET while the plan's allocations fail, on a connection that was accepted before. Returns the
// body, or NULL if the exporter said that it is out of memory. It has no other excuse.
static const char *get_while_failing(CURL *connected, const char *url, MallocPlan *plan) {
    Reply reply = http_request(connected, url, NULL);
    plan->to_fail = 0;
    if (reply.status == 200)
        return reply.body;
    assert_int_equal(reply.status, 503);
    // With no memory for a response, only the status is sent.
    if (reply.length > 0)
        assert_string_equal(reply.body, "out of memory\n");
    return NULL;
}

// Only what is read from /proc takes memory to measure, and what wasn't measured is absent.
static bool may_be_absent(const Exposition *exposition, const char *key) {
    if (text_after(key, "perf_process_") || strstr(key, "collector=\"process\""))
        return metric(exposition,
                      "perf_event_exporter_scrape_collector_success{collector='process'}") == 0;
    return text_equal(key, "process_resident_memory_bytes") ||
           text_equal(key, "process_virtual_memory_bytes") || text_equal(key, "process_open_fds");
}

static void assert_lacks_nothing(const Exposition *exposition, const Exposition *whole) {
    FOR_EACH (series, whole->series)
        if (!exposition_find(exposition, series->key) && !may_be_absent(exposition, series->key))
            FAIL_TEST("%s is missing, and its collector doesn't say that it failed", series->key);
}

TEST(failed_allocations_in_a_scrape_fail_only_that_one) {
    cgroup_create("/a");
    MallocPlan *plan = share_plan();
    Exporter *exporter = EXPORTER(.config = CONFIG(""), .program = PROGRAM);
    WORK("/a", ANY_CPU, "faults", "10000");
    const Exposition *whole = scrape(exporter);
    double faults = faults_of(whole, "/a");
    assert_near(faults, 10000, 1);
    const char *url = TEXT("%s/metrics", exporter->url);
    CURL *connected = http_client();
    assert_int_equal(http_request(connected, url, NULL).status, 200);
    for (long turn = 0; arm(plan, turn, 7); turn++) {
        const char *body = get_while_failing(connected, url, plan);
        if (body) {
            const Exposition *exposition = exposition_parse(body);
            assert_no_counter_fell(exporter->last, exposition);
            assert_lacks_nothing(exposition, whole);
            assert_exactly(faults_of(exposition, "/a"), faults);
        }
        assert_exactly(faults_of(scrape(exporter), "/a"), faults);
        assert_int_equal(http_request(connected, url, NULL).status, 200);
    }
    assert_recovers(exporter);
}

// Its headings, figures and tables in their order, and its end.
static const char *outline_of(const char *html) {
    static const char *const tags[] = {"<h1",    "<h2",      "<figure", "</figure>",
                                       "<table", "</table>", "</main>", "</html>"};
    const char *outline = "";
    for (; (html = strchr(html, '<')); html++)
        for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
            if (text_after(html, tags[i]))
                outline = TEXT("%s%s", outline, tags[i]);
    return outline;
}

static const char *whole_outline(CURL *client, const char *url) {
    const char *html = http_request(client, url, NULL).body;
    assert_contains(html, ">/a<");
    assert_contains(html, "</html>");
    return outline_of(html);
}

TEST(failed_allocations_in_a_page_never_leave_a_part_of_it) {
    static const char *const paths[] = {"/", "/workload?cgroup=/a"};
    cgroup_create("/a");
    MallocPlan *plan = share_plan();
    Exporter *exporter = EXPORTER(.config = CONFIG(""), .program = PROGRAM);
    WORK("/a", ANY_CPU, "faults", "10000");
    CURL *connected = http_client();
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        const char *url = TEXT("%s%s", exporter->url, paths[i]);
        const char *before = whole_outline(connected, url);
        for (long turn = 0; arm(plan, turn, 7); turn++) {
            const char *body = get_while_failing(connected, url, plan);
            // A page gains and loses tables as time passes.
            const char *after = whole_outline(connected, url);
            if (body)
                assert_contains(body, ">/a<");
            if (body && !text_equal(outline_of(body), before))
                assert_string_equal(outline_of(body), after);
            before = after;
        }
    }
    assert_recovers(exporter);
}

TEST(failed_allocations_in_a_reload_lose_no_total) {
    cgroup_create("/a");
    MallocPlan *plan = share_plan();
    Exporter *exporter = EXPORTER(.config = CONFIG(""), .flags = RELOADABLE, .program = PROGRAM);
    WORK("/a", ANY_CPU, "faults", "10000");
    for (long turn = 0; arm(plan, turn, 173); turn++) {
        reload(exporter, CONFIG("raw: true"));
        plan->to_fail = 0;
        assert_int_equal(reload(exporter, CONFIG("")).status, 200);
        assert_near(faults_of(scrape(exporter), "/a"), 10000, 1);
    }
    assert_recovers(exporter);
}

static const Process *measure_with_descriptors(int limit) {
    const Process *process = process_run(
        exporter_command((Launch){.config = CONFIG(""),
                                  .flags = ARGS("once", "--duration=0"),
                                  .wrapper = ARGS("prlimit", TEXT("--nofile=%d", limit))}));
    if (!strstr(process_err(process), "descriptor") && !strstr(process_err(process), "open files"))
        FAIL_TEST("with %d descriptors it names no cause: %s", limit, process_err(process));
    return process;
}

static bool has_counts(const Exposition *exposition) {
    static const char *const names[] = {
        "perf_cpu_page_faults_total", "perf_cgroup_page_faults_total",
        "perf_process_page_faults_total", "perf_sampler_samples_total",
        "perf_cgroup_preemptions_total"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (series_count(exposition, names[i]) > 0)
            return true;
    return false;
}

// Up to some limit it can't start. From there on it runs, reports what it has to leave out, and
// fails only if that is everything.
TEST(too_few_descriptors_at_the_start_give_an_error) {
    cgroup_create("/a");
    int limit = 4;
    for (const Process *process; !process_out(process = measure_with_descriptors(limit))[0];
         limit++)
        assert_int_equal(process->status, 1);
    assert_in_range(limit, 5, 20);
    for (; limit < 30; limit += 1 + limit / 8) {
        const Process *process = measure_with_descriptors(limit);
        const Exposition *exposition = exposition_parse(process_out(process));
        assert_int_equal(process->status, has_counts(exposition) ? 0 : 1);
        assert_true(reports_a_gap(exposition));
    }
}

TEST(descriptors_that_run_out_while_it_serves_come_back) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = cgroup_config(""));
    const char *url = TEXT("%s/metrics", exporter->url);
    CURL *connected = http_client();
    http_request(connected, url, NULL);
    struct rlimit limit;
    REQUIRE(prlimit(exporter->process->pid, RLIMIT_NOFILE, NULL, &limit) == 0);
    REQUIRE(prlimit(exporter->process->pid, RLIMIT_NOFILE,
                    &(struct rlimit){.rlim_cur = 12, .rlim_max = limit.rlim_max}, NULL) == 0);
    cgroup_create("/b");
    WORK("/a", ANY_CPU, "faults", "10000");
    int waiting = tcp_connect(exporter->port, false);
    tcp_send(waiting, "GET /-/ready HTTP/1.1\r\nHost: x\r\n\r\n");
    WAIT_UNTIL(strstr(exporter_log(exporter), "can't accept connections: Too many open files"));
    assert_near(faults_of(exposition_parse(http_request(connected, url, NULL).body), "/a"), 10000,
                1);
    REQUIRE(prlimit(exporter->process->pid, RLIMIT_NOFILE, &limit, NULL) == 0);
    assert_contains(tcp_receive(waiting), "200 OK");
    WAIT_UNTIL(faults_of(scrape(exporter), "/b") == 0);
    assert_recovers(exporter);
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(failed_allocations_at_the_start_give_an_error),
                     CASE(failed_allocations_in_a_scrape_fail_only_that_one),
                     CASE(failed_allocations_in_a_page_never_leave_a_part_of_it),
                     CASE(failed_allocations_in_a_reload_lose_no_total),
                     CASE(too_few_descriptors_at_the_start_give_an_error),
                     CASE(descriptors_that_run_out_while_it_serves_come_back));
}
