"""What stacks cost, with the helper processes, beside perf record and perf script."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

from measure import medians, report
from sampling import children_cpu_seconds, value
from support import BUILD, Exporter, Lab, Process, values, wait_for
from switches import ns_per_switch

FREQUENCY = 999
FAST = f"samplers: [{{name: cpu, event: cpu-clock, frequency: {FREQUENCY}, by: [cgroup, function]}}]"
PYTHON = "import json, re\nwhile True: re.findall('[0-9]+', json.dumps(sorted(range(999))))"
BASH = "trap exit INT; f() { a[$1 % 99]=${1//1/2}; }; for ((i = 0; ; i++)); do f $i; done"
NODE = "for (;;) JSON.parse(JSON.stringify(Array.from(Array(999).keys())))"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def start_in(lab: Lab, name: str, *command: str | Path) -> Process:
    script = 'echo $$ >"$0/cgroup.procs" && cd "$1" && shift && exec "$@"'
    return lab.process("sh", "-c", script, lab.cgroup(name), lab.directory, *command)


def keep_every_cpu_busy(lab: Lab) -> None:
    for cpu in range(len(os.sched_getaffinity(0))):
        start_in(lab, "busy", *(["bash", "-c", BASH] if cpu % 2 else ["/usr/bin/python3", "-c", PYTHON]))


def with_descendants(pid: int) -> list[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family


def cpu_seconds(exporter: Exporter) -> float:
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in with_descendants(exporter.child.pid))


def warm_exporter(lab: Lab, config: str, *flags: str) -> Exporter:
    """It has read the files of what runs."""
    exporter = lab.exporter(config, *flags)
    time.sleep(1)
    exporter.scrape()
    return exporter


def cost_over(exporter: Exporter, seconds: float) -> tuple[float, float]:
    """CPU seconds and stacks, with one scrape. The host's other samples aren't unwound, so they don't count."""
    stacks = sum(values(exporter.scrape().decode(), "perf_sampler_stacks_total"))
    before = cpu_seconds(exporter)
    time.sleep(seconds)
    body = exporter.scrape()
    used = cpu_seconds(exporter) - before
    exporter.stop()
    return used, sum(values(body.decode(), "perf_sampler_stacks_total")) - stacks


def compare_with_perf(lab: Lab) -> None:
    def perf_us() -> float:
        data = lab.directory / "perf.data"
        options = ["-a", "-e", "cpu-clock", "-F", str(FREQUENCY), "--call-graph", "dwarf"]
        options += ["--no-buildid", "--no-bpf-event", "-m", "1024", "-o", str(data)]
        before = children_cpu_seconds()
        subprocess.run(["perf", "record", *options, "sleep", "3"], check=True, capture_output=True)
        script = ["perf", "script", "--no-inline", "-i", str(data)]
        text = subprocess.run(script, check=True, capture_output=True).stdout
        return (children_cpu_seconds() - before) * 1e6 / text.count(b"cpu-clock")

    def our_us() -> float:
        used, samples = cost_over(warm_exporter(lab, FAST), 3)
        return used * 1e6 / samples

    rounds = [(perf_us(), our_us()) for _ in range(3)]
    ratios = [ours / perfs for perfs, ours in rounds]
    report("perf record --call-graph dwarf and perf script, CPU per sample", median(us for us, _ in rounds), "µs")
    report("exporter and helpers, CPU per sample", median(us for _, us in rounds), "µs")
    report(f"  of perf's, from {min(ratios):.3f} to {max(ratios):.3f}", median(ratios), "", 1 / 15)


def measure_beside_sleepers(lab: Lab) -> None:
    threads = start_in(lab, "sleepers", BUILD / "tests/profiled", "sleepers=5000", "wait")
    wait_for(lambda: "waiting" in threads.log.read_text())
    used, _ = cost_over(warm_exporter(lab, "{}", "--collector.profile"), 15)
    report("beside 5,000 threads that wake once a second, of one CPU", used / 15 * 100, "%", 1)


