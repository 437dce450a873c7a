// ./dev test profiles: Debian's own programs, other languages, `go tool pprof`, and the limits.
#include <glob.h>

#include "support/building.h"

// Debug files that happen to be installed are left out, and so are the runtimes' own functions.
static Exporter *profile_stripped(void) {
    return EXPORTER(.config = profile_config(FAST_CPU, ROOMY ", debug_dirs: [], runtimes: []"));
}

TEST(redis_python_and_bash_have_complete_stacks) {
    const char *socket = in_scratch("redis");
    process_start(in_cgroup(
        "/redis", ARGS("redis-server", "--port", "0", "--unixsocket", socket, "--save", "")));
    WAIT_UNTIL(access(socket, F_OK) == 0);
    Exporter *exporter = profile_stripped();
    process_output(ARGS("redis-benchmark", "-s", socket, "-n", "50000", "-P", "4", "-t",
                        "set,get,lpush,zadd"));
    process_output(
        in_cgroup("/python", ARGS("/usr/bin/python3", "-c",
                                  "import json, re, time\nwhile time.process_time() < 1:\n"
                                  "    re.findall('[0-9]+', json.dumps(sorted(range(999))))")));
    process_output(in_cgroup(
        "/bash",
        ARGS("bash", "-c",
             "f() { a[$1 % 99]=${1//1/2}; }; for ((i = 0; i < 100000; i++)); do f $i; done")));
    for (const char *const *name = ARGS("/redis", "/python", "/bash"); *name; name++)
        assert_complete(*name, folded(exporter, "cpu", *name), 0.98);
    assert_share(folded(exporter, "cpu", "/redis"), "*;main;aeMain;*", "*", 0.9);
    assert_share(folded(exporter, "cpu", "/python"), "*;_PyEval_EvalFrameDefault*", "*", 0.9);
}

static const char *postgres(const char *program) {
    glob_t found;
    REQUIRE(glob("/usr/lib/postgresql/*/bin", 0, NULL, &found) == 0);
    const char *path = TEXT("%s/%s", found.gl_pathv[found.gl_pathc - 1], program);
    globfree(&found);
    return path;
}

static void stop_postgres(void *server) {
    process_stop(server, SIGINT);
}

static const char *under_pgbench(Exporter *exporter) {
    uint64_t start_ns = monotonic_ns();
    process_output(ARGS(postgres("pgbench"), "-nS", "-c2", "-T2"));
    scrape(exporter);
    return ask_for(exporter, TEXT("cpu?format=folded&cgroup=/db&last=%dms",
                                  (int)((monotonic_ns() - start_ns) / NS_PER_MS)))
        .body;
}

TEST(dropping_an_index_puts_the_scan_at_the_top_of_postgresqls_profile) {
    const char *data = in_scratch("data");
    shell("install -d -o 65534 data");
    setenv("PGHOST", data, 1);
    setenv("PGUSER", "postgres", 1);
    process_output(
        ARGS(AS_NOBODY, "env", "-C", "/", postgres("initdb"), "-N", "-U", "postgres", data));
    test_defer(stop_postgres,
               process_start(in_cgroup("/db", ARGS(AS_NOBODY, postgres("postgres"), "-D", data,
                                                   "-k", data, "-h", "", "-F"))));
    WAIT_UNTIL(process_run(ARGS(postgres("pg_isready")))->status == 0);
    process_output(ARGS(postgres("pgbench"), "-i"));
    Exporter *exporter = profile_stripped();
    const char *text = under_pgbench(exporter);
    assert_complete("PostgreSQL", text, 0.98);
    assert_between(weight_of(text, "*;heap_getnextslot*") / weight_of(text, "*"), 0, 0.02);

    // Clients that wait for a lock sleep in the same call as idle ones, but not with the same
    // stack.
    if (HAVE_BPF) {
        Exporter *waits = PROFILING("{name: off, event: off-cpu, frequency: 999, stacks: true}");
        process_output(ARGS(postgres("pgbench"), "-n", "-c16", "-T2"));
        assert_share(folded(waits, "off", "/db"), "*;ProcSleep;*", "*;PostgresMain;*", 0.3);
        process_stop(waits->process, SIGTERM);
    }

    process_output(ARGS(postgres("psql"), "-c",
                        "alter table pgbench_accounts drop constraint pgbench_accounts_pkey"));
    text = under_pgbench(exporter);
    assert_share(text, "*;ExecScan*", "*", 0.8);
    assert_share(text, "*;ExecScan;*heap_getnextslot*", "*", 0.2);
}

