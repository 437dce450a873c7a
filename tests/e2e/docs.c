// The manual says what the program does.
#include <ctype.h>
#include <glob.h>

#include "base/file.h"
#include "support/containers.h"
#include "support/exporter.h"
#include "support/machine.h"

static bool has_name(NameList names, const char *name) {
    FOR_EACH (other, names)
        if (text_equal(*other, name))
            return true;
    return false;
}

static void assert_documented(const char *page, NameList documented, NameList real) {
    FOR_EACH (name, real)
        if (!has_name(documented, *name))
            FAIL_TEST("%s lacks %s", page, *name);
    FOR_EACH (name, documented)
        if (!has_name(real, *name))
            FAIL_TEST("%s lists %s, which the program lacks", page, *name);
}

// The words of a table's cell that are in backquotes.
static NameList quoted_in(char *cell) {
    NameList words = {0};
    for (const char *word; strsep(&cell, "`") && (word = strsep(&cell, "`"));)
        ARENA_APPEND(&test_arena, words, word);
    return words;
}

static const char *replace(const char *text, const char *old, const char *new) {
    const char *found = strstr(text, old);
    return found ? TEXT("%.*s%s%s", (int)(found - text), text, new, found + strlen(old)) : text;
}

// Those in the first column of the table, with x for each event and sampler.
static NameList documented_families(void) {
    static const char *const scopes[] = {"cpu", "cgroup", "uncore", "process"};
    NameList names = {0};
    char *rest = strstr(read_text(source_file("docs/metrics.md")), "\n| Family |");
    for (char *line; (line = strsep(&rest, "\n")) && line[0] != '#';) {
        strsep(&line, "|");
        NameList patterns = quoted_in(strsep(&line, "|"));
        FOR_EACH (name, patterns)
            for (size_t i = 0; i < ARRAY_SIZE(scopes); i++)
                ARENA_APPEND(&test_arena, names,
                             replace(replace(replace(*name, "<scope>", scopes[i]), "<event>", "x"),
                                     "<name>", "x"));
    }
    return names;
}

static void add_families(Exporter *exporter, NameList *names) {
    scrape(exporter);
    for (const char *text = scrape(exporter)->text; (text = strstr(text, "# TYPE "));) {
        text += strlen("# TYPE ");
        ARENA_APPEND(&test_arena, *names, TEXT("%.*s", (int)strcspn(text, " "), text));
    }
}

TEST(the_manual_lists_exactly_the_exported_families) {
    const char *container = TEXT("/docker/%s", container_id('a'));
    cgroup_create(container);
    // A finding takes a while to be confirmed.
    cgroup_create("/locked");
    process_start(ARGS(built_file("tests/blocker"), cgroup_directory("/locked"), "flock", "0",
                       scratch_file("lock", "")));
    Exporter *judging =
        EXPORTER(.config = "{presets: [], collectors: {scheduler: {enabled: true}}}");
    NameList exported = {0};
    for (int is_histogram = 0; is_histogram < 2; is_histogram++) {
        Exporter *exporter =
            EXPORTER(.config =
                         TEXT("{presets: [], raw: true, events: [{event: cs, name: x}], "
                              "samplers: [{name: x, event: page-faults, histogram: %d}, "
                              "{name: y, event: cs, since: page-faults, by: [comm], stacks: true, "
                              "process: b}], "
                              "collectors: {uncore: {enabled: false}, scheduler: {enabled: "
                              "true}, requests: {enabled: true}, process: {targets: [{name: a, "
                              "pid: %d}, {name: b, comm: "
                              "no-such-one}]}}}",
                              is_histogram, getpid()),
                     .flags = ARGS("--path.rootfs", scratch_directory()));
        WORK(container, ANY_CPU, "faults", "100");
        WORK(container, ANY_CPU, "sleeps", "2", "5000");
        add_families(exporter, &exported);
    }
    // What takes a PMU comes from a scripted one.
    Machine machine = machine_load("amd");
    add_families(EXPORTER(.config = "{presets: [], raw: true, collectors: {uncore: {presets: [], "
                                    "events: [{event: amd_l3/event=4/, name: x}]}}}",
                          .flags = machine.flags, .kernel = "thread=1 open=0 step=2000100\n"),
                 &exported);
    // A preset brings families of its events too, so only its own is taken.
    if (metric(scrape(EXPORTER(.config = "presets: [software]")), "perf_preset_info") == 1)
        ARENA_APPEND(&test_arena, exported, "perf_preset_info");
    if (metric(scrape(EXPORTER(.config = "events: ['no:such']")), "perf_event_tracepoint_missing") >
        0)
        ARENA_APPEND(&test_arena, exported, "perf_event_tracepoint_missing");
    // A runtime is known by its file's name.
    const char *ruby = TEXT("%s/ruby", scratch_directory());
    process_output(ARGS("cp", built_file("tests/workload"), ruby));
    Exporter *profiling =
        EXPORTER(.config = "{presets: [], collectors: {profile: {enabled: true}}}");
    Process *work = process_start(ARGS(ruby, cgroup_directory(container), "-1", "burn", "60000"));
    WAIT_UNTIL(metric(scrape(profiling), "perf_profile_runtime_errors_total{runtime='ruby'}") > 0);
    process_stop(work, SIGKILL);
    ARENA_APPEND(&test_arena, exported, "perf_profile_runtime_errors_total");
    WAIT_UNTIL(strstr(exporter_log(judging), "finding begins"));
    assert_near(metric(scrape(judging), "perf_cgroup_finding{cgroup='/locked',cause='lock'}"), 1,
                10);
    ARENA_APPEND(&test_arena, exported, "perf_cgroup_finding");
    assert_documented("docs/metrics.md", documented_families(), exported);
}

