// What the diagnosis makes of made-up waits for memory and the disk, and what is read from made-up
// files of cgroups.
#include "collectors/core/workloads/resources.h"
#include "support/made_up.h"
#include "support/test.h"

#define MIB 1048576.0F
#define SERVE "main;serve;"
#define IDLE(threads, rate)                                                                        \
    { SERVE "wait_for_request;libc:recv", threads, "network", rate }
#define POLL(threads, rate)                                                                        \
    { SERVE "libc:io_getevents", threads, "poll", rate }
#define WORK(function, cpus)                                                                       \
    { .stack = SERVE function, cpus }
#define BLOCKED(reason, seconds, rate)                                                             \
    { SERVE "store;kernel:io_schedule", seconds, reason, rate }
#define LOAD(...) .load = {.activities = {__VA_ARGS__}}

#define READS(bytes, count, seconds)                                                               \
    [USE_BYTES] = (bytes), [USE_READ_BYTES] = (bytes), [USE_REQUESTS] = (count),                   \
    [USE_READS] = (count), [USE_BUSY] = (seconds), [USE_READING] = (seconds),                      \
    [USE_OWN_IO] = (bytes), [USE_DISK_IO] = (bytes)
#define WRITES(bytes, all, seconds)                                                                \
    [USE_BYTES] = (bytes), [USE_BUSY] = (seconds), [USE_OWN_IO] = (bytes), [USE_DISK_IO] = (all)
#define SHORT(kind, mib) .has_memory = true, .shortage = STALL_##kind, .short_bytes = (mib)*MIB

enum { NEIGHBOUR = 2 }; // its track's id

// All a second.
typedef struct {
    Load load;
    DiskUse use;
    Paging paging;
} Phase;

// A minute of one phase, and then another.
typedef struct {
    const char *name;
    Phase before;
    Phase after;
    const char *findings; // each as "CAUSE" or "CAUSE CULPRIT"; they must never have been others
    const char *words;    // a part of what is said in the end
} Tale;

// As in the exporter, the cgroups are read only once it has lost time, and just after judging.
static void live(MadeUpNode *node, Track *track, const Phase *phase, bool is_first) {
    double now = node_now(node);
    DiskUse use = phase->use;
    use.until = now + node->interval;
    for (Use kind = 0; kind < USES; kind++)
        use.of[kind] *= (float)node->interval;
    use.neighbour_io *= (float)node->interval;
    use.neighbour_busy *= (float)node->interval;
    stalls_add_use(&track->stalls, use);
    node_feed(node, track, &phase->load);
    node_step(node);
    Paging paging = phase->paging;
    paging.from = is_first ? use.until : now;
    paging.until = is_first ? use.until + 2 : use.until;
    stalls_add_paging(&track->stalls, paging);
}

static const char *findings_of(const MadeUpNode *node, const Track *track) {
    const char *text = "";
    const Answer *answer = node_answer(node, track, 0);
    FOR_EACH (finding, answer->findings)
        text = TEXT("%s%s%s%s%s", text, text[0] ? ", " : "", cause_names[(*finding)->cause],
                    (*finding)->culprit ? " " : "", (*finding)->culprit ?: "");
    return text;
}

// Returns what is said of the neighbour.
static const char *tell(const Tale *tale, double interval) {
    MadeUpNode *node = node_open(1);
    node->interval = interval;
    Track *track = node_add(node, "/service", NO_LABELS);
    const Track *neighbour = node_add(node, "/backup", NO_LABELS);
    while (node_now(node) - track->since < 80)
        live(node, track, &tale->before, false);
    for (int step = 0; step * interval < 100; step++) {
        live(node, track, &tale->after, step == 0);
        const char *found = findings_of(node, track);
        if (!text_equal(found, tale->findings) && (found[0] || step * interval >= 60))
            FAIL_TEST("%s: '%s', not '%s':\n%s", tale->name, found, tale->findings,
                      node_words(node, track));
    }
    if (!strstr(node_words(node, track), tale->words))
        FAIL_TEST("%s: '%s' is not in:\n%s", tale->name, tale->words, node_words(node, track));
    return node_words(node, neighbour);
}

#define TELL_ALL(tales)                                                                            \
    for (size_t i = 0; i < 2 * ARRAY_SIZE(tales); i++)                                             \
    tell(&(tales)[i / 2], i % 2 ? 20 : 5)

