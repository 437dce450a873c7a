// Python's functions on each guest's kernel. tests/runtimes has the rest.
#include <sys/utsname.h>

#include "support/building.h"

#define OFF_CPU "{name: off, event: off-cpu, stacks: true}"

static bool has_sweeps(void) {
    struct utsname system;
    REQUIRE(uname(&system) == 0);
    return !text_after(system.release, "5.10");
}

static const char *lately(Exporter *exporter, const char *sampler) {
    usleep(500000); // the emulator skips idle time, and is slow at requests
    scrape(exporter);
    return ask_for(exporter, TEXT("%s?last=1s&format=folded&cgroup=/python", sampler)).body;
}

static bool is_mostly(const char *stacks, const char *glob) {
    return weight_of(stacks, glob) > 0.95 * weight_of(stacks, "*");
}

// It mostly sleeps, since the emulator is slow.
TEST(a_running_and_a_sleeping_thread_have_their_functions) {
    process_start(in_cgroup("/python", ARGS("/usr/bin/python3", "-IS", "-c",
                                            "import _thread, time\n"
                                            "def rest(): time.sleep(1e6)\n"
                                            "def spin():\n"
                                            "    while True: time.sleep(0.02); sum(range(20000))\n"
                                            "_thread.start_new_thread(rest, ())\n"
                                            "spin()")));
    const char *cpu = "{name: cpu, event: cpu-clock, frequency: 99, stacks: true}";
    Exporter *exporter = PROFILING(has_sweeps() ? TEXT("%s, " OFF_CPU, cpu) : cpu);
    WAIT_UNTIL(is_mostly(lately(exporter, "cpu"), "*;Py_RunMain;*;<module> (<string>);spin*"));
    if (has_sweeps())
        WAIT_UNTIL(weight_of(lately(exporter, "off"), "[!\\[]*;rest;*nanosleep*") > 0);
}

int main(void) {
    return RUN_CASES(CASE(a_running_and_a_sleeping_thread_have_their_functions));
}
