// The pages as the exporter writes them. tests/pages has them in a browser.
#include <errno.h>

#include "support/machine.h"
#include "support/pages.h"
#include "support/scheduling.h"

#define CGROUPS_ONLY(settings)                                                                     \
    "collectors: {cpu: {enabled: false}, cgroup: {engine: events}, " settings "}"

// The exact value behind the first bar after the mark.
static double bar_after(const char *text, const char *mark) {
    return strtod(after(after(text, mark), "<meter value=\""), NULL);
}

static double cell(const char *overview, const char *cgroup, const char *column) {
    return bar_after(after(overview, TEXT("?cgroup=%s\"", cgroup)), TEXT("class=\"%s ", column));
}

TEST(rates_are_of_the_whole_window_whoever_looked_before) {
    cgroups_create("/c", 3);
    uint64_t launched_ns = monotonic_ns();
    Exporter *exporter = EXPORTER(.config = CGROUPS_ONLY(""));
    uint64_t ready_ns = monotonic_ns();
    WORK("/c1", ANY_CPU, "faults", "20000");
    Usage usage = WORK("/c2", ANY_CPU, "burn", "100");
    page(exporter, "/");
    scrape(exporter);
    double shortest = ns_to_seconds(monotonic_ns() - ready_ns);
    const char *overview = page(exporter, "/");
    double longest = ns_to_seconds(monotonic_ns() - launched_ns);
    assert_between(cell(overview, "/c1", "faults"), 19800 / longest, 20200 / shortest);
    assert_between(cell(overview, "/c2", "cpu"), 0.99 * usage.cpu_seconds / longest, 1.01);
    assert_exactly(cell(overview, "/c0", "cpu"), 0);

    assert_contains(after(page(exporter, "/?sort=faults"), "=/c1\""), "=/c2\"");
    assert_contains(after(page(exporter, "/?sort=faults&order=reverse"), "=/c0\""), "=/c1\"");
    assert_contains(page(exporter, "/?q=C2+/"), "1 of 3,");
    assert_contains(page(exporter, "/?q=c2+c1"), "No workload has all of these words");
    assert_int_equal(count_occurrences(overview, "<code>--collector.scheduler"), 1);
    assert_lacks(overview, "sort=waiting");
    assert_contains(verdict(exporter, "/c2"), "Whether it waits isn&#39;t measured");
    assert_lacks(verdict(exporter, "/c2"), "Nothing stands out");
    assert_contains(page(exporter, "/workload?cgroup=/c2"), "--collector.profile");
}

// Page faults stand in for the hardware's events.
TEST(a_column_that_is_not_measured_is_left_out) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = "presets: []\nevents: [{event: page-faults, name: cycles}, {event: "
                           "minor-faults, name: instructions}]\n" CGROUPS_ONLY(""));
    WORK("/a", ANY_CPU, "faults", "10000");
    const char *overview = page(exporter, "/");
    assert_near(cell(overview, "/a", "ipc"), 1, 1);
    assert_lacks(overview, "<td class=\"cpu");
    assert_contains(overview, "CPU isn't measured");
    assert_lacks(overview, "IPC isn't measured");
    assert_lacks(verdict(exporter, "/a"), "CPUs");
    const char *workload = page(exporter, "/workload?cgroup=/a");
    assert_contains(workload, "<figure class=\"ipc\">");
    assert_lacks(workload, "<figure class=\"cpu\">");
}