#define CACHED                                                                                     \
    { LOAD(IDLE(1, 100), WORK("look_up", 0.02), WORK("reply", 0.02)) }
#define FAULTING                                                                                   \
    LOAD(IDLE(0.2, 50), WORK("look_up", 0.1), WORK("reply", 0.01), BLOCKED("disk", 0.6, 900))

#define UNCACHED                                                                                   \
    {                                                                                              \
        LOAD(IDLE(1, 50), WORK("look_up", 0.1), BLOCKED("disk", 0.3, 900)),                        \
            .use.of = {READS(9 * MIB, 900, 0.3F)}, .paging = {                                     \
                SHORT(NODE_SHORT, 8192),                                                           \
                .refaulted_bytes = 9 * MIB                                                         \
            }                                                                                      \
    }

static const Tale memory_tales[] = {
    {.name = "reclaim runs on the CPU, so a function grows and its threads wait for each other",
     CACHED,
     {.load = {.activities = {IDLE(0.1, 100), WORK("look_up", 0.9), WORK("reply", 0.01)},
               .behind_self = 0.8},
      .use.of = {READS(400 * MIB, 4000, 0.1F), [USE_RECLAIM] = 0.3F},
      .paging = {SHORT(OWN_LIMIT, 48), .refaulted_bytes = 400 * MIB}},
     "memory",
     "It pages against its own memory limit of 48 MiB: it reads 400 MiB a second again, and loses "
     "at least 0.30 s a second."},
    {.name = "it waits for the disk, and the kernel has forgotten what it evicted",
     CACHED,
     {FAULTING, .use.of = {READS(100 * MIB, 900, 0.6F)},
      .paging = {SHORT(OWN_LIMIT, 2048), .major_faults = 900}},
     "memory",
     "limit of 2 GiB: it reads 100 MiB a second again, and loses at least 0.60 s"},
    {.name = "a sibling fills the pod's limit",
     CACHED,
     {FAULTING, .use.of = {READS(9 * MIB, 900, 0.6F)},
      .paging = {SHORT(SHARED_LIMIT, 512), .refaulted_bytes = 9 * MIB, .holder_id = NEIGHBOUR,
                 .holder_share = 0.8F}},
     "memory /backup",
     "Of that memory, 80% is held by /backup."},
    {.name = "the node is short",
     CACHED,
     {FAULTING, .use.of = {READS(9 * MIB, 900, 0.6F)},
      .paging = {SHORT(NODE_SHORT, 8192), .refaulted_bytes = 9 * MIB}},
     "memory",
     "It pages because the node is short of memory"},
    {.name = "it gets back what was swapped out earlier",
     CACHED,
     {FAULTING, .use.of = {READS(9 * MIB, 900, 0.6F)},
      .paging = {.has_memory = true, .refaulted_bytes = 9 * MIB, .swapped_bytes = 9 * MIB}},
     "memory",
     "It swaps: it reads 9 MiB a second again"},
    {.name = "memory.high holds it back, with nothing to evict",
     CACHED,
     {LOAD(IDLE(0.2, 50), WORK("look_up", 0.01), BLOCKED("memory", 0.8, 10)),
      .paging = {SHORT(OWN_LIMIT, 64)}},
     "memory",
     "It is blocked against its own memory limit of 64 MiB: it loses at least 0.80 s"},
    {.name = "it reads new data through a full cache",
     CACHED,
     {FAULTING, .use.of = {READS(100 * MIB, 900, 0.6F), [USE_RECLAIM] = 0.1F},
      .paging = {SHORT(OWN_LIMIT, 48)}},
     "disk",
     "It does 100% of that disk's I/O itself."},
    {.name = "it reads directly, in a cgroup in which another pages",
     CACHED,
     {FAULTING, .use.of = {READS(9 * MIB, 900, 0.6F)},
      .paging = {SHORT(SHARED_LIMIT, 48), .is_shared = true, .refaulted_bytes = 90 * MIB}},
     "disk",
     "It is blocked on the disk"},
    {.name = "its memory cgroup is out of sight",
     CACHED,
     {FAULTING, .use.of = {READS(9 * MIB, 900, 0.6F)}},
     "disk",
     "Whether it pages against a limit isn't known"},
    {.name = "steady writes pass through its limit, and evict a few pages of its program",
     CACHED,
     {LOAD(IDLE(1, 100), WORK("look_up", 0.02), WORK("reply", 0.02)),
      .use.of = {WRITES(300 * MIB, 300 * MIB, 0.5F), [USE_RECLAIM] = 0.1F},
      .paging = {SHORT(OWN_LIMIT, 48), .refaulted_bytes = MIB}},
     "",
     "Nothing stands out"},
    {.name = "a database has always read more than the node can cache",
     UNCACHED,
     UNCACHED,
     "",
     "Nothing stands out"},
};

