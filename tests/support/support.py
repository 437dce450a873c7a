"""What the Python suites and the benchmarks share: processes, cgroups and exporters that end with them."""

import fcntl
import fnmatch
import functools
import hashlib
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
SUITE = ExitStack()  # for what outlasts a test
PROFILE_CAPABILITIES = ("PERFMON", "BPF", "SYS_PTRACE", "DAC_READ_SEARCH", "SYSLOG", "IPC_LOCK")
PROMPTLY = 0.005  # as the pause of a wait whose end a benchmark measures from

Word = str | int | Path
Value = TypeVar("Value")


def passes(name: str, test: Callable[[ExitStack], None]) -> bool:
    started = time.monotonic()
    try:
        with ExitStack() as cleanup:
            test(cleanup)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        print(f"[  FAILED  ] {name}", flush=True)
        return False
    print(f"[       OK ] {name} ({time.monotonic() - started:.0f} s)", flush=True)
    return True


def run_tests(modules: Iterable[ModuleType], *patterns: str) -> None:
    """Runs their test_* functions, reports them as cmocka does, and exits."""
    with SUITE:
        results = [
            passes(name.removeprefix("test_"), test)
            for module in modules
            for name, test in list(vars(module).items())
            if any(fnmatch.fnmatch(name, f"test_{pattern}") for pattern in patterns or ["*"])
        ]
    sys.exit(0 if results and all(results) else 1)


def wait_for(condition: Callable[[], Value], seconds: float = 120, pause: float = 0.05) -> Value:
    """Returns its first true value. An exception means "not yet"; the last one is raised at the
    deadline, which only ends a test that has already gone wrong."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            value = condition()
            assert value, "timed out"
            return value
        except Exception:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def run(*command: Word, **options: Any) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return str(done.stdout)


def conda(*packages: str) -> Path:
    """The prefix that has these packages of conda-forge, such as "python=3.9". It is fetched once."""
    cache = ROOT / ".cache/runtimes"
    prefix = cache / "+".join(packages).replace("=", "-")
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            assert shutil.which("micromamba"), "install micromamba, which fetches runtimes from conda-forge"
            shutil.rmtree(prefix, ignore_errors=True)
            run("micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages)
            (prefix / ".complete").touch()
    return prefix


def directory(cleanup: ExitStack) -> Path:
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="perf-test-")))
    path.chmod(0o755)
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def get_bytes(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return bytes(answer.read())


def get(url: str) -> str:
    return get_bytes(url).decode()


def values(exposition: str, name: str, *parts: str) -> list[float]:
    """Those of the series whose labels hold all the parts."""
    lines = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", exposition, re.MULTILINE)
    return [float(value) for labels, value in lines if all(part in labels for part in parts)]


def assert_faults(counted: float, expected: float) -> None:
    """Starting a program in a container takes some hundred more."""
    assert expected <= counted <= 1.01 * expected, counted


def cgroup_mounts() -> list[list[str]]:
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    return [mount for mount in mounts if mount[2] in ("cgroup", "cgroup2")]


def hierarchy() -> Path:
    v1 = [mount[1] for mount in cgroup_mounts() if "perf_event" in mount[3]]
    return Path((v1 or [mount[1] for mount in cgroup_mounts() if mount[2] == "cgroup2"])[0])


def make_subtree(cleanup: ExitStack) -> Path:
    """A new cgroup. It is removed from every hierarchy, since a container runtime makes it in each."""
    top = Path(tempfile.mkdtemp(prefix="suite-", dir=hierarchy()))
    top.chmod(0o755)

    def remove() -> bool:
        for mount in cgroup_mounts():
            for path, _, _ in os.walk(Path(mount[1], top.name), topdown=False):
                os.rmdir(path)
        return True

    cleanup.callback(lambda: wait_for(remove))  # until their last processes have ended
    return top


@functools.cache
def subtree() -> str:
    """The name of the cgroup that holds the suite's containers."""
    return make_subtree(SUITE).name


