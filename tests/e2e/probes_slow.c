// ./dev test probes: the cases that wait for seconds, or take Go, a C++ compiler or PostgreSQL.
#include <glob.h>
#include <libgen.h>

#include "support/probing.h"

static const char *entry_for(const char *kind, const char *path, const char *function,
                             const char *more) {
    return TEXT("{event: '%s:%s:%s', %s}", kind, path, function, more);
}

// The entry probe is x, and the return probe is y, as a counter and in a pair.
static Exporter *probe_both_ends(const char *path, const char *function, const char *more) {
    return EXPORTER(
            .config =
                TEXT("{presets: [], events: [%s, %s], samplers: [{name: y, since: 'uprobe:%s:%s', "
                     "event: 'uretprobe:%s:%s', histogram: true, %s}], collectors: {cgroup: "
                     "{include: ['/*']}}}",
                     entry_for("uprobe", path, function, "name: x"),
                     entry_for("uretprobe", path, function, TEXT("name: y, %s", more)), path,
                     function, path, function, more));
}

static void assert_returns_are_refused(Exporter *exporter, const char *reason) {
    const Exposition *after = scrape(exporter);
    assert_string_equal(event_state(after, "cgroup", "y"), "failed");
    assert_exactly(metric(after, "perf_event_status{collector='sampler',state='failed'}"), 1);
    assert_absent(metric(after, "perf_cgroup_y_total"));
    assert_absent(metric(after, "perf_cpu_y_total"));
    assert_absent(metric(after, "perf_sampled_y_seconds_count"));
    assert_contains(exporter_log(exporter), reason);
}

static const char *build_go(const char *name, const char *linker_flags) {
    const char *path = TEXT("%s/%s", scratch_directory(), name);
    process_output(ARGS("env", TEXT("GOCACHE=%s/cache", scratch_directory()), "GOPROXY=off", "go",
                        "build", "-ldflags", linker_flags, "-o", path,
                        source_file("tests/support/growing.go")));
    return path;
}

TEST(a_go_program_gets_no_return_probe_and_survives) {
    const char *path = build_go("growing", "");
    cgroup_create("/a");
    Exporter *exporter = probe_both_ends(path, "main.grow", "unsafe: true");
    probed_finish(probed_start("/a", ARGS(path)));
    assert_returns_are_refused(exporter, "is a Go program");
    assert_exactly(hits_in(exporter, "/a"), 100);

    const char *stripped = TEXT("uretprobe:%s:main.grow", build_go("stripped", "-s -w -buildid="));
    assert_contains(
        process_err(process_run(ARGS(built_file("perf_event_exporter"), "explain", stripped))),
        "is a Go program");
}

static Exporter *count_event(const char *kind, const char *path, const char *name) {
    return EXPORTER(.config = probe_config(entry_for(kind, path, name, "name: x"), ""));
}

static void assert_withheld(Exporter *exporter, const char *reason) {
    assert_string_equal(probe_state_in(exporter), "failed");
    assert_absent(metric(exporter->last, "perf_cpu_x_total"));
    assert_contains(exporter_log(exporter), reason);
}

TEST(a_stripped_go_program_is_probed_by_its_own_table) {
    const char *path = build_go("stripped", "-s -w");
    cgroup_create("/a");
    Exporter *exporter = count_event("uprobe", path, "main.grow");
    probed_finish(probed_start("/a", ARGS(path)));
    assert_exactly(hits_in(exporter, "/a"), 100);
    assert_contains(process_err(process_run(ARGS(built_file("perf_event_exporter"), "explain",
                                                 TEXT("uprobe:%s:grow", path)))),
                    "Did you mean 'main.grow'");
    // Assembly calls this one, through a wrapper.
    assert_withheld(count_event("uprobe", path, "runtime.schedinit"), "several functions named");
}

TEST(a_go_function_that_starts_again_on_a_larger_stack_counts_once) {
    const char *path = build_go("growing", "");
    cgroup_create("/a");
    Exporter *exporter = count_event("uprobe", path, "main.descend");
    probed_finish(probed_start("/a", ARGS(path)));
    assert_exactly(hits_in(exporter, "/a"), 100 * 51);
}