// The fixture's events are page faults, of which three parts get the same number and one gets none.
TEST(top_down_and_steal_have_known_shares) {
    machine_load("x86");
    machine_set_cpu("GenuineIntel-6-BE-0", false);
    machine_set("system/cpu/online", read_text("/sys/devices/system/cpu/online"));
    machine_set("system/cpu/possible", read_text("/sys/devices/system/cpu/possible"));
    machine_set("proc/self/mounts", read_text("/proc/self/mounts"));
    machine_set("proc/stat", "cpu  1000 0 0 5000 0 0 0 700 0 0");
    machine_set("cpu/type", "1");
    machine_set("cpu/events/topdown-{retiring,be-bound}", "event=2");
    machine_set("cpu/events/topdown-fe-bound", "event=5");
    machine_set("cpu/events/topdown-bad-spec", "event=9");
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = "presets: [topdown, software]\n" CGROUPS_ONLY(""),
                 .flags = ARGS(TEXT("--path.sysfs=%s/sys", scratch_directory()),
                               TEXT("--path.procfs=%s/proc", scratch_directory())));
    work_finish(work_urgently("/a", ARGS("faults", "10000", "burn", "500")));
    machine_set("proc/stat", "cpu  1010 5 5 9000 300 3 2 775 0 0");
    const char *workload = page(exporter, "/workload?cgroup=/a");
    assert_near(bar_after(workload, "back-end bound"), 1 / 3.0, 1);
    assert_exactly(bar_after(workload, "bad speculation"), 0);
    assert_lacks(workload, "SMT contention");
    assert_contains(workload, "which is 75% of the time");
    machine_set("proc/stat", "cpu  nonsense");
    assert_contains(page(exporter, "/workload?cgroup=/a"), "a readable <code>/proc/stat");
}

static void block(const char *cgroup, const char *way) {
    cgroup_create(cgroup);
    Process *blocker = process_start(ARGS(built_file("tests/blocker"), cgroup_directory(cgroup),
                                          way, "0", scratch_file("lock", "")));
    WAIT_UNTIL(strstr(process_out(blocker), "started") &&
               strstr(read_text(TEXT("/proc/%d/stat", blocker->pid)), ") S "));
}

TEST(the_overview_tells_a_limit_and_a_lock_from_sleep) {
    if (!HAVE_BPF)
        skip_because("this build has no BPF");
    block("/idle", "futex");
    block("/locked", "flock");
    cgroup_create("/limited");
    const char *limited = give_quota("/limited", 20);
    Exporter *exporter = EXPORTER(.config = CGROUPS_ONLY("scheduler: {enabled: true}"));
    work_finish(work_urgently("/limited", ARGS("join", limited, "burn", "100")));
    const char *overview = page(exporter, "/");
    assert_between(cell(overview, "/locked", "blocked"), 0.5, 1.5);
    assert_exactly(cell(overview, "/idle", "blocked"), 0);
    assert_between(cell(overview, "/limited", "throttled"), 0.05, 1);
}

TEST(stacks_stay_on_their_address) {
    cgroup_create("/a");
    int port = free_port();
    Exporter *exporter =
        EXPORTER(.config = "samplers: [{name: f, event: cpu-clock, frequency: 999, stacks: "
                           "true}]\n" CGROUPS_ONLY("profile: {max_memory: 1GiB}"),
                 .flags = ARGS(TEXT("--web.pprof-address=127.0.0.1:%d", port)));
    Exporter private = {.url = TEXT("http://127.0.0.1:%d", port)};
    for (int i = 0; i < 12; i++)
        WORK("/a", ANY_CPU, "name", "secretive", "burn", "30");
    scrape(exporter);
    assert_contains(page(&private, "/workload?cgroup=/a"),
                    "<bdi>secretive</bdi> <small>12 sampled processes</small>");
    const char *public = page(exporter, "/workload?cgroup=/a");
    assert_contains(public, "--web.pprof-address");
    assert_lacks(public, "secretive");
    assert_lacks(public, "Hottest functions");

    const char *snapshot = "/workload?cgroup=/a&format=snapshot";
    assert_contains(get(&private, snapshot).body, "burn");
    assert_int_equal(get(exporter, snapshot).status, 404);
    assert_lacks(public, "format=snapshot");

    const char *stacks = "/workload/stacks?cgroup=/a&sampler=f&last=1m";
    assert_contains(page(&private, stacks), "burn");
    assert_int_equal(get(exporter, stacks).status, 404);
    assert_int_equal(get(&private, "/workload/stacks?cgroup=/a&sampler=g&last=1m").status, 404);
    assert_int_equal(get(&private, "/workload/stacks?cgroup=/a&sampler=f&last=x").status, 400);
    assert_int_equal(get(&private, "/workload/stacks?sampler=f&last=1m").status, 400);
}

