// /why and the command `why`, as far as seconds can show. tests/drills has findings that last, and
// tests/unit/diagnosis.c the rules.
#include "support/containers.h"
#include "support/pages.h"
#include "support/scheduling.h"

#define CONFIG "collectors: {cpu: {enabled: false}}"

// Checks the schema, and prints a Python expression about `answer` and its first `workload`.
static const char *pick(const char *json, const char *expression) {
    const char *script =
        "import json, jsonschema, sys; answer = json.load(open(sys.argv[2], encoding='utf-8')); "
        "jsonschema.validate(answer, json.load(open(sys.argv[1]))); "
        "workload = (answer['workloads'] or [None])[0]; print(ascii(eval(sys.argv[3])), end='')";
    return process_output(ARGS("/usr/bin/python3", "-c", script,
                               source_file("docs/why.schema.json"),
                               scratch_file("answer.json", json), expression));
}

static Process *ask(Arguments words) {
    return process_run(exporter_command((Launch){
        .config = CONFIG, .flags = join_arguments(ARGS("why", "--duration=500ms"), words)}));
}

static void block(const char *cgroup, const char *way) {
    cgroup_create(cgroup);
    Process *blocker = process_start(ARGS(built_file("tests/blocker"), cgroup_directory(cgroup),
                                          way, "0", scratch_file("lock", "")));
    WAIT_UNTIL(strstr(process_out(blocker), "started") &&
               strstr(read_text(TEXT("/proc/%d/stat", blocker->pid)), ") S "));
}

TEST(the_command_tells_a_lock_from_sleep_and_has_no_past) {
    if (!HAVE_BPF)
        skip_because("this build has no BPF");
    cgroup_create("/stopped");
    block("/idle", "futex");
    block("/locked", "flock");
    const char *json = process_out(ask(ARGS("--format=json")));
    assert_string_equal(
        pick(json, "[(w['name'], w['findings'][0]['cause']) for w in answer['workloads']]"),
        "[('/locked', 'lock')]");
    assert_between(strtod(pick(json, "workload['findings'][0]['seconds_per_second']"), NULL), 0.5,
                   1.5);

    const char *text = process_out(ask(ARGS("IDL")));
    assert_contains(text,
                    "Not judged: Whether a function has grown or threads have moved takes a past");
    assert_lacks(text, "Nothing stands out");
    assert_lacks(text, "/locked");
    assert_lacks(text, "no threads");
    assert_contains(process_out(ask(ARGS("--no-collector.profile", "stopped"))),
                    "It has no threads.");
    Process *unknown = ask(ARGS("/lokced"));
    assert_int_equal(process_wait(unknown), 1);
    assert_contains(process_err(unknown), "the nearest is '/locked'");
    assert_contains(process_err(ask(ARGS("--format=table"))), "--format=table is for 'once'");
}

TEST(selectors_find_workloads_at_once_and_mistakes_get_a_reason) {
    static const struct {
        const char *query;
        long status;
        const char *text;
    } cases[] = {{"", 200, "0 with findings, 0 calm, 2 unknown"},
                 {"unit=db.service", 200, "\ndb.service  (/system.slice/db.service)\n"},
                 {"q=+DB++system", 200, "too early to tell"},
                 {"cgroup=/system.slice/web.service&format=text", 200, "\nweb.service"},
                 {"unit=bd.service", 404, "the nearest is 'db.service'"},
                 {"unit=db.service&q=web", 404, "no workload matches"},
                 {"unit=x&format=json", 404, "{\"error\": \"no workload matches"},
                 {"units=db.service", 400, "/why takes cgroup, namespace, pod"},
                 {"format=xml", 400, "format= takes text or json"},
                 {"at=yesterday", 400, "at= takes a time such as"},
                 {"at=2020-01-01T00:00:00Z", 400, "at= must lie between"}};
    Exporter *exporter = EXPORTER(.config = CONFIG);
    cgroup_create("/system.slice");
    cgroup_create("/system.slice/db.service");
    cgroup_create("/system.slice/web.service");
    WAIT_UNTIL(get(exporter, "/why?q=web").status == 200 &&
               get(exporter, "/why?q=db").status == 200);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Reply reply = get(exporter, TEXT("/why?%s", cases[i].query));
        assert_int_equal(reply.status, cases[i].status);
        assert_contains(reply.body, cases[i].text);
    }
    Reply reply = http_get(TEXT("%s/why?q=db", exporter->url), ARGS("Accept: application/json"));
    assert_contains(reply.headers, "Content-Type: application/json");
    assert_string_equal(pick(reply.body, "workload['state'], workload['labels']['unit']"),
                        "('unknown', 'db.service')");

    cgroup_remove("/system.slice/db.service");
    WAIT_UNTIL(strstr(get(exporter, "/why?q=db&format=json").body, "\"state\": \"ended\""));
    assert_contains(page(exporter, "/workload?unit=db.service"), "It ended at ");
}

