// Which cgroup mounts will do.
#include <sys/stat.h>

#include "collectors/linux/host/mounts.h"
#include "support/exporter.h"
#include "support/mounting.h"

static const char *mount_privately(const char *type, const char *options) {
    const char *directory = TEXT("%s/%s", scratch_directory(), type);
    enter_private_mounts();
    REQUIRE(mkdir(directory, 0755) == 0 && mount("none", directory, type, 0, options) == 0);
    test_defer(unmount, (void *)directory);
    return directory;
}

static Hierarchy hierarchy_at(const char *directory) {
    Hierarchy hierarchy;
    Error error;
    HostPaths paths = {.procfs = "/proc", .cgroupfs = directory};
    if (mounts_find_hierarchy(&paths, &hierarchy, &error) < 0)
        FAIL_TEST("%s", error.message);
    return hierarchy;
}

TEST(a_v1_mount_without_perf_event_is_refused) {
    const char *wrong = mount_privately("cgroup", "none,name=perf_event_exporter_test");
    Exporter *exporter = EXPORTER(.flags = ARGS("--path.cgroupfs", wrong));
    assert_exactly(metric(scrape(exporter),
                          "perf_event_exporter_scrape_collector_success{collector='cgroup'}"),
                   0);
    WAIT_UNTIL(strstr(exporter_log(exporter), "without the perf_event controller"));
    assert_contains(exporter_log(exporter),
                    TEXT("%s is a cgroup v1 mount without the perf_event controller; give "
                         "--path.cgroupfs=%s",
                         wrong, hierarchy_at(NULL).root));
}

TEST(the_hierarchy_is_the_one_in_proc_cgroups) {
    const char *row = strstr(read_text("/proc/cgroups"), "\nperf_event\t");
    REQUIRE(row);
    long id = strtol(row + strlen("\nperf_event\t"), NULL, 10);
    Hierarchy found = hierarchy_at(NULL);
    assert_true(found.carries_perf_event);
    assert_int_equal(found.id, id);
    assert_int_equal(found.is_v1, id != 0);
}

// Only in the guest with cgroup v1. Mounting cgroup2 anew would reset its options for the whole
// host.
TEST(v2_is_accepted_while_v1_holds_perf_event) {
    REQUIRE(hierarchy_at(NULL).is_v1);
    Hierarchy v2 = hierarchy_at(mount_privately("cgroup2", NULL));
    assert_false(v2.carries_perf_event);
    assert_int_equal(v2.id, 0);
}

int main(void) {
    require_root();
    if (in_guest() && RUN_CASES(CASE(v2_is_accepted_while_v1_holds_perf_event)) != 0)
        return 1;
    return RUN_CASES(CASE(a_v1_mount_without_perf_event_is_refused),
                     CASE(the_hierarchy_is_the_one_in_proc_cgroups));
}
