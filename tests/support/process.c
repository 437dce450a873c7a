#include "support/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

Arguments join_arguments(Arguments first, Arguments second) {
    VECTOR(const char *) all = {0};
    for (; first && *first; first++)
        ARENA_APPEND(&test_arena, all, *first);
    for (; second && *second; second++)
        ARENA_APPEND(&test_arena, all, *second);
    ARENA_APPEND(&test_arena, all, NULL);
    return all.items;
}

static bool reap(Process *process, int flags) {
    int status = 0;
    if (process->pid && waitpid(process->pid, &status, flags) == process->pid) {
        process->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        process->pid = 0;
    }
    return process->pid == 0;
}

static void kill_process(void *process) {
    process_stop(process, SIGKILL);
}

__attribute__((noreturn)) static void become(const Process *process, Arguments arguments) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(open(process->out_path, O_WRONLY | O_APPEND | O_CLOEXEC), STDOUT_FILENO);
    dup2(open(process->err_path, O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO);
    execvp(arguments[0], (char *const *)arguments);
    perror(arguments[0]);
    _exit(127);
}

Process *process_start(Arguments arguments) {
    static unsigned started;
    Process *process = arena_alloc(&test_arena, sizeof *process);
    REQUIRE(process);
    process->out_path = scratch_file(TEXT("%u.out", ++started), "");
    process->err_path = scratch_file(TEXT("%u.err", started), "");
    process->pid = fork();
    if (process->pid == 0)
        become(process, arguments);
    REQUIRE(process->pid > 0);
    test_defer(kill_process, process);
    return process;
}

bool process_has_ended(Process *process) {
    return reap(process, WNOHANG);
}

int process_wait(Process *process) {
    reap(process, 0);
    return process->status;
}

int process_stop(Process *process, int signal) {
    if (process->pid)
        kill(process->pid, signal);
    return process_wait(process);
}

Process *process_run(Arguments arguments) {
    Process *process = process_start(arguments);
    process_wait(process);
    return process;
}

const char *process_output(Arguments arguments) {
    const Process *process = process_run(arguments);
    if (process->status != 0)
        FAIL_TEST("%s ended with %d:\n%.450s%.450s", arguments[0], process->status,
                  process_err(process), process_out(process));
    return process_out(process);
}

const char *built_file(const char *name) {
    return TEXT("%s/%s", getenv("TEST_BUILD_ROOT") ?: BUILD_ROOT, name);
}

const char *source_file(const char *name) {
    return TEXT("%s/%s", getenv("TEST_SOURCE_ROOT") ?: SOURCE_ROOT, name);
}
