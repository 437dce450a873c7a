// What the releases offered keeps working: its commands, flags, routes, configs and families.
// Anything may be added. See tests/release/README.md before changing what is expected here.
#include <glob.h>

#include "support/containers.h"
#include "support/credentials.h"
#include "support/exporter.h"
#include "support/machine.h"
#include "support/probing.h"

#define PROGRAM built_file("perf_event_exporter")

static const char *released(const char *name) {
    return source_file(TEXT("tests/release/%s", name));
}

static const char *output_of(Arguments flags) {
    return process_output(exporter_command((Launch){.flags = flags}));
}

TEST(the_commands_work) {
    assert_contains(output_of(ARGS("once", "--duration=1ms")), "\nperf_cpu_page_faults_total{");
    assert_contains(output_of(ARGS("check-config", scratch_file("a.yml", "raw: true"))),
                    "raw: true");
    assert_contains(output_of(ARGS("list")), "page-faults");
    assert_contains(output_of(ARGS("list", "sched:sched_sw*")), "sched:sched_switch");
    assert_contains(output_of(ARGS("explain", "cs", "faults")), " type=1 config=0x2 ");
    assert_contains(output_of(ARGS("doctor", "-e", "cs")), "cgroup");
    assert_contains(output_of(ARGS("--version")), "perf_event_exporter");
    assert_contains(output_of(ARGS("--help")), "Usage:");
    assert_contains(output_of(ARGS("-h")), "Usage:");
    assert_int_equal(process_run(ARGS(PROGRAM, "explain", "nosuch/event=1/"))->status, 1);
    assert_int_equal(process_run(ARGS(PROGRAM, "--no-such-flag"))->status, 2);
}

TEST(once_measures_a_command) {
    assert_contains(output_of(ARGS("once", "--format=prometheus", "--", "true")),
                    "\nperf_process_page_faults_total{process=\"true\"}");
    assert_contains(output_of(ARGS("once", "--format=table", "--", "true")), "seconds elapsed");
    assert_contains(output_of(ARGS("once", "--repeat=2", "--", "true")), "mean of 2 runs");
    assert_int_equal(process_run(ARGS(PROGRAM, "once", "--", "sh", "-c", "exit 7"))->status, 7);
    assert_int_equal(process_run(ARGS(PROGRAM, "once", "--", "/no/such/command"))->status, 127);
}

TEST(ready_asks_a_running_exporter) {
    const char *flag = TEXT("--ready.socket=release-%d", getpid());
    assert_int_equal(process_run(ARGS(PROGRAM, "ready", flag))->status, 1);
    EXPORTER(.flags = ARGS(flag));
    assert_int_equal(process_run(ARGS(PROGRAM, "ready", flag))->status, 0);
}

TEST(a_flag_turns_each_collector_on_or_off) {
    static const char *const names[] = {"cgroup",  "cpu",       "process", "profile",
                                        "sampler", "scheduler", "uncore"};
    const char *empty = scratch_file("a.yml", "");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        assert_contains(output_of(ARGS("check-config", empty, TEXT("--collector.%s", names[i]))),
                        TEXT("  %s:\n    enabled: true\n", names[i]));
        assert_contains(output_of(ARGS("check-config", empty, TEXT("--no-collector.%s", names[i]))),
                        TEXT("  %s:\n    enabled: false\n", names[i]));
    }
}

TEST(the_flags_for_events_and_logs_work) {
    const char *text = output_of(ARGS("once", "--duration", "0", "-e", "cs", "--event=faults",
                                      "--config.file", scratch_file("a.yml", "raw: true")));
    assert_contains(text, "\nperf_cpu_context_switches_raw_total{");
    assert_contains(text, "\nperf_cpu_page_faults_raw_total{");

    static const char *const levels[] = {"debug", "info", "warn", "error"};
    for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
        output_of(ARGS("explain", "cs", "--log.level", levels[i]));
    assert_contains(exporter_log(EXPORTER(.flags = ARGS("--log.format=logfmt"))), "level=info");
    assert_contains(exporter_log(EXPORTER(.flags = ARGS("--log.format=json"))),
                    "\"level\":\"info\"");
}

// The tests of the families use the other --path flags.
TEST(the_flag_for_tracefs_works) {
    scratch_file("events/made/up/id", "77\n");
    assert_contains(output_of(ARGS("explain", "made:up", "--path.tracefs", scratch_directory())),
                    " type=2 config=0x4d ");
}

