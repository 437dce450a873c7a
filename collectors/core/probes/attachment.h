// Brings one probe up to date with the host: has the new files read, opens the events that
// are missing, and marks the sites that should go. For a worker, since opening a probe waits for
// every process that maps the file.
//
// A probe is only ever opened for a whole CPU. A thread's event that is inherited would make the
// thread's every fork fail, and each further event slows every hit.
#pragma once

#include <sys/stat.h>

#include "collectors/core/counting/owner.h"
#include "collectors/core/probes/locate.h"
#include "collectors/core/store/status.h"
#include "collectors/helper/reader.h"

// A site on one CPU.
typedef struct {
    // The worker's.
    PerfGroup *opened;   // until the loop takes it
    uint64_t generation; // of the CPU, when it was opened

    // The loop's.
    PerfGroup *perf;
    uint64_t count; // as last read
} SiteEvent;

// The worker makes it, and the loop takes it over and frees it.
typedef struct OpenSite {
    LIST_ENTRY(OpenSite) link;
    Site site;
    bool is_dropped;       // the worker has forgotten it
    struct Source *source; // the loop's
    SiteEvent events[];    // by CPU slot
} OpenSite;

typedef LIST_HEAD(, OpenSite) OpenSites;

typedef struct {
    int fd; // -1 for the kernel
    struct stat status;
    uint64_t read_ns;  // when it may be read; 0 once it has been
    uint64_t pause_ns; // after a failure to read it; it doubles each time
    bool was_written;
    uint64_t used_ns; // when it was last found, by the path or in a process
    pid_t user;       // that process
    OpenSite *sites[MAX_SITES];
    size_t site_count;
    int problem;
    Error reason;
} ProbedFile;

typedef struct {
    // These never change.
    const HostPaths *paths;
    PmuOwner *pmu;
    ProbePoint point;
    PerfSpec spec;
    size_t cpu_slots;
    int inotify_fd; // which is to hear of changes to the files, or -1

    ProbedTarget target;
    uint64_t *generations; // of the CPUs to be probed; 0 for the others
    VECTOR(ProbedFile *) files;
    OpenSites new_sites;
    EventState state;
    Error reason;
} Attachment;

// `files` has room for this many.
enum { MAX_PROBED_FILES = 2 * MAX_FILES };

void attachment_update(Attachment *attachment);

// Fails if this kernel would let the probe harm a program, whichever file it is in.
int attachment_check_kernel(const HostPaths *paths, const ProbePoint *point, Error *error);

// The attr of a site, but for the pointer to its file or function.
PerfSpec attachment_spec(PerfSpec spec, Site site);

// Whether this kernel keeps the PMU's probes from a thread with the capabilities now in effect.
bool attachment_is_denied(uint32_t pmu_type);
