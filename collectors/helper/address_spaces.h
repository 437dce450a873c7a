// The code that each process has mapped, as of the sample in hand.
//
// The kernel's records keep it up to date: a fork copies the mappings, an exec clears them, and a
// later mapping overrides those under it. Other processes are looked up in /proc. That shows them
// as they are now, so it holds only for samples from then on.
#pragma once

#include <limits.h>
#include <linux/perf_event.h>

#include "collectors/helper/files.h"
#include "collectors/helper/perf_map.h"

typedef struct {
    uint32_t pid;
    uint32_t parent_pid;     // 0 if unknown
    uint64_t known_since_ns; // 0 until its mappings are known
    uint64_t exited_ns;
    Mapping *mappings; // by their start
    size_t count;
    uint64_t program_start; // of the first code that it mapped after an exec
    uint64_t program_end;
    bool awaits_program;
    uint32_t owner; // stands for its cgroups; 0 until memory is short
    PerfMap perf_map;
    uint64_t perf_map_ns;             // when that was last looked at
    uint64_t version_without_runtime; // for runtimes.c, to search the mappings only once
} AddressSpace;

// Takes a record of a mapping, a fork, an exec or an exit.
void spaces_follow(const struct perf_event_header *record);

void spaces_forget(void);

// Looks up all processes, or as many as it can until then.
void spaces_scan(uint64_t deadline_ns);

// Forgets those that exited well before that moment of the kernel's clock.
void spaces_sweep(uint64_t time_ns);

// Forgets processes until the rest take no more than the limit. The cgroup that takes the most
// gives up those that have gone without a sample for longest.
void spaces_set_limit(size_t bytes);
void spaces_trim(void);

// NULL if it is unknown what the sample's process had mapped at that time.
AddressSpace *spaces_find(const SampleMessage *sample);

// For a thread that runs where no code is known to be: a record is missing, as after an exec on an
// excluded CPU. It looks the process up again, at most once a second.
void space_doubt(AddressSpace *space, const SampleMessage *sample);

// NULL if no code is mapped there.
const Mapping *space_mapping_at(const AddressSpace *space, uint64_t address);

// As file_read_code, for a mapping of the sample's process.
const Code *space_code_at(const AddressSpace *space, const SampleMessage *sample,
                          const Mapping *mapping, uint64_t pc, bool is_interrupted);

// What the process's perf map calls the code, or NULL. It is valid until the next call.
const JitFunction *space_jit_function(AddressSpace *space, const SampleMessage *sample,
                                      uint64_t address);

// A line of /proc/PID/maps.
typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    unsigned major;
    unsigned minor;
    uint64_t inode;
    bool is_code;
    const char *path; // within `text`
    char text[PATH_MAX + 256];
} MapsLine;

// Reads on to the next mapping of code; false at the end.
bool maps_next_code(FILE *maps, MapsLine *line);
