#include "collectors/core/probes/probe.h"

#include <sys/inotify.h>

#include "base/clock.h"
#include "base/closing.h"
#include "base/text.h"
#include "collectors/core/probes/attachment.h"
#include "collectors/linux/perf/syscall.h"

#define QUIET_NS (20 * NS_PER_MS)
#define MAX_PAUSE_NS (5 * NS_PER_SECOND)

// Between updates, unless a scrape or a change of a file comes first.
enum { PAUSE_FACTOR = 200 };

struct Probe {
    Job job;
    Attachment attachment; // the job's, while that runs
    Arena target_arena;    // likewise

    TAILQ_ENTRY(Probe) link;
    Arena arena;
    Context *context;
    ProbeRequest request;
    TargetObserver target; // if it has one, each search for that is followed by an update
    Chore updates;
    Source *source;
    OpenSites sites;
    uint64_t *counts; // by CPU slot, not yet taken
    bool is_due;      // once the update that is under way has ended
    bool is_closed;
    uint64_t cpus_version;
    EventState state;
    Error reason;
    int ring_error; // why some site's samples reach no ring, or 0
};

static TAILQ_HEAD(, Probe) probes = TAILQ_HEAD_INITIALIZER(probes);

// It tells when any of their files changes. Jobs use the descriptor, so that is never closed.
static int inotify_fd = -1;
static Watch file_watch;

// Descriptors on their way to close_later.
typedef struct {
    Arena arena;
    VECTOR(int) fds;
} ToClose;

static void close_soon(ToClose *closing, int *fd) {
    int *place = *fd < 0 ? NULL : ARENA_PUSH(&closing->arena, closing->fds);
    if (place)
        *place = take_fd(fd);
    close_fd(fd);
}

static void start_closing(ToClose *closing) {
    close_later(closing->fds.items, closing->fds.count);
    arena_free(&closing->arena);
}

static Stream *stream_of(const Probe *probe) {
    return &probe->context->records->stream;
}

static void read_count(Probe *probe, OpenSite *site, size_t cpu) {
    SiteEvent *event = &site->events[cpu];
    uint64_t count = 0;
    if (probe->request.is_sampled || !event->perf ||
        perf_sys_read(event->perf->fds[0], &count, sizeof count) != sizeof count)
        return;
    probe->counts[cpu] += count - event->count;
    event->count = count;
}

static void end_event(Probe *probe, OpenSite *site, size_t cpu, ToClose *closing) {
    SiteEvent *event = &site->events[cpu];
    if (!event->perf)
        return;
    read_count(probe, site, cpu);
    if (site->source)
        stream_disown(stream_of(probe), site->source, (int)cpu);
    perf_sys_ioctl(event->perf->fds[0], PERF_EVENT_IOC_DISABLE, 0);
    close_soon(closing, &event->perf->fds[0]);
    pmu_close(probe->context->pmu, &event->perf);
    event->count = 0;
}

static void pass_on_losses(const Probe *probe, const OpenSite *site) {
    if (!site->source || !probe->source)
        return;
    probe->source->lost += site->source->lost;
    probe->source->throttles += site->source->throttles;
    site->source->lost = site->source->throttles = 0;
}

static void end_site(Probe *probe, OpenSite *site, ToClose *closing) {
    for (size_t cpu = 0; cpu < probe->attachment.cpu_slots; cpu++)
        end_event(probe, site, cpu, closing);
    pass_on_losses(probe, site);
    stream_remove(stream_of(probe), &site->source);
}

static void take_record(void *data, const struct perf_event_header *record, int cpu, double scale) {
    const Source *source = ((const Probe *)data)->source;
    source->take(source->data, record, cpu, scale);
}

static int join_stream(Probe *probe, OpenSite *site) {
    Stream *stream = stream_of(probe);
    Source source = {.ring = probe->source->ring, .take = take_record, .data = probe};
    if (!site->source && !(site->source = stream_add(stream, &source)))
        return -ENOMEM;
    for (size_t cpu = 0; cpu < probe->attachment.cpu_slots; cpu++)
        if (site->events[cpu].perf)
            TRY(stream_adopt(stream, site->source, (int)cpu, site->events[cpu].perf));
    return 0;
}

static void follow_rings(Probe *probe) {
    probe->ring_error = 0;
    OpenSite *site = NULL;
    LIST_FOREACH (site, &probe->sites, link) {
        probe->ring_error = join_stream(probe, site) ?: probe->ring_error;
        pass_on_losses(probe, site);
    }
}

