// The time that a workload loses to memory and to the disk, and what is behind that. Waits say who
// suffers, and use says who is to blame.
#include "exporter/diagnosis/rules.h"

// A healthy database waits for the disk too. So that takes growth, or without a past so many
// seconds a second.
#define STEADY_DISK 0.5
#define WORKING_CPUS 0.002 // with less, its past says nothing of how it works

// A neighbour is to blame if it does this share of a disk's I/O, and keeps it busy for so long.
#define MOST_IO 0.5
#define LEAST_BUSY 0.2

// The page cache fills any limit, so meeting one means nothing unless pages have to come back.
#define LEAST_PAGED_BYTES (20 * 4096.0)

// Paging explains a wait for the disk if this much of it is known to be for pages that come back.
// Readahead brings as many again that it never had.
#define PAGING_SHARE 0.2

// What is more than so many times the loss to paging is no mere symptom of it.
#define MOST_SYMPTOM 10.0

static void set_culprit(const Scene *scene, uint32_t track_id, double share, Finding *finding) {
    const Track *culprit = timeline_track(scene->window->timeline, track_id);
    if (!culprit || !culprit->labels)
        return;
    finding->share = share;
    finding_set_culprit(finding, culprit, scene->window->arena);
}

// The disk.

static void explain_disk(const Scene *scene, Finding *finding) {
    const Window *window = scene->window;
    const DiskUse *use = &window->disk_use;
    double all = use->of[USE_DISK_IO];
    double own = use->of[USE_OWN_IO];
    finding->share = own / all;
    finding->io_limit = window->paging.io_limit;
    const Finding *held = scene->held[CAUSE_DISK];
    double leniency = held && held->culprit_id == use->neighbour_id ? 0.5 : 1;
    bool is_crowded = use->neighbour_io >= fmax(leniency * MOST_IO * all, own) &&
                      use->neighbour_busy >= leniency * LEAST_BUSY;
    bool does_more = own > WAIT_GROWTH * baseline_rate(scene->baseline, USUAL_IO);

    if (finding->io_limit.rate > 0)
        finding->stall = STALL_IO_LIMIT;
    else if (is_crowded && !does_more)
        set_culprit(scene, use->neighbour_id, use->neighbour_io / all, finding);
    else if (finding->share >= MOST_IO)
        finding->stall = STALL_OWN_IO;
    else if (all > 0)
        finding->stall = does_more ? STALL_MORE_IO : STALL_SHARED_DISK;
    if (finding->culprit)
        finding->stall = STALL_NEIGHBOUR;
}

static Finding judge_disk(const Scene *scene) {
    const Window *window = scene->window;
    double seconds = window_disk_seconds(window);
    if (!scene_stands_out(scene, CAUSE_DISK, seconds, BLOCKED_SHARE))
        return (Finding){0};
    Finding found = scene_loss(scene, seconds, seconds, USUAL_DISK);
    double leniency = scene_leniency(scene, CAUSE_DISK);
    double traffic = baseline_traffic(scene->baseline, window);
    // Each wait for the disk is a wake-up, so those that are new must not pass for traffic.
    bool had_work = baseline_rate(scene->baseline, USUAL_CPUS) >= WORKING_CPUS;
    bool is_new = found.before < seconds / 50 && had_work;
    bool has_grown = is_new || seconds >= fmax(leniency * WAIT_GROWTH, 2) * found.before * traffic;
    has_grown &= had_work || traffic <= WAIT_GROWTH;
    const Finding *held = scene->held[CAUSE_DISK];
    bool is_steady = seconds >= leniency * fmax(STEADY_DISK, window->cpus) &&
                     (!had_work || (held && !held->is_change));
    if (!has_grown && !is_steady)
        return (Finding){0};
    found.is_change = has_grown;
    found.is_async = seconds > 2 * window->usage.rates[KIND_BLOCKED + BLOCKED_DISK];
    if (!found.is_async)
        finding_set_blocked_place(&found, window, BLOCKED_DISK);
    explain_disk(scene, &found);
    return found;
}

// Memory.

// `fmin` passes over the NAN of 0 / 0.
static double part_of(double part, double whole) {
    return part > 0 ? fmin(part / whole, 1) : 0;
}

typedef struct {
    double bytes;   // that come back a second
    double on_disk; // of its time on the disk
    double seconds; // in all
} PagingLoss;

