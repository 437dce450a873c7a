// The exporter's side of the helper processes. It asks the keeper for one, and hands it the socket
// on which that is to serve; so any thread may ask at any time. See exporter/sandbox/keeper.h.
//
// A helper reads the workloads' files, so nothing that it answers is trusted.
#pragma once

#include "collectors/helper/protocol.h"
#include "collectors/helper/reader.h"
#include "collectors/linux/events/probe_point.h"

typedef enum { HELPER_READER, HELPER_UNWINDER } HelperKind;

typedef struct {
    HelperKind kind;
    CpuSet cpus; // that the exporter may run on
    UnwinderSettings settings;
    bool is_after_failure; // of the last unwinder
} KeeperRequest;

// Takes over the socket to the keeper. No other thread may run during these calls.
void helper_connect(int socket, bool has_stacks);
void helper_disconnect(void);

// Whether there is a keeper that starts unwinders.
bool helper_has_stacks(void);

// Nothing can replace it, since the exporter can no longer fork.
bool helper_keeper_has_ended(void);

// Has the unwinder replaced, and returns a socket to the new one. The memory of their queue comes
// first on that, for passing_receive_opened.
int helper_start_unwinder(const UnwinderSettings *settings, bool is_after_failure);

// All that follow wait for a reader, so they are for a worker or a command.

// -ENOENT if the file lacks the name, and -EINVAL if it is unfit. After any other failure, another
// try may succeed.
int helper_find_sites(int fd, const ProbePoint *point, Sites *sites, Error *error);

// Returns a socket to a new reader, which ends when that is closed.
int helper_start_reader(void);

// 1 if this /proc/PID/maps lists code of the inode, and 0 if not.
int helper_is_mapped(int reader, int maps_fd, uint64_t inode);

// Whether the answer to ASK_SITES is one that sites_find can give for a file of that size.
bool helper_answer_is_valid(const ReaderAnswer *answer, uint64_t file_size);
