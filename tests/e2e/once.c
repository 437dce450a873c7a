// `once -- COMMAND`: what it counts, what the command inherits, and how it ends.
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/judges.h"
#include "support/once.h"

// After whatever the command has printed.
static const Exposition *exposition_in(const char *output) {
    assert_contains(output, "# HELP");
    return exposition_parse(strstr(output, "# HELP"));
}

static const char *perf_stat(const char *events, Arguments command) {
    return process_err(
        process_run(join_arguments(ARGS("perf", "stat", "-x,", "-e", events, "--"), command)));
}

TEST(a_command_and_its_children_agree_with_perf_stat) {
    const char *events = "page-faults,syscalls:sys_enter_getppid";
    Arguments command = ARGS(
        "sh", "-c", "\"$@\" faults 4000 & \"$@\" faults 6000 getppid 5000; wait", "sh", WORKLOAD);
    const Exposition *ours =
        exposition_in(process_output(join_arguments(ONCE("-e", events, "--"), command)));
    const char *csv = perf_stat(events, command);
    double faults = metric(ours, "perf_process_page_faults_total{process='sh'}");
    assert_between(faults, 10000, 10500);
    assert_near(faults, perf_stat_count(csv, "page-faults"), 1);
    double calls = metric(ours, "perf_process_syscalls_sys_enter_getppid_total");
    assert_between(calls, 5000, 5003); // the shell asks too
    assert_exactly(calls, perf_stat_count(csv, "syscalls:sys_enter_getppid"));
    assert_absent(metric(ours, "perf_cpu_page_faults_total"));
}

// It sees the return from the exec but not the call, and each system call from there on.
TEST(counting_begins_at_the_first_instruction) {
    const char *table = process_output(ONCE(
        "--repeat=3", "-e", "syscalls:sys_enter_execve,syscalls:sys_exit_execve", "--", "true"));
    assert_string_equal(line_with(table, "sys_enter_execve"), "0 syscalls_sys_enter_execve 0.0/s");
    assert_contains(line_with(table, "sys_exit_execve"), "1 ± 0.0% syscalls_sys_exit_execve");
}

TEST(its_times_and_switches_agree_with_the_commands_own_account) {
    double stolen = stolen_seconds();
    const char *table = process_output(
        ONCE("--format=table", "--", WORKLOAD, "burn", "200", "sleeps", "20", "100"));
    stolen = stolen_seconds() - stolen + 0.01;
    char *rest = NULL;
    double used = strtod(strstr(table, "used ") + strlen("used "), &rest);
    double switches = strtod(rest, &rest);
    double wall = strtod(rest, NULL);
    // Its account lacks its start and its exit, and perf's clock a part of each switch.
    assert_between(value_of(table, "cpu_clock_seconds"), 0.99 * used - 200e-6 * switches,
                   used + 0.01 + stolen);
    assert_between(value_of(table, "in user mode") + value_of(table, "in the kernel"), used,
                   used + 0.05);
    assert_between(value_of(table, "context_switches"), switches, switches + 20);
    double elapsed = value_of(table, "seconds elapsed");
    assert_between(elapsed, wall, INFINITY);
    double cpus = strtod(strstr(table, "cpu_clock_seconds") + strlen("cpu_clock_seconds"), NULL);
    assert_between(cpus - value_of(table, "cpu_clock_seconds") / elapsed, -0.006, 0.006);
}

// The status as wait() has it, which tells an exit from a signal.
static int wait_status_of(Process *process) {
    int status = 0;
    REQUIRE(waitpid(process->pid, &status, 0) == process->pid);
    process->pid = 0;
    return status;
}

TEST(it_ends_as_the_command_did) {
    static const struct {
        const char *script;
        int status;
    } cases[] = {{"exit 0", 0},
                 {"exit 2", W_EXITCODE(2, 0)},
                 {"exit 143", W_EXITCODE(143, 0)},
                 {"kill -TERM $$", SIGTERM},
                 {"kill -KILL $$", SIGKILL},
                 {"ulimit -c 0; kill -SEGV $$", SIGSEGV}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Process *process = process_start(ONCE("--", "sh", "-c", cases[i].script));
        assert_int_equal(wait_status_of(process), cases[i].status);
        assert_between(
            metric(exposition_in(process_out(process)), "perf_process_page_faults_total"), 10,
            1000);
    }
    Launch careless = {.wrapper = ARGS("env", "--ignore-signal=CHLD"),
                       .flags = ARGS("--", "sh", "-c", "exit 9")};
    assert_int_equal(process_run(once_command(careless))->status, 9);
}

TEST(a_command_that_cant_run_gives_the_shells_status_and_no_figures) {
    const Process *process = process_run(ONCE("--", "no-such-program"));
    assert_int_equal(process->status, 127);
    assert_contains(process_err(process), "can't run no-such-program: No such file");
    assert_string_equal(process_out(process), "");
    assert_int_equal(process_run(ONCE("--", scratch_file("plain", "")))->status, 126);
}