static void take_events(Probe *probe, OpenSite *site, ToClose *closing) {
    for (size_t cpu = 0; cpu < probe->attachment.cpu_slots; cpu++) {
        if (site->events[cpu].opened || !probe->attachment.generations[cpu]) {
            end_event(probe, site, cpu, closing);
            SWAP(site->events[cpu].perf, site->events[cpu].opened);
        }
    }
}

// A probe that is closed drops all its sites.
static void take_sites(Probe *probe, ToClose *closing) {
    for (OpenSite *site; (site = LIST_FIRST(&probe->attachment.new_sites));) {
        LIST_REMOVE(site, link);
        LIST_INSERT_HEAD(&probe->sites, site, link);
    }
    for (OpenSite *site = LIST_FIRST(&probe->sites), *next; site; site = next) {
        next = LIST_NEXT(site, link);
        take_events(probe, site, closing);
        if (!site->is_dropped && !probe->is_closed)
            continue;
        if (probe->source)
            stream_drain(stream_of(probe));
        end_site(probe, site, closing);
        LIST_REMOVE(site, link);
        free(site);
    }
}

static void destroy(Probe *probe, ToClose *closing) {
    take_sites(probe, closing);
    FOR_EACH (file, probe->attachment.files) {
        close_soon(closing, &(*file)->fd);
        free(*file);
    }
    arena_free(&probe->target_arena);
    arena_free(&probe->arena);
    free(probe);
}

static void run_update(Job *job) {
    attachment_update(&((Probe *)job)->attachment);
}

static void on_late(Job *job) {
    Probe *probe = (Probe *)job;
    probe->state = STATE_FAILED;
    if (job->held_ns)
        error_format(&probe->reason,
                     "it waits behind other probes that hang; check their file systems");
    else
        error_format(&probe->reason,
                     "looking for the probe's file or opening the probe hangs; check "
                     "the file system, and for a process that is stuck");
}

static void update(void *data);

static void on_updated(Job *job) {
    Probe *probe = (Probe *)job;
    CLEANUP(start_closing) ToClose closing = {0};
    if (probe->is_closed) {
        destroy(probe, &closing);
    } else if (job->is_abandoned) {
        probe->state = STATE_FAILED;
        error_format(&probe->reason, "out of memory, or of threads");
    } else {
        take_sites(probe, &closing);
        if (probe->source)
            follow_rings(probe);
        probe->state = probe->attachment.state;
        probe->reason = probe->attachment.reason;
        if (probe->is_due)
            update(probe);
    }
}

// Now, or after the one that is under way.
static void update(void *data) {
    Probe *probe = data;
    Attachment *attachment = &probe->attachment;
    const Members *members = probe->target.members;
    probe->is_due = probe->updates.job != NULL;
    if (probe->is_due || (members && !members->was_searched && members->problem == 0))
        return;
    const CpuWatch *cpus = &probe->context->cpus;
    for (int cpu = 0; cpu < cpus->slot_count; cpu++)
        attachment->generations[cpu] =
            cpuset_has(&probe->request.cpus, cpu) ? cpus->slots[cpu].generation : 0;
    probe->cpus_version = cpus->version;
    Arena *arena = &probe->target_arena;
    arena_free(arena);
    if (members)
        attachment->target =
            (ProbedTarget){.name = arena_printf(arena, "%s", members->target.name.text),
                           .processes = process_list_copy(arena, members->families),
                           .problem = members->problem};
    probe->job = (Job){
        .run = run_update, .done = on_updated, .late = on_late, .is_abandoned = arena->failed};
    chore_start(&probe->updates, &probe->job);
}

static void look_again(Probe *probe) {
    if (probe->target.members)
        process_targets_search(probe->context->targets);
    else
        update(probe);
}

// After a change inotify isn't read for a moment, so that a stream of writes can't keep us busy.
static void on_file_change(UNUSED void *data) {
    char events[4096];
    file_watch.fd = inotify_fd;
    if (read(inotify_fd, events, sizeof events) <= 0)
        return;
    file_watch = (Watch){.fd = -1, .due_ns = monotonic_ns() + QUIET_NS, .fire = on_file_change};
    Probe *probe = NULL;
    TAILQ_FOREACH (probe, &probes, link)
        if (probe->request.point->path)
            look_again(probe);
}

static void enlist(Probe *probe) {
    if (inotify_fd < 0)
        inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    probe->attachment.inotify_fd = inotify_fd;
    file_watch = (Watch){.fd = inotify_fd, .fire = on_file_change};
    if (TAILQ_EMPTY(&probes))
        loop_add(probe->context->loop, &file_watch);
    TAILQ_INSERT_TAIL(&probes, probe, link);
}

