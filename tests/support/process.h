// Child processes. Whatever still runs when a test ends is killed.
#pragma once

#include <sys/types.h>

#include "support/test.h"

typedef const char *const *Arguments;
#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})
Arguments join_arguments(Arguments first, Arguments second);

typedef struct {
    pid_t pid;  // 0 once it has ended
    int status; // the exit status, or 128 plus the signal
    const char *out_path;
    const char *err_path;
} Process;

Process *process_start(Arguments arguments);
bool process_has_ended(Process *process);
int process_wait(Process *process);
int process_stop(Process *process, int signal);

static inline const char *process_out(const Process *process) {
    return read_text(process->out_path);
}

static inline const char *process_err(const Process *process) {
    return read_text(process->err_path);
}

// Runs to the end; the second fails the test unless the status is 0, and returns stdout.
Process *process_run(Arguments arguments);
const char *process_output(Arguments arguments);

// Paths under the build and source directories.
const char *built_file(const char *name);
const char *source_file(const char *name);
