// Which cgroups are measured.
#include "collectors/core/workloads/cgroup_tree.h"
#include "support/test.h"

static Selection judge(const char *include, const char *path) {
    Word word = {include, ""};
    return selection_judge(&(WorkloadConfig){.include = {&word, 1, true}}, NULL, path);
}

TEST(a_workload_is_the_first_cgroup_that_does_more_than_group) {
    static const char *const workloads[] = {
        "/init.scope",
        "/system.slice/ssh.service",
        "/user.slice/user-1000.slice/session-3.scope",
        "/user.slice/user-1000.slice/user@1000.service/app.slice/x.service",
        "/kubepods/burstable/pod12-34/abcdef",
        "/kubepods/pod12-34/abcdef",
        "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod1.slice/crio-ab.scope",
        "/docker/abcdef",
        "/libpod_parent/libpod-ab",
        "/k8s.io/ab",
        "/lxc/web",
        "/system.slice/node1_slurmstepd.scope/job_7",
        "/podruntime/etcd",
        "/system/apid",
        "/system/extensions/iscsid",
        "/system.slice/slurmstepd.scope/system",
        "/extensions",
        "/podcast",
        "/burstable",
    };
    for (size_t i = 0; i < ARRAY_SIZE(workloads); i++) {
        const char *path = workloads[i];
        assert_true(judge("workloads", path).selected);
        assert_false(judge("workloads", path).may_hold_selected);
        assert_false(judge("workloads", TEXT("%s/child", path)).selected);
        Selection parent = judge("workloads", TEXT("%.*s", (int)(strrchr(path, '/') - path), path));
        assert_true(!parent.selected && parent.may_hold_selected);
    }
}

TEST(globs_select_exactly_what_they_match) {
    static const struct {
        const char *glob;
        const char *path;
        struct {
            bool selected;
            bool may_hold_selected;
        } selection;
    } rows[] = {
        {"/", "/", {true, false}},           {"/", "/a", {false, false}},
        {"/a/*", "/a", {false, true}},       {"/a/*", "/a/b", {true, false}},
        {"/a/*", "/a/b/c", {false, false}},  {"/a/*", "/b/b", {false, false}},
        {"/a/", "/a", {true, false}},        {"/a/**", "/a", {false, true}},
        {"/a/**", "/a/b/c", {true, true}},   {"/**/x", "/x", {true, true}},
        {"/**/x", "/x/b/x", {true, true}},   {"/**/x", "/x/b", {false, true}},
        {"/**/a/b", "/a/a/b", {true, true}}, {"/a\\x2db", "/a\\x2db", {true, false}},
    };
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        Selection selection = judge(rows[i].glob, rows[i].path);
        if (selection.selected != rows[i].selection.selected ||
            selection.may_hold_selected != rows[i].selection.may_hold_selected)
            FAIL_TEST("%s on %s", rows[i].glob, rows[i].path);
    }
}

// The kernel lets a cgroup's name be longer than a file's.
TEST(a_long_name_is_matched_whole) {
    assert_true(judge("/*.service", TEXT("/%0300d.service", 0)).selected);
    assert_false(judge("/*.service", TEXT("/%0247d.service.old", 0)).selected);
}

int main(void) {
    return RUN_CASES(CASE(a_workload_is_the_first_cgroup_that_does_more_than_group),
                     CASE(a_long_name_is_matched_whole),
                     CASE(globs_select_exactly_what_they_match));
}
