"""The Debian package under a real systemd, and `meson install` from a clone."""

import functools
import re
import shutil

from podman import Container, build
from support import BUILD, ROOT, SUITE, Lab, assert_faults, directory, get, run, values, wait_for

SERVICE = "perf_event_exporter.service"
FAULTS = "perf_cgroup_page_faults_total"


@functools.cache
def installed_image():
    """A bare Debian with the package, which shows that it names all that it needs."""
    context = directory(SUITE)
    run(ROOT / "deploy/debian/build.sh", context)
    shutil.copy(BUILD / "tests/workload", context)
    shutil.copy(BUILD / "tests/probed", context)
    (context / "Containerfile").write_text(
        "ARG BASE\nFROM $BASE\nCOPY . /\n"
        "RUN apt-get update && apt-get install -y --no-install-recommends systemd /*.deb\n"
    )
    return build("installed", context / "Containerfile", context)


def boot(cleanup, *more_capabilities):
    """/proc/sys stays read-only, and the cgroups that it sees are its own."""
    capabilities = ("SYS_ADMIN", "SYS_PTRACE", "PERFMON", "BPF", "DAC_READ_SEARCH", *more_capabilities)
    grants = [f"--cap-add={name}" for name in capabilities]
    script = "umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup && exec /lib/systemd/systemd"
    options = [*grants, "--security-opt=seccomp=unconfined", "--tmpfs=/run", "--tmpfs=/tmp"]
    machine = Container(cleanup, "machine", "", *options, installed_image(), "sh", "-c", script)
    wait_for(lambda: machine.execute("systemctl", "is-active", SERVICE))
    return machine


def assert_counts_a_unit(machine, name):
    unit = '[Service]\nType=oneshot\nExecStart=/workload "" -1 faults 200000'
    machine.execute("sh", "-c", f"echo '{unit}' >/run/systemd/system/{name}.service")
    machine.execute("systemctl", "start", name)
    exposition = machine.get("/metrics")
    assert_faults(values(exposition, FAULTS, f'unit="{name}.service"')[0], 200_000)
    assert values(exposition, "perf_event_exporter_collector_info", 'engine="bpf"')


def test_the_installed_service_counts_under_its_confinement(cleanup):
    machine = boot(cleanup)
    verify = f"systemd-analyze verify --man=no {SERVICE} perf_event_exporter.socket 2>&1"
    assert machine.execute("sh", "-c", verify) == ""
    assert_counts_a_unit(machine, "with-the-package")
    waits = "perf_cgroup_runqueue_wait_seconds_count"
    assert values(machine.get("/metrics"), waits, 'unit="with-the-package.service"')[0] > 0
    machine.execute("systemctl", "reload", SERVICE)
    log = wait_for(lambda: machine.execute("journalctl", "-u", SERVICE, "-g", "reloaded|kept|filter"))
    assert "capabilities kept: CAP_PERFMON, CAP_BPF\"" in log and "filter" not in log, log
    wait_for(lambda: machine.execute("journalctl", "-u", SERVICE, "-g", "reloaded the config"))
    # Without the drop-in for Debian's kernels, the unit is the one that meson installs.
    machine.execute("rm", f"/lib/systemd/system/{SERVICE}.d/paranoid.conf")
    machine.execute("systemctl", "daemon-reload")
    machine.execute("systemctl", "restart", SERVICE)
    assert_counts_a_unit(machine, "with-the-plain-unit")


def test_with_the_drop_in_the_service_probes_a_program_that_its_unit_hides(cleanup):
    machine = boot(cleanup)
    config = """{collectors: {process: {targets: [{name: app, comm: app}],
        events: [{event: "uprobe:/tmp/app:probed_call", process: app, name: calls}]}}}"""
    script = f"""
        echo '{config}' >/etc/probes.yml
        echo ARGS=--config.file=/etc/probes.yml >/etc/default/perf_event_exporter
        rm /lib/systemd/system/{SERVICE}.d/paranoid.conf
        install -D -m 644 -t /etc/systemd/system/{SERVICE}.d /usr/share/perf_event_exporter/probes.conf
        cp /probed /tmp/app
        printf '[Service]\\nExecStart=/tmp/app wait call 1000 wait' >/run/systemd/system/app.service
        systemctl daemon-reload
        systemctl start app
    """
    machine.execute("sh", "-ec", script)
    wait_for(lambda: machine.execute("journalctl", "-u", "app", "-g", "waiting"))
    machine.execute("systemctl", "restart", SERVICE)
    assert values(machine.get("/metrics"), "perf_process_calls_total") == [0]
    machine.execute("systemctl", "kill", "--signal=USR1", "app")
    wait_for(lambda: values(machine.get("/metrics"), "perf_process_calls_total") == [1000])


