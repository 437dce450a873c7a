#include "exporter/commands/once_launcher.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/passing.h"
#include "collectors/linux/host/self.h"

// As in a shell.
enum { EXIT_NOT_EXECUTABLE = 126, EXIT_NOT_FOUND = 127 };

static int open_pair(int ends[2]) {
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? last_error() : 0;
}

static int send_go(int socket) {
    return send(socket, "", 1, MSG_NOSIGNAL) < 0 ? last_error() : 0;
}

// False once the exporter has closed its end.
static bool await_go(int socket) {
    char byte = 0;
    return recv(socket, &byte, 1, 0) == 1;
}

static void become_command(int socket, char *const *command, const sigset_t *caller_mask) {
    pid_t pid = getpid();
    if (send(socket, &pid, sizeof pid, MSG_NOSIGNAL) < 0 || !await_go(socket))
        _exit(EXIT_FAILURE);
    sigprocmask(SIG_SETMASK, caller_mask, NULL);
    execvp(command[0], command);
    int result = last_error();
    send(socket, &result, sizeof result, MSG_NOSIGNAL);
    _exit(result == -ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

static void fork_run(int exporter, char *const *command, const sigset_t *caller_mask) {
    int ends[2] = {-1, -1};
    int result = open_pair(ends);
    if (result < 0) {
        passing_send_opened(exporter, result);
        return;
    }
    // As the exporter's child, it gives the exporter its status and its use of the CPU.
    long pid = syscall(SYS_clone, CLONE_PARENT | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0) {
        close(ends[0]);
        become_command(ends[1], command, caller_mask);
    }
    passing_send_opened(exporter, pid < 0 ? last_error() : ends[0]);
    close_fd(&ends[0]);
    close_fd(&ends[1]);
}

static void serve(int exporter, char *const *command) {
    sigset_t all;
    sigset_t caller_mask;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &caller_mask); // a terminal signals the whole group
    // Capabilities that came with our file are not the caller's, not even to find the command.
    if (getauxval(AT_SECURE) && self_use_capabilities(0, false) < 0)
        return;
    while (await_go(exporter))
        fork_run(exporter, command, &caller_mask);
}

static int fail_to_fork(int code, Error *error) {
    return FAIL(error, code,
                "can't start the command: %s; allow two more processes (ulimit -u, pids.max) and "
                "a few descriptors",
                strerror(-code));
}

int launcher_start(Launcher *launcher, char *const *command, Error *error) {
    int ends[2] = {-1, -1};
    pid_t pid = open_pair(ends) == 0 ? fork() : -1;
    int result = pid < 0 ? fail_to_fork(last_error(), error) : 0;
    if (pid == 0) {
        close(ends[0]);
        serve(ends[1], command);
        _exit(0);
    }
    close_fd(&ends[1]);
    *launcher = (Launcher){.pid = pid, .socket = ends[0]};
    // Where the caller ignores it, the kernel would discard the status of each run.
    signal(SIGCHLD, SIG_DFL);
    return result;
}

void launcher_close(Launcher *launcher) {
    close_fd(&launcher->socket);
    if (launcher->pid > 0 && kill(launcher->pid, SIGKILL) == 0)
        waitpid(launcher->pid, NULL, 0);
}

int launcher_fork(const Launcher *launcher, Run *run, Error *error) {
    int socket = send_go(launcher->socket) ?: passing_receive_opened(launcher->socket);
    if (socket < 0)
        return fail_to_fork(socket, error);
    run->socket = socket;
    if (recv(socket, &run->pid, sizeof run->pid, 0) != sizeof run->pid)
        return fail_to_fork(-EPIPE, error);
    return 0;
}

void run_release(const Run *run) {
    send_go(run->socket);
}

int run_exec_result(const Run *run) {
    int result = 0;
    recv(run->socket, &result, sizeof result, MSG_DONTWAIT);
    return result;
}

void run_close(Run *run) {
    close_fd(&run->socket);
    if (run->pid > 0)
        waitpid(run->pid, NULL, 0);
}
