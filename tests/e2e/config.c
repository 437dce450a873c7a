// The command line and the config file, through check-config.
#include <glob.h>

#include "support/exporter.h"

#define PROGRAM built_file("perf_event_exporter")

static const char *canonical(const char *yaml) {
    return process_output(ARGS(PROGRAM, "check-config", scratch_file("c.yml", yaml)));
}

static void assert_refused(Arguments arguments, Arguments parts) {
    const Process *process = process_run(join_arguments(ARGS(PROGRAM), arguments));
    for (; *parts; parts++)
        assert_contains(process_err(process), *parts);
    assert_int_equal(process->status, 2);
    assert_string_equal(process_out(process), "");
}

#define REFUSED(yaml, ...)                                                                         \
    assert_refused(ARGS("check-config", scratch_file("c.yml", yaml)), ARGS(__VA_ARGS__))

TEST(an_empty_file_means_the_defaults) {
    const char *defaults = canonical("");
    assert_contains(defaults, "presets: [ipc, cache, software]\n");
    assert_contains(defaults, "    include: [workloads]\n");
    assert_contains(
        defaults,
        "    linger: 5m\n    warm_up: 1m5s\n    max_cgroups: 4096\n    max_series: 200000\n");
    assert_string_equal(canonical("---\n# nothing\ncollectors:\n  cpu:\n"), defaults);
}

TEST(the_file_may_be_a_pipe) {
    const char *script = "echo 'raw: true' | \"$0\" check-config --config.file=/dev/stdin";
    assert_string_equal(process_output(ARGS("sh", "-c", script, PROGRAM)), canonical("raw: true"));
}