TEST(names_stay_text) {
    cgroup_create("/a\033[2J\"\\<b>\xc2\x9b\xff");
    Exporter *exporter = EXPORTER(.config = CONFIG);
    const char *text = page(exporter, "/why?q=2J");
    assert_contains(text, "[2J\"\\<b>");
    assert_lacks(text, "\033");
    assert_lacks(text, "\xc2\x9b");
    assert_lacks(get(exporter, "/why?q=nothing").body, "\033");
    assert_string_equal(pick(page(exporter, "/why?q=2J&format=json"), "workload['name']"),
                        "'/a\\x1b[2J\"\\\\<b>\\x9b\\ufffdff'");
    assert_lacks(page(exporter, "/workload?q=2J"), "\\<b>");
}

TEST(cgroups_beyond_the_limit_are_counted_and_not_denied) {
    cgroups_create("/c", 5);
    Exporter *exporter = EXPORTER(.config = "collectors: {cgroup: {max_cgroups: 2}}");
    const char *remedy = "raise collectors.cgroup.max_cgroups";
    assert_contains(page(exporter, "/why"), TEXT("3 more aren't measured; %s", remedy));
    assert_contains(get(exporter, "/why?q=other").body, remedy);
    assert_contains(page(exporter, "/?q=other"), "3 more cgroups aren't measured");
}

TEST(being_measured_for_the_first_time_is_no_start) {
    cgroup_create("/old");
    Exporter *exporter =
        EXPORTER(.config = "collectors: {cgroup: {include: [/new]}}", .flags = RELOADABLE);
    cgroup_create("/new");
    WAIT_UNTIL(strstr(get(exporter, "/why?q=new").body, "It started at"));
    assert_int_equal(reload(exporter, "collectors: {cgroup: {include: [/*]}}").status, 200);
    WAIT_UNTIL(get(exporter, "/why?q=old").status == 200);
    assert_lacks(page(exporter, "/why?q=old"), "It started at");
}

// The totals start again at 0 under the new name.
TEST(a_name_that_comes_late_changes_no_rate) {
    const char *cgroup = TEXT("/docker/%s", container_id('a'));
    cgroup_create(cgroup);
    Exporter *exporter =
        EXPORTER(.config = CONFIG, .flags = ARGS("--path.rootfs", scratch_directory()));
    WORK(cgroup, ANY_CPU, "faults", "10000");
    page(exporter, "/");
    WORK(cgroup, ANY_CPU, "faults", "10000");
    scratch_file(TEXT("var/lib/docker/containers/%s/config.v2.json", container_id('a')),
                 "{\"Name\": \"/late\"}");
    WAIT_UNTIL(strstr(page(exporter, "/"), ">late</a>"));
    WORK(cgroup, ANY_CPU, "faults", "10000", "burn", "1");
    const char *overview = page(exporter, "/");
    assert_int_equal(count_occurrences(overview, "<td class=\"faults"), 1);
    double rate = strtod(after(after(overview, "<td class=\"faults"), "<meter value=\""), NULL);
    double seconds = strtod(after(overview, "over the last "), NULL);
    double rounding = seconds < 1 ? 0.05 : 0.5;
    assert_between(30000 / rate, 0.98 * (seconds - rounding), 1.02 * (seconds + rounding));
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(the_command_tells_a_lock_from_sleep_and_has_no_past),
                     CASE(selectors_find_workloads_at_once_and_mistakes_get_a_reason),
                     CASE(names_stay_text),
                     CASE(cgroups_beyond_the_limit_are_counted_and_not_denied),
                     CASE(being_measured_for_the_first_time_is_no_start),
                     CASE(a_name_that_comes_late_changes_no_rate));
}