// The sum of the exact shares behind the bars of one section.
static double shares_of(const char *html, const char *section) {
    const char *text = after(html, TEXT("<section id=\"%s\">", section));
    const char *end = after(text, "</section>");
    double sum = 0;
    while ((text = strstr(text + 1, "<meter")) && text < end)
        sum += bar_after(text, "");
    return sum;
}

TEST(culprits_add_up_and_link_to_the_one_workload_of_their_name) {
    if (!HAVE_BPF)
        skip_because("this build has no BPF");
    const char *const cgroups[] = {"/web", "/a.slice/twin.service", "/b.slice/twin.service"};
    cgroup_create("/a.slice");
    cgroup_create("/b.slice");
    for (size_t i = 0; i < ARRAY_SIZE(cgroups); i++)
        cgroup_create(cgroups[i]);
    Exporter *exporter = EXPORTER(.config = CGROUPS_ONLY("scheduler: {enabled: true}"));
    Process *hog = work_urgently(cgroups[2], ARGS("burn", "100000"));
    work_finish(work_urgently("/web", ARGS("burn", "150")));
    kill(hog->pid, SIGKILL);
    const char *web = page(exporter, "/workload?cgroup=/web");
    assert_contains(after(web, "Who delays it"), "workload?cgroup=/b.slice/twin.service\"");
    assert_lacks(web, "/a.slice/twin.service");
    assert_near(shares_of(web, "culprits"), 1, 1);
    assert_contains(
        after(page(exporter, "/workload?cgroup=/b.slice/twin.service"), "Whom it delays"),
        "workload?cgroup=/web\"");
    assert_contains(page(exporter, "/workload?cgroup=/a.slice/twin.service"), "It isn't among");
    assert_contains(page(exporter, "/workload?unit=twin.service"), "2 workloads match");
}

TEST(a_sampler_of_one_process_does_not_displace_that_of_the_machine) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(
            .config =
                "samplers: [{name: mine, event: cpu-clock, stacks: true, process: db}, "
                "{name: all, event: cpu-clock, frequency: 999, stacks: true}]\n" CGROUPS_ONLY(
                    "profile: {max_memory: 1GiB}, process: {targets: [{name: db, comm: absent}]}"));
    WORK("/a", ANY_CPU, "burn", "200");
    WAIT_UNTIL(strstr(page(exporter, "/debug/pprof/profile?last=1m&format=folded"), "burn"));
    const char *workload = page(exporter, "/workload?cgroup=/a");
    assert_contains(after(workload, "Busiest processes"), "<bdi>workload</bdi>");
    assert_contains(after(workload, "id=\"flame-all\""), "id=\"flame-mine\"");
}

// The sampler leaves out the kernel, where page faults take most of the time. So its samples add up
// to much less than the counter.
TEST(processes_go_by_pid_and_have_shares_of_the_exact_counter) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = "samplers: [{name: f, event: 'cpu-clock:u', frequency: 999, stacks: "
                           "true}]\n" CGROUPS_ONLY("profile: {max_memory: 1GiB}"));
    WORK("/a", ANY_CPU, "burn", "100", "faults", "50000");
    WAIT_UNTIL(strstr(page(exporter, "/workload?cgroup=/a"), "<small>pid "));
    // The rate falls while nothing runs, and the page rounds it.
    double earlier = cell(page(exporter, "/"), "/a", "cpu");
    const char *workload = page(exporter, "/workload?cgroup=/a");
    double later = cell(page(exporter, "/"), "/a", "cpu");
    double amount = strtod(after(after(workload, "Busiest processes"), "<td>"), NULL);
    assert_between(amount, later - 0.006, earlier + 0.006);

    for (int i = 0; i < 2; i++)
        WORK("/a", ANY_CPU, "burn", "50");
    WAIT_UNTIL(count_occurrences(page(exporter, "/workload?cgroup=/a"),
                                 "<bdi>workload</bdi> <small>pid ") == 3);
}

