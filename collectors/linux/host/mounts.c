#include "collectors/linux/host/mounts.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/text.h"

#define LACKS_CONTROLLER "%s is a cgroup v1 mount without the perf_event controller; "

// How well a mount serves; 0 for not at all.
typedef int MountRank(const struct mntent *mount);

static int find_best_mount(const HostPaths *paths, MountRank *rank, char found[PATH_MAX]) {
    char table[PATH_MAX];
    TRY(path_format(table, "%s/self/mounts", paths->procfs));
    CLEANUP(close_file) FILE *file = fopen(table, "re");
    if (!file)
        return last_error();
    int best = 0;
    struct mntent mount;
    char line[2 * PATH_MAX];
    while (getmntent_r(file, &mount, line, sizeof line)) {
        int score = rank(&mount);
        if (score > best && path_format(found, "%s", mount.mnt_dir) == 0)
            best = score;
    }
    return best > 0 ? 0 : -ENODEV;
}

// Not access(), which sets aside the capabilities of a user other than root.
static bool has_file(const char *directory, const char *name) {
    char path[PATH_MAX];
    return path_format(path, "%s/%s", directory, name) == 0 && stat(path, &(struct stat){0}) == 0;
}

// Only the true root has a release agent (v1), and only it lacks a type (v2).
bool mounts_is_partial(const char *root, bool is_v1) {
    return is_v1 ? !has_file(root, "release_agent") : has_file(root, "cgroup.type");
}

// A v1 mount takes perf_event away from v2. Among equals, the whole tree beats a part of it.
static int rank_cgroup_mount(const struct mntent *mount) {
    bool is_v1 = text_equal(mount->mnt_type, "cgroup") && hasmntopt(mount, "perf_event");
    if (!is_v1 && !text_equal(mount->mnt_type, "cgroup2"))
        return 0;
    enum { PARTIAL_V2 = 1, WHOLE_V2, PARTIAL_V1, WHOLE_V1 };
    if (mounts_is_partial(mount->mnt_dir, is_v1))
        return is_v1 ? PARTIAL_V1 : PARTIAL_V2;
    return is_v1 ? WHOLE_V1 : WHOLE_V2;
}

// On v1 and hybrid hosts /sys/fs/cgroup only holds the hierarchies, so look inside too.
static bool describe_hierarchy(const char *directory, Hierarchy *hierarchy) {
    static const char *const places[] = {"", "/perf_event", "/unified"};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        struct statfs filesystem;
        if (path_format(hierarchy->root, "%s%s", directory, places[i]) < 0 ||
            statfs(hierarchy->root, &filesystem) < 0)
            continue;
        hierarchy->is_v1 = filesystem.f_type == CGROUP_SUPER_MAGIC;
        hierarchy->is_partial = mounts_is_partial(hierarchy->root, hierarchy->is_v1);
        if (hierarchy->is_v1 || filesystem.f_type == CGROUP2_SUPER_MAGIC)
            return true;
    }
    return false;
}

// Climbs to the true root, which works only if that is mounted above.
static void find_prefix(Hierarchy *hierarchy) {
    char top[PATH_MAX];
    struct stat status;
    if (!realpath(hierarchy->root, top) || stat(top, &status) < 0)
        return;
    path_format(hierarchy->root, "%s", top);
    hierarchy->device = status.st_dev;
    hierarchy->root_id = status.st_ino;
    while (top[0] && stat(top, &status) == 0 && status.st_dev == hierarchy->device) {
        hierarchy->knows_prefix = !mounts_is_partial(top, hierarchy->is_v1);
        if (hierarchy->knows_prefix) {
            path_format(hierarchy->prefix, "%s", hierarchy->root + strlen(top));
            return;
        }
        *strrchr(top, '/') = '\0';
    }
}

static bool lists_perf_event(char *list) {
    for (const char *item; (item = strsep(&list, ","));)
        if (text_equal(item, "perf_event"))
            return true;
    return false;
}

// The number of the v1 hierarchy that holds perf_event, or 0. Lines are "ID:CONTROLLERS:PATH".
static int perf_event_hierarchy(void) {
    CLEANUP(buffer_free) Buffer text = {0};
    TRY(file_read("/proc/self/cgroup", 1 << 20, &text));
    buffer_string(&text);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *id = strsep(&line, ":");
        if (lists_perf_event(strsep(&line, ":")))
            return (int)strtol(id, NULL, 10);
    }
    return 0;
}