// A wait for a page counts as one for memory only if the page was in the working set, and reclaim
// on the CPU is no wait at all. So the parts of those that are due to paging are added.
static PagingLoss paging_loss(const Window *window) {
    const Paging *paging = &window->paging;
    const float *use = window->disk_use.of;
    double blocked = window->usage.rates[KIND_BLOCKED + BLOCKED_MEMORY];
    // The kernel forgets what it evicted long ago, so such pages show only as major faults.
    double of_reads = fmax(part_of(paging->refaulted_bytes, use[USE_READ_BYTES]),
                           part_of(paging->major_faults, use[USE_READS]));
    double bytes = fmax(paging->refaulted_bytes, of_reads * use[USE_READ_BYTES]);
    // In a shared cgroup the pages may be another's, unless it has to make room itself.
    bool is_its_own = !paging->is_shared || use[USE_RECLAIM] + blocked > 0;
    if (bytes < LEAST_PAGED_BYTES || !is_its_own)
        return (PagingLoss){.seconds = blocked};
    double on_disk =
        window_disk_seconds(window) * part_of(use[USE_READING], use[USE_BUSY]) * of_reads;
    // What it swaps in has been written too.
    double reclaim = use[USE_RECLAIM] * part_of(2 * bytes, use[USE_BYTES]);
    return (PagingLoss){.bytes = bytes, .on_disk = on_disk, .seconds = blocked + on_disk + reclaim};
}

static Finding judge_memory(const Scene *scene, const Finding *disk, PagingLoss loss) {
    const Window *window = scene->window;
    const Paging *paging = &window->paging;
    bool swaps = loss.bytes > 0 && paging->swapped_bytes >= loss.bytes / 2;
    Stall stall = paging->shortage == STALL_UNEXPLAINED && swaps ? STALL_SWAP : paging->shortage;
    // The page cache fills a node too, and a database may always read more than fits in there.
    if (stall == STALL_NODE_SHORT && !swaps && disk->seconds == 0)
        loss.seconds -= loss.on_disk;
    // Pages that were evicted some time ago just come from the disk.
    if (stall == STALL_UNEXPLAINED)
        loss = (PagingLoss){.seconds = window->usage.rates[KIND_BLOCKED + BLOCKED_MEMORY]};
    // Most of what paging costs on the CPU lies outside reclaim, so the use says nothing against
    // it.
    if (!scene_stands_out(scene, CAUSE_MEMORY, loss.seconds, loss.bytes > 0 ? 0 : BLOCKED_SHARE))
        return (Finding){0};

    Finding found = scene_loss(scene, loss.seconds, loss.seconds, USUAL_MEMORY);
    found.stall = stall;
    if (stall == STALL_UNEXPLAINED) {
        finding_set_blocked_place(&found, window, BLOCKED_MEMORY);
        return found;
    }
    found.before += baseline_rate(scene->baseline, USUAL_DISK);
    found.is_change = loss.seconds >= WAIT_GROWTH * found.before;
    found.share = NAN;
    found.swaps = swaps;
    found.paged_bytes = loss.bytes;
    found.short_bytes = paging->short_bytes;
    set_culprit(scene, paging->holder_id, paging->holder_share, &found);
    return found;
}

// One that pages runs more in whatever touches its memory, and so waits for a CPU too.
static void fold_into_paging(Opinion *opinion, PagingLoss loss) {
    static const Cause symptoms[] = {CAUSE_FUNCTION,  CAUSE_GC,     CAUSE_THROTTLED,
                                     CAUSE_NEIGHBOUR, CAUSE_SYSTEM, CAUSE_OWN_THREADS};
    Finding *memory = &opinion->findings[CAUSE_MEMORY];
    for (size_t i = 0; i < ARRAY_SIZE(symptoms); i++) {
        Finding *symptom = &opinion->findings[symptoms[i]];
        if (symptom->seconds > MOST_SYMPTOM * memory->seconds)
            continue;
        memory->symptoms +=
            symptoms[i] == CAUSE_FUNCTION || symptoms[i] == CAUSE_GC ? 0 : symptom->seconds;
        memory->is_change |= symptom->seconds > 0 && symptom->is_change;
        symptom->seconds = 0;
    }
    Finding *disk = &opinion->findings[CAUSE_DISK];
    bool has_other_cause = disk->stall == STALL_NEIGHBOUR || disk->stall == STALL_IO_LIMIT;
    if (loss.on_disk >= PAGING_SHARE * disk->seconds && !has_other_cause)
        disk->seconds = 0;
    opinion->doubts &= ~(DOUBT(COSTLIER) | DOUBT(OTHER_WORK));
}

void rule_stalls(const Scene *scene, Opinion *opinion) {
    const Window *window = scene->window;
    Finding *disk = &opinion->findings[CAUSE_DISK];
    Finding *memory = &opinion->findings[CAUSE_MEMORY];
    PagingLoss loss = paging_loss(window);
    *disk = judge_disk(scene);
    *memory = judge_memory(scene, disk, loss);
    if (finding_is_paging(memory))
        fold_into_paging(opinion, loss);

    const float *use = window->disk_use.of;
    if (disk->seconds > 0 && disk->stall == STALL_UNEXPLAINED)
        opinion->doubts |= DOUBT(DISK_UNTRACED);
    bool may_page = memory->seconds > 0 || use[USE_RECLAIM] >= LEAST_LOSS ||
                    (disk->seconds > 0 && use[USE_READING] > use[USE_BUSY] / 2);
    if (may_page && !window->paging.has_memory)
        opinion->doubts |= DOUBT(MEMORY_UNREAD);
}