// Each as --flag, or as --flag=default.
static NameList documented_flags(void) {
    NameList flags = {0};
    char *rest = strstr(read_text(source_file("docs/configuration.md")), "\n| Flag |");
    for (char *line; (line = strsep(&rest, "\n")) && line[0] != '#';) {
        strsep(&line, "|");
        NameList names = quoted_in(strsep(&line, "|"));
        NameList defaults = quoted_in(strsep(&line, "|"));
        for (size_t i = 0; i < names.count; i++)
            if (text_after(names.items[i], "--"))
                ARENA_APPEND(&test_arena, flags,
                             i < defaults.count ? TEXT("%s=%s", names.items[i], defaults.items[i])
                                                : names.items[i]);
    }
    return flags;
}

// In the same form. A value in capitals, such as FILE, is no default.
static NameList flags_in_help(void) {
    NameList flags = {0};
    char *rest =
        strstr(process_output(ARGS(built_file("perf_event_exporter"), "--help")), "\nFlags:");
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (!text_after(line, "  -"))
            continue;
        for (char *word; (word = strsep(&line, ", "));) {
            char *equals = strchr(word, '=');
            if (equals && isupper((unsigned char)equals[1]))
                *equals = '\0';
            if (text_after(word, "--"))
                ARENA_APPEND(&test_arena, flags, word);
        }
    }
    return flags;
}

TEST(the_manual_lists_exactly_the_flags_and_their_defaults) {
    NameList flags = flags_in_help();
    REQUIRE(has_name(flags, "--web.listen-address=:9465") && has_name(flags, "--config.file"));
    assert_documented("docs/configuration.md", documented_flags(), flags);
}

TEST(the_configs_in_the_manual_load) {
    glob_t pages;
    REQUIRE(glob(source_file("docs/*.md"), 0, NULL, &pages) == 0);
    int count = 0;
    for (size_t i = 0; i < pages.gl_pathc; i++) {
        for (const char *text = read_text(pages.gl_pathv[i]); (text = strstr(text, "```yaml\n"));
             count++) {
            text += strlen("```yaml\n");
            if (!text_after(text, "# web.yml"))
                process_output(exporter_command(
                    (Launch){.config = TEXT("%.*s", (int)(strstr(text, "```") - text), text),
                             .flags = ARGS("check-config")}));
        }
    }
    globfree(&pages);
    assert_between(count, 5, INFINITY);
}

typedef struct {
    size_t at_first;
    size_t at_most;
} SeriesCost;

static SeriesCost documented_cost(const char *source) {
    const char *row_start = TEXT("\n| %s | ", source);
    const char *row = strstr(read_text(source_file("docs/series.md")), row_start);
    REQUIRE(row);
    char *rest = NULL;
    size_t at_first = strtoul(row + strlen(row_start), &rest, 10);
    return (SeriesCost){.at_first = at_first, .at_most = strtoul(rest + strlen(" | "), NULL, 10)};
}

static size_t container_series(Launch launch) {
    return count_occurrences(scrape(exporter_start(launch))->text, "{cgroup=\"/docker/");
}

// `more` are further collectors, in YAML's flow style.
static size_t container_series_under_limit(size_t max_series, const char *more) {
    return container_series((Launch){
        .config = TEXT("{presets: [software], collectors: {cgroup: {max_series: %zu}, %s}}",
                       max_series, more),
        .flags = ARGS("--path.rootfs", scratch_directory())});
}

// A container is admitted only if there is room for the most series that it can get.
TEST(a_container_has_as_many_series_as_the_manual_says) {
    cgroup_create(TEXT("/docker/%s", container_id('a')));
    SeriesCost cgroup = documented_cost("`cgroup` collector");
    assert_int_equal(container_series_under_limit(cgroup.at_most, ""), cgroup.at_first);
    assert_int_equal(container_series_under_limit(cgroup.at_most - 1, ""), 0);

    SeriesCost scheduler = documented_cost("`scheduler` collector");
    size_t at_most = cgroup.at_most + scheduler.at_most;
    assert_int_equal(container_series_under_limit(at_most, "scheduler: {enabled: true}"),
                     cgroup.at_first + scheduler.at_first);
    assert_int_equal(container_series_under_limit(at_most - 1, "scheduler: {enabled: true}"), 0);
    SeriesCost requests = documented_cost("`requests` collector");
    at_most = cgroup.at_most + requests.at_most;
    assert_int_equal(container_series_under_limit(at_most, "requests: {enabled: true}"),
                     cgroup.at_first + requests.at_first);
    assert_int_equal(container_series_under_limit(at_most - 1, "requests: {enabled: true}"), 0);

    Launch timed = {.config = "{presets: [software], samplers: [{name: x, since: page-faults, "
                              "event: cs, histogram: true}]}",
                    .flags = ARGS("--path.rootfs", scratch_directory())};
    assert_int_equal(container_series(timed),
                     cgroup.at_first +
                         documented_cost("a sampler of times, as a histogram").at_first);

    Launch with_pmu = {.config = "collectors: {cgroup: {engine: events}}",
                       .flags = join_arguments(machine_load("x86").flags, timed.flags),
                       .kernel = "count=1000 enabled=1000000000 running=1000000000\n"};
    machine_set_cpu("AuthenticAMD-25-11-1", false);
    machine_set("proc/self/mounts", read_text("/proc/self/mounts"));
    assert_int_equal(container_series(with_pmu),
                     cgroup.at_first + documented_cost("presets `ipc` and `cache`").at_first);
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(the_manual_lists_exactly_the_exported_families),
                     CASE(the_manual_lists_exactly_the_flags_and_their_defaults),
                     CASE(the_configs_in_the_manual_load),
                     CASE(a_container_has_as_many_series_as_the_manual_says));
}
