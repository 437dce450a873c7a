// Loads an embedded BPF object and attaches its programs. Nothing is pinned, so the kernel takes
// all of it away when the process ends, however it ends.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    const char *name;
    int *fd;              // gets the descriptor, which stays the Loaded's
    uint32_t max_entries; // 0 keeps the object's own
    uint32_t value_size;  // likewise
} MapRequest;

typedef struct {
    const unsigned char *object;
    size_t object_size;
    const void *settings; // all of .rodata
    size_t settings_size;
    const MapRequest *maps; // ends with one without a name
} LoadRequest;

enum { MAX_LOADED_PARTS = 16 };

typedef struct {
    int fds[3 * MAX_LOADED_PARTS]; // maps, programs and links
    size_t fd_count;
    int on_demand_fd;          // the program that is attached to nothing
    const volatile void *news; // the global variables, which take at most a page
} Loaded;

// Call loader_unload whether it succeeds or not.
int loader_load(const LoadRequest *request, Loaded *loaded, Error *error);
void loader_unload(Loaded *loaded);

// Runs the unattached program on that CPU, and waits for it.
int loader_run_on(const Loaded *loaded, int cpu);
