"""What the history costs while nobody scrapes, and what judging and an answer cost."""

import contextlib
import json
import time
from pathlib import Path

from measure import EVENTS, medians, report
from support import Lab, Server, get, values, wait_for

INTERVAL_SECONDS = 20  # the timeline's, without scrapes
INTERVALS = 2
SCHEDULER = "--collector.scheduler"
CPU_SAMPLER = "{name: cpu, event: cpu-clock, frequency: 19, stacks: true, by: [cgroup]}"


def visit_all(lab: Lab, cgroups: list[Path]) -> None:
    """Each of them then has CPU time, faults and waits to record."""
    for first in range(0, len(cgroups), 1000):
        batch = cgroups[first:first + 1000]
        steps = [word for cgroup in batch for word in ("join", str(cgroup), "faults", "10", "sleeps", "1", "1")]
        lab.work(batch[0], -1, *steps)


def run_history() -> None:
    print("1000 cgroups that all run in each interval, 4 software events, no scrapes")
    with Lab() as lab:
        cgroups = [lab.cgroup(f"c{number}") for number in range(1000)]
        exporters = {
            "events engine": lab.exporter("collectors: {cgroup: {engine: events}}", "-e", EVENTS),
            "bpf engine": lab.exporter("{}", "-e", EVENTS),
            "bpf engine and scheduler": lab.exporter("{}", "-e", EVENTS, SCHEDULER),
        }
        time.sleep(1)
        before = {name: exporter.cpu_seconds() for name, exporter in exporters.items()}
        started = time.monotonic()
        for interval in range(1, INTERVALS + 1):
            visit_all(lab, cgroups)
            time.sleep(max(0, started + interval * INTERVAL_SECONDS - time.monotonic()))
        seconds = time.monotonic() - started
        for name, exporter in exporters.items():
            report(f"{name}: CPU", (exporter.cpu_seconds() - before[name]) * 100 / seconds, "%", 0.1)


def cpu_ms(exporter: Server, path: str) -> float:
    time.sleep(0.05)
    before = exporter.cpu_seconds()
    exporter.connection.request("GET", path)
    with contextlib.closing(exporter.connection.getresponse()) as response:
        assert response.status == 200 and response.read()
    return (exporter.cpu_seconds() - before) * 1000


def run_views() -> None:
    print("10000 cgroups that have all run, 4 software events, bpf engine and scheduler")
    with Lab() as lab:
        cgroups = [lab.cgroup(f"c{number}") for number in range(10000)]
        config = "collectors: {cgroup: {max_cgroups: 10000, max_series: 400000}}"
        exporter = lab.exporter(config, "-e", EVENTS, SCHEDULER)
        visit_all(lab, cgroups)
        time.sleep(INTERVAL_SECONDS)
        for path in ("/", "/?q=c700", "/workload?cgroup=/c7000", "/metrics"):
            report(f"CPU for {path}", medians({path: lambda: cpu_ms(exporter, path)})[path], "ms")


def judging_seconds(exporter: Server) -> float:
    return values(exporter.scrape().decode(), "perf_event_exporter_judging_cpu_seconds_total")[0]


def judge(count: int) -> float:
    """Returns the percentage of a CPU."""
    print(f"{count} workloads that each sleep in a process and run in each interval, with all collectors")
    with Lab() as lab:
        cgroups = [lab.cgroup(f"c{number}") for number in range(count)]
        sleep = 'for c; do sleep 1000 & echo $! >"$c/cgroup.procs"; done; trap "kill 0" INT; wait'
        lab.process("setsid", "sh", "-c", sleep, "-", *cgroups)
        wait_for((cgroups[-1] / "cgroup.procs").read_text)
        limits = f"cgroup: {{max_cgroups: {count}, max_series: {100 * count}}}"
        # So often that the sweeps have found every sleeper within the first intervals.
        sampler = "{name: off_cpu, event: off-cpu, frequency: 999, stacks: true, by: [cgroup]}"
        config = f"collectors: {{{limits}, profile: {{max_memory: 1GiB}}}}\nsamplers: [{CPU_SAMPLER}, {sampler}]"
        exporter = lab.exporter(config, "-e", EVENTS, SCHEDULER)
        costs = []
        for _ in range(5):
            started = time.monotonic()
            visit_all(lab, cgroups)
            time.sleep(max(0, started + INTERVAL_SECONDS - time.monotonic()))
            exporter.scrape()
            time.sleep(1)
            costs.append(judging_seconds(exporter))
        calm = json.loads(get(f"{exporter.url}why?format=json"))["counts"]["calm"]
        percent = 100 * (costs[-1] - costs[-2]) / INTERVAL_SECONDS
        report(f"judging, with {calm} calm: of a CPU", percent, "%", 0.2 * count / 1000)
        for path in ("/why", "/why?format=json&q=c7", "/why?cgroup=/c700"):
            report(f"CPU for {path}", medians({path: lambda: cpu_ms(exporter, path)})[path], "ms", 20)
        report("resident", exporter.resident_mb(), "MiB")
    return percent


def run_judging() -> None:
    few = judge(1000)
    report("10000 workloads, of 1000", judge(10000) / few, "x", 12)