// Of its words only the texts are copied, and nothing here reads an origin.
static void copy_request(Probe *probe, const ProbeRequest *request) {
    ProbePoint *point = &probe->attachment.point;
    probe->request = *request;
    probe->request.point = point;
    probe->request.target = NULL;
    *point = *request->point;
    const char **texts[] = {&point->text, &point->path,         &point->provider,
                            &point->name, &point->process.text, &probe->request.spec.filter};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (*texts[i])
            *texts[i] = arena_printf(&probe->arena, "%s", *texts[i]);
}

Probe *probe_new(Context *context, const ProbeRequest *request) {
    Probe *probe = calloc(1, sizeof *probe);
    if (!probe)
        return NULL;
    probe->context = context;
    probe->updates = (Chore){.pause_factor = PAUSE_FACTOR, .max_pause_ns = MAX_PAUSE_NS};
    copy_request(probe, request);
    Attachment *attachment = &probe->attachment;
    attachment->paths = context->paths;
    attachment->pmu = context->pmu;
    attachment->spec = probe->request.spec;
    if (request->is_sampled) {
        stream_complete_spec(&attachment->spec);
        attachment->spec.attr.read_format |= PERF_FORMAT_LOST;
    }
    attachment->cpu_slots = (size_t)context->cpus.slot_count;
    attachment->generations = arena_alloc(&probe->arena, attachment->cpu_slots * sizeof(uint64_t));
    attachment->files.items = arena_alloc(&probe->arena, MAX_PROBED_FILES * sizeof(ProbedFile *));
    probe->counts = arena_alloc(&probe->arena, attachment->cpu_slots * sizeof(uint64_t));
    probe->target = (TargetObserver){
        .needs_families = true, .max_pause_ns = MAX_PAUSE_NS, .on_searched = update, .data = probe};
    if (request->target && !probe->arena.failed)
        process_targets_observe(context->targets, &probe->target, request->target);
    if (probe->arena.failed || (request->target && !probe->target.members)) {
        arena_free(&probe->arena);
        free(probe);
        return NULL;
    }
    enlist(probe);
    return probe;
}

void probe_close(Probe **place) {
    Probe *probe = *place;
    *place = NULL;
    if (!probe)
        return;
    CLEANUP(start_closing) ToClose closing = {0};
    TAILQ_REMOVE(&probes, probe, link);
    if (TAILQ_EMPTY(&probes))
        loop_remove(probe->context->loop, &file_watch);
    probe->is_closed = true;
    probe->source = NULL;
    OpenSite *site = NULL;
    LIST_FOREACH (site, &probe->sites, link)
        end_site(probe, site, &closing);
    process_targets_leave(&probe->target);
    if (probe->updates.job)
        chore_abandon(&probe->updates);
    else
        destroy(probe, &closing);
}

bool probe_is_for(const Probe *probe, const ProbeRequest *request) {
    const ProbeRequest *own = &probe->request;
    const Members *members = probe->target.members;
    return probe_point_equal(own->point, request->point) &&
           (!members || is_same_target(&members->target, request->target)) &&
           perf_spec_equal(&own->spec, &request->spec) && cpuset_equal(&own->cpus, &request->cpus);
}

void probe_refresh(Probe *probe, Source *source, bool for_scrape) {
    probe->source = source;
    if (source)
        follow_rings(probe);
    // A kernel function that is probed stays where it is.
    bool may_change =
        probe->request.point->path || probe->state != STATE_COUNTING || LIST_EMPTY(&probe->sites);
    bool is_time = may_change && !probe->target.members && chore_is_due(&probe->updates);
    if (may_change && for_scrape)
        look_again(probe);
    else if (is_time || probe->cpus_version != probe->context->cpus.version)
        update(probe);
}

bool probe_is_busy(const Probe *probe) {
    return job_is_awaited(probe->updates.job) ||
           (probe->target.members && process_targets_are_busy(probe->context->targets));
}

EventState probe_state(const Probe *probe, const char **reason) {
    *reason = probe->reason.message;
    if (probe->state != STATE_COUNTING || probe->ring_error == 0)
        return probe->state;
    *reason = "its samples can't be sent to a ring on every CPU; trying again";
    return STATE_FAILED;
}

void probe_count_losses(Probe *probe) {
    const OpenSite *site = NULL;
    LIST_FOREACH (site, &probe->sites, link)
        pass_on_losses(probe, site);
}

uint64_t probe_take_count(Probe *probe, int cpu) {
    OpenSite *site = NULL;
    LIST_FOREACH (site, &probe->sites, link)
        read_count(probe, site, (size_t)cpu);
    uint64_t count = probe->counts[cpu];
    probe->counts[cpu] = 0;
    return count;
}
