"""./dev test dist [GLOB]: the tarball, on systems that have none of its libraries."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from podman import Container
from support import BUILD, ROOT, assert_faults, directory, free_port, get, make_subtree, run, run_tests, start
from support import values, wait_for

TARBALL, MIRROR = Path(sys.argv[1]), sys.argv[2]
NAME = TARBALL.name.removesuffix(".tar.gz")
SERVICE = "perf_event_exporter.service"
FAULTS = "perf_cgroup_page_faults_total"
WAITS = "perf_cgroup_runqueue_wait_seconds_count"
# The loader splits its search path at colons.
PLACE = "/an odd:place"
PROGRAM = f"{PLACE}/{NAME}/bin/perf_event_exporter"


def debian(cleanup, release, *packages):
    """A root of BusyBox, the packages and what they depend on: not even Debian's essential ones."""
    archive = ROOT / ".cache" / f"{'-'.join((release, 'busybox', *packages))}.tar"
    if not archive.exists():
        draft = directory(cleanup) / archive.name
        include = f"--include=busybox {' '.join(packages)}"
        run("mmdebstrap", "--variant=extract", include, release, draft, MIRROR)
        archive.parent.mkdir(exist_ok=True)
        shutil.move(draft, archive)
        for path in (archive.parent, archive):
            shutil.chown(path, ROOT.stat().st_uid)
    root = directory(cleanup)
    run("tar", "-xf", archive, "-C", root)
    # Debian 13 leaves these links to a package that isn't here.
    for name in ("bin", "lib", "lib64"):
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")
    return root


def unpack(root):
    """Returns the tarball's top directory. /links/exporter leads to its program by two symlinks."""
    place = root / PLACE[1:]
    place.mkdir()
    run("tar", "-xf", TARBALL, "-C", place)
    (root / "links").mkdir()
    (root / "links/absolute").symlink_to(PROGRAM)
    (root / "links/exporter").symlink_to("absolute")
    return place / NAME


def inside(root, *command, environment=()):
    """The mounts are the command's own, so that removing the root can't reach into them."""
    script = 'for d in dev proc sys; do mkdir -p "$0/$d"; mount --rbind /$d "$0/$d"; done; exec "$@"'
    enter = ["env", "-i", *environment, shutil.which("chroot"), root]
    return ["unshare", "--mount", "sh", "-ec", script, root, *enter, *command]


def process_in(root, name):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "root").samefile(root) and (process / "comm").read_text() == f"{name}\n":
                return process
        except OSError:
            continue
    raise AssertionError(f"no process is named {name}")


def assert_all_code_is_below(top, maps):
    code = re.findall(r"r-xp [^/\n]*(/.*)", maps)
    assert code and all(path.startswith(f"{top}/") for path in code), code


def assert_works(cleanup, root):
    top = unpack(root)
    cgroups = make_subtree(cleanup)
    (cgroups / "app").mkdir()
    (cgroups / "sleeper").mkdir()
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--path.cgroupfs={cgroups}", f"--web.listen-address={address}"]
    flags += ["--collector.scheduler", "--collector.profile"]
    # A shell would drop the first of these, and add some of its own.
    environment = ["odd-name=1", "LD_LIBRARY_PATH=/lib:/usr/lib"]
    log = start(cleanup, *inside(root, "links/exporter", *flags, environment=environment)).log
    cleanup.push(lambda failure, *_: failure and print(log.read_text()))
    wait_for(lambda: get(f"http://{address}/-/ready"))

    run(BUILD / "tests/workload", cgroups / "app", "-1", "faults", 200_000)
    exposition = get(f"http://{address}/metrics")
    assert_faults(values(exposition, FAULTS, "/app")[0], 200_000)
    assert values(exposition, "perf_event_exporter_collector_info", 'engine="bpf"')

    # A sleep ends in a wait for a CPU, unless it is over before the task has left the CPU.
    run(BUILD / "tests/workload", cgroups / "sleeper", "-1", "sleeps", 200, 1000)
    waits = values(get(f"http://{address}/metrics"), WAITS, "/sleeper")
    assert 180 <= waits[0] <= 300, waits

    def has_stack():
        run(BUILD / "tests/workload", cgroups / "app", "-1", "faults", 50_000)
        profile = get(f"http://{address}/debug/pprof/profile?last=5m&format=folded")
        return re.search(";main;.*handle_mm_fault", profile)

    wait_for(has_stack)

    exporter = process_in(root, "perf_event_expo")
    assert (exporter / "environ").read_text().split("\0") == [*environment, ""]
    for process in (exporter, process_in(root, "stack-opener"), process_in(root, "stack-unwinder")):
        assert "Seccomp:\t2" in (process / "status").read_text()
        assert_all_code_is_below(top, (process / "maps").read_text())


def test_it_runs_on_debian_11_whose_glibc_is_older(cleanup):
    assert_works(cleanup, debian(cleanup, "bullseye"))


def test_it_runs_on_debian_13_whose_glibc_is_newer(cleanup):
    assert_works(cleanup, debian(cleanup, "trixie"))