TEST(a_process_has_the_name_of_its_first_thread) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = "samplers: [{name: f, event: cpu-clock, frequency: 999, stacks: "
                           "true}]\n" CGROUPS_ONLY("profile: {max_memory: 1GiB}"));
    WORK("/a", ANY_CPU, "name", "java", "helper", "GC Thread#1", "2000000");
    WAIT_UNTIL(strstr(page(exporter, "/debug/pprof/f?last=1m&format=folded"), "call_under_a_name"));
    const char *workload = page(exporter, "/workload?cgroup=/a");
    assert_contains(workload, "<bdi>java</bdi> <small>pid ");
    assert_lacks(workload, "GC Thread");
}

TEST(what_is_not_measured_is_said) {
    cgroups_create("/c", 5);
    Exporter *exporter = EXPORTER(
            .config =
                "collectors: {cpu: {enabled: false}, cgroup: {engine: events, max_cgroups: 2}}");
    const char *overview = page(exporter, "/?q=nothing");
    assert_contains(overview, "3 more cgroups aren't measured");
    assert_contains(overview, "raise <code>collectors.cgroup.max_cgroups");
    assert_contains(overview, "cgroup<td class=\"ok\">running");

    exporter =
        EXPORTER(.config = CGROUPS_ONLY(""),
                 .wrapper = ARGS(built_file("tests/deny"), "perf_event_open", TEXT("%d", EPERM)));
    assert_contains(page(exporter, "/"), "cgroup<td class=\"bad\">denied<td><small>engine");
}

TEST(bad_addresses_get_a_reason_and_stay_text) {
    static const struct {
        const char *path;
        long status;
        const char *text;
    } cases[] = {{"/workload", 400, "give its path"},
                 {"/workload?cgroup=%3Cb%3E%FF", 404, "no workload matches"},
                 {"/workload?q=a&at=%3Cb%3E%FF", 400, "&#60;b&#62;\ufffdff"},
                 {"/workload?q=a&format=json", 400, "format= takes snapshot"},
                 {"/?sort=size", 400, "sort= takes"},
                 {"/?order=up", 400, "order= takes"},
                 {"/?q=%22%3E%7B%7Bsort%7D%7D", 200, "value=\"&#34;&#62;{{sort}}\""},
                 {"/workload/stacks?sampler=cpu", 404, "no sampler 'cpu' has stacks"},
                 {"/assets/overview.html", 404, "not found"},
                 {"/assets/", 404, "not found"}};
    Exporter *exporter = EXPORTER(.config = "collectors: {cgroup: {enabled: false}}");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Reply reply = get(exporter, cases[i].path);
        assert_int_equal(reply.status, cases[i].status);
        assert_contains(reply.body, cases[i].text);
        if (!strstr(reply.headers, "text/html"))
            continue;
        assert_contains(reply.headers, "Content-Security-Policy: default-src 'none'; ");
        assert_contains(reply.headers, "Cache-Control: no-store");
    }
    assert_contains(page(exporter, "/"), "No cgroup is counted");

    // More than one reading answers.
    int crowd[10];
    kill(exporter->process->pid, SIGSTOP);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++) {
        crowd[i] = tcp_connect(exporter->port, false);
        tcp_send(crowd[i], TEXT("GET /?q=word%zu HTTP/1.1\r\nHost: x\r\n\r\n", i));
    }
    kill(exporter->process->pid, SIGCONT);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++)
        assert_contains(tcp_receive(crowd[i]), "200 OK");
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(rates_are_of_the_whole_window_whoever_looked_before),
        CASE(a_column_that_is_not_measured_is_left_out), CASE(top_down_and_steal_have_known_shares),
        CASE(the_overview_tells_a_limit_and_a_lock_from_sleep), CASE(stacks_stay_on_their_address),
        CASE(culprits_add_up_and_link_to_the_one_workload_of_their_name),
        CASE(a_sampler_of_one_process_does_not_displace_that_of_the_machine),
        CASE(processes_go_by_pid_and_have_shares_of_the_exact_counter),
        CASE(a_process_has_the_name_of_its_first_thread), CASE(what_is_not_measured_is_said),
        CASE(bad_addresses_get_a_reason_and_stay_text));
}