TEST(the_flag_for_event_tables_works) {
    scratch_file("tables/own.json", "[{\"EventName\": \"MADE.UP\", \"EventCode\": \"0x4d\"}]");
    Arguments flags =
        ARGS("explain", "made.up", "--path.event-tables", TEXT("%s/tables", scratch_directory()));
    assert_contains(output_of(join_arguments(flags, machine_load("intel-server").flags)),
                    " config=0x4d ");
}

TEST(the_flags_for_the_web_work) {
    int port = free_port();
    Exporter *exporter = EXPORTER(.web = "http_server_config: {headers: {X-Frame-Options: deny}}",
                                  .flags = ARGS(TEXT("--web.listen-address=127.0.0.1:%d", port),
                                                "--web.telemetry-path=/other"));
    Reply reply = http_get(TEXT("http://127.0.0.1:%d/other", port), NULL);
    assert_contains(reply.body, "\nperf_event_exporter_build_info{");
    assert_contains(reply.headers, "X-Frame-Options: deny");
    assert_int_equal(reload(exporter, "").status, 403);
    output_of(ARGS("check-config", scratch_file("a.yml", ""), "--web.systemd-socket"));
}

static Reply request(const Exporter *exporter, const char *method, const char *path) {
    CURL *client = http_client();
    curl_easy_setopt(client, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(client, CURLOPT_NOBODY, (long)text_equal(method, "HEAD"));
    return http_request(client, TEXT("%s%s", exporter->url, path), NULL);
}

TEST(the_routes_answer) {
    static const char *const routes[][2] = {
        {"GET", "/"},          {"HEAD", "/"},        {"GET", "/metrics"},   {"HEAD", "/metrics"},
        {"GET", "/-/ready"},   {"HEAD", "/-/ready"}, {"GET", "/-/healthy"}, {"HEAD", "/-/healthy"},
        {"POST", "/-/reload"}, {"PUT", "/-/reload"}};
    Exporter *exporter = EXPORTER(.config = "", .flags = RELOADABLE);
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
        if (request(exporter, routes[i][0], routes[i][1]).status != 200)
            FAIL_TEST("%s %s doesn't answer 200", routes[i][0], routes[i][1]);
    assert_int_equal(request(exporter, "GET", "/-/reload").status, 405);

    const char *url = TEXT("%s/metrics", exporter->url);
    assert_contains(http_get(url, NULL).headers, "text/plain; version=0.0.4");
    assert_contains(http_get(url, ARGS("Accept: application/openmetrics-text")).headers,
                    "application/openmetrics-text; version=1.0.0");
    assert_contains(http_get(url, ARGS("Accept: application/vnd.google.protobuf;proto=io."
                                       "prometheus.client.MetricFamily;encoding=delimited"))
                        .headers,
                    "application/vnd.google.protobuf");
    assert_contains(http_get(url, ARGS("Accept-Encoding: gzip")).headers, "Content-Encoding: gzip");
}

TEST(the_routes_of_pages_and_profiles_answer) {
    const char *address = TEXT("127.0.0.1:%d", free_port());
    cgroup_create("/system.slice/a.service");
    Exporter *exporter =
        EXPORTER(.config = "samplers: [{name: f, event: faults, stacks: true, process: t}]\n"
                           "collectors: {process: {targets: [{name: t, comm: no-such-one}]}}",
                 .flags = ARGS("--collector.profile", "--web.pprof-address", address));
    scrape(exporter);
    static const char *const paths[] = {
        "/?sort=waiting&q=a",
        "/workload?cgroup=/system.slice/a.service",
        "/debug/pprof/profile?seconds=1",
        "/debug/pprof/cpu?last=5m&cgroup=/system.slice",
        "/debug/pprof/f?last=5m&format=folded&unit=a.service",
        "/debug/pprof/f?last=5m&namespace=a&pod=b&container=c&slurm_job=1"};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        if (http_get(TEXT("http://%s%s", address, paths[i]), NULL).status != 200)
            FAIL_TEST("%s doesn't answer 200", paths[i]);
    assert_contains(http_get(TEXT("http://%s/-/targets", address), NULL).body, "\"service_name\"");
    assert_int_equal(request(exporter, "GET", "/debug/pprof/profile?last=5m").status, 404);
}

TEST(a_scrape_picks_collectors_by_name) {
    static const char *const names[] = {"cgroup",  "cpu",       "process",
                                        "sampler", "scheduler", "uncore"};
    Exporter *exporter = EXPORTER(.config = read_text(released("every-key.yml")));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *line = TEXT("scrape_collector_success{collector=\"%s\"}", names[i]);
        assert_contains(request(exporter, "GET", TEXT("/metrics?collect[]=%s", names[i])).body,
                        line);
        Reply others = request(exporter, "GET", TEXT("/metrics?exclude[]=%s", names[i]));
        assert_int_equal(others.status, 200);
        assert_null(strstr(others.body, line));
    }
}