def test_one_drop_in_turns_profiles_on(cleanup):
    machine = boot(cleanup, "SYSLOG", "CHECKPOINT_RESTORE")
    drop_in = f"/etc/systemd/system/{SERVICE}.d/profiles.conf"
    machine.execute("install", "-D", "/usr/share/perf_event_exporter/profiles.conf", drop_in)
    machine.execute("systemctl", "daemon-reload")
    machine.execute("systemctl", "restart", SERVICE)
    loop = "while :; do /workload '' -1 faults 200000; done"
    machine.execute("systemd-run", "--unit=busy", "sh", "-c", loop)
    path = "/debug/pprof/profile?last=5m&format=folded&unit=busy.service"
    wait_for(lambda: re.search(";main;.*handle_mm_fault", machine.get(path)))


def test_the_socket_starts_the_service_and_outlives_it(cleanup):
    machine = boot(cleanup)
    machine.execute("systemctl", "stop", SERVICE)
    machine.execute("systemctl", "start", "perf_event_exporter.socket")
    for _ in range(2):
        assert machine.get("/-/ready") == "ready\n"
        machine.execute("systemctl", "stop", SERVICE)


def complete(prefix, line):
    script = """
        . /usr/share/bash-completion/bash_completion
        . "$0/share/bash-completion/completions/perf_event_exporter"
        COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=($1) COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _perf_event_exporter "$0/bin/perf_event_exporter"; echo "${COMPREPLY[*]}"
    """
    return run("bash", "-c", script, prefix, f"perf_event_exporter {line}").split()


def test_a_clone_installs_with_its_manual_and_completion(cleanup):
    work, prefix = directory(cleanup), directory(cleanup)
    run("git", "clone", "-u", "git -c safe.directory='*' upload-pack", ROOT.as_uri(), work / "clone")
    run("meson", "setup", f"--prefix={prefix}", "-Dtests=disabled", work / "build", work / "clone")
    run("meson", "install", "-C", work / "build")
    for made in ("clone", "build"):
        shutil.rmtree(work / made)
    program = prefix / "bin/perf_event_exporter"
    with Lab() as lab:
        lab.program = program
        cgroup, exporter = lab.cgroup("app"), lab.exporter("{}")
        lab.work(cgroup, -1, "faults", 50_000)
        assert_faults(values(get(f"{exporter.url}metrics"), FAULTS)[0], 50_000)
    run("systemd-analyze", "verify", "--man=no", prefix / "lib/systemd/system" / SERVICE)
    run(program, "check-config", prefix / "share/perf_event_exporter/examples/basic.yml")
    page = run("env", "MANWIDTH=200", "man", "-l", prefix / "share/man/man1/perf_event_exporter.1")
    for word in re.findall(r"--[a-z.-]+|(?<=^  )[a-z][a-z-]+", run(program, "--help"), re.MULTILINE):
        assert word in page, f"the man page lacks {word}"
        if word not in ("--collector.", "--no-collector."):
            assert word in complete(prefix, word[:-1]), f"the completion lacks {word}"
    assert complete(prefix, "--no-collector.sch") == ["--no-collector.scheduler"]
    assert complete(prefix, "doc") == ["doctor"]
    assert complete(prefix, "--web.li") == ["--web.listen-address"]
    assert complete(prefix, "-e major") == ["major-faults"]
    assert complete(prefix, "once --format t") == ["table"]
    assert complete(prefix, "why --format t") == ["text"]
    assert "sha256sum" in complete(prefix, "once -- sha256s")