def test_once_hands_its_command_the_environment_as_it_was(cleanup):
    root = debian(cleanup, "bullseye")
    unpack(root)
    environment = ["odd-name=1", "GLIBC_TUNABLES=glibc.malloc.check=0:glibc.malloc.perturb=0"]
    command = ["/bin/busybox", "env", "from=an argument"]
    output = run(*inside(root, PROGRAM, "once", "--", *command, environment=environment))
    assert output.startswith("\n".join([*environment, "from=an argument", "# HELP"])), output[:500]
    assert values(output, "perf_process_page_faults_total")[0] > 0


def test_it_runs_in_a_root_with_no_libc_and_no_shell(cleanup):
    assert_works(cleanup, directory(cleanup))


def test_its_unit_runs_under_the_systemd_of_debian_11(cleanup):
    root = debian(cleanup, "bullseye", "systemd", "dash")
    # As in the manual.
    top, units = root / "opt/perf_event_exporter", root / "etc/systemd/system"
    top.mkdir(parents=True)
    run("tar", "-xf", TARBALL, "-C", top, "--strip-components=1")
    shutil.copy(top / "lib/systemd/system" / SERVICE, units)
    run("install", "-D", "-t", units / f"{SERVICE}.d", top / "share/perf_event_exporter/profiles.conf")
    run("install", "-t", units / f"{SERVICE}.d", top / "share/perf_event_exporter/paranoid.conf")
    (root / "etc/default").mkdir(exist_ok=True)
    (root / "etc/default/perf_event_exporter").write_text("ARGS=--collector.scheduler\n")
    (root / "var/tmp").mkdir(exist_ok=True)
    # The workload needs a newer glibc too.
    shutil.copy(BUILD / "tests/workload", root)
    lib = "/opt/perf_event_exporter/lib"
    workload = f'{lib}/perf_event_exporter --library-path {lib} /workload "" -1 faults 200000'
    (units / "app.service").write_text(f"[Service]\nType=oneshot\nExecStart={workload}\n")

    capabilities = ("SYS_ADMIN", "SYS_PTRACE", "PERFMON", "BPF", "DAC_READ_SEARCH", "SYSLOG")
    options = [f"--cap-add={name}" for name in (*capabilities, "CHECKPOINT_RESTORE")]
    options += ["--security-opt=seccomp=unconfined", "--tmpfs=/run", "--tmpfs=/tmp", "--rootfs", root]
    script = "busybox umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup && "
    script += "exec /lib/systemd/systemd --unit=basic.target"
    machine = Container(cleanup, "machine", "", *options, "sh", "-c", script)
    wait_for(lambda: machine.execute("systemctl", "is-active", "basic.target"))
    # This returns once the exporter has reported, through the tarball's libsystemd, that it is ready.
    machine.execute("systemctl", "enable", "--now", SERVICE)
    maps = f"busybox cat /proc/$(systemctl show --value -p MainPID {SERVICE})/maps"
    assert_all_code_is_below("/opt/perf_event_exporter", machine.execute("sh", "-c", maps))

    machine.execute("systemctl", "start", "app")
    exposition = machine.get("/metrics")
    assert_faults(values(exposition, FAULTS, 'unit="app.service"')[0], 200_000)
    assert values(exposition, "perf_event_exporter_collector_info", 'engine="bpf"')
    assert values(exposition, WAITS, 'unit="app.service"')

    def has_stack():
        machine.execute("systemctl", "start", "app")
        profile = machine.get("/debug/pprof/profile?last=5m&format=folded&unit=app.service")
        return re.search(";main;.*handle_mm_fault", profile)

    wait_for(has_stack)
    machine.execute("systemctl", "reload", SERVICE)
    wait_for(lambda: machine.execute("journalctl", "-u", SERVICE, "-g", "reloaded the config"))


def test_a_launcher_that_was_copied_or_given_capabilities_says_what_to_do(cleanup):
    program = unpack(directory(cleanup)) / "bin/perf_event_exporter"
    copy = shutil.copy(program, directory(cleanup))
    run("setcap", "cap_perfmon=ep", program)
    for path, advice in ((copy, "link to this file"), (program, "use the systemd unit")):
        done = subprocess.run([path, "--version"], capture_output=True, text=True)
        assert done.returncode == 1 and advice in done.stderr, done


def test_each_library_is_debians_and_comes_with_its_licence_and_source_version(cleanup):
    top = unpack(directory(cleanup))
    sources = dict(re.findall(r"^([a-z]\S+) +(\S+=\S+)$", (top / "NOTICE").read_text(), re.MULTILINE))
    listed = {Path(path).name: path for path in run("dpkg-query", "-L", *sources).splitlines()}
    libraries = list(top.glob("lib/*.so*"))
    assert libraries and "libiberty.a" in listed
    for library in libraries:
        assert library.read_bytes() == Path(listed[library.name]).read_bytes(), library
    for package in sources:
        terms = (top / "share/doc" / package / "copyright").read_text()
        for licence in re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", terms):
            assert (top / "share/common-licenses" / licence).is_file(), (package, licence)


if __name__ == "__main__":
    run_tests([sys.modules[__name__]], *sys.argv[3:])