static const char *go(const char *arguments) {
    return shell(TEXT("GOCACHE=%s GOPROXY=off HOME=$PWD no_proxy=127.0.0.1 go %s 2>&1",
                      built_file("go-cache"), arguments));
}

TEST(a_stripped_go_program_has_the_names_of_its_unstripped_twin) {
    static const char *const builds[] = {
        "main.go", "-ldflags '-s -w' main.go", "-buildmode=pie -ldflags '-s -w' main.go",
        "-ldflags '-s -w' main.go c.go",
        "-buildmode=pie -ldflags '-s -w -linkmode=external' main.go c.go"};
    scratch_file("main.go", read_text(source_file("tests/support/profiled.go")));
    scratch_file(
        "c.go",
        "package main\n\n// int one(void) { return 1; }\nimport \"C\"\n\nvar one = C.one()\n");
    Exporter *exporter = PROFILING(FAST_CPU);
    for (size_t i = 0; i < ARRAY_SIZE(builds); i++) {
        go(TEXT("build -o p%zu %s", i, builds[i]));
        const char *cgroup = TEXT("/%zu", i);
        cgroup_create(cgroup);
        probed_step(probed_start(cgroup, ARGS(in_scratch(TEXT("p%zu", i)))));
        assert_share(folded(exporter, "cpu", cgroup),
                     "runtime.goexit;runtime.main;main.main;main.descend;*;main.descend;main.add*",
                     "*", 0.9);
    }
}

// A symbol of each of Rust's two schemes is given to a function in C.
TEST(cxx_and_rust_names_are_demangled) {
    scratch_file("a.cc",
                 "#include <ctime>\n"
                 "void legacy() asm(\"_ZN4shop4cart5total17h0123456789abcdefE\");\n"
                 "void v0() asm(\"_RNvNtCs1234_4shop4cart3add\");\n"
                 "namespace shop { template <class T> struct Cart { void spin(T) { v0(); } }; }\n"
                 "void legacy() { while (clock() < CLOCKS_PER_SEC / 10) {} }\n"
                 "void v0() { legacy(); }\n"
                 "int main() { shop::Cart<int>().spin(1); }\n");
    shell("g++ -fomit-frame-pointer -o a a.cc");
    Exporter *exporter = PROFILING(FAST_CPU);
    process_output(in_cgroup("/a", ARGS(in_scratch("a"))));
    assert_share(folded(exporter, "cpu", "/a"),
                 "_start;*;main;shop::Cart<int>::spin;shop::cart::add;shop::cart::total*", "*",
                 0.85);
}

static Process *start_node(const char *name) {
    const char *script = TEXT(
        "function run(name) {\n"
        "  const hot = eval(`(function ${name}() { let s = 0; for (let i = 0; i < 1e6; i++) s ^= "
        "i; return s })`)\n"
        "  const end = process.cpuUsage().user + 4e5\n"
        "  while (process.cpuUsage().user < end) hot()\n"
        "  console.log('waiting')\n"
        "}\n"
        "process.on('SIGUSR2', () => run('late_%s')); setInterval(() => {}, 1e6); run('early_%s')",
        name, name);
    const char *start = "mount -t tmpfs none /tmp; cd /tmp; exec node --perf-basic-prof "
                        "--no-turbo-inlining -e \"$0\"";
    Process *process = process_start(
        in_cgroup(TEXT("/%s", name),
                  ARGS("unshare", "--pid", "--mount", "--kill-child", "sh", "-c", start, script)));
    WAIT_UNTIL(strstr(process_out(process), "waiting"));
    return process;
}

