// ./dev test profiles: one known load from every kind of toolchain, code in odd places, and
// neighbours and helpers that misbehave.
#include <elf.h>

#include "support/building.h"
#include "support/pages.h"

#define OFF "{name: off, event: off-cpu, frequency: 2000, by: [cgroup, function]}"

static double problems(Exporter *exporter, const char *reason) {
    return metric(scrape(exporter), "perf_profile_stack_problems_total{reason='%s'}", reason);
}

// `prefix` is what the language puts before a function's name.
static void assert_known_load(const char *name, const char *callers, const char *prefix) {
    Exporter *exporter = PROFILING(FAST_CPU ", " OFF);
    const char *cgroup = TEXT("/%s", name);
    assert_three_shares(exporter, "cpu", cgroup,
                        run_profiled(cgroup, in_scratch(name), ARGS("spin=40")), callers);
    cgroup = TEXT("/%s_asleep", name);
    Process *work = run_profiled(cgroup, in_scratch(name), ARGS("long_sleep=6"));
    assert_three_shares(exporter, "off", cgroup, work, callers);
    if (prefix)
        WAIT_UNTIL(metric(scrape(exporter),
                          "perf_sampled_off_seconds_total{cgroup='%s',function='%sprofiled_first'}",
                          cgroup, prefix) > 0.3);
    process_stop(exporter->process, SIGTERM);
}

static void build_with(const char *compiler, const char *name, const char *flags) {
    shell(TEXT("%s -O2 -D_GNU_SOURCE -I%s -o %s %s %s", compiler, source_file(""), name,
               source_file("tests/support/profiled.c"), flags));
}

TEST(c_has_its_shares_and_its_own_function_however_the_c_library_is_linked) {
    static const char *const builds[][3] = {{"gcc", "glibc", ""},
                                            {"gcc", "static", "-static -DSTATIC"},
                                            {"musl-gcc", "musl", ""},
                                            {"musl-gcc", "musl_framed", "-fno-omit-frame-pointer"},
                                            {"musl-gcc", "musl_static", "-static -DSTATIC"}};
    for (size_t i = 0; i < ARRAY_SIZE(builds); i++) {
        build_with(builds[i][0], builds[i][1], builds[i][2]);
        assert_known_load(builds[i][1], "*;main;profiled_act;", "");
    }
}

TEST(musls_threads_locks_and_signals_have_whole_stacks) {
    build_with("musl-gcc", "dynamic", "");
    build_with("musl-gcc", "static", "-static -DSTATIC");
    Exporter *exporter = PROFILING(FAST_CPU ", " OFF);
    for (const char *const *name = ARGS("dynamic", "static"); *name; name++) {
        const char *cgroup = TEXT("/%s", *name);
        run_profiled(cgroup, in_scratch(*name), ARGS("ms=100", "signal=", "clock=100", "hang=2"));
        const char *text = folded(exporter, "cpu", cgroup);
        assert_share(text, "[!\\[]*;main;profiled_act;profiled_raise;*;profiled_callback;*",
                     "*profiled_first*", 1);
        assert_share(text, "[!\\[]*;main;profiled_act;profiled_clock*", "*;profiled_clock*", 0.98);
        assert_complete(*name, text, 0.98);
        WAIT_UNTIL(threads_asleep(exporter, cgroup, "[!\\[]*;profiled_hang;*", 200) > 1.99);
        WAIT_UNTIL(metric(scrape(exporter),
                          "perf_sampled_off_seconds_total{cgroup='%s',function='profiled_hang'}",
                          cgroup) > 0);
    }
}

TEST(rust_and_cxx_have_their_shares_and_a_long_template_keeps_its_methods_apart) {
    shell(TEXT("/usr/bin/rustc -O -o rust %s; g++ -O2 -o cxx %s",
               source_file("tests/support/three.rs"), source_file("tests/support/three.cc")));
    assert_known_load("rust", "*;three::main;three::", "three::");
    assert_known_load("cxx", "*;main;", NULL);
}

