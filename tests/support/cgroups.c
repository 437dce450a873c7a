#include "support/cgroups.h"

#include <ftw.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "collectors/linux/host/mounts.h"

enum { EXIT_SKIP = 77 };

static const char *sandbox;

void require_root(void) {
    if (geteuid() == 0)
        return;
    puts("these tests create cgroups and count on all CPUs, which takes root; run ./dev test");
    exit(getenv("TEST_MUST_RUN") ? EXIT_FAILURE : EXIT_SKIP);
}

// A cgroup stays busy for a moment after its last process has been reaped.
static bool try_remove(const char *directory) {
    return rmdir(directory) == 0 || errno != EBUSY;
}

static int remove_directory(const char *path, UNUSED const struct stat *status, int kind,
                            UNUSED struct FTW *place) {
    for (int tries = 0; kind == FTW_DP && !try_remove(path) && tries < 500; tries++)
        usleep(10000);
    return 0;
}

void cgroup_remove_directory(void *directory) {
    nftw(directory, remove_directory, 16, FTW_DEPTH | FTW_PHYS);
}

static void remove_sandbox(UNUSED void *data) {
    cgroup_remove_directory((void *)sandbox);
    sandbox = NULL;
}

const char *sandbox_path(void) {
    return TEXT("/perf_event_exporter-test-%d", getpid());
}

const char *sandbox_directory(void) {
    if (sandbox)
        return sandbox;
    Hierarchy hierarchy;
    Error error;
    if (mounts_find_hierarchy(&(HostPaths){.procfs = "/proc"}, &hierarchy, &error) < 0)
        FAIL_TEST("%s", error.message);
    const char *directory = TEXT("%s%s", hierarchy.root, sandbox_path());
    REQUIRE(mkdir(directory, 0755) == 0);
    test_defer(remove_sandbox, NULL);
    return sandbox = directory;
}

const char *cgroup_directory(const char *path) {
    return TEXT("%s%s", sandbox_directory(), path);
}

void cgroup_create(const char *path) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        mkdir(cgroup_directory(TEXT("%.*s", (int)(slash - path), path)), 0755);
    REQUIRE(mkdir(cgroup_directory(path), 0755) == 0);
}

void cgroup_remove(const char *path) {
    WAIT_UNTIL(try_remove(cgroup_directory(path)));
    REQUIRE(access(cgroup_directory(path), F_OK) < 0);
}

void cgroups_create(const char *prefix, int count) {
    for (int i = 0; i < count; i++)
        cgroup_create(TEXT("%s%d", prefix, i));
}

void cgroups_remove(const char *prefix, int count) {
    for (int i = 0; i < count; i++)
        cgroup_remove(TEXT("%s%d", prefix, i));
}

Process *work_start(const char *cgroup, int cpu, Arguments action) {
    const char *directory = cgroup ? cgroup_directory(cgroup) : "";
    return process_start(
        join_arguments(ARGS(built_file("tests/workload"), directory, TEXT("%d", cpu)), action));
}

Usage work_finish(Process *work) {
    if (process_wait(work) != 0)
        FAIL_TEST("the workload failed: %s", process_err(work));
    char *cursor = strstr(process_out(work), "used ");
    REQUIRE(cursor);
    Usage usage = {.cpu_seconds = strtod(cursor + strlen("used "), &cursor)};
    usage.switches = strtod(cursor, &cursor);
    usage.wall_seconds = strtod(cursor, &cursor);
    return usage;
}

double stolen_seconds(void) {
    enum { IRQ = 5, SOFTIRQ, STEAL };
    char *cursor = (char *)read_text("/proc/stat") + strlen("cpu");
    double ticks = 0;
    for (int field = 0; field <= STEAL; field++) {
        double value = strtod(cursor, &cursor);
        ticks += field >= IRQ ? value : 0;
    }
    return ticks / (double)sysconf(_SC_CLK_TCK);
}

int online_cpus(void) {
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void require_tracefs(void) {
    require_root();
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        (access("/sys/kernel/tracing/events", F_OK) < 0 &&
         mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL) < 0)) {
        perror("can't mount tracefs in a private namespace");
        exit(EXIT_FAILURE);
    }
}

void skip_because(const char *reason) {
    if (in_guest())
        FAIL_TEST("%s", reason);
    print_message("skipped: %s\n", reason);
    skip();
}

// In v1 it lies below our own. In v2 a cgroup that holds processes can't limit its children.
const char *cgroup_create_with_memory_limit(const char *limit) {
    const char *own = strstr(read_text("/proc/self/cgroup"), ":memory:");
    const char *parent = "/sys/fs/cgroup";
    if (own) {
        own += strlen(":memory:");
        parent = TEXT("/sys/fs/cgroup/memory%.*s", (int)strcspn(own, "\n"), own);
    }
    const char *directory = TEXT("%s%s-memory", parent, sandbox_path());
    REQUIRE(mkdir(directory, 0755) == 0);
    test_defer(cgroup_remove_directory, (void *)directory);
    const char *file = TEXT("%s/%s", directory, own ? "memory.limit_in_bytes" : "memory.max");
    if (access(file, W_OK) < 0)
        skip_because("the memory controller is off");
    write_text(file, limit);
    return directory;
}
