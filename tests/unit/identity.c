// What cgroup paths tell, as runtimes and distributions lay them out.
#include "collectors/core/workloads/identity.h"
#include "support/containers.h"

#define SLICES(prefix, qos)                                                                        \
    "/" prefix "kubepods.slice/" prefix "kubepods-" qos ".slice/" prefix "kubepods-" qos           \
    "-pod" POD_UID_IN_SYSTEMD ".slice"

// In the path, @ stands for a container's id.
static void assert_identity(const char *path, const char *expected) {
    for (const char *at; (at = strchr(path, '@')) && at[1] != '1';)
        path = TEXT("%.*s%s%s", (int)(at - path), path, container_id('a'), at + 1);
    Identity identity = identity_of(path);
    const char *uid = text_equal(identity.pod_uid, POD_UID) ? "UID" : identity.pod_uid;
    const char *id =
        text_equal(identity.container_id, container_id('a')) ? "ID" : identity.container_id;
    assert_string_equal(TEXT("%s,%s,%s,%s,%s,%s", id, identity.runtime, uid, identity.qos,
                             identity.unit, identity.slurm_job),
                        expected);
}

TEST(kubernetes_with_either_driver_however_nested) {
    assert_identity("/kubepods/burstable/pod" POD_UID "/@", "ID,,UID,burstable,,");
    assert_identity("/kubepods/pod" POD_UID "/crio-@", "ID,cri-o,UID,guaranteed,,");
    assert_identity("/kubepods/besteffort/pod" POD_UID, ",,UID,besteffort,,");
    assert_identity(SLICES("", "burstable") "/cri-containerd-@.scope",
                    "ID,containerd,UID,burstable,,");
    assert_identity(SLICES("", "besteffort") "/crio-@.scope/container",
                    "ID,cri-o,UID,besteffort,,");
    assert_identity("/kubelet.slice" SLICES("kubelet-", "burstable") "/docker-@.scope",
                    "ID,docker,UID,burstable,,");
    assert_identity("/kubepods.slice/kubepods-pod" POD_UID_IN_SYSTEMD ".slice/crio-@.scope",
                    "ID,cri-o,UID,guaranteed,,");
    assert_identity("/system.slice/containerd.service/kubepods-burstable-pod" POD_UID_IN_SYSTEMD
                    ".slice:cri-containerd:@",
                    "ID,containerd,UID,burstable,,");
    assert_identity("/docker/@/kubepods/pod" POD_UID, ",,UID,guaranteed,,");
    assert_identity("/kubepods/pod0123456789abcdef0123456789abcdef/@",
                    "ID,,0123456789abcdef0123456789abcdef,guaranteed,,");
}

TEST(runtime_helpers_are_no_containers) {
    assert_identity(SLICES("", "burstable") "/crio-conmon-@.scope", ",,UID,burstable,,");
    assert_identity("/libpod_parent/libpod-conmon-@", ",,,,,");
    assert_identity("/libpod_parent/conmon", ",,,,,");
}

TEST(docker_and_podman) {
    assert_identity("/docker/@", "ID,docker,,,,");
    assert_identity("/system.slice/docker-@.scope", "ID,docker,,,,");
    assert_identity("/machine.slice/libpod-@.scope", "ID,podman,,,,");
    assert_identity("/libpod_parent/libpod-@", "ID,podman,,,,");
    assert_identity("/libpod_parent/@", ",,,,,");
    assert_identity("/libpod_parent/@/libpod-@", "ID,podman,,,,");
    assert_identity("/system.slice/db.service/libpod-payload-@", "ID,podman,,,db.service,");
    assert_string_equal(identity_of("/lxc.payload.web/init.scope").lxc_name, "web");
    assert_string_equal(identity_of("/lxc/101").lxc_name, "101");
    assert_string_equal(identity_of("/lxc.monitor.web").lxc_name, "");
    assert_string_equal(identity_of(TEXT("/lxc/%0300d", 0)).lxc_name, "");
    assert_identity("/docker/@0", ",,,,,");
    assert_identity("/pod" POD_UID, ",,,,,");
}

TEST(units_and_jobs) {
    assert_identity("/system.slice/nginx.service", ",,,,nginx.service,");
    assert_identity("/system.slice/_cpu.service/workers", ",,,,cpu.service,");
    assert_identity("/user.slice/user@1000.service/app.slice/a\\x2db.scope", ",,,,a\\x2db.scope,");
    assert_identity(TEXT("/%0247d.service.old", 0), ",,,,,");
    assert_identity(TEXT("/%0300d.service", 0), ",,,,,");
    assert_identity("/system.slice/stray", ",,,,,");
    assert_identity("/system.slice/slurmstepd.scope/job_4711/step_0", ",,,,,4711");
    assert_identity("/system.slice/node1_slurmstepd.scope/sEKNKTV3WPV500", ",,,,,sEKNKTV3WPV500");
    assert_identity("/system.slice/slurmstepd.scope/system", ",,,,slurmstepd.scope,");
    assert_identity("/slurm/uid_1000/job_12", ",,,,,12");
    assert_identity("/batch/job_12", ",,,,,");
}

int main(void) {
    return RUN_CASES(CASE(kubernetes_with_either_driver_however_nested),
                     CASE(runtime_helpers_are_no_containers), CASE(docker_and_podman),
                     CASE(units_and_jobs));
}