static const char *build_c(const char *source, Arguments flags) {
    static unsigned built;
    const char *path = TEXT("%s/program%u", scratch_directory(), ++built);
    process_output(join_arguments(ARGS("gcc", "-O2", "-D_GNU_SOURCE", "-I", source_file("."), "-o",
                                       path, source_file(source)),
                                  flags));
    return path;
}

static double calls_of(const char *path, const char *function) {
    Exporter *exporter = count_event("uprobe", path, function);
    process_output(ARGS("sh", "-c", "exec \"$0\" </dev/null", path));
    return metric(scrape(exporter), "perf_cpu_x_total");
}

TEST(a_function_that_gcc_copied_counts_each_call_and_one_that_it_split_is_withheld) {
    const char *path = build_c("tests/support/cloned.c", ARGS("-fipa-cp-clone"));
    const char *symbols = process_output(ARGS("readelf", "-Ws", path));
    assert_contains(symbols, " copied.constprop.0\n");
    assert_contains(symbols, " split.part.0\n");
    assert_exactly(calls_of(path, "copied"), 1010);
    assert_exactly(calls_of(path, "copied.constprop.0"), 1000);
    assert_withheld(count_event("uprobe", path, "split"), "probe 'split.part.0'");
    assert_exactly(calls_of(path, "split.part.0"), 1010);
}

TEST(a_semaphore_that_lld_put_in_a_page_with_relro_is_withheld_and_the_remedy_works) {
    const char *packed = build_c("tests/support/probed.c", ARGS("-fuse-ld=lld"));
    assert_withheld(count_event("usdt", packed, "test:mark"), "-Wl,-z,separate-loadable-segments");
    const char *apart = build_c("tests/support/probed.c",
                                ARGS("-fuse-ld=lld", "-Wl,-z,separate-loadable-segments"));
    Exporter *exporter = count_event("usdt", apart, "test:mark");
    process_output(ARGS(apart, "mark", "1000"));
    assert_exactly(metric(scrape(exporter), "perf_cpu_x_total"), 3000);
}

static const char *build_throwing(void) {
    const char *path = TEXT("%s/throwing", scratch_directory());
    process_output(ARGS("g++", "-O1", "-o", path, source_file("tests/support/throwing.cc")));
    return path;
}

TEST(a_program_that_throws_gets_no_return_probe_and_survives) {
    const char *path = build_throwing();
    cgroup_create("/a");
    Exporter *exporter = probe_both_ends(path, "passed_through", "unsafe: false");
    probed_finish(probed_start("/a", ARGS(path, "100")));
    assert_returns_are_refused(exporter, "add 'unsafe: true' to the entry");
    assert_exactly(hits_in(exporter, "/a"), 100);
}

TEST(unsafe_allows_a_return_probe_in_such_a_program) {
    const char *path = build_throwing();
    cgroup_create("/a");
    Exporter *exporter = probe_both_ends(path, "left_alone", "unsafe: true");
    probed_finish(probed_start("/a", ARGS(path, "100")));
    assert_exactly(metric(scrape(exporter), "perf_cgroup_y_total{cgroup='/a'}"), 100);
    assert_exactly(metric(exporter->last, "perf_sampled_y_seconds_count{cgroup='/a'}"), 100);
}

static Exporter *count_calls(const char *path) {
    return EXPORTER(.config =
                        probe_config(entry_for("uprobe", path, "probed_call", "name: x"), ""));
}

static bool holds_a_deleted_file(const Exporter *exporter, const char *path) {
    const char *command = TEXT("ls -l /proc/%d/fd || true", exporter->process->pid);
    return strstr(process_output(ARGS("sh", "-c", command)), TEXT("%s (deleted)", path));
}

// The unused file shows when the idle one would have gone too.
TEST(a_replaced_file_stays_probed_just_while_a_process_runs_it) {
    const char *idle = install_probed("probed", "idle");
    const char *unused = install_probed("probed", "unused");
    cgroup_create("/a");
    Process *work = probed_start("/a", ARGS(idle, "wait", "call", "1000"));
    Exporter *exporter = count_calls(idle);
    install_probed("probed_static", "idle");
    scrape(exporter);
    Exporter *other = count_calls(unused);
    install_probed("probed_static", "unused");
    REQUIRE(holds_a_deleted_file(other, unused));
    WAIT_UNTIL(!holds_a_deleted_file(other, unused));
    scrape(exporter);
    probed_finish(work);
    assert_exactly(hits_in(exporter, "/a"), 1000);
    WAIT_UNTIL(!holds_a_deleted_file(exporter, idle));
}