static const char *go(const char *program, const char *arguments) {
    return shell(TEXT("GOCACHE=%s GOPROXY=off HOME=$PWD CGO_ENABLED=1 CC=gcc %s %s 2>&1",
                      built_file("go-cache"), program, arguments));
}

// Stripped and with cgo, so that only Go's own tables tell where its code is.
static void assert_go_load(const char *program) {
    scratch_file("main.go", read_text(source_file("tests/support/three.go")));
    scratch_file(
        "c.go",
        "package main\n\n// int one(void) { return 1; }\nimport \"C\"\n\nvar one = C.one()\n");
    go(program, "build -o go -ldflags '-s -w' main.go c.go");
    assert_known_load("go", "untime.goexit;runtime.main;main.main;main.", "main.");

    Exporter *exporter = PROFILING(FAST_CPU);
    run_profiled("/copy", in_scratch("go"), ARGS(TEXT("copy=%s", in_scratch("own.pprof"))));
    const char *text = folded(exporter, "cpu", "/copy");
    double often = weight_of(text, "runtime.goexit;*;main.spin;main.copyOften;runtime.memmove*");
    double seldom = weight_of(text, "runtime.goexit;*;main.spin;main.copySeldom;runtime.memmove*");
    assert_between((often + seldom) / weight_of(text, "*runtime.memmove*"), 0.98, 1);
    assert_between(often / (often + seldom), 0.70, 0.80);
    const char *own = go("go", "tool pprof -top own.pprof | awk '/copyOften/ {print $5}'");
    assert_between(often / (often + seldom) - strtod(own, NULL) / 100, -0.05, 0.05);
}

TEST(debians_go_has_its_shares_and_the_callers_of_a_leaf_without_a_frame) {
    assert_go_load("go");
}

TEST(so_has_the_newest_go) {
    const char *program = getenv("NEWEST_GO");
    if (!program)
        skip_because("NEWEST_GO names no program; ./dev test profiles fetches one");
    assert_go_load(program);
}

static const char *build_odd(const char *flags) {
    if (!IS_X86)
        skip_because("the workload has machine code for x86-64");
    shell(TEXT("gcc -O2 -D_GNU_SOURCE -fno-omit-frame-pointer -o odd %s %s",
               source_file("tests/support/odd.c"), flags));
    return in_scratch("odd");
}

static void remove_file(void *path) {
    unlink(path);
}

static Process *start_in(const char *cgroup, Arguments command) {
    Process *work = process_start(in_cgroup(cgroup, command));
    test_defer(remove_file, (void *)TEXT("/tmp/perf-%d.map", work->pid));
    return work;
}

// Waits for 50 such samples, and ends the process.
static const char *assert_spins_in(Exporter *exporter, const char *cgroup, Process *work,
                                   const char *stack) {
    const char *text = "";
    for (int i = 0; i < 1500 && weight_of(text, stack) < 50e9 * FAST_PERIOD_SECONDS; i++) {
        usleep(20000);
        text = folded(exporter, "cpu", cgroup);
    }
    process_stop(work, SIGKILL);
    assert_share(text, stack, "*odd_spin*", 0.98);
    return text;
}

static const char *assert_odd(Exporter *exporter, Arguments arguments, const char *stack) {
    static int count;
    const char *cgroup = TEXT("/%d", count++);
    Process *work = start_in(cgroup, join_arguments(ARGS(in_scratch("odd")), arguments));
    return assert_spins_in(exporter, cgroup, work, stack);
}

TEST(compiled_code_is_followed_and_named_wherever_it_is_mapped) {
    build_odd("");
    Exporter *exporter = PROFILING(FAST_CPU);
    const char *unnamed = "_start;*;main;*odd_call;\\[jit];odd_spin*";
    assert_odd(exporter, ARGS("memfd"), unnamed);
    assert_odd(exporter, ARGS("shared"), unnamed);
    assert_odd(exporter, ARGS("dll", in_scratch("a.dll")), unnamed);
    assert_between(problems(exporter, "no_perf_map"), 150, INFINITY);
    // Python's trampolines have this code since 3.15.
    assert_odd(exporter, ARGS("named", "0", "py::f"), "_start;*;main;*odd_call;py::f;odd_spin*");
    // 11 MiB of other lines follow its own.
    assert_odd(exporter, ARGS("named", "100000", "hot"), "_start;*;main;*odd_call;hot;odd_spin*");
    assert_exactly(metric(exporter->last, "perf_profile_file_errors_total"), 0);
}

