#include "collectors/core/probes/attachment.h"

#include <sys/inotify.h>

#include "base/clock.h"
#include "base/closing.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/helper/client.h"
#include "collectors/linux/host/kernel.h"
#include "collectors/linux/host/roots.h"

// A file stays probed this long after its last use, which bridges a restart.
#define UNUSED_NS (5 * NS_PER_SECOND)

// A file that has been written to is read again once it has rested this long.
#define RESTING_NS NS_PER_SECOND

static void set_problem(Attachment *attachment, int code, const Error *reason) {
    if (attachment->state != STATE_COUNTING)
        return;
    attachment->state = STATE_FAILED;
    if (code == -ENOENT)
        attachment->state = STATE_UNSUPPORTED;
    if (code == -EACCES || code == -EPERM)
        attachment->state = STATE_DENIED;
    attachment->reason = *reason;
}

static void drop_sites(ProbedFile *file) {
    while (file->site_count > 0)
        file->sites[--file->site_count]->is_dropped = true;
}

static void drop_file(Attachment *attachment, ProbedFile **place) {
    drop_sites(*place);
    close_fd(&(*place)->fd);
    free(*place);
    *place = attachment->files.items[--attachment->files.count];
}

static void drop_least_used(Attachment *attachment) {
    ProbedFile **oldest = attachment->files.items;
    FOR_EACH (file, attachment->files)
        if ((*file)->used_ns < (*oldest)->used_ns)
            oldest = file;
    drop_file(attachment, oldest);
}

static int take_file(Attachment *attachment, int *fd, uint64_t now_ns) {
    FOR_EACH (known, attachment->files) {
        if (*fd < 0 || files_are_same((*known)->fd, *fd)) {
            (*known)->used_ns = now_ns;
            return 0;
        }
    }
    ProbedFile *file = malloc(sizeof *file);
    if (!file)
        return -ENOMEM;
    if (attachment->files.count == MAX_PROBED_FILES)
        drop_least_used(attachment);
    *file = (ProbedFile){.fd = take_fd(fd), .read_ns = now_ns, .used_ns = now_ns};
    fstat(file->fd, &file->status);
    attachment->files.items[attachment->files.count++] = file;
    return 0;
}

// After a file is replaced, the processes that have it mapped still run it.
static bool is_still_used(Located *located, ProbedFile *file, uint64_t now_ns) {
    if (file->used_ns != now_ns && file->site_count == 0)
        return false;
    if (now_ns - file->used_ns < UNUSED_NS)
        return true;
    file->user = locate_user(located, file->fd, file->user);
    file->used_ns = now_ns;
    return file->user != 0;
}

static void follow_files(Attachment *attachment) {
    uint64_t now_ns = monotonic_ns();
    CLEANUP(located_free) Located located = {0};
    Error reason;
    int result =
        locate_files(attachment->paths, &attachment->point, attachment->target, &located, &reason);
    for (size_t i = 0; i < located.count; i++)
        if (take_file(attachment, &located.fds[i], now_ns) < 0)
            result = FAIL_NO_MEMORY(&reason);
    for (size_t i = attachment->files.count; i-- > 0;)
        if (!is_still_used(&located, attachment->files.items[i], now_ns))
            drop_file(attachment, &attachment->files.items[i]);
    if (result < 0 && (result != -ENOENT || attachment->files.count == 0))
        set_problem(attachment, result, &reason);
}

// The kernel would go on setting breakpoints at the old offsets, in the middle of new instructions.
static void notice_writes(const Attachment *attachment, ProbedFile *file) {
    // A watch that has fired is gone, so none is left over from a file that is replaced.
    inotify_add_watch(attachment->inotify_fd, descriptor_path(file->fd).text,
                      IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF | IN_ONESHOT);
    struct stat now;
    if (fstat(file->fd, &now) < 0 ||
        (now.st_size == file->status.st_size && now.st_mtim.tv_sec == file->status.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == file->status.st_mtim.tv_nsec))
        return;
    drop_sites(file);
    file->status = now;
    file->read_ns = monotonic_ns() + RESTING_NS;
    file->was_written = true;
    file->problem = FAIL(&file->reason, -EBUSY,
                         "%s is being written to, and is probed again once it rests; replace a "
                         "program by renaming a new file to it",
                         attachment->point.path);
}

static int add_sites(Attachment *attachment, ProbedFile *file, const Sites *sites) {
    for (size_t i = 0; i < sites->count; i++) {
        OpenSite *site = calloc(1, sizeof *site + attachment->cpu_slots * sizeof(SiteEvent));
        if (!site) {
            drop_sites(file);
            return -ENOMEM;
        }
        site->site = sites->items[i];
        file->sites[file->site_count++] = site;
        LIST_INSERT_HEAD(&attachment->new_sites, site, link);
    }
    return 0;
}

int attachment_check_kernel(const HostPaths *paths, const ProbePoint *point, Error *error) {
    if (!point->is_return || point->is_unsafe || !kernel_filters_return_probes(paths))
        return 0;
    return FAIL(error, -EINVAL,
                "on this kernel a return probe can kill a program under seccomp, as in a "
                "container; use Linux 6.12.14, 6.13.3 or later, or if your kernel has that fix, "
                "add 'unsafe: true' to the entry");
}