TEST(a_file_that_is_overwritten_is_probed_at_its_new_offsets) {
    const char *path = install_probed("probed", "app");
    cgroup_create("/a");
    Exporter *exporter = count_calls(path);
    probed_finish(probed_start("/a", ARGS(path, "wait", "call", "100")));
    size_t events = exporter_event_count(exporter);
    process_output(ARGS("cp", built_file("tests/probed_static"), path));
    WAIT_UNTIL(strstr(exporter_log(exporter), "is being written to") ||
               exporter_event_count(exporter) < events);
    WAIT_UNTIL(text_equal(probe_state_in(exporter), "counting") &&
               text_equal(event_state(exporter->last, "cpu", "x"), "counting"));
    probed_finish(probed_start("/a", ARGS(path, "wait", "call", "20")));
    assert_exactly(hits_in(exporter, "/a"), 120);
    assert_exactly(metric(exporter->last, "perf_cpu_x_total"), 120);
}

TEST(lost_hits_withhold_a_cgroups_count_but_not_the_cpus) {
    enum { CALLS = 400000 }; // more than the rings of two CPUs hold
    const char *path = install_probed("probed", "app");
    cgroup_create("/a");
    Exporter *exporter = count_calls(path);
    Process *work =
        probed_start("/a", ARGS("taskset", "-c", "0", path, "wait", "call", TEXT("%d", CALLS)));
    REQUIRE(kill(exporter->process->pid, SIGSTOP) == 0);
    probed_finish(work);
    REQUIRE(kill(exporter->process->pid, SIGCONT) == 0);
    assert_string_equal(probe_state_in(exporter), "unreliable");
    assert_absent(hits_in(exporter, "/a"));
    assert_exactly(metric(exporter->last, "perf_cpu_x_total"), CALLS);
}

TEST(a_reader_that_hangs_costs_only_its_probe_and_is_ended) {
    const char *good = install_probed("probed", "good");
    const char *bad = TEXT("%s/bad", scratch_directory());
    cgroup_create("/a");
    Gate *gate = NULL;
    Exporter *exporter = probe_with_a_gate(good, bad, &gate);
    probed_finish(probed_start("/a", ARGS(good, "wait", "call", "10")));
    assert_exactly(hits_in(exporter, "/a"), 10);
    WAIT_UNTIL(text_equal(event_state(scrape(exporter), "cgroup", "y"), "failed"));
    WAIT_UNTIL(scrape(exporter) &&
               strstr(exporter_log(exporter), TEXT("reading %s takes more than 10 s", bad)));
    WAIT_UNTIL(access(TEXT("/proc/%d", gate->read.pid), F_OK) < 0);

    gate_close(gate);
    WAIT_UNTIL(text_equal(event_state(scrape(exporter), "cgroup", "y"), "counting"));
}

#define SERVICE "/system.slice/postgresql.service"
enum { CLIENTS = 8 };

typedef struct {
    const char *programs;
    const char *port;
    Process *server;
} Postgres;

static Process *psql(const Postgres *postgres, Arguments commands) {
    return process_start(
        join_arguments(ARGS(TEXT("%s/psql", postgres->programs), "-XAt", "-v", "ON_ERROR_STOP=1",
                            "-h", "127.0.0.1", "-p", postgres->port, "-U", "test", "postgres"),
                       commands));
}

static void stop_postgres(void *server) {
    if (!process_has_ended(server))
        process_stop(server, SIGINT);
}

static Postgres start_postgres(void) {
    glob_t found;
    REQUIRE(glob("/usr/lib/postgresql/*/bin/initdb", 0, NULL, &found) == 0);
    Postgres postgres = {TEXT("%s", dirname(found.gl_pathv[0])), TEXT("%d", free_port()), NULL};
    globfree(&found);
    const char *data = TEXT("%s/data", scratch_directory());
    REQUIRE(mkdir(data, 0700) == 0 && chown(data, 65534, 65534) == 0);
    process_output(ARGS(AS_NOBODY, TEXT("%s/initdb", postgres.programs), "--no-sync", "--no-locale",
                        "-A", "trust", "-U", "test", data));
    cgroup_create(SERVICE);
    postgres.server = process_start(ARGS(
        "sh", "-c", "echo $$ >\"$0\" && exec \"$@\"", cgroup_directory(SERVICE "/cgroup.procs"),
        AS_NOBODY, TEXT("%s/postgres", postgres.programs), "-D", data, "-h", "127.0.0.1", "-p",
        postgres.port, "-k", "", "-F", "-c", "lc_messages=C"));
    test_defer(stop_postgres, postgres.server);
    WAIT_UNTIL(strstr(process_err(postgres.server), "ready to accept connections"));
    return postgres;
}