TEST(the_configs_load) {
    glob_t examples;
    REQUIRE(glob(released("examples/*.yml"), 0, NULL, &examples) == 0);
    assert_int_equal(examples.gl_pathc, 16);
    for (size_t i = 0; i < examples.gl_pathc; i++)
        output_of(ARGS("check-config", examples.gl_pathv[i]));
    globfree(&examples);

    // The choices that every-key.yml leaves out.
    static const char *const choices[] = {"collectors: {cpu: {read: auto, cpus: all}}",
                                          "collectors: {cpu: {read: rdpmc, cpus: '0-6:2'}}",
                                          "collectors: {cgroup: {engine: auto}}",
                                          "collectors: {cgroup: {engine: bpf}}",
                                          "exclude_cpus: 4-7",
                                          "events: ['kprobe:vfs_read', 'kretprobe:vfs_read']"};
    for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
        output_of(ARGS("check-config", scratch_file("a.yml", choices[i])));
}

// In YAML's single quotes it takes two line breaks to make one.
static const char *inline_pem(const char *name, const char *suffix) {
    const char *quoted = "";
    char *rest = (char *)read_text(scratch_path(name, suffix));
    for (const char *line; (line = strsep(&rest, "\n")) && line[0];)
        quoted = TEXT("%s%s\n\n ", quoted, line);
    return TEXT("'%s'", quoted);
}

TEST(the_web_configs_load) {
    make_certificate("ca", NULL, "ec", NULL);
    make_certificate("server", "ca", "ec", "subjectAltName=IP:127.0.0.1");
    const char *configs[] = {
        read_text(released("every-web-key.yml")),
        TEXT("tls_server_config: {cert: %s, key: %s, client_ca: %s, client_auth_type: "
             "VerifyClientCertIfGiven}",
             inline_pem("server", ".crt"), inline_pem("server", ".key"), inline_pem("ca", ".crt"))};
    for (size_t i = 0; i < ARRAY_SIZE(configs); i++)
        process_output(exporter_command(
            (Launch){.config = "", .web = configs[i], .flags = ARGS("check-config")}));
}

// `labels` are names, with spaces between them.
static bool has_labels(const char *key, const char *labels) {
    char *rest = (char *)TEXT("%s", labels);
    for (const char *label; (label = strsep(&rest, " ")) && label[0];)
        if (!strstr(key, TEXT("{%s=\"", label)) && !strstr(key, TEXT("\",%s=\"", label)))
            return false;
    return true;
}

static bool has_series(const Exposition *exposition, const char *name, const char *labels) {
    FOR_EACH (series, exposition->series) {
        const char *rest = text_after(series->key, name);
        if (rest && (rest[0] == '{' || !rest[0]) && has_labels(rest, labels))
            return true;
    }
    return false;
}

// The exporter's own cost shows from the second scrape on.
static void assert_families(Exporter *exporter, const char *list) {
    scrape(exporter);
    const Exposition *exposition = scrape(exporter);
    char *rest = (char *)read_text(released(TEXT("families/%s.txt", list)));
    REQUIRE(rest[0]);
    for (char *line; (line = strsep(&rest, "\n")) && line[0];) {
        const char *name = strsep(&line, " ");
        const char *type = strsep(&line, " ");
        const char *labels = line ?: "";
        if (!strstr(exposition->text, TEXT("# TYPE %s %s\n", name, type)))
            FAIL_TEST("%s is gone, or is no %s", name, type);
        const char *series = text_equal(type, "histogram") ? TEXT("%s_bucket", name) : name;
        if (!has_series(exposition, series, labels))
            FAIL_TEST("no series of %s has the labels: %s", name, labels);
    }
}

TEST(the_families_without_a_config) {
    cgroup_create("/a");
    assert_families(EXPORTER(0), "defaults");
}

TEST(the_families_of_every_key) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = read_text(released("every-key.yml")));
    WORK("/a", 0, "writes", "10", "100", "burn", "50");
    WORK("/a", 0, "sleeps", "2", "5000");
    assert_families(exporter, "every-key");
}

