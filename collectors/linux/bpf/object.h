// Loads an embedded BPF object with libbpf, and says why when the kernel refuses. Nothing is
// pinned, so the kernel takes all of it away when the process ends, however it ends.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"
#include "collectors/linux/bpf/shared.h"

enum { MAX_LINKS = 16 };

typedef struct {
    struct bpf_object *libbpf;
    struct bpf_link *links[MAX_LINKS];
    size_t link_count;
} BpfObject;

// Before Linux 5.11 maps count as locked memory. Lifting that limit takes CAP_SYS_RESOURCE, so call
// this before capabilities are given up.
void bpf_lift_memory_limit(void);

// Between opening and loading, the maps can be sized. Call object_close whatever these return.
int object_open(BpfObject *object, const unsigned char *bytes, size_t size, Error *error);
int object_configure(const BpfObject *object, const ProgramSettings *settings, Error *error);
// Also attaches the programs that name a tracepoint. May take a tenth of a second.
int object_load(BpfObject *object, Error *error);
void object_close(BpfObject *object);

// The names must exist.
struct bpf_map *object_map(const BpfObject *object, const char *name);
void object_leave_out(const BpfObject *object, const char *program_name); // before loading
int object_program(const BpfObject *object, const char *name);

// Runs an unattached program on that CPU, and waits for it. -ENXIO if the CPU is offline, and
// -EBUSY if the program keeps answering TRY_AGAIN.
int object_run_on(int program_fd, int cpu, uint64_t first_argument, uint64_t second_argument);

// The same on the caller's CPU, where interrupts stay on.
int object_run_here(int program_fd, uint64_t argument);

// Runs an iterator program on each task in our pid namespace.
int object_iterate(const BpfObject *object, const char *program_name);

// Puts the cause and the remedy of a failed bpf() call in `error`, and returns the code.
int object_explain(int code, Error *error);