static const char *replace_all(const char *text, const char *old, const char *new) {
    const char *found = strstr(text, old);
    REQUIRE(found);
    const char *rest = found + strlen(old);
    return TEXT("%.*s%s%s", (int)(found - text), text, new,
                strstr(rest, old) ? replace_all(rest, old, new) : rest);
}

// The clients are connected beforehand, and go for the row once they see that it has been taken.
TEST(postgres_shows_eight_clients_waiting_two_seconds_for_a_row) {
    Postgres postgres = start_postgres();
    assert_int_equal(process_wait(psql(&postgres, ARGS("-c", "CREATE TABLE t AS SELECT 0 AS v"))),
                     0);
    const char *config = read_text(source_file("config/examples/postgres-locks.yml"));
    config = replace_all(config, "comm: postgres", TEXT("pid: %d", postgres.server->pid));
    Exporter *exporter =
        EXPORTER(.config = replace_all(config, "/usr/lib/postgresql/15/bin", postgres.programs));

    static const char await_holder[] = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE "
                                       "locktype = 'advisory') LOOP PERFORM pg_sleep(0.005); END "
                                       "LOOP; END $$";
    Process *clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] =
            psql(&postgres, ARGS("-c", "SELECT 'connected', count(*) FROM t", "-c", await_holder,
                                 "-c", "\\timing on", "-c", "UPDATE t SET v = v + 1"));
        WAIT_UNTIL(strstr(process_out(clients[i]), "connected"));
    }
    assert_int_equal(
        process_wait(psql(&postgres, ARGS("-c", "UPDATE t SET v = v + 1; SELECT "
                                                "pg_advisory_xact_lock(1), pg_sleep(2)"))),
        0);
    double measured = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        assert_int_equal(process_wait(clients[i]), 0);
        const char *time = strstr(process_out(clients[i]), "Time: ");
        REQUIRE(time);
        measured += strtod(time + strlen("Time: "), NULL) / 1000;
    }

    const Exposition *after = scrape(exporter);
    double waited = metric(after, "perf_sampled_lock_wait_seconds_sum{cgroup='" SERVICE "'}");
    print_message("lock waits: %.3f s; the clients measured %.3f s\n", waited, measured);
    assert_near(waited, 16, 10);
    assert_between(waited, measured * 0.95, measured);
    assert_exactly(metric(after, "perf_sampled_lock_wait_seconds_bucket{le='10.0'}") -
                       metric(after, "perf_sampled_lock_wait_seconds_bucket{le='1.0'}"),
                   CLIENTS);
    assert_exactly(metric(after, "perf_sampler_unpaired_total"), 0);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(a_stripped_go_program_is_probed_by_its_own_table),
        CASE(a_go_function_that_starts_again_on_a_larger_stack_counts_once),
        CASE(a_function_that_gcc_copied_counts_each_call_and_one_that_it_split_is_withheld),
        CASE(a_semaphore_that_lld_put_in_a_page_with_relro_is_withheld_and_the_remedy_works),
        CASE(a_go_program_gets_no_return_probe_and_survives),
        CASE(a_program_that_throws_gets_no_return_probe_and_survives),
        CASE(unsafe_allows_a_return_probe_in_such_a_program),
        CASE(a_replaced_file_stays_probed_just_while_a_process_runs_it),
        CASE(a_file_that_is_overwritten_is_probed_at_its_new_offsets),
        CASE(lost_hits_withhold_a_cgroups_count_but_not_the_cpus),
        CASE(a_reader_that_hangs_costs_only_its_probe_and_is_ended),
        CASE(postgres_shows_eight_clients_waiting_two_seconds_for_a_row));
}