TEST(two_nodes_with_pid_1_get_their_own_names_also_for_later_code) {
    Exporter *exporter = profile_stripped();
    Process *nodes[] = {start_node("a"), start_node("b")};
    for (int i = 0; i < 2; i++) {
        const char *cgroup = i == 0 ? "/a" : "/b";
        assert_share(folded(exporter, "cpu", cgroup), TEXT("*early_%s*", cgroup + 1), "*", 0.4);
        pid_t node = child_named(nodes[i]->pid, "node");
        REQUIRE(node && kill(node, SIGUSR2) == 0);
        WAIT_UNTIL(count_occurrences(process_out(nodes[i]), "waiting") == 2);
        const char *text = folded(exporter, "cpu", cgroup);
        assert_share(text, TEXT("*;node::Start;*late_%s*", cgroup + 1), "*", 0.25);
        assert_lacks(text, i == 0 ? "late_b" : "late_a");
        assert_lacks(text, i == 0 ? "early_b" : "early_a");
        assert_complete("node", text, 0.9);
    }
}

TEST(compiled_code_that_its_runtime_names_is_not_counted_as_lacking_a_perf_map) {
    Exporter *exporter = PROFILING(FAST_CPU);
    Process *node = process_start(
        in_cgroup("/a", ARGS("node", "-e",
                             "function hot() { for (let i = 0; i < 1e6; i++); } for (;;) hot()")));
    WAIT_UNTIL(weight_of(folded(exporter, "cpu", "/a"), "*;hot*") > 0.3e9);
    process_stop(node, SIGKILL);
    double unnamed =
        weight_of(folded(exporter, "cpu", "/a"), "*\\[jit]*") / 1e9 / FAST_PERIOD_SECONDS;
    assert_exactly(
        metric(exporter->last, "perf_profile_stack_problems_total{reason='no_perf_map'}"),
        round(unnamed));
}

TEST(go_tool_pprof_fetches_profiles_and_agrees_with_the_series) {
    Exporter *exporter = PROFILING(FAST_CPU);
    Process *work = run_profiled("/a", profiled(), ARGS("spin=20"));
    const char *url = TEXT("%s/debug/pprof/profile?cgroup=/a", exporter->url);
    scrape(exporter);
    const char *top = go(TEXT("tool pprof -top -unit=ns '%s&last=5m'", url));
    assert_contains(top, "Type: cpu");
    for (const char *const *name = ARGS("profiled_first", "profiled_second", "profiled_third");
         *name; name++) {
        const char *line = strstr(top, *name);
        REQUIRE(line);
        assert_near(strtod(memrchr(top, '\n', (size_t)(line - top)), NULL) / 1e9,
                    metric(exporter->last,
                           "perf_sampled_cpu_seconds_total{cgroup='/a',function='%s'}", *name),
                    1e-4);
    }
    const char *raw = go(TEXT("tool pprof -raw '%s&last=5m'", url));
    assert_contains(raw, "cgroup:[/a] comm:[profiled]\n");
    assert_contains(raw, TEXT(" pid:[%d]", work->pid));
    assert_contains(raw, "Period: 1001001");
    assert_contains(raw, TEXT("/profiled %s",
                              shell(TEXT("readelf -n %s | sed -n 's/.*Build ID: //p' | tr -d '\\n'",
                                         profiled()))));
    assert_contains(go(TEXT("tool pprof -top -seconds 1 '%s'", url)),
                    "Duration: 1s, Total samples = 0");
    assert_contains(go(TEXT("tool pprof -top '%s&last=x' 2>&1 | cat", url)),
                    "last= takes a duration");
}

// Each series began at 0, so its increase is the value that it was last served with.
static double all_increases(const Exporter *exporter, const char *name) {
    double sum = 0;
    FOR_EACH (past, exporter->history.series)
        if (text_after(past->series.key, name))
            sum += past->series.value;
    return sum;
}