TEST(paging_is_told_with_its_cause_and_without_its_symptoms) {
    TELL_ALL(memory_tales);
    assert_contains(tell(&memory_tales[2], 5), "it takes memory from /service.");
}

#define SYNCING(seconds, rate)                                                                     \
    LOAD(IDLE(0.1, rate), WORK("reply", 0.01), BLOCKED("disk", seconds, rate))
#define BACKUP(mib, busy)                                                                          \
    .neighbour_id = NEIGHBOUR, .neighbour_io = (mib)*MIB, .neighbour_busy = (busy)
#define HEALTHY                                                                                    \
    {                                                                                              \
        SYNCING(0.1, 200), .use.of = { WRITES(4 * MIB, 4 * MIB, 0.1F) }                            \
    }

static const Tale disk_tales[] = {
    {.name = "a neighbour floods the disk",
     HEALTHY,
     {SYNCING(0.9, 50), .use = {.of = {WRITES(MIB, 100 * MIB, 0.9F)}, BACKUP(97, 1)}},
     "disk /backup",
     "It is behind /backup, with 97% of that disk's I/O."},
    {.name = "the disk slows down, and a neighbour does most of the little there is to do",
     HEALTHY,
     {SYNCING(0.9, 50), .use = {.of = {WRITES(MIB, 4 * MIB, 0.9F)}, BACKUP(3, 0.05F)}},
     "disk",
     "It does 25% of that disk's I/O, and no one neighbour"},
    {.name = "a release syncs in each request, beside a neighbour that was always there",
     {LOAD(IDLE(1, 200), WORK("reply", 0.01))},
     {SYNCING(0.9, 200), .use = {.of = {WRITES(4 * MIB, 100 * MIB, 0.9F)}, BACKUP(96, 1)}},
     "disk",
     "It does much more I/O than before, which is 4% of that disk's."},
    {.name = "it sits at its limit, whoever else is there",
     HEALTHY,
     {SYNCING(0.9, 50), .use = {.of = {WRITES(MIB, 100 * MIB, 0.1F)}, BACKUP(97, 1)},
      .paging.io_limit = {.rate = MIB, .is_for_writes = true, .is_in_bytes = true}},
     "disk",
     "Its writes sit at its I/O limit of 1 MiB a second."},
    {.name = "no thread blocks for its reads",
     {LOAD(POLL(1, 200), WORK("reply", 0.01)),
      .use.of = {READS(MIB, 200, 0.02F), [USE_ASYNC] = 0.02F}},
     {LOAD(POLL(1, 200), WORK("reply", 0.01)),
      .use = {.of = {WRITES(MIB, 100 * MIB, 0.8F), [USE_ASYNC] = 0.8F}, BACKUP(97, 1)}},
     "disk /backup",
     "It waits for the disk, through Linux AIO or io_uring, for 0.80 s a second, up from 0.02."},
    {.name = "its file system is on the network",
     {SYNCING(0.1, 200)},
     {SYNCING(0.9, 50)},
     "disk",
     "Who else uses its disk isn't known"},
    {.name = "a neighbour comes, and it doesn't wait longer",
     HEALTHY,
     {SYNCING(0.12, 200), .use = {.of = {WRITES(4 * MIB, 100 * MIB, 0.1F)}, BACKUP(96, 1)}},
     "",
     "Nothing stands out"},
};

TEST(a_wait_for_the_disk_is_told_with_whose_io_it_is) {
    TELL_ALL(disk_tales);
    assert_contains(tell(&disk_tales[0], 5), "it takes the disk from /service.");
}