def measure_beside_idle_threads(lab: Lab) -> None:
    """In the first seconds, which cost the most: the threads have yet to be copied."""
    started = 0
    for count in (5000, 20000):
        threads = start_in(lab, "idle", BUILD / "tests/profiled", f"idlers={count - started}", "wait")
        wait_for(lambda: "waiting" in threads.log.read_text())
        started = count
        used, _ = cost_over(warm_exporter(lab, "{}", "--collector.profile"), 15)
        report(f"beside {count:,} idle threads, of one CPU", used / 15 * 100, "%", count / 5000)


def measure_sleeps(lab: Lab) -> None:
    """off-cpu should run nothing at a switch."""
    cgroup = lab.cgroup("a")

    def with_profiles() -> float:
        exporter = lab.exporter("presets: []", "--collector.profile")
        cost = ns_per_switch(lab, cgroup, cgroup)
        exporter.stop()
        return cost

    cost = medians({"bare": lambda: ns_per_switch(lab, cgroup, cgroup), "ours": with_profiles}, 5)
    report("a bare switch in a pipe ping-pong", cost["bare"], "ns")
    report("  added to it", cost["ours"] - cost["bare"], "ns")


def total_mb(exporter: Exporter) -> float:
    """The exporter's resident memory, rings and BPF maps, and what the helpers don't share with it."""
    total = exporter.resident_mb() + exporter.bpf_mb()
    for line in Path(f"/proc/{exporter.child.pid}/maps").read_text().splitlines():
        if line.endswith("[perf_event]"):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            total += (end - start) / (1 << 20)
    for pid in with_descendants(exporter.child.pid)[1:]:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
    return total


def start_postgres(lab: Lab, cgroup: str, scale: int) -> list[str]:
    """With pgbench's tables. Returns the options with which a client finds it."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    data = lab.directory / "data"
    lab.directory.chmod(0o777)
    initdb: list[str | Path] = [*AS_NOBODY, programs / "initdb", "-N", "-U", "postgres", data]
    subprocess.run(initdb, check=True, capture_output=True, cwd="/")
    server = start_in(lab, cgroup, *AS_NOBODY, programs / "postgres", "-D", data, "-k", data, "-h", "")
    wait_for(lambda: "ready to accept" in server.log.read_text())
    options = ["-h", str(data), "-U", "postgres", "postgres"]
    subprocess.run(["pgbench", *options, "-i", "-s", str(scale)], check=True, capture_output=True)
    return options


def measure_memory(lab: Lab) -> None:
    database, socket = start_postgres(lab, "db", 1), lab.directory / "redis"
    start_in(lab, "redis", "redis-server", "--port", "0", "--unixsocket", socket, "--save", "")
    wait_for(socket.exists)
    exporter = lab.exporter("{}", "--collector.profile")
    lab.process("pgbench", *database, "-S", "-T", "60")
    lab.process("redis-benchmark", "-s", socket, "-l", "-q")
    node = start_in(lab, "node", "node", "--perf-basic-prof", "-e", NODE)
    lab.callback(Path(f"/tmp/perf-{node.child.pid}.map").unlink, missing_ok=True)
    time.sleep(15)
    history = value(exporter.scrape(), 'perf_profile_memory_bytes{part="history"') / (1 << 20)
    report("memory in all, beside redis, PostgreSQL and node for 15 s", total_mb(exporter), "MiB")
    report("  with the history at its cap", total_mb(exporter) - history + 12, "MiB", 64)


def run() -> None:
    print(f"stacks of Debian's python3 and bash on every CPU, at {FREQUENCY} Hz; then the defaults")
    with Lab() as lab:
        keep_every_cpu_busy(lab)
        compare_with_perf(lab)
        used, _ = cost_over(warm_exporter(lab, "{}", "--collector.profile"), 15)
        share = used / 15 / len(os.sched_getaffinity(0))
        report("--collector.profile with every CPU busy, of the machine", 100 * share, "%", 0.3)
    for measure in (measure_beside_sleepers, measure_beside_idle_threads, measure_sleeps, measure_memory):
        with Lab() as lab:
            measure(lab)
