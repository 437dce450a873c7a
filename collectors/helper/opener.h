// The process that opens files for the unwinder, and reads runtimes' memory for it. It has the
// capabilities to enter other processes' roots, so it hands over only ELF files, perf maps and a
// few lists of /proc: an unwinder that has been taken over can't ask for /etc/shadow.
#pragma once

#include <stdint.h>

#include "collectors/helper/runtimes/gate.h"
#include "collectors/linux/host/paths.h"

typedef enum {
    OPEN_PROCESS_LIST,
    OPEN_KERNEL_SYMBOLS,
    OPEN_KERNEL_MODULES,
    OPEN_MAPS,     // of the process
    OPEN_CGROUPS,  // likewise
    OPEN_PERF_MAP, // that the process has written
    // ELF files.
    OPEN_PROGRAM,   // of the process, even if it is deleted
    OPEN_MAPPING,   // likewise; the path is its name in map_files
    OPEN_IN_ROOT,   // of the process, or with pid 0 in our own
    OPEN_IN_ROOTFS, // under --path.rootfs
    READ_MEMORY,    // opens nothing for the unwinder; see opener_read
} OpenKind;

// Answers until the other side closes the socket.
void opener_serve(int socket, const HostPaths *paths);

// The unwinder's side.
void opener_connect(int socket);

// Returns a descriptor or a negative errno.
int opener_open(OpenKind kind, uint32_t pid, const char *path);

// As gate_read.
int opener_read(uint32_t pid, MemoryRange range, void *into);