TEST(a_programs_code_keeps_its_names_when_it_is_copied_into_plain_memory) {
    Process *early = start_in("/early", ARGS(build_odd(""), "huge"));
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/maps", early->pid)), "rwxp"));
    Exporter *exporter = PROFILING(FAST_CPU);
    assert_spins_in(exporter, "/early", early, "_start;*;main;odd_spin*");
    assert_odd(exporter, ARGS("huge"), "_start;*;main;odd_spin*");
}

TEST(threads_in_a_container_have_names_after_the_first_has_ended) {
    build_odd("-static");
    Exporter *exporter = PROFILING(FAST_CPU);
    const char *script = "mount -t tmpfs none /mnt; cp \"$0\" /mnt/odd; exec /mnt/odd orphan";
    Process *work =
        start_in("/a", ARGS("unshare", "--mount", "sh", "-ec", script, in_scratch("odd")));
    assert_spins_in(exporter, "/a", work, "[!\\[]*;start_thread;odd_thread;odd_spin*");
}

TEST(a_stack_has_up_to_383_frames_within_the_copy_and_says_why_it_has_no_more) {
    build_odd("");
    Exporter *exporter = PROFILING(FAST_CPU);
    assert_odd(exporter, ARGS("deep", "300", "16"), "_start;*;odd_descend;odd_spin*");
    assert_exactly(problems(exporter, "too_deep"), 0);
    assert_odd(exporter, ARGS("deep", "400", "16"), "\\[truncated];*;odd_descend;odd_spin*");
    double before = problems(exporter, "too_deep");
    assert_between(before, 49, INFINITY);
    assert_odd(exporter, ARGS("deep", "200", "256"), "\\[truncated];*;odd_descend;odd_spin*");
    assert_between(problems(exporter, "too_deep"), before + 49, INFINITY);
}

// Its loop has no way out that could be read, and it leaves main's frame pointer as it is.
TEST(a_step_that_may_have_skipped_a_frame_is_marked_and_counted) {
    scratch_file("a.c", "void odd_spin(void);\n"
                        "__attribute__((noipa)) void middle(void) { odd_spin(); __asm__(\"\"); }\n"
                        "int main(void) { middle(); return 1; }\n");
    scratch_file("b.c", "void odd_spin(void) { for (;;); }\n");
    shell("gcc -O2 -fno-omit-frame-pointer -c a.c\n"
          "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -o a a.o b.c");
    Exporter *exporter = PROFILING(FAST_CPU);
    assert_spins_in(exporter, "/a", start_in("/a", ARGS(in_scratch("a"))),
                    "\\[truncated];_start;*;main;\\[unknown];odd_spin*");
    assert_between(problems(exporter, "no_unwind_table"), 49, INFINITY);
    assert_contains(page(exporter, "/workload?cgroup=/a"), "Build for 64 bits with unwind tables");
}

// Their mappings would take the whole of the unwinder's memory.
TEST(a_crowd_of_processes_takes_nothing_from_a_neighbour) {
    build_odd("");
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, ""));
    cgroup_create("/a");
    Process *work = probed_start("/a", ARGS(profiled(), "wait", "first=200", "wait"));
    Process *crowd = start_in("/crowd", ARGS(in_scratch("odd"), "crowd", "1200"));
    WAIT_UNTIL(strstr(process_out(crowd), "waiting"));
    folded(exporter, "cpu", "/crowd"); // which waits for the unwinder
    // If the crowd's records were too many, all are looked up again, and then this one has names.
    assert_odd(exporter, ARGS("plain"), "_start;*;main;odd_spin*");
    WAIT_UNTIL(metric(scrape(exporter), "perf_profile_memory_bytes{part='unwinder'}") < 24 << 20);
    WAIT_UNTIL(kill(work->pid, SIGUSR1) == 0 &&
               strstr(folded(exporter, "cpu", "/a"), ";main;profiled_act;profiled_first"));
    assert_exactly(problems(exporter, "file_too_large"), 0);
    assert_exactly(restarts_of(exporter), 0);
    process_stop(crowd, SIGKILL);
    WAIT_UNTIL(!read_text(cgroup_directory("/crowd/cgroup.procs"))[0]);
}