TEST(series_stay_bounded_and_follow_the_hot_function) {
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, ROOMY ", max_functions: 3"));
    cgroup_create("/a");
    Process *work =
        probed_start("/a", ARGS(profiled(), "wait", "forty=4", "wait", "second=300", "wait"));
    for (size_t waits = 2; waits <= 3; waits++) {
        kill(work->pid, SIGUSR1);
        for (bool has_ended = false; !has_ended; usleep(20000)) {
            has_ended = count_occurrences(process_out(work), "waiting") == waits;
            scrape(exporter);
            assert_between(
                series_count(exporter->last, "perf_sampled_cpu_seconds_total{cgroup='/a'}"), 0, 4);
        }
    }
    double total = weight_of(folded(exporter, "cpu", "/a"), "*") / 1e9;
    assert_near(all_increases(exporter, "perf_sampled_cpu_seconds_total"), total, 1e-6);
    assert_between(
        metric(exporter->last, "perf_sampled_cpu_seconds_total{function='profiled_second'}"), 0.15,
        INFINITY);
}

static double unwinder_bytes(Exporter *exporter) {
    const char *status = read_text(TEXT("/proc/%d/status", helper_of(exporter, "unwinder")));
    return 1024 * strtod(strstr(status, "RssAnon:") + strlen("RssAnon:"), NULL);
}

TEST(memory_stays_under_the_cap_through_clang_node_and_1000_programs_and_then_falls) {
    enum { CAP = 48 << 20 };
    build_profiled("program", "");
    shell("for i in $(seq 1000); do ln program p$i; done");
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, "max_memory: 48MiB"));
    WAIT_UNTIL(metric(scrape(exporter), "perf_profile_memory_bytes{part='unwinder'}") > 0);
    double at_start = unwinder_bytes(exporter);
    Process *work =
        process_start(in_cgroup("/a", ARGS("sh", "-ec",
                                           TEXT("cd %s; clang -O2 -D_GNU_SOURCE -I%s -c %s; node "
                                                "-e 'for (let i = 0; i < 3e8; i++);'\n"
                                                "for i in $(seq 1000); do ./p$i first=1; done",
                                                scratch_directory(), source_file(""),
                                                source_file("tests/support/profiled.c")))));
    double most = 0;
    for (; !process_has_ended(work); usleep(50000)) {
        most =
            fmax(most, unwinder_bytes(exporter) - at_start +
                           metric(scrape(exporter), "perf_profile_memory_bytes{part='history'}"));
        assert_between(metric(exporter->last, "perf_profile_memory_bytes{part='unwinder'}"), 1,
                       CAP / 2.0);
    }
    assert_int_equal(work->status, 0);
    print_message("grew by at most %.1f MiB\n", most / (1 << 20));
    assert_between(most, 2 << 20, CAP * 11 / 16.0);
    assert_contains(folded(exporter, "cpu", "/a"), "llvm::");
    assert_exactly(restarts_of(exporter), 0);
    // What the host's other processes use stays, so this goes by the largest of our own.
    double peak = unwinder_bytes(exporter);
    WAIT_UNTIL(unwinder_bytes(exporter) < MAX(peak - (4 << 20), at_start + (6 << 20)));
}