TEST(the_families_of_named_workloads) {
    const char *container = TEXT("/kubepods/burstable/pod" POD_UID "/%s", container_id('a'));
    scratch_file("var/log/containers/.keep", "");
    REQUIRE(symlink("/var/log/pods/shop_web-0_" POD_UID "/app/0.log",
                    TEXT("%s/var/log/containers/web-0_shop_app-%s.log", scratch_directory(),
                         container_id('a'))) == 0);
    cgroup_create(container);
    cgroup_create("/system.slice/sshd.service");
    cgroup_create("/system.slice/slurmstepd.scope/job_42");
    cgroup_create(TEXT("/system.slice/docker-%s.scope", container_id('b')));
    scratch_file(TEXT("var/lib/docker/containers/%s/config.v2.json", container_id('b')),
                 "{\"Name\": \"/redis\"}");
    Exporter *exporter =
        EXPORTER(.config = "{presets: [], events: [cs], samplers: [{name: f, event: "
                           "faults}], collectors: {scheduler: {enabled: true}}}",
                 .flags = ARGS("--path.rootfs", scratch_directory()));
    WORK(container, ANY_CPU, "faults", "10");
    WAIT_UNTIL(series_count(scrape(exporter), "perf_cgroup_info") == 2);
    assert_families(exporter, "workloads");
}

// The two samplers of --collector.profile take few samples, and a series begins with its first.
static bool work_is_sampled(Exporter *exporter) {
    WORK("/a", ANY_CPU, "burn", "50", "sleeps", "2", "20000");
    const Exposition *exposition = scrape(exporter);
    return series_count(exposition, "perf_sampled_cpu_seconds_total") > 0 &&
           series_count(exposition, "perf_sampled_off_cpu_seconds_total") > 0;
}

TEST(the_families_of_profiles) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.flags = ARGS("--collector.profile"));
    if (text_equal(event_state(scrape(exporter), "sampler", "off_cpu_seconds"), "unsupported"))
        skip_because("off-cpu needs BPF, and before Linux 6.16 kprobes");
    WAIT_UNTIL(work_is_sampled(exporter));
    assert_families(exporter, "profiles");
}

TEST(the_families_of_probes) {
    const char *path = install_probed("probed", probed_name());
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = TEXT(
                     "{presets: [], events: [{event: 'uprobe:%1$s:probed_call', name: calls}, "
                     "{event: 'usdt:%1$s:test:mark', name: marks}], samplers: [{name: call, since: "
                     "'uprobe:%1$s:probed_call', event: 'uretprobe:%1$s:probed_call', unsafe: "
                     "true, histogram: true}], "
                     "collectors: {%2$s}}",
                     path, probed_target()));
    probed_step(probed_start("/a", ARGS(path, "wait", "call", "1", "wait")));
    WAIT_UNTIL(series_count(scrape(exporter), "perf_process_calls_total") == 1);
    assert_families(exporter, "probes");
}

static Exporter *start_on(const char *name, const char *config) {
    Machine machine = machine_load(name);
    cgroup_create("/a");
    return EXPORTER(.config = config, .flags = machine.flags,
                    .kernel = TEXT("thread=1 open=0 step=2000100\n%s", machine.kernel));
}

TEST(the_families_of_a_server_with_a_pmu) {
    assert_families(
        start_on("intel-server",
                 "{presets: [ipc, cache, branch, llc, tlb, topdown], raw: true, collectors: "
                 "{cgroup: {engine: events}, uncore: {events: [intel_cqm/llc_occupancy/]}}}"),
        "server");
}

TEST(the_families_of_a_hybrid_cpu) {
    assert_families(
        start_on("intel-hybrid", "{presets: [ipc], collectors: {cgroup: {engine: events}}}"),
        "hybrid");
}

int main(void) {
    require_tracefs();
    return RUN_CASES(
        CASE(the_commands_work), CASE(once_measures_a_command), CASE(ready_asks_a_running_exporter),
        CASE(a_flag_turns_each_collector_on_or_off), CASE(the_flags_for_events_and_logs_work),
        CASE(the_flag_for_tracefs_works), CASE(the_flag_for_event_tables_works),
        CASE(the_flags_for_the_web_work), CASE(the_routes_answer),
        CASE(the_routes_of_pages_and_profiles_answer), CASE(a_scrape_picks_collectors_by_name),
        CASE(the_configs_load), CASE(the_web_configs_load), CASE(the_families_without_a_config),
        CASE(the_families_of_every_key), CASE(the_families_of_named_workloads),
        CASE(the_families_of_profiles), CASE(the_families_of_probes),
        CASE(the_families_of_a_server_with_a_pmu), CASE(the_families_of_a_hybrid_cpu));
}