TEST(an_oom_kill_is_said_for_five_minutes) {
    static const Phase calm = CACHED;
    MadeUpNode *node = node_open(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    node_run(node, track, &calm.load, 60);
    track->stalls.oom_kill = node_now(node) + 1;
    node_run(node, track, &calm.load, 290);
    assert_contains(node_words(node, track),
                    "The kernel killed a process of it for lack of memory");
    assert_int_equal(node_answer(node, track, 0)->state, ANSWER_UNKNOWN);
    node_run(node, track, &calm.load, 20);
    assert_int_equal(node_answer(node, track, 0)->state, ANSWER_CALM);
}

static Resources read_made_up(const char *hierarchy, const char *path) {
    static CgroupTree tree;
    HostPaths paths = {.procfs = TEXT("%s/proc", scratch_directory())};
    tree = (CgroupTree){.paths = &paths};
    path_format(tree.hierarchy.root, "%s/%s", scratch_directory(), hierarchy);
    Resources found = resources_read(&tree, path);
    test_defer(free, found.memory_directory);
    return found;
}

TEST(on_v2_a_cgroup_without_controllers_has_the_limits_above_it) {
    scratch_file("v2/slice/pod/app/cgroup.procs", "");
    scratch_file("v2/slice/pod/memory.stat",
                 "workingset_refault_anon 3\nworkingset_refault_file 40\n"
                 "pgfault 9\npgmajfault 7\n");
    scratch_file("v2/slice/pod/memory.max", "max\n");
    scratch_file("v2/slice/pod/io.stat", "");
    scratch_file("v2/slice/memory.max", "8192\n");
    scratch_file("v2/slice/memory.high", "4096\n");
    scratch_file("v2/slice/memory.events.local", "low 100\nhigh 2\nmax 3\noom 50\n");
    scratch_file("v2/slice/io.max", "8:1 rbps=max wbps=max riops=max wiops=max\n"
                                    "8:16 rbps=max wbps=2048 riops=max wiops=max\n");
    scratch_file("v2/slice/io.stat", "8:160 rbytes=1 wbytes=2\n8:16 rbytes=5 wbytes=6 rios=7\n");
    Resources found = read_made_up("v2", "/slice/pod/app");
    assert_true(found.has_memory && found.is_shared);
    assert_true(found.refaults == 43 && found.swap_ins == 3 && found.major_faults == 7);
    assert_int_equal(found.memory_limit_count, 1);
    MemoryLimit memory = found.memory_limits[0];
    assert_true(memory.bytes == 4096 && memory.hits == 5 && memory.levels_up == 1);
    assert_int_equal(found.io_limit_count, 1);
    IoLimit io = found.io_limits[0];
    assert_true(io.is_for_writes && io.is_in_bytes && io.rate == 2048 && io.used == 6);
    assert_false(read_made_up("v2", "/slice/pod/gone").has_memory);
}

TEST(on_v1_a_cgroup_is_its_own_only_if_no_other_workload_is_found_there) {
    scratch_file("unified/db/cgroup.procs", "7\n");
    scratch_file("unified/hidden/cgroup.procs", "0\n");
    scratch_file("proc/7/cgroup", "4:memory:/jobs\n0::/db\n");
    scratch_file("proc/8/cgroup", "4:memory:/jobs\n0::/db2\n");
    scratch_file("memory/tasks", "");
    scratch_file("memory/memory.stat", "total_pgmajfault 99\n");
    scratch_file("memory/jobs/tasks", "");
    scratch_file("memory/jobs/memory.stat", "pgmajfault 1\ntotal_pgmajfault 5\n");
    scratch_file("memory/jobs/memory.limit_in_bytes", "9223372036854771712\n");
    scratch_file("memory/jobs/cgroup.procs", "7\n");
    Resources found = read_made_up("unified", "/db");
    assert_true(found.has_memory && !found.is_shared && found.major_faults == 5);
    assert_int_equal(found.memory_limit_count, 0);
    scratch_file("memory/jobs/cgroup.procs", "7\n8\n");
    assert_true(read_made_up("unified", "/db").is_shared);
    assert_false(read_made_up("unified", "/hidden").has_memory);
}

int main(void) {
    return RUN_CASES(CASE(paging_is_told_with_its_cause_and_without_its_symptoms),
                     CASE(a_wait_for_the_disk_is_told_with_whose_io_it_is),
                     CASE(an_oom_kill_is_said_for_five_minutes),
                     CASE(on_v2_a_cgroup_without_controllers_has_the_limits_above_it),
                     CASE(on_v1_a_cgroup_is_its_own_only_if_no_other_workload_is_found_there));
}
