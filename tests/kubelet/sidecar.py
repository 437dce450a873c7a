"""deploy/kubernetes/sidecar.yaml, and what the manual says to change in it."""

import json

from chart import cart
from guest import IN_GUEST
from pods import FAULTS, Pod, apparmor_denials, assert_counts_faults, is_ready, kubectl
from pods import set_paranoid_level
from support import ROOT, values, wait_for

SIDECAR = "perf-event-exporter"


def manifest():
    """Returns the ConfigMap, the Deployment, and the latter's pod."""
    path = ROOT / "deploy/kubernetes/sidecar.yaml"
    lines = kubectl("create", "--dry-run=client", "-ojsonpath={@}{'\\n'}", "-f", path).splitlines()
    config, deployment = map(json.loads, lines)
    pod = deployment["spec"]["template"]["spec"]
    pod["containers"][0]["imagePullPolicy"] = "Never"
    pod["terminationGracePeriodSeconds"] = 0
    for item in (config, deployment):
        item["metadata"].pop("namespace", None)
    return config, deployment, pod


def apply(namespace, *items):
    listing = {"apiVersion": "v1", "kind": "List", "items": items}
    kubectl("apply", "-n", namespace, "-f-", input=json.dumps(listing))


def deploy(cleanup, namespace, *items):
    kubectl("create", "namespace", namespace)
    apply(namespace, *items)
    cleanup.callback(kubectl, "delete", "deployment", "app", "-n", namespace)
    return Pod(cleanup, namespace, "app=app,!rollout").await_ready()


def containers_in(exposition):
    lines = [line for line in exposition.splitlines() if line.startswith(FAULTS)]
    return sorted(line.split('container="')[1].split('"')[0] for line in lines)


def assert_counts_its_pod_alone(pod, *labels):
    stranger = cart()
    exposition = assert_counts_faults(
        pod, lambda actions: (stranger.work(actions), pod.work(actions)), 'container="app"', *labels
    )
    assert "cart" not in exposition
    return exposition


def test_a_sidecar_counts_an_app_of_another_user_and_names_apparmor_once(cleanup):
    set_paranoid_level(2)
    config, deployment, spec = manifest()
    unconfined = {"name": "unconfined", "command": ["/busybox", "sleep", "inf"]}
    unconfined["securityContext"] = {"appArmorProfile": {"type": "Unconfined"}}
    spec["containers"].insert(0, {**spec["containers"][0], **unconfined})
    pod = deploy(cleanup, "shared", config, deployment)
    wait_for(lambda: "AppArmor keeps a container of this pod out of reach" in pod.log(SIDECAR), **IN_GUEST)
    denials = apparmor_denials()
    # Each scrape looks for the pod's containers anew.
    assert containers_in(assert_counts_its_pod_alone(pod)) == ["app", SIDECAR]
    assert apparmor_denials() == denials > 0
    assert "CAP_SYS_PTRACE, or" not in pod.log(SIDECAR)


def test_a_sidecar_by_host_path_has_names(cleanup):
    set_paranoid_level(2)
    config, deployment, spec = manifest()
    del spec["shareProcessNamespace"]
    sidecar = spec["containers"][1]
    sidecar["securityContext"]["capabilities"]["add"].remove("SYS_PTRACE")
    sidecar["args"] += ["--path.cgroupfs=/host/sys/fs/cgroup", "--path.rootfs=/host"]
    for name, path in (("cgroups", "/sys/fs/cgroup"), ("names", "/var/log/containers")):
        spec["volumes"].append({"name": name, "hostPath": {"path": path}})
        sidecar["volumeMounts"].append({"name": name, "mountPath": f"/host{path}", "readOnly": True})
    pod = deploy(cleanup, "mounted", config, deployment)
    wait_for(lambda: containers_in(pod.get("/metrics")) == ["POD", "app", SIDECAR], **IN_GUEST)
    assert_counts_its_pod_alone(pod, 'namespace="mounted"', f'pod="{pod.name}"')


def test_neither_refused_events_nor_a_bad_rollout_take_the_app_out_of_service(cleanup):
    set_paranoid_level(3)
    config, deployment, spec = manifest()
    old = deploy(cleanup, "serving", config, deployment)
    exposition = wait_for(lambda: old.get("/metrics"), **IN_GUEST)
    assert values(exposition, "perf_event_status", '"page_faults"', 'state="denied"')
    assert old.get("/-/ready") == "ready\n"

    config["metadata"]["name"] = spec["volumes"][0]["configMap"]["name"] = "second"
    config["data"]["config.yml"] = "colectors: {}"
    deployment["spec"]["template"]["metadata"]["labels"]["rollout"] = "second"
    apply("serving", config, deployment)
    new = Pod(cleanup, "serving", "rollout=second")
    wait_for(lambda: "colectors" in json.dumps(new.describe()["status"]), **IN_GUEST)
    assert not is_ready(new.describe()) and is_ready(old.describe())
