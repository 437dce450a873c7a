"""What real services pay for being watched: the CPU time of server and client for each request.

BENCH_LOADS and BENCH_WATCHERS choose some, by names with commas. BENCH_SECONDS is the time for the rounds.
"""

import os
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import profiles
from loads import LOADS, Load, seconds_per_request
from measure import perf_stat, report
from support import PROMPTLY, Exporter, Lab, Process, wait_for

EXPORTERS: dict[str, list[str]] = {
    "defaults": [],
    "scheduler": ["--collector.scheduler"],
    "profiles": ["--collector.scheduler", "--collector.profile"],
    "requests": ["--no-collector.cgroup", "--no-collector.cpu", "--collector.requests"],
    "all": ["--collector.all"],
}
PEERS = ["perf-stat", "runqlat", "offcputime"]
TARGETS = {"redis-1": {"defaults": 4, "scheduler": 7, "profiles": 7}}  # in percent
OTHER_TARGETS = {"profiles": 2}
TARGETS |= {load: OTHER_TARGETS | {"all": 3} for load in ("pgbench", "nginx")}
REQUEST_TARGET_US = 1.2  # that timing adds, at both ends together
SCRAPE_INTERVAL = 15
SECONDS_FOR_EACH = 6  # load and watcher


def chosen(variable: str, names: Collection[str]) -> list[str]:
    wanted = os.environ.get(variable, ",".join(names)).split(",")
    if unknown := set(wanted) - set(names):
        sys.exit(f"{variable}: unknown {', '.join(unknown)}; there are: {', '.join(names)}")
    return wanted


def start_exporter(lab: Lab, name: str) -> Exporter:
    exporter = lab.exporter("{}", *EXPORTERS[name])
    exporter.scrape()
    return exporter


def start_libbpf_tool(lab: Lab, name: str) -> Process:
    tool = lab.process(f"/usr/sbin/{name}")
    lab.callback(tool.child.kill)  # asked to end, offcputime would look up the symbols of every process
    wchan = Path(f"/proc/{tool.child.pid}/wchan")
    wait_for(lambda: tool.child.poll() is not None or "nanosleep" in wchan.read_text(), 20, PROMPTLY)
    if tool.child.poll() is not None:
        raise OSError(tool.log.read_text().strip().rpartition("\n")[2])
    return tool


def start_watcher(lab: Lab, name: str) -> Process:
    if name in EXPORTERS:
        return start_exporter(lab, name)
    if name == "perf-stat":
        cgroups = [Path(path) for path, children, _ in os.walk(lab.cgroups) if not children]
        return perf_stat(lab, cgroups, SCRAPE_INTERVAL * 1000)
    if name == "nothing":
        time.sleep(0.2)  # as the others take to start
        return lab.process("sleep", "infinity")
    return start_libbpf_tool(lab, name)


def stop_watcher(watcher: Process) -> None:
    """A process that is only paused would keep its events and programs."""
    if isinstance(watcher, Exporter):
        watcher.stop()
    else:
        watcher.child.kill()
        watcher.child.wait()


def can_run(lab: Lab, name: str) -> bool:
    try:
        stop_watcher(start_watcher(lab, name))
    except OSError as error:
        print(f"  {name} doesn't run here: {error}")
        return False
    return True


def take_turns(
    lab: Lab, loads: Mapping[str, Load], watchers: list[str], seconds: float
) -> dict[tuple[str, str], list[float]]:
    """For each load and watcher, the percent that it added in each round; under "bare", the seconds.
    A machine's speed drifts, so each turn is compared with the bare ones just before and after it."""

    def measure() -> dict[str, float]:
        return {name: seconds_per_request(load) for name, load in loads.items()}

    results = defaultdict(list)
    deadline, rounds = time.monotonic() + seconds, 0
    after = measure()
    while rounds < 3 or time.monotonic() < deadline:
        for name in random.sample(watchers, len(watchers)):
            before = after
            watcher = start_watcher(lab, name)
            watched = measure()
            assert watcher.child.poll() is None, watcher.log.read_text()
            stop_watcher(watcher)
            after = measure()
            for load in loads:
                bare = (before[load] + after[load]) / 2
                results[load, "bare"].append(bare)
                results[load, name].append(100 * (watched[load] / bare - 1))
        rounds += 1
    return results


def own_percent(exporter: Exporter, load: Load) -> float:
    """Of one CPU, with its helper processes and a scrape's share, once it has read the load's files."""

    def run_for(seconds: float) -> float:
        started = time.monotonic()
        while time.monotonic() < started + seconds:
            load()
        return time.monotonic() - started

    run_for(0.5)
    exporter.scrape()
    at_start = profiles.cpu_seconds(exporter)
    seconds = run_for(1)
    at_scrape = profiles.cpu_seconds(exporter)
    exporter.scrape()
    scrape = profiles.cpu_seconds(exporter) - at_scrape
    return 100 * ((at_scrape - at_start) / seconds + scrape / SCRAPE_INTERVAL)


def run() -> None:
    print("CPU time of server and client for each request, and what a watcher adds; its own CPU is apart")
    load_names = chosen("BENCH_LOADS", LOADS)
    watchers = ["nothing", *chosen("BENCH_WATCHERS", [*EXPORTERS, *PEERS])]
    seconds = float(os.environ.get("BENCH_SECONDS", SECONDS_FOR_EACH * len(load_names) * len(watchers)))
    with Lab() as lab:
        if not (lab.cgroups / "cgroup.freeze").exists():
            print("  skipped: it takes the perf_event controller in cgroup v2")
            return
        loads = {name: LOADS[name](lab) for name in load_names}
        watchers = [name for name in watchers if can_run(lab, name)]
        results = take_turns(lab, loads, watchers, seconds)
        own = {}
        for name in set(watchers) & set(EXPORTERS):
            exporter = start_exporter(lab, name)
            own[name] = {load: own_percent(exporter, loads[load]) for load in loads}
            exporter.stop()
    for load in loads:
        rounds = len(results[load, "nothing"])
        report(f"{load}, bare, in {rounds} rounds", statistics.median(results[load, "bare"]) * 1e6, "µs")
        for name in watchers:
            low, middle, high = statistics.quantiles(results[load, name])
            target = TARGETS.get(load, OTHER_TARGETS).get(name)
            report(f"  added by {name}, with quartiles {low:.1f} and {high:.1f}", round(middle, 1), "%", target)
            if name == "requests" and load != "compile":
                added = middle / 100 * statistics.median(results[load, "bare"])
                report("    to each request", round(added * 1e6, 2), "µs", REQUEST_TARGET_US)
            if name in own:
                report("    the exporter and its helpers, of one CPU", round(own[name][load], 2), "%", 1)
