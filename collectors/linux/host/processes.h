// The processes in a procfs.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "collectors/linux/host/self.h"

enum { COMM_LENGTH = 15 }; // the kernel cuts a command's name to this

typedef VECTOR(pid_t) PidList;

typedef struct {
    pid_t pid;
    pid_t parent;
    uint64_t start_ticks; // tells it from an earlier one with its pid
    char comm[COMM_LENGTH + 1];
    bool is_exiting;
    bool has_executed; // a program, since it was forked
    bool is_set_id;    // see process_scan_note_set_id
} ProcessFacts;

typedef VECTOR(ProcessFacts) ProcessList; // sorted by pid

// Both append.
int processes_list(Arena *arena, const char *procfs, PidList *pids);
int processes_list_threads(Arena *arena, const char *procfs, pid_t pid, PidList *tids);

// -ESRCH for one that has ended, also if it has yet to be reaped.
int processes_describe(const char *procfs, pid_t pid, ProcessFacts *facts);

// The arguments, with spaces between them.
int processes_read_cmdline(const char *procfs, pid_t pid, Buffer *cmdline);

// Under hidepid, seeing the processes of others takes a capability.
Capabilities processes_needs(const char *procfs);

// Whether the pids in this procfs are the ones that system calls take.
bool processes_share_our_pids(const char *procfs);