TEST(yaml_as_people_type_it) {
    static const char *const same[][2] = {
        {"events:\n- {cycles,instructions}\n", "events: [[cycles, instructions]]"},
        {"events: {cycles,instructions}", "events: [[cycles, instructions]]"},
        {"events: '{cycles,branches}:u'", "events: [['cycles:u', 'branches:u']]"},
        {"events: cycles,instructions", "events: [cycles, instructions]"},
        {"presets: ipc, tlb", "presets: [ipc, tlb]"},
        {"samplers: [&a {name: a, event: cs, period: 5}, {<<: *a, name: b}]",
         "samplers: [{name: a, event: cs, period: 5}, {name: b, event: cs, period: 5}]"},
        {"events: [cpu/event=0x3c,umask=0/]", "events: ['cpu/event=0x3c,umask=0/']"},
        {"collectors: {cpu: {cpus: 0}}", "collectors: {cpu: {cpus: '0-0'}}"},
        {"collectors: {cpu: {cpus: [0, 1, 5]}}", "collectors: {cpu: {cpus: '0-1,5'}}"},
        {"collectors: {cpu: {enabled: yes}}\nraw: On", "raw: true"},
        {"collectors: {cgroup: {linger: 90s}}", "collectors: {cgroup: {linger: 1m30s}}"},
        {"\xef\xbb\xbfraw: true\r\nevents:\r\n  - cs\r\n", "{raw: true, events: [cs]}"},
        {"events: &e [cs]\ncollectors: {cpu: {events: *e}}",
         "{events: [cs], collectors: {cpu: {events: [cs]}}}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
        assert_string_equal(canonical(same[i][0]), canonical(same[i][1]));
        assert_string_not_equal(canonical(same[i][0]), canonical(""));
    }
}

TEST(the_examples_load_and_their_canonical_form_is_stable) {
    glob_t examples;
    REQUIRE(glob(source_file("config/examples/*.yml"), 0, NULL, &examples) == 0);
    for (size_t i = 0; i < examples.gl_pathc; i++) {
        const char *printed = canonical(read_text(examples.gl_pathv[i]));
        assert_string_equal(canonical(printed), printed);
    }
    globfree(&examples);
}

TEST(mistakes_get_a_place_and_the_nearest_name) {
    REFUSED("events:\n  - instrucions\n", "c.yml:2:5: ", "did you mean 'instructions'");
    REFUSED("events:\n  - [abcd, cycles]\n", "c.yml:2:6: unknown event 'abcd'. See ");
    REFUSED("collectors:\n  cgroup:\n    lingre: 1m\n", "c.yml:3:5: ", "did you mean 'linger'");
    REFUSED("presets: [softwear]", "c.yml:1:11: ", "did you mean 'software'");
    REFUSED("collectors: {cgroup: {engine: evnets}}", "c.yml:1:31: ", "did you mean 'events'");
    REFUSED("collectors: {cgroup: {include: [workload]}}", "did you mean 'workloads'");
    REFUSED("collectors: {cgroup: {exclude: [POD]}}", "did you mean 'container=POD'");
    REFUSED("collectors: {cgroup: {exclude: [image=pause]}}", "write one LABEL=GLOB");
    REFUSED("collectors: {cgroup: {exclude: [pod=~web.*]}}", "write one LABEL=GLOB");
    REFUSED("collectors: {cgroup: {exclude: [batch/*]}}", "did you mean '/batch/*'");
    REFUSED("collectors: {cpu: {enabled: false, events: [cyles]}}", "did you mean 'cycles'");
}

TEST(bad_values_name_the_cause) {
    REFUSED("raw: maybe", "c.yml:1:6: ", "true or false");
    REFUSED("raw: true\nraw: false", "c.yml:2:1: ", "twice");
    REFUSED("raw:true", "space after the colon");
    REFUSED("raw:\u00a0true", "Line 1 has a no-break space");
    REFUSED("```yaml\nraw: true\n```", "Line 1 has a Markdown fence");
    REFUSED("collectors:\n\tcpu: {}", "c.yml:2:1: ", "not tabs");
    REFUSED("raw: true\n---\nraw: false", "second YAML document");
    REFUSED("# caf\xe9\nraw: true", "c.yml:1:", "UTF-8");
    REFUSED("collectors: {cgroup: {linger: 300}}", "with a unit");
    REFUSED("collectors: {cgroup: {max_cgroups: -1}}", "whole number");
    REFUSED("collectors: {cpu: {cpus: 3-1}}", "0-3,8");
    REFUSED("events: [[cs, [faults]]]", "can't hold a group");
    REFUSED("events: &a [*a]", "can't hold a group");
    REFUSED("events: [{name: x}]", "needs either 'event'");
    REFUSED("events: ['cycles:z']", "modifier");
    REFUSED("events: [{event: cs, name: a-b}]", "letters, digits and _");
}

TEST(an_empty_value_is_an_error) {
    static const char *const places[][3] = {
        // What comes before the key, the keys, and what comes after the value.
        {"samplers: [{name: a, event: cs, ", "process since since_filter filter key task by", "}]"},
        {"events: [{event: cs, ", "process filter when", "}]"},
        {"events: [{event: cs, when: {", "vendor model", "}}]"},
        {"collectors: {cgroup: {", "include exclude presets events", "}}"},
        {"collectors: {cpu: {", "cpus enabled", "}}"},
        {"collectors: {process: {targets: [{name: a, pid: 1, ", "comm cmdline", "}]}}"},
        {"{", "presets exclude_cpus", "}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        for (char *keys = (char *)TEXT("%s", places[i][1]), *key; (key = strsep(&keys, " "));)
            REFUSED(TEXT("%s%s: %s", places[i][0], key, places[i][2]), TEXT("'%s' is empty", key));
    REFUSED("samplers:\n- name: a\n  process:\n  event: cs\n", "c.yml:3:3: 'process' is empty");
    REFUSED("samplers: [{name: a, event: cs, process: null}]", "'process' is empty");
    REFUSED("samplers: [{name: a, event: cs, by: ''}]", "'by' is empty");
    REFUSED("collectors:\n  cgroup:\n    exclude:\n    -\n", "c.yml:4:", "an empty item");
    assert_string_equal(canonical("events:\nsamplers:\ncollectors:\n  process:\n    targets:\n"),
                        canonical(""));
}

TEST(clashing_families_name_both_entries) {
    REFUSED("events:\n- {event: cs, name: x}\n- {event: faults, name: x}", "c.yml:3:11", "'faults'",
            "'cs' from ", "c.yml:2:11");
    REFUSED("events: [{event: cs, name: cycles_total}]", "clashes with 'cycles'");
    REFUSED("events: [{event: cs, name: cycles_created}]", "clashes with 'cycles'");
    REFUSED("events: [{event: cs, name: cycles_raw}]", "clashes with 'cycles'");
    REFUSED("events: [{event: cpu-clock, name: time_enabled}]", "built-in");
    REFUSED("events: [{event: task-clock, name: blocked}]",
            "c.yml:1:18: ", "built-in 'blocked_seconds'; give it another 'name'");
    REFUSED("events: [{event: task-clock, name: runqueue_delay}]",
            "built-in 'runqueue_delay_seconds'");
    REFUSED("events: [{group: ipc, events: [branches]}]", "same name as the preset");
}

TEST(bad_usage_exits_with_2) {
    assert_refused(ARGS("--web.listen-adress=:1"), ARGS("did you mean --web.listen-address"));
    assert_refused(ARGS("onse"), ARGS("did you mean 'once'"));
    assert_refused(ARGS("once", "--duration"), ARGS("needs a value"));
    assert_refused(ARGS("once", "--duration=5"), ARGS("with a unit"));
    assert_refused(ARGS("once", "-e", "{cs,faults"), ARGS("--event: bad group"));
    assert_refused(ARGS("once", "--log.level=loud"), ARGS("debug, info, warn or error"));
    assert_refused(ARGS("once", "--web.listen-address=9465"), ARGS("write :9465"));
    assert_refused(ARGS("check-config"), ARGS("FILE"));
    assert_refused(ARGS("check-config", "/no/such.yml"), ARGS("/no/such.yml", "No such file"));
}

TEST(help_and_version) {
    assert_contains(process_output(ARGS(PROGRAM, "--help")), "--web.listen-address=:9465");
    assert_string_equal(process_output(ARGS(PROGRAM, "--version")),
                        "perf_event_exporter " EXPORTER_VERSION "\n");
}

#define SAMPLER(settings) "samplers: [{name: a, " settings "}]"
#define PAIR "event: cs, since: page-faults, "

static void assert_warning(const char *yaml, const char *warning) {
    const Process *process =
        process_run(ARGS(PROGRAM, "check-config", scratch_file("c.yml", yaml)));
    assert_int_equal(process->status, 0);
    if (warning)
        assert_contains(process_err(process), warning);
    else
        assert_string_equal(process_err(process), "");
}

TEST(samplers_that_can_hardly_be_meant_get_a_warning) {
    assert_warning(SAMPLER("event: cs, histogram: true, unit: ns"), "begins it with 'since'");
    assert_warning(SAMPLER("event: cs, unit: bytes"), "c.yml:1:19: the sampler a: each hit of cs");
    assert_warning(SAMPLER("event: cs/period=10/, period: 5"), "the term period=10 is ignored");
    assert_warning(SAMPLER("event: cpu-clock/period=10/"), "the term period=10 is ignored");
    assert_warning(SAMPLER("event: cs/freq=10/"), NULL);
    assert_warning(SAMPLER(PAIR "histogram: true, buckets: [1s, 1h]"), NULL);
    assert_warning(SAMPLER(PAIR "histogram: true, buckets: [0.5, 1]"), NULL);
}

TEST(buckets_with_units) {
    assert_contains(
        canonical(SAMPLER(PAIR "histogram: true, buckets: [0, 100\u00b5s, 0.5 ms, 1.5s, 1m]")),
        "buckets: [0s, 100us, 500us, 1s500ms, 1m]");
    assert_contains(canonical(SAMPLER("event: cs, unit: bytes, histogram: true, "
                                      "buckets: [512B, 4KiB, 1 MB]")),
                    "buckets: [512B, 4096B, 1000000B]");
    REFUSED(SAMPLER(PAIR "histogram: true, buckets: [1, 10ms]"), "give each a unit");
    REFUSED(SAMPLER(PAIR "histogram: true, buckets: [1, 10]"), "whole numbers", "10ms, 1s]");
    REFUSED(SAMPLER("event: cpu-clock, histogram: true, buckets: [1, 3600]"), "whole numbers");
    REFUSED(SAMPLER(PAIR "histogram: true, buckets: [1s, 10ms]"), "rise");
    REFUSED(SAMPLER(PAIR "histogram: true, buckets: [1parsec]"), "such as 10ms");
    REFUSED(SAMPLER(PAIR "histogram: true, buckets: [4KiB]"), "in bytes, and the weight is not");
    REFUSED(SAMPLER("event: cs, histogram: true, buckets: [1ms]"), "with 'since'");
}

TEST(mistakes_in_samplers) {
    REFUSED(SAMPLER(PAIR "period: 10"), "'since' takes every hit");
    REFUSED(SAMPLER(PAIR "unit: bytes"), "the weight is the time; drop 'unit'");
    REFUSED(SAMPLER(PAIR "key: [dev]"), "is no tracepoint");
    REFUSED(SAMPLER("event: cs, since: cs"), "are the same");
    REFUSED(SAMPLER("event: cs, since: cpu-clock"), "'cpu-clock' is none");
    REFUSED(SAMPLER("event: cs, key: [dev]"), "name the first with 'since'");
    REFUSED(SAMPLER("event: 'a:b', since: 'a:c', filter: 'x > 1', since_filter: 'y > 1'"),
            "two different filters");
    REFUSED(SAMPLER("event: cs, process: db"), "add it to collectors.process.targets");
    REFUSED(SAMPLER("event: cs, unsafe: true"), "'unsafe' is for a uretprobe");
    REFUSED("samplers: [{event: cs}]", "needs a 'name'");
    REFUSED("samplers: [{name: a, event: cs, by: [cgrup]}]", "did you mean 'cgroup'");
    REFUSED("samplers: [{name: a, event: cs, by: [field_x]}]", "is no tracepoint");
    REFUSED("samplers: [{name: a, event: cs, period: 1, frequency: 1}]", "either");
    REFUSED("samplers: [{name: a, event: cpu-clock, period: 99}]", "nanoseconds");
    REFUSED("samplers: [{name: a, event: cs, histogram: true, buckets: [2, 1]}]", "rise");
    REFUSED("samplers: [{name: a, event: cs, histogram: true}, {name: a_count, event: cs}]",
            "'a_count' clashes with 'a'");
}

static const char *repeated(const char *text, int count) {
    CLEANUP(buffer_free) Buffer all = {0};
    while (count-- > 0)
        buffer_add_text(&all, text);
    return TEXT("%s", buffer_string(&all));
}

TEST(files_past_the_limits_are_refused) {
    REFUSED(repeated("# a comment line\n", 70000), "limit of 1 MiB");
    REFUSED(TEXT("events: %s", repeated("[", 500000)), "c.yml:1:40: more than 32 levels");
    REFUSED(TEXT("presets: [%s]", repeated("&a ipc,", 1001)), "more than 1000 anchors");
    REFUSED("&a {<<: *a}", "more than 32 mappings");
    REFUSED("events: [{event: cs, when: {model: '((a{999}){999}){999}'}}]", "simplify it");
    canonical("events: [{event: cs, when: {model: '([0-9a-f]{4}-){3}[0-9a-f]{64}( .+)+'}}]");
    REFUSED(TEXT("events: [&g [%s], %s]", repeated("cs,", 400), repeated("*g,", 400)),
            "once aliases are expanded");
    REFUSED(TEXT("presets: [&w %0100000d, %s]", 0, repeated("*w,", 50)),
            "once aliases are expanded");
}

// libpfm4 sets itself up at its first name, which here is after the system call filter is in place.
TEST(a_reload_may_bring_the_first_vendor_name) {
    if (!HAVE_LIBPFM)
        skip_because("this build has no libpfm4");
    if (!IS_X86)
        skip_because("libpfm4 has x86 tables only on x86");
    Exporter *exporter = EXPORTER(.config = "presets: [software]", .flags = RELOADABLE,
                                  .wrapper = ARGS("env", "LIBPFM_FORCE_PMU=icx"));
    // The two are taken for one event only if both resolve, and to the same code.
    Reply reply = reload(exporter, "events: [{event: 'MEM_LOAD_RETIRED:L3_MISS', name: x},"
                                   "         {event: r20d1, name: x}]");
    assert_int_equal(reply.status, 200);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(an_empty_file_means_the_defaults), CASE(the_file_may_be_a_pipe),
        CASE(yaml_as_people_type_it), CASE(the_examples_load_and_their_canonical_form_is_stable),
        CASE(mistakes_get_a_place_and_the_nearest_name), CASE(bad_values_name_the_cause),
        CASE(an_empty_value_is_an_error), CASE(clashing_families_name_both_entries),
        CASE(bad_usage_exits_with_2), CASE(help_and_version), CASE(mistakes_in_samplers),
        CASE(buckets_with_units), CASE(samplers_that_can_hardly_be_meant_get_a_warning),
        CASE(files_past_the_limits_are_refused), CASE(a_reload_may_bring_the_first_vendor_name));
}