TEST(signals_go_to_the_command) {
    static const int signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    const char *script = "trap 'exit 42' $0; echo ready; while :; do sleep 0.01; done";
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
        Process *process = process_start(once_command(
            (Launch){.wrapper = ARGS("env", "--default-signal"),
                     .flags = ARGS("--", "sh", "-c", script, TEXT("%d", signals[i]))}));
        WAIT_UNTIL(strstr(process_out(process), "ready"));
        assert_int_equal(process_stop(process, signals[i]), 42);
        exposition_in(process_out(process));
    }
}

TEST(the_command_starts_as_it_would_without_the_exporter) {
    Arguments wrapper = ARGS("prlimit", "--nofile=200:2000", "env", "--ignore-signal=HUP,CHLD",
                             "--block-signal=USR2");
    Arguments looks[] = {ARGS("grep", "-hE", "^(Sig[BI]|Cap|NoNew|Seccomp|Cpus_allowed|Umask|Max )",
                              "/proc/self/status", "/proc/self/limits"),
                         ARGS("ls", "/proc/self/fd"), ARGS("env")};
    for (size_t i = 0; i < ARRAY_SIZE(looks); i++) {
        const char *alone = process_output(join_arguments(wrapper, looks[i]));
        Launch launch = {.config = online_cpus() > 1 ? "exclude_cpus: 1" : NULL,
                         .wrapper = wrapper,
                         .flags = ARGS("--repeat=2", "--collector.cpu", "--")};
        const char *measured = process_output(join_arguments(once_command(launch), looks[i]));
        if (!text_after(measured, TEXT("%s%s\nmean of 2 runs", alone, alone)))
            FAIL_TEST("alone:\n%.450s\nmeasured:\n%.450s", alone, measured);
    }
}

static const char *copy_of(const char *program) {
    const char *copy = TEXT("%s/%s", scratch_directory(), strrchr(program, '/') + 1);
    process_output(ARGS("cp", program, copy));
    return copy;
}

static void require_paranoid_level_2(void) {
    if (!text_equal(read_text("/proc/sys/kernel/perf_event_paranoid"), "2\n"))
        skip_because("kernel.perf_event_paranoid is not 2");
}

TEST(without_privilege_user_mode_is_counted) {
    require_paranoid_level_2();
    const char *workload = copy_of(built_file("tests/workload"));
    const char *table = process_output(once_command(
        (Launch){.wrapper = ARGS(AS_NOBODY),
                 .flags = ARGS("--format=table", "--", workload, "", "-1", "faults", "10000")}));
    assert_near(value_of(table, "page_faults"), 10000, 1);
    assert_contains(line_with(table, "page_faults"), "(user mode only)");
    assert_contains(table, "missing: context_switches, cpu_migrations (process collector, denied)");
}

TEST(a_set_gid_program_gives_a_warning_and_no_false_zero) {
    const char *workload = copy_of(built_file("tests/workload"));
    REQUIRE(chown(workload, 0, 1) == 0 && chmod(workload, 02755) == 0);
    const Process *process = process_run(ONCE("--", workload, "", "-1", "burn", "200"));
    assert_int_equal(process->status, 0);
    assert_contains(process_err(process), "counting stops at a set-uid or set-gid program");
    assert_absent(metric(exposition_in(process_out(process)), "perf_process_page_faults_total"));
}

TEST(a_probe_counts_the_commands_calls) {
    const char *probe = TEXT("uprobe:%s:call_getppid", copy_of(built_file("tests/workload")));
    if (access("/sys/bus/event_source/devices/uprobe", F_OK) < 0)
        skip_because("the kernel has no uprobes");
    const char *table = process_output(ONCE("--repeat=2", "-e", probe, "--",
                                            TEXT("%s/workload", scratch_directory()), "", "-1",
                                            "getppid", "1", "getppid", "1", "getppid", "1"));
    assert_contains(line_with(table, "call_getppid"), "3 ± 0.0% ");
}

// The script finds the number of its run in $run.
static Arguments repeated(const char *count, const char *script, const char *event) {
    return ONCE("--repeat", count, "-e", event, "--", "sh", "-c",
                TEXT("echo >>$0; run=$(wc -l <$0); %s", script), scratch_file("runs", ""),
                WORKLOAD);
}

TEST(repeats_give_the_mean_and_the_standard_deviation) {
    const char *table = process_output(
        repeated("3", "\"$@\" getppid $((run * 10000))", "syscalls:sys_enter_getppid"));
    assert_contains(table, "mean of 3 runs");
    assert_between(value_of(table, "getppid"), 20000, 20003);
    assert_contains(line_with(table, "getppid"), " ± 50.0% ");
}