// Makes the symbol table that long, with functions that lie beyond the program's code.
static const char *build_with_symbols(const char *name, size_t count) {
    shell(TEXT("cp odd %s", name));
    CLEANUP(close_file) FILE *file = fopen(in_scratch(name), "r+");
    Elf64_Ehdr header;
    Elf64_Shdr table = {0};
    REQUIRE(file && fread(&header, sizeof header, 1, file) == 1);
    fseek(file, (long)header.e_shoff, SEEK_SET);
    while (table.sh_type != SHT_SYMTAB)
        REQUIRE(fread(&table, sizeof table, 1, file) == 1);
    table.sh_offset = 1 << 20;
    table.sh_size = count * sizeof(Elf64_Sym);
    fseek(file, -(long)sizeof table, SEEK_CUR);
    fwrite(&table, sizeof table, 1, file);
    fseek(file, (long)table.sh_offset, SEEK_SET);
    Elf64_Sym symbol = {.st_name = 1, .st_info = STT_FUNC, .st_shndx = 1, .st_size = 1};
    for (size_t i = 0; i < count; i++) {
        symbol.st_value = UINT32_MAX - i;
        REQUIRE(fwrite(&symbol, sizeof symbol, 1, file) == 1);
    }
    return in_scratch(name);
}

// Each table takes 12 MB to sort, and the last 26 MB, of the unwinder's 32 MiB. Each perf map has
// 33 MB. The neighbour's library is deleted, so what the unwinder drops of it is lost for good.
TEST(huge_symbol_tables_and_perf_maps_take_nothing_from_a_neighbour) {
    const char *odd = build_odd("");
    const char *library = build_library("a.so", "in_a");
    const char *programs[] = {build_with_symbols("a", 1500000), build_with_symbols("b", 1500000),
                              build_with_symbols("c", 3300000)};
    Exporter *exporter =
        EXPORTER(.config = profile_config(
                     "{name: cpu, event: cpu-clock, frequency: 99, stacks: true}", ""),
                 .wrapper = ARGS("setpriv", "--bounding-set=-checkpoint_restore"));
    const char *load = TEXT("load=%s", library);
    Process *work = run_profiled("/a", profiled(), ARGS("ms=200", load, "wait", "ms=600000", load));
    assert_contains(folded(exporter, "cpu", "/a"), ";run;in_a");
    unlink(library);
    kill(work->pid, SIGUSR1);

    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        const char *cgroup = TEXT("/symbols_%zu", i);
        Process *large = start_in(cgroup, ARGS(programs[i], "plain"));
        WAIT_UNTIL(strstr(folded(exporter, "cpu", cgroup), ";__libc_start_main;"));
        kill(large->pid, SIGSTOP);
    }
    assert_between(problems(exporter, "file_too_large"), 1, INFINITY);
    for (int i = 0; i < 2; i++) {
        const char *cgroup = TEXT("/map_%d", i);
        Process *jit = start_in(cgroup, ARGS(odd, "named", "300000", "hot"));
        WAIT_UNTIL(strstr(folded(exporter, "cpu", cgroup), ";hot;"));
        kill(jit->pid, SIGSTOP);
    }
    double before = weight_of(folded(exporter, "cpu", "/a"), "*");
    WAIT_UNTIL(weight_of(folded(exporter, "cpu", "/a"), "*") > before + 0.3e9);
    assert_share(folded(exporter, "cpu", "/a"), "_start;*;main;*;run;in_a*", "*", 0.95);
    assert_exactly(restarts_of(exporter), 0);
}

