#include "collectors/core/workloads/resources.h"

#include <math.h>
#include <sys/stat.h>

#include "base/text.h"
#include "collectors/linux/bpf/stalls_shared.h"

enum { MAX_FILE_BYTES = 64 << 10, MAX_LEVELS = 16, MAX_CHECKED_PROCESSES = 8 };

#define NO_LIMIT 0x1p62 // v1 writes about 2^63 for none
#define FULL 0.98

// A cgroup in the tree that has some controller.
typedef struct {
    char directory[PATH_MAX];
    size_t root_length;
    bool is_v1;
    bool is_shared;
    Arena arena; // of the files that were read
} Member;

static void member_close(Member *member) {
    arena_free(&member->arena);
}

// A file that can't be read is empty, and a long one is cut.
static const char *read_in(Arena *arena, const char *directory, const char *name) {
    char path[PATH_MAX];
    CLEANUP(buffer_free) Buffer text = {0};
    if (path_format(path, "%s/%s", directory, name) == 0)
        file_read(path, MAX_FILE_BYTES, &text);
    return arena_printf(arena, "%s", buffer_string(&text));
}

static const char *read_member(Member *member, const char *name) {
    return read_in(&member->arena, member->directory, name);
}

static const char *next_line(const char *line) {
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

// What follows `start` on the first line that begins with it; else an empty text.
static const char *line_after(const char *text, const char *start) {
    for (const char *line = text; *line; line = next_line(line))
        if (text_after(line, start))
            return line + strlen(start);
    return "";
}

// 0 for "max", and where there is none.
static double number_at(const char *text) {
    return (double)strtoull(text, NULL, 10);
}

static double number_after(const char *text, const char *start) {
    return number_at(line_after(text, start));
}

// False at the root.
static bool go_up(Member *member) {
    char *slash = strrchr(member->directory + member->root_length, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

// Finding the cgroup.

// The process's cgroup in the v1 tree with that controller, or for "" in v2. NULL if we can't see
// the process.
static const char *cgroup_of_process(const CgroupTree *tree, double pid, const char *controller,
                                     Arena *arena) {
    const char *lines =
        read_in(arena, tree->paths->procfs, arena_printf(arena, "%.0f/cgroup", pid));
    const char *found = strstr(lines, arena_printf(arena, ":%s:/", controller));
    const char *path = found ? strchr(found, '/') : NULL;
    return path ? arena_text(arena, path, strcspn(path, "\n")) : NULL;
}

static bool is_in_workload(const CgroupTree *tree, double pid, const char *path, Arena *arena) {
    const char *home =
        cgroup_of_process(tree, pid, tree->hierarchy.is_v1 ? "perf_event" : "", arena);
    const char *rest = home ? text_after(home, path) : NULL;
    return rest && (rest[0] == '\0' || rest[0] == '/');
}

// Among the first few of its processes.
static bool has_strangers(const CgroupTree *tree, Member *member, const char *path) {
    const char *line = read_member(member, "cgroup.procs");
    for (int i = 0; i < MAX_CHECKED_PROCESSES && *line; i++, line = next_line(line))
        if (!is_in_workload(tree, number_at(line), path, &member->arena) &&
            file_try("%s/%.0f", tree->paths->procfs, number_at(line)) == 0)
            return true;
    return false;
}

// The top of our hierarchy's mount, of which --path.cgroupfs may name a part.
static const char *top_of(const Hierarchy *hierarchy, Arena *arena) {
    const char *top = hierarchy->root;
    for (const char *slash; (slash = strrchr(top, '/'));) {
        const char *parent = arena_text(arena, top, (size_t)(slash - top));
        struct stat status;
        if (stat(parent, &status) < 0 || status.st_dev != hierarchy->device)
            break;
        top = parent;
    }
    return top;
}

// `ours` is the workload's directory, and `path` the part of it below the top. Runtimes and systemd
// use that path in each tree, which serves where the workload's processes are out of sight.
static bool find_on_v1(const CgroupTree *tree, const char *ours, const char *path,
                       const char *controller, const char *root, Member *member) {
    Arena *arena = &member->arena;
    const char *theirs = NULL;
    double pid = number_at(read_in(arena, ours, "cgroup.procs"));
    if (is_in_workload(tree, pid, path, arena))
        theirs = cgroup_of_process(tree, pid, controller, arena);
    if (!theirs || text_after(theirs, "/..")) // from a cgroup namespace
        theirs = path;
    member->is_v1 = true;
    member->root_length = strlen(root);
    if (path_format(member->directory, "%s%s", root, theirs) < 0)
        return false;
    bool is_above =
        text_equal(theirs, "/") || (text_after(path, theirs) && path[strlen(theirs)] == '/');
    if (!text_equal(theirs, path))
        member->is_shared = is_above || has_strangers(tree, member, path);
    return file_try("%s/tasks", member->directory) == 0;
}

static bool find_member(const CgroupTree *tree, const char *path, const char *v1_controller,
                        const char *v2_file, Member *member) {
    const char *top = top_of(&tree->hierarchy, &member->arena);
    const char *ours = arena_printf(&member->arena, "%s%s", tree->hierarchy.root, path);
    // The trees of v1 are mounted beside ours.
    const char *v1_root = arena_printf(&member->arena, "%s/../%s", top, v1_controller);
    if (member->arena.failed)
        return false;
    if (file_try("%s/tasks", v1_root) == 0)
        return find_on_v1(tree, ours, ours + strlen(top), v1_controller, v1_root, member);

    member->root_length = strlen(top);
    if (path_format(member->directory, "%s", ours) < 0 || file_try("%s/cgroup.procs", ours) < 0)
        return false;
    // A cgroup without the controller counts for the nearest one above it that has it.
    while (file_try("%s/%s", member->directory, v2_file) < 0) {
        if (!go_up(member))
            return false;
        member->is_shared = true;
    }
    return true;
}

// Memory.

static double size_of(Member *member) {
    return number_at(
        read_member(member, member->is_v1 ? "memory.usage_in_bytes" : "memory.current"));
}

// Its `bytes` is 0 if there is none.
static MemoryLimit limit_of(Member *member) {
    if (member->is_v1) {
        double bytes = number_at(read_member(member, "memory.limit_in_bytes"));
        if (bytes == 0 || bytes >= NO_LIMIT)
            return (MemoryLimit){0};
        // Where swap is accounted, its limit is met first, and not every kernel counts that.
        return (MemoryLimit){.bytes = bytes,
                             .hits = number_at(read_member(member, "memory.failcnt")) +
                                     number_at(read_member(member, "memory.memsw.failcnt")),
                             .is_full = size_of(member) >= FULL * bytes};
    }
    double max = number_at(read_member(member, "memory.max"));
    double high = number_at(read_member(member, "memory.high"));
    if (max == 0 && high == 0)
        return (MemoryLimit){0};
    const char *events = read_member(member, "memory.events.local");
    return (MemoryLimit){.bytes = max > 0 && high > 0 ? fmin(max, high) : max + high,
                         .hits = number_after(events, "max ") + number_after(events, "high ")};
}

static double statistic(Member *member, const char *statistics, const char *name) {
    return number_after(statistics,
                        arena_printf(&member->arena, "%s%s ", member->is_v1 ? "total_" : "", name));
}

static Resources find_memory(const CgroupTree *tree, const char *path, Member *member) {
    if (!find_member(tree, path, "memory", "memory.stat", member))
        return (Resources){0};
    return (Resources){.is_shared = member->is_shared,
                       .memory_directory = strdup(member->directory),
                       .memory_bytes = size_of(member)};
}

Resources resources_read_size(const CgroupTree *tree, const char *path) {
    CLEANUP(member_close) Member member = {0};
    return find_memory(tree, path, &member);
}

static Resources read_memory(const CgroupTree *tree, const char *path) {
    CLEANUP(member_close) Member member = {0};
    Resources found = find_memory(tree, path, &member);
    const char *statistics = found.memory_directory ? read_member(&member, "memory.stat") : "";
    found.has_memory = statistics[0];
    found.swap_ins = statistic(&member, statistics, "workingset_refault_anon");
    found.refaults = statistic(&member, statistics, "workingset_refault_file") + found.swap_ins;
    found.major_faults = statistic(&member, statistics, "pgmajfault");
    for (uint32_t up = 0; found.has_memory && up < MAX_LEVELS; up++) {
        MemoryLimit limit = limit_of(&member);
        limit.levels_up = up;
        if (limit.bytes > 0)
            found.memory_limits[found.memory_limit_count++] = limit;
        if (found.memory_limit_count == MAX_MEMORY_LIMITS || !go_up(&member))
            break;
    }
    return found;
}

bool resources_share_limit(const Resources *own, const MemoryLimit *limit, const Resources *other) {
    if (!own->memory_directory || !other->memory_directory)
        return false;
    const char *end = strchr(own->memory_directory, '\0');
    for (uint32_t up = 0; end && up < limit->levels_up; up++)
        end = memrchr(own->memory_directory, '/', (size_t)(end - own->memory_directory));
    size_t length = end ? (size_t)(end - own->memory_directory) : 0;
    return end && strncmp(own->memory_directory, other->memory_directory, length) == 0 &&
           other->memory_directory[length] == '/';
}

NodeMemory resources_read_node(const HostPaths *paths) {
    CLEANUP(arena_free) Arena arena = {0};
    const char *counts = read_in(&arena, paths->procfs, "vmstat");
    return (NodeMemory){
        .bytes = 1024 * number_after(read_in(&arena, paths->procfs, "meminfo"), "MemTotal:"),
        .shortages = number_after(counts, "pageoutrun ") +
                     number_after(counts, "allocstall_normal ") +
                     number_after(counts, "allocstall_movable ")};
}

// I/O.

// The four limits that a cgroup can have on each disk.
static const struct IoLimitKind {
    bool is_for_writes;
    bool is_in_bytes;
    const char *v1_file;
    const char *v2_key;
    const char *v2_count_key;
} io_limit_kinds[] = {
    {false, true, "blkio.throttle.read_bps_device", " rbps=", " rbytes="},
    {true, true, "blkio.throttle.write_bps_device", " wbps=", " wbytes="},
    {false, false, "blkio.throttle.read_iops_device", " riops=", " rios="},
    {true, false, "blkio.throttle.write_iops_device", " wiops=", " wios="},
};

static double number_on_line(const char *line, const char *key) {
    const char *found = strstr(line, key);
    return found && found < next_line(line) ? number_at(found + strlen(key)) : 0;
}

static double io_so_far(Member *member, const struct IoLimitKind *kind, const char *disk) {
    if (!member->is_v1) {
        const char *line =
            line_after(read_member(member, "io.stat"), arena_printf(&member->arena, "%s ", disk));
        return line[0] ? number_on_line(line - 1, kind->v2_count_key) : 0;
    }
    const char *counts = read_member(member, kind->is_in_bytes ? "blkio.throttle.io_service_bytes"
                                                               : "blkio.throttle.io_serviced");
    return number_after(counts, arena_printf(&member->arena, "%s %s ", disk,
                                             kind->is_for_writes ? "Write" : "Read"));
}

// Each line begins with a disk, as MAJOR:MINOR.
static void add_io_limits(Member *member, const struct IoLimitKind *kind, Resources *found) {
    const char *lines = read_member(member, member->is_v1 ? kind->v1_file : "io.max");
    for (const char *line = lines; *line; line = next_line(line)) {
        double rate = number_on_line(line, member->is_v1 ? " " : kind->v2_key);
        if (rate == 0 || found->io_limit_count == MAX_IO_LIMITS)
            continue;
        const char *disk = arena_printf(&member->arena, "%.*s", (int)strcspn(line, " "), line);
        found->io_limits[found->io_limit_count++] =
            (IoLimit){.disk = (uint64_t)number_at(disk) << DISK_MINOR_BITS |
                              (uint64_t)number_on_line(disk, ":"),
                      .is_for_writes = kind->is_for_writes,
                      .is_in_bytes = kind->is_in_bytes,
                      .rate = rate,
                      .used = io_so_far(member, kind, disk)};
    }
}

Resources resources_read(const CgroupTree *tree, const char *path) {
    Resources found = read_memory(tree, path);
    CLEANUP(member_close) Member member = {0};
    if (!find_member(tree, path, "blkio", "io.stat", &member))
        return found;
    for (int up = 0; up < MAX_LEVELS; up++) {
        for (size_t i = 0; i < ARRAY_SIZE(io_limit_kinds); i++)
            add_io_limits(&member, &io_limit_kinds[i], &found);
        // On v1 a limit doesn't hold for the cgroups below.
        if (found.io_limit_count > 0 || member.is_v1 || !go_up(&member))
            break;
    }
    return found;
}