TEST(a_failed_run_is_the_last_and_stays_out_of_the_mean) {
    const Process *process =
        process_run(repeated("5", "[ $run = 3 ] && exit 7; \"$@\" faults 5000", "faults"));
    assert_int_equal(process->status, 7);
    assert_string_equal(read_text(TEXT("%s/runs", scratch_directory())), "\n\n\n");
    assert_contains(process_out(process), "mean of 2 runs");
    assert_contains(process_out(process), "warning: run 3 of 5 failed");
    assert_between(value_of(process_out(process), "page_faults"), 5000, 5500);
}

// Starts it as the foreground of a new terminal, and returns the other end.
static int start_on_terminal(Arguments command, Process **process) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    REQUIRE(terminal >= 0 && unlockpt(terminal) == 0);
    *process = process_start(join_arguments(
        ARGS("setsid", "sh", "-c", "exec env --default-signal TERM=xterm \"$@\" <>$0 2>$0",
             ptsname(terminal)),
        command));
    return terminal;
}

static const char *read_terminal(int terminal, const char **shown) {
    char bytes[4096];
    for (ssize_t length; (length = read(terminal, bytes, sizeof bytes)) > 0;)
        *shown = TEXT("%s%.*s", *shown, (int)length, bytes);
    return *shown;
}

TEST(a_terminal_shows_progress_and_ctrl_c_prints_the_totals) {
    Process *host = NULL;
    Process *command = NULL;
    const char *script =
        "trap 'echo interrupted; exit 0' INT; echo ready; while :; do sleep 1; done";
    int terminals[] = {start_on_terminal(ONCE("--duration=1h", "-e", "cpu-clock"), &host),
                       start_on_terminal(ONCE("--repeat=9", "--", "sh", "-c", script), &command)};
    Process *piped = process_start(ONCE("--duration=1100ms", "-e", "cs"));
    const char *shown[] = {"", ""};
    WAIT_UNTIL(strstr(read_terminal(terminals[0], &shown[0]), "s of 1h; Ctrl-C"));
    WAIT_UNTIL(strstr(read_terminal(terminals[1], &shown[1]), "s, run 1 of 9; Ctrl-C"));
    WAIT_UNTIL(strstr(process_out(command), "ready"));
    for (size_t i = 0; i < ARRAY_SIZE(terminals); i++)
        REQUIRE(write(terminals[i], "\003", 1) == 1);

    assert_int_equal(process_wait(host), 0);
    assert_between(
        metric(exposition_parse(process_out(host)), "perf_cpu_cpu_clock_seconds_total{cpu='0'}"),
        0.9, 120);
    REQUIRE(text_ends_with(read_terminal(terminals[0], &shown[0]), "\033[K"));
    assert_int_equal(process_wait(command), 0);
    assert_int_equal(count_occurrences(process_out(command), "ready"), 1);
    assert_contains(process_out(command), "run 1 of 9 was interrupted");
    assert_lacks(read_terminal(terminals[1], &shown[1]), "\033");
    assert_int_equal(process_wait(piped), 0);
    assert_lacks(process_err(piped), "measuring");
    close(terminals[0]);
    close(terminals[1]);
}

static void assert_bad_usage(Arguments command, const char *message) {
    const Process *process = process_run(command);
    assert_int_equal(process->status, 2);
    assert_contains(process_err(process), message);
}

TEST(bad_usage_names_the_remedy) {
    assert_bad_usage(ONCE("true"), "once [FLAGS] [-- COMMAND...]");
    assert_bad_usage(ONCE("--"), "name a command after '--'");
    assert_bad_usage(ONCE("--repeat=3"), "--repeat needs a command");
    assert_bad_usage(ONCE("--repeat=0", "--", "true"), "a whole number from 1 up");
    assert_bad_usage(ONCE("--duration=1s", "--", "true"), "drop --duration");
    assert_bad_usage(ONCE("--format=xml"), "prometheus or table");
    assert_bad_usage(ONCE("--format=json"), "is for 'why'");
    assert_bad_usage(exporter_command((Launch){.flags = ARGS("list", "--format=table")}),
                     "--format=table is for 'once'");
}

int main(void) {
    require_tracefs();
    return RUN_CASES(CASE(a_command_and_its_children_agree_with_perf_stat),
                     CASE(counting_begins_at_the_first_instruction),
                     CASE(its_times_and_switches_agree_with_the_commands_own_account),
                     CASE(it_ends_as_the_command_did),
                     CASE(a_command_that_cant_run_gives_the_shells_status_and_no_figures),
                     CASE(signals_go_to_the_command),
                     CASE(the_command_starts_as_it_would_without_the_exporter),
                     CASE(without_privilege_user_mode_is_counted),
                     CASE(a_set_gid_program_gives_a_warning_and_no_false_zero),
                     CASE(a_probe_counts_the_commands_calls),
                     CASE(repeats_give_the_mean_and_the_standard_deviation),
                     CASE(a_failed_run_is_the_last_and_stays_out_of_the_mean),
                     CASE(a_terminal_shows_progress_and_ctrl_c_prints_the_totals),
                     CASE(bad_usage_names_the_remedy));
}