// Its 8 MiB can't hold the kernel's symbols and the tables of the compilers and 30 copies of bash.
TEST(at_its_limit_the_unwinder_makes_room_and_takes_no_sound_file_for_damaged) {
    scratch_file("a.cc", "#include <regex>\nstd::regex pattern(\"a\");\n");
    Exporter *exporter = EXPORTER(.config = profile_config(
                                      "{name: cpu, event: cpu-clock, frequency: 99, stacks: true}",
                                      "max_memory: 16MiB"));
    const char *script = "for ((i = 0; i < 20000; i++)); do :; done; echo done; kill -STOP $$";
    for (int i = 0; i < 30; i++) {
        shell(TEXT("cp /bin/bash %d", i));
        Process *bash =
            process_start(in_cgroup(TEXT("/%d", i), ARGS(in_scratch(TEXT("%d", i)), "-c", script)));
        WAIT_UNTIL(strstr(process_out(bash), "done"));
    }
    for (const char *const *name = ARGS("g++", "clang++"); *name; name++) {
        const char *cgroup = TEXT("/%.1s", *name);
        process_output(
            in_cgroup(cgroup, ARGS(*name, "-c", "-o", in_scratch("a.o"), in_scratch("a.cc"))));
        assert_contains(folded(exporter, "cpu", cgroup),
                        **name == 'g' ? ";toplev::main;" : ";clang::ParseAST;");
    }
    double used = metric(exporter->last, "perf_profile_memory_bytes{part='unwinder'}");
    print_message("it holds %.1f MiB\n", used / (1 << 20));
    assert_between(used, 5 << 20, 7 << 20);
    assert_exactly(metric(exporter->last, "perf_profile_file_errors_total{reason='damaged'}"), 0);
    assert_exactly(metric(exporter->last, "perf_profile_file_errors_total{reason='too_large'}"), 0);
    assert_exactly(restarts_of(exporter), 0);
}

// The C library is told of that many CPUs, while --path.sysfs has the true ones. The unwinder's
// queue is an eighth of max_memory.
static double default_mib(int cpus, const char *limited_cgroup) {
    const char *script = "mkdir -p sys; mount -t sysfs none sys; echo 0-$0 >online\n"
                         "mount --bind online /sys/devices/system/cpu/online\n"
                         "echo $$ >\"$1\"; shift; exec \"$@\"";
    const char *procs = limited_cgroup ? TEXT("%s/cgroup.procs", limited_cgroup) : "/dev/null";
    Exporter *exporter =
        EXPORTER(.config = profile_config(FAST_CPU, ""),
                 .flags = ARGS("--path.sysfs", in_scratch("sys")),
                 .wrapper = ARGS("env", "-C", scratch_directory(), "unshare", "--mount", "sh",
                                 "-ec", script, TEXT("%d", cpus - 1), procs));
    WAIT_UNTIL(metric(scrape(exporter), "perf_profile_memory_bytes{part='unwinder'}") > 0);
    const char *kib =
        shell(TEXT("grep -A1 'r--s .*memfd:' /proc/%d/smaps | awk '/^Size/ {print $2}'",
                   helper_of(exporter, "unwinder")));
    process_stop(exporter->process, SIGTERM);
    return 8 * strtod(kib, NULL) / 1024;
}

TEST(the_default_memory_grows_above_32_cpus_up_to_half_of_the_exporters_limit) {
    assert_exactly(default_mib(32, NULL), 64);
    assert_exactly(default_mib(48, NULL), 96);
    assert_exactly(default_mib(256, NULL), 512);
    assert_exactly(default_mib(256, cgroup_create_with_memory_limit("600M")), 300);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(redis_python_and_bash_have_complete_stacks),
        CASE(dropping_an_index_puts_the_scan_at_the_top_of_postgresqls_profile),
        CASE(a_stripped_go_program_has_the_names_of_its_unstripped_twin),
        CASE(cxx_and_rust_names_are_demangled),
        CASE(two_nodes_with_pid_1_get_their_own_names_also_for_later_code),
        CASE(compiled_code_that_its_runtime_names_is_not_counted_as_lacking_a_perf_map),
        CASE(go_tool_pprof_fetches_profiles_and_agrees_with_the_series),
        CASE(series_stay_bounded_and_follow_the_hot_function),
        CASE(memory_stays_under_the_cap_through_clang_node_and_1000_programs_and_then_falls),
        CASE(at_its_limit_the_unwinder_makes_room_and_takes_no_sound_file_for_damaged),
        CASE(the_default_memory_grows_above_32_cpus_up_to_half_of_the_exporters_limit));
}
