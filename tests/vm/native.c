// Known times and calls in C and in Go on arm64. tests/e2e/profiles_native.c has the other
// toolchains.
#include "support/building.h"

// The loads are short, since the emulator is slow.
static void assert_known_load(const char *program, const char *callers) {
    Exporter *exporter = PROFILING(FAST_CPU);
    assert_three_shares(exporter, "cpu", "/busy", run_profiled("/busy", program, ARGS("spin=10")),
                        callers);
    process_stop(exporter->process, SIGTERM);
    exporter = PROFILING("{name: off, event: off-cpu, frequency: 1000, stacks: true}");
    assert_three_shares(exporter, "off", "/asleep",
                        run_profiled("/asleep", program, ARGS("long_sleep=6")), callers);
}

TEST(c_has_its_shares_and_all_its_callers) {
    assert_known_load(profiled(), "*;main;profiled_act;");
}

TEST(so_has_stripped_go) {
    assert_known_load(built_file("tests/three_go"), "untime.goexit;runtime.main;main.main;main.");
}

TEST(a_go_function_that_starts_again_on_a_larger_stack_counts_once) {
    const char *path = built_file("tests/growing_go");
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = probe_config(TEXT("{event: 'uprobe:%s:main.grow', name: x}", path), ""));
    probed_finish(probed_start("/a", ARGS(path)));
    assert_exactly(hits_in(exporter, "/a"), 100);
}

int main(void) {
    return RUN_CASES(CASE(c_has_its_shares_and_all_its_callers), CASE(so_has_stripped_go),
                     CASE(a_go_function_that_starts_again_on_a_larger_stack_counts_once));
}
