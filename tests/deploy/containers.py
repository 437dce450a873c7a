"""The image, as a node agent and as a sidecar."""

import functools
import json
import re

from podman import STORAGE, Container, base_image, build, host_root
from support import BUILD, PROFILE_CAPABILITIES, ROOT, SUITE, assert_faults, directory, run, start, subtree
from support import values, wait_for

PAGES = 100_000
FAULTS = "perf_cgroup_page_faults_total"
POD = "kubepods/pod0f3c1a7e-52b4-4d09-9c6e-7a8b9c0d1e2f"
OTHER_POD = "kubepods/pod11111111-2222-3333-4444-555555555555"


@functools.cache
def image():
    return build("perf_event_exporter", ROOT / "deploy/container/Containerfile", ROOT)


@functools.cache
def runtime_default_profile(*capabilities):
    """Has containerd write the seccomp profile that Kubernetes calls RuntimeDefault."""
    home = directory(SUITE)
    (home / "config.toml").write_text(
        'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", '
        '"io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]\n'
    )
    places = [f"--root={home}/root", f"--state={home}/state", f"--address={home}/socket"]
    start(SUITE, "containerd", f"--config={home}/config.toml", *places)
    containers = ["ctr", places[-1], "containers"]
    wait_for(lambda: run(*containers, "list"))
    grants = [f"--cap-add=CAP_{capability}" for capability in capabilities]
    run(*containers, "create", "--rootfs", "--seccomp", *grants, home, "probe", "true")
    profile = json.loads(run(*containers, "info", "--spec", "probe"))["linux"]["seccomp"]
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    (home / "profile.json").write_text(json.dumps(profile))
    return f"--security-opt=seccomp={home}/profile.json"


def confined(*capabilities):
    grants = [f"--cap-add={capability}" for capability in capabilities]
    return ["--cap-drop=ALL", *grants, "--security-opt=no-new-privileges", "--read-only"]


def start_app(cleanup, name, parent, rounds=1):
    """It touches its pages when the returned function is called, which waits for the first round."""
    shared = directory(cleanup)
    mounts = ["-v", f"{BUILD}/tests/workload:/workload:ro", "-v", f"{shared}:/shared:ro"]
    script = ["name", name, "await", "/shared/go", *["faults", PAGES] * rounds, "await", "/shared/end"]
    command = [base_image(), "/workload", "", "-1", *script]
    app = Container(cleanup, name, parent, "--user=1234", *mounts, *command)
    wait_for(lambda: f"Name:\t{name}" in app.status())

    def work():
        def faults():
            return int(open(f"/proc/{app.pid}/stat").read().split()[9])

        before = faults()
        (shared / "go").touch()
        wait_for(lambda: faults() >= before + PAGES)

    return app, work


def assert_measures(exporter, work, label):
    [before] = wait_for(lambda: values(exporter.get("/metrics"), FAULTS, label))
    work()
    exposition = exporter.get("/metrics")
    assert_faults(values(exposition, FAULTS, label)[0] - before, PAGES)
    assert values(exposition, "perf_event_exporter_collector_info", 'engine="bpf"')
    assert "NoNewPrivs:\t1" in exporter.status() and "Seccomp:\t2" in exporter.status()
    return exposition


def start_agent(cleanup, *options, more_flags=()):
    names = f"{STORAGE}/overlay-containers"
    mounts = ["-v", "/sys/fs/cgroup:/host/sys/fs/cgroup:ro"]
    mounts += ["-v", f"{host_root()}/{names}:/host/{names}:ro"]
    config = directory(cleanup) / "config.yml"
    config.write_text(f"collectors: {{cgroup: {{include: ['/{subtree()}/libpod_parent/*']}}}}")
    flags = ["--path.cgroupfs=/host/sys/fs/cgroup", "--path.rootfs=/host", "--config.file=/c.yml"]
    mounts += ["-v", f"{config}:/c.yml:ro"]
    return Container(cleanup, "agent", "libpod_parent", *options, *mounts, image(), *flags, *more_flags)


def test_node_agent_as_the_chart_runs_it(cleanup):
    _, work = start_app(cleanup, "shop", "libpod_parent")
    needs = ("PERFMON", "BPF")
    agent = start_agent(cleanup, "--user=0", *confined(*needs), runtime_default_profile(*needs))
    assert_measures(agent, work, 'container="shop"')


def test_node_agent_with_profiles_as_the_chart_runs_it(cleanup):
    _, work = start_app(cleanup, "shop", "libpod_parent", rounds=500)  # one has only a few samples
    needs = PROFILE_CAPABILITIES
    options = ["--user=0", "--pid=host", *confined(*needs), runtime_default_profile(*needs)]
    agent = start_agent(cleanup, *options, more_flags=["--collector.profile"])
    wait_for(lambda: agent.get("/-/ready"))
    work()
    path = "/debug/pprof/profile?last=5m&format=folded&container=shop"
    wait_for(lambda: re.search(";main;.*handle_mm_fault", agent.get(path)))
    assert values(agent.get("/metrics"), "perf_event_status", "off_cpu", 'state="counting"') == [1]


def test_node_agent_under_podmans_own_profile(cleanup):
    _, work = start_app(cleanup, "shop", "libpod_parent")
    agent = start_agent(cleanup, *confined("PERFMON", "BPF", "DAC_READ_SEARCH", "SYS_ADMIN"))
    assert_measures(agent, work, 'container="shop"')
    assert "Uid:\t65534" in agent.status()
    assert f"CapPrm:\t{1 << 38 | 1 << 39 | 1 << 2:016x}" in agent.status(), "SYS_ADMIN must be gone"


def test_without_capabilities_it_starts_and_says_what_to_grant(cleanup):
    agent = start_agent(cleanup, *confined())
    assert "grant CAP_PERFMON" in wait_for(lambda: agent.get("/"))


def test_sidecar_beside_an_app_of_another_user(cleanup):
    app, work = start_app(cleanup, "shop", POD)
    stranger, strangers_work = start_app(cleanup, "stranger", OTHER_POD)
    needs = ("PERFMON", "BPF", "SYS_PTRACE")
    options = [*confined(*needs), runtime_default_profile(*needs), "--pid=container:shop"]
    options += ["-v", f"{ROOT}/config/examples/sidecar.yml:/c.yml:ro"]
    sidecar = Container(cleanup, "sidecar", POD, *options, image(), "--config.file=/c.yml")
    exposition = assert_measures(sidecar, lambda: (strangers_work(), work()), app.id)
    assert len(values(exposition, FAULTS)) == 2 and stranger.id not in exposition
    assert sidecar.get("/-/ready") == "ready\n"