static int find_sites(const Attachment *attachment, ProbedFile *file, Sites *sites) {
    if (file->fd < 0) {
        *sites = (Sites){.count = 1}; // a kernel function is its own site
        return 0;
    }
    TRY(attachment_check_kernel(attachment->paths, &attachment->point, &file->reason));
    return helper_find_sites(file->fd, &attachment->point, sites, &file->reason);
}

static void read_file(Attachment *attachment, ProbedFile *file) {
    Sites sites = {0};
    // While a probe of the old content is open, the kernel keeps the instruction that was there.
    if (file->was_written)
        closing_wait();
    file->problem = find_sites(attachment, file, &sites);
    if (file->problem == 0 && add_sites(attachment, file, &sites) < 0)
        file->problem = FAIL_NO_MEMORY(&file->reason);
    file->read_ns = 0;
    if (file->problem == 0 || file->problem == -ENOENT || file->problem == -EINVAL)
        return;
    // The cause may pass. But if it is the file, each try costs a reader, and perhaps a long wait.
    file->pause_ns = MAX(2 * file->pause_ns, NS_PER_SECOND);
    file->read_ns = monotonic_ns() + file->pause_ns;
}

PerfSpec attachment_spec(PerfSpec spec, Site site) {
    spec.attr.config |= (uint64_t)site.semaphore << SEMAPHORE_SHIFT;
    spec.attr.probe_offset = site.offset;
    return spec;
}

static int open_event(const Attachment *attachment, const ProbedFile *file, OpenSite *site,
                      int cpu) {
    DescriptorPath path = descriptor_path(file->fd);
    PerfSpec spec = attachment_spec(attachment->spec, site->site);
    spec.attr.config1 = (uintptr_t)(file->fd < 0 ? attachment->point.name : path.text);
    return pmu_open_sampler(attachment->pmu, &spec, false, cpu, &site->events[cpu].opened);
}

static int open_missing(const Attachment *attachment, const ProbedFile *file, OpenSite *site) {
    for (size_t cpu = 0; cpu < attachment->cpu_slots; cpu++) {
        uint64_t generation = attachment->generations[cpu];
        if (!generation || generation == site->events[cpu].generation)
            continue;
        int result = open_event(attachment, file, site, (int)cpu);
        if (result == 0)
            site->events[cpu].generation = generation;
        else if (result != -ENODEV) // the CPU has just gone offline
            return result;
    }
    return 0;
}

// The kernel checks the capability before it misses the place.
bool attachment_is_denied(uint32_t pmu_type) {
    PerfSpec nowhere = {.attr = {.type = pmu_type, .exclude_kernel = 1}};
    CLEANUP(close_fd) int fd = perf_open(&nowhere, OWN_THREAD, -1);
    return fd == -EACCES;
}

static int explain(const Attachment *attachment, int code, Error *reason) {
    enum { KERNEL_ENOTSUPP = 524 };
    const ProbePoint *point = &attachment->point;
    bool is_bad_place = code == -ENOENT || code == -EINVAL || code == -EOPNOTSUPP ||
                        code == -KERNEL_ENOTSUPP || code == -EILSEQ || code == -ENOEXEC;
    if (code == -EACCES && point->path && !self_has_capability(CAP_SYS_ADMIN) &&
        attachment_is_denied(attachment->spec.attr.type))
        return FAIL(reason, code,
                    "this kernel lets only CAP_SYS_ADMIN set probes in programs; grant it "
                    "(AmbientCapabilities= and CapabilityBoundingSet= in a systemd unit, --cap-add "
                    "SYS_ADMIN for a container, 'capabilities' in the chart), and restart");
    if (code == -EADDRNOTAVAIL)
        return FAIL(reason, code, "the kernel has several functions called '%s'; probe a caller",
                    point->name);
    if (is_bad_place && point->path)
        return FAIL(reason, -EINVAL,
                    "the kernel can't probe '%s' in %s, for its first instruction or for the file "
                    "system that it is on; probe something else",
                    point->name, point->path);
    if (is_bad_place)
        return FAIL(reason, -ENOENT,
                    "the kernel has no function '%s' that may be probed; look in /proc/kallsyms, "
                    "and load its module if it is in one",
                    point->name);
    refusal_explain(attachment->paths, &attachment->spec, code, reason);
    return code;
}

static void update_file(Attachment *attachment, ProbedFile *file) {
    if (file->fd >= 0)
        notice_writes(attachment, file);
    if (file->read_ns && file->read_ns <= monotonic_ns())
        read_file(attachment, file);
    if (file->problem < 0)
        set_problem(attachment, file->problem, &file->reason);
    for (size_t i = 0; i < file->site_count; i++) {
        Error reason;
        int result = open_missing(attachment, file, file->sites[i]);
        if (result < 0) {
            set_problem(attachment, explain(attachment, result, &reason), &reason);
            return;
        }
    }
}

void attachment_update(Attachment *attachment) {
    attachment->state = STATE_COUNTING;
    attachment->reason = (Error){""};
    if (attachment->point.path)
        follow_files(attachment);
    else if (take_file(attachment, &(int){-1}, monotonic_ns()) < 0)
        set_problem(attachment, -ENOMEM, &(Error){"out of memory"});
    FOR_EACH (file, attachment->files)
        update_file(attachment, *file);
}