TEST(callers_below_return_probes_are_found_on_and_off_the_cpu) {
    for (int has_frames = 0; has_frames <= 1; has_frames++) {
        const char *program =
            build_profiled(TEXT("p%d", has_frames), has_frames ? "-fno-omit-frame-pointer" : "");
        Exporter *exporter =
            PROFILING(TEXT(FAST_CPU ", " OFF ", {name: calls, event: 'uretprobe:%s:profiled_all'}, "
                                    "{name: firsts, event: 'uretprobe:%s:profiled_first'}",
                           program, program));
        WAIT_UNTIL(metric(scrape(exporter),
                          "perf_event_status{collector='sampler',state='counting'}") >= 4);
        // The first stacks without frame pointers are lost, and have the exporter load its program.
        const char *whole = "_start;*;main;profiled_act;profiled_all;profiled_*";
        const char *cgroup = TEXT("/first%d", has_frames);
        Process *first = run_profiled(cgroup, program, ARGS("wait", "spin=100000"));
        REQUIRE(kill(first->pid, SIGUSR1) == 0);
        WAIT_UNTIL(scrape(exporter) && weight_of(folded(exporter, "cpu", cgroup), whole) > 0);
        process_stop(first, SIGKILL);
        if (!has_frames)
            assert_between(problems(exporter, "return_probe"), 1, INFINITY);

        cgroup = TEXT("/%d", has_frames);
        run_profiled(cgroup, program, ARGS("spin=10", "long_sleep=6"));
        assert_share(folded(exporter, "cpu", cgroup), whole, "*profiled_first*", 0.98);
        assert_share(folded(exporter, "off", cgroup), whole, "*profiled_first*", 0.98);
        assert_exactly(metric(scrape(exporter), "perf_sampled_calls_total{cgroup='%s'}", cgroup),
                       2);
        process_stop(exporter->process, SIGTERM);
    }
}

TEST(an_opener_that_dies_is_replaced_and_without_its_keeper_the_exporter_is_not_healthy) {
    build_odd("");
    Exporter *exporter = PROFILING(FAST_CPU);
    scrape(exporter);
    kill(helper_of(exporter, "opener"), SIGKILL);
    WAIT_UNTIL(restarts_of(exporter) == 1);
    WAIT_UNTIL(metric(scrape(exporter), "perf_profile_memory_bytes{part='unwinder'}") > 0);
    assert_odd(exporter, ARGS("plain"), "_start;*;main;odd_spin*");

    const char *health = TEXT("%s/-/healthy", exporter->url);
    assert_int_equal(http_get(health, NULL).status, 200);
    kill(keeper_of(exporter), SIGKILL);
    WAIT_UNTIL(http_get(health, NULL).status == 503);
    assert_contains(http_get(health, NULL).body, "restart the exporter");
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(c_has_its_shares_and_its_own_function_however_the_c_library_is_linked),
        CASE(musls_threads_locks_and_signals_have_whole_stacks),
        CASE(rust_and_cxx_have_their_shares_and_a_long_template_keeps_its_methods_apart),
        CASE(debians_go_has_its_shares_and_the_callers_of_a_leaf_without_a_frame),
        CASE(so_has_the_newest_go), CASE(compiled_code_is_followed_and_named_wherever_it_is_mapped),
        CASE(a_programs_code_keeps_its_names_when_it_is_copied_into_plain_memory),
        CASE(threads_in_a_container_have_names_after_the_first_has_ended),
        CASE(a_stack_has_up_to_383_frames_within_the_copy_and_says_why_it_has_no_more),
        CASE(a_step_that_may_have_skipped_a_frame_is_marked_and_counted),
        CASE(a_crowd_of_processes_takes_nothing_from_a_neighbour),
        CASE(huge_symbol_tables_and_perf_maps_take_nothing_from_a_neighbour),
        CASE(callers_below_return_probes_are_found_on_and_off_the_cpu),
        CASE(an_opener_that_dies_is_replaced_and_without_its_keeper_the_exporter_is_not_healthy));
}