class Process:
    def __init__(self, command: Sequence[Word], log: Path, **options: Any) -> None:
        self.log = log
        with log.open("w") as output:
            self.child = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)

    def cpu_seconds(self) -> float:
        """All threads, from the kernel's CPU clock for that process."""
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def cpu_seconds_at_exit(self) -> float:
        """Waits for it to end well. Its clock can be read for as long as it isn't reaped."""
        os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOWAIT)
        seconds = self.cpu_seconds()
        assert self.child.wait() == 0, self.log.read_text()
        return seconds

    def _status_mb(self, field: str) -> float:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def resident_mb(self) -> float:
        return self._status_mb("VmRSS")

    def peak_resident_mb(self) -> float:
        return self._status_mb("VmHWM")

    def bpf_mb(self) -> float:
        """Each map and program once. Before Linux 6.4 a map tells its limit instead."""
        sizes = {}
        for path in Path(f"/proc/{self.child.pid}/fdinfo").iterdir():
            info = dict(line.split(":", 1) for line in path.read_text().splitlines() if ":" in line)
            if "memlock" in info:
                sizes[info.get("map_id"), info.get("prog_id")] = int(info["memlock"])
        return sum(sizes.values()) / (1 << 20)

    def is_waiting(self) -> bool:
        return "poll" in Path(f"/proc/{self.child.pid}/wchan").read_text()

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.child.pid}/fd"))

    def is_idle(self) -> bool:
        before = self.cpu_seconds()
        time.sleep(0.05)
        return self.cpu_seconds() == before

    def stop(self) -> None:
        self.child.send_signal(signal.SIGINT)
        self.child.send_signal(signal.SIGCONT)
        self.child.wait()


def start(cleanup: ExitStack, *command: Word, **options: Any) -> Process:
    """For a program that needn't end well: it is killed."""
    process = Process(command, directory(cleanup) / "log", **options)
    cleanup.callback(process.child.wait)
    cleanup.callback(process.child.kill)
    return process


class Server(Process):
    """A program with Prometheus's flag for the address to listen on."""

    def __init__(self, lab: "Lab", *command: Word) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}/"
        self.connection = http.client.HTTPConnection(self.address)
        super().__init__([*command, f"--web.listen-address={self.address}"], lab.file(), cwd="/")
        lab.callback(self.stop)
        wait_for(lambda: self.is_listening() or self.child.poll() is not None, pause=PROMPTLY)
        assert self.is_listening(), self.log.read_text()

    def is_listening(self) -> bool:
        return "listening on" in self.log.read_text().lower()

    def scrape(self, encoding: str = "identity", method: str = "GET") -> bytes:
        self.connection.request(method, "/metrics", headers={"Accept-Encoding": encoding})
        return self.connection.getresponse().read()

    def cpu_ms_per_scrape(
        self, encoding: str = "identity", method: str = "GET", scrapes: int = 5
    ) -> float:
        """Pauses in between, so that its caches go cold as those of perf do between intervals."""
        before = self.cpu_seconds()
        for _ in range(scrapes):
            self.scrape(encoding, method)
            time.sleep(0.05)
        return (self.cpu_seconds() - before) * 1000 / scrapes


class Exporter(Server):
    def __init__(self, lab: "Lab", config: str, *flags: str) -> None:
        self.config = lab.file(config)
        paths = [f"--path.cgroupfs={lab.cgroups}", f"--path.rootfs={lab.directory}"]
        super().__init__(lab, lab.program, *paths, *flags, f"--config.file={self.config}")

    def reload(self, config: str) -> None:
        """Takes --web.enable-lifecycle."""
        self.config.write_text(config)
        self.connection.request("POST", "/-/reload")
        response = self.connection.getresponse()
        body = response.read()
        assert response.status == 200, body


class Lab(ExitStack):
    """A cgroup subtree and a directory, which its exporters see as the host's. All that is started
    here ends with it."""

    program = BUILD / "perf_event_exporter"

    def __init__(self) -> None:
        super().__init__()
        # A background job ignores SIGINT, and would pass that on to the processes that it has to stop.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.directory = directory(self)
        self.cgroups = make_subtree(self)

    def file(self, content: str = "") -> Path:
        path = self.directory / str(len(os.listdir(self.directory)))
        path.write_text(content)
        return path

    def cgroup(self, name: str) -> Path:
        path = self.cgroups / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def container(self, name: str) -> Path:
        """Takes namespace/pod/container. Its path is as long as Kubernetes makes them, and as random."""
        namespace, pod, container = name.split("/")
        digest = hashlib.sha512(name.encode()).hexdigest()
        container_id, uid = digest[:64], str(uuid.UUID(digest[64:96])).replace("-", "_")
        logs = self.directory / "var/log/containers"
        logs.mkdir(parents=True, exist_ok=True)
        (logs / f"{pod}_{namespace}_{container}-{container_id}.log").touch()
        return self.cgroup(
            f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice/"
            f"cri-containerd-{container_id}.scope"
        )

    def work(self, cgroup: Path, cpu: int, *action: Word) -> list[float]:
        """Returns the CPU seconds, switches and wall seconds that it took."""
        output = run(BUILD / "tests/workload", cgroup, cpu, *action)
        return [float(word) for word in output.split("used")[1].split()]

    def process(self, *command: Word) -> Process:
        process = Process(command, self.file())
        self.callback(process.stop)
        return process

    def exporter(self, config: str, *flags: str) -> Exporter:
        return Exporter(self, config, *flags)