// perf_event has no files to know it by, but each hierarchy has a device of its own. The
// directory itself may be missing from our mount table, as below /proc/1/root.
// Lines are "ID PARENT MAJOR:MINOR ... - TYPE SOURCE OPTIONS".
static int is_other_v1_hierarchy(dev_t device) {
    char ours[32];
    snprintf(ours, sizeof ours, "%u:%u", major(device), minor(device));
    CLEANUP(buffer_free) Buffer text = {0};
    TRY(file_read("/proc/self/mountinfo", 64 << 20, &text));
    buffer_string(&text);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        if (!strstr(line, " - cgroup "))
            continue;
        bool has_perf_event = lists_perf_event(strrchr(line, ' ') + 1);
        strsep(&line, " ");
        strsep(&line, " ");
        if (text_equal(strsep(&line, " "), ours) != has_perf_event)
            return 1;
    }
    return 0;
}

static int check_controller(const HostPaths *paths, Hierarchy *hierarchy, Error *error) {
    int id = perf_event_hierarchy();
    if (id == -ENOENT && !hierarchy->is_v1)
        id = 0; // no /proc, and v2 is usable either way
    int result = id > 0 && hierarchy->is_v1 ? is_other_v1_hierarchy(hierarchy->device) : id;
    if (result < 0)
        return FAIL(error, result, "can't read /proc/self to see where perf_event is mounted: %s",
                    file_strerror(result));
    if (!hierarchy->is_v1) {
        hierarchy->carries_perf_event = id == 0;
        return 0;
    }
    if (id > 0 && result == 0) {
        hierarchy->carries_perf_event = true;
        hierarchy->id = id;
        return 0;
    }
    char better[PATH_MAX];
    if (find_best_mount(paths, rank_cgroup_mount, better) == 0)
        return FAIL(error, -ENOTDIR, LACKS_CONTROLLER "give --path.cgroupfs=%s", hierarchy->root,
                    better);
    return FAIL(error, -ENOTDIR, LACKS_CONTROLLER "mount %s and give that as --path.cgroupfs",
                hierarchy->root, id > 0 ? "the host's /sys/fs/cgroup/perf_event" : "cgroup2");
}

const char *hierarchy_relative_path(const Hierarchy *hierarchy, const char *kernel_path) {
    const char *rest = hierarchy->knows_prefix ? text_after(kernel_path, hierarchy->prefix) : NULL;
    return rest && rest[0] == '/' ? rest : NULL;
}

int mounts_find_hierarchy(const HostPaths *paths, Hierarchy *hierarchy, Error *error) {
    char mounted[PATH_MAX];
    *hierarchy = (Hierarchy){0};
    int result = paths->cgroupfs ? 0 : find_best_mount(paths, rank_cgroup_mount, mounted);
    if (result == -ENODEV)
        return FAIL(error, result,
                    "neither cgroup v2 nor v1's perf_event is mounted; run 'mount -t cgroup2 none "
                    "/sys/fs/cgroup' or give --path.cgroupfs");
    if (result < 0)
        return FAIL(error, result, "can't read %s/self/mounts: %s; check --path.procfs",
                    paths->procfs, strerror(-result));
    const char *directory = paths->cgroupfs ? paths->cgroupfs : mounted;
    if (!describe_hierarchy(directory, hierarchy))
        return FAIL(error, -ENOTDIR, "%s is not a cgroup file system; check --path.cgroupfs",
                    directory);
    find_prefix(hierarchy);
    return check_controller(paths, hierarchy, error);
}

// The kernel mounts tracefs inside debugfs when it is first looked for there.
static int rank_trace_mount(const struct mntent *mount) {
    return text_equal(mount->mnt_type, "tracefs") ? 2 : text_equal(mount->mnt_type, "debugfs");
}

static int try_tracefs(const char *directory, const char *below, char tracefs[PATH_MAX]) {
    TRY(path_format(tracefs, "%s%s", directory, below));
    TRY(file_try("%s/events/", tracefs));
    // Its directories can be open to all while its files are not.
    return file_try("%s/events/header_page", tracefs) == -EACCES ? -EACCES : 0;
}

int mounts_find_tracefs(const HostPaths *paths, char tracefs[PATH_MAX], Error *error) {
    char mounted[PATH_MAX];
    if (!paths->tracefs && find_best_mount(paths, rank_trace_mount, mounted) < 0)
        return FAIL(error, -ENOENT,
                    "tracefs is not mounted; run 'mount -t tracefs none /sys/kernel/tracing' or "
                    "give --path.tracefs");
    const char *directory = paths->tracefs ? paths->tracefs : mounted;
    int result = try_tracefs(directory, "", tracefs);
    if (result == -ENOENT)
        result = try_tracefs(directory, "/tracing", tracefs);
    if (result == -EACCES)
        return FAIL(error, result,
                    "tracefs at %s is closed to this user; grant CAP_DAC_READ_SEARCH, or run "
                    "'mount -o remount,mode=750,gid=%u %s'",
                    directory, getegid(), directory);
    if (result < 0)
        return FAIL(error, result, "no tracefs at %s: %s; check --path.tracefs", directory,
                    strerror(-result));
    return 0;
}
