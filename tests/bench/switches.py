"""What counting adds to a context switch: a pipe ping-pong on one CPU."""

from collections.abc import Callable
from pathlib import Path

from harness import EVENTS, Lab, Process, medians, report

ROUNDS_OF_PLAY = 50_000


def ns_per_switch(lab: Lab, one: Path, other: Path, watcher: Callable[[], Process] | None) -> float:
    """A stopped process still has its events and programs, so each turn starts its own."""
    process = watcher() if watcher else None
    plays = [lab.work(one, 1, "pingpong", str(ROUNDS_OF_PLAY), other)[2] for _ in range(3)]
    if process:
        process.stop()
    return min(plays) * 1e9 / (2 * ROUNDS_OF_PLAY)


def run(build: Path) -> None:
    print("a switch, with 1000 cgroups and 4 software events")
    with Lab(build) as lab:
        cgroups = [lab.cgroup(f"c{number}") for number in range(1000)]
        a, b = cgroups[:2]

        def perf() -> Process:
            return lab.perf_stat(cgroups, 600_000)

        def ours() -> Process:
            return lab.exporter("collectors: {cgroup: {engine: bpf}}", "-e", EVENTS)

        cost = medians(
            {
                "bare": lambda: ns_per_switch(lab, a, b, None),
                "perf": lambda: ns_per_switch(lab, a, b, perf),
                "ours": lambda: ns_per_switch(lab, a, b, ours),
                "bare within": lambda: ns_per_switch(lab, a, a, None),
                "ours within": lambda: ns_per_switch(lab, a, a, ours),
            }
        )
    perf_adds = cost["perf"] - cost["bare"]
    between = cost["ours"] - cost["bare"]
    within = cost["ours within"] - cost["bare within"]
    report("bare, between two cgroups", cost["bare"], "ns")
    report("added by perf stat's cgroup events", perf_adds, "ns")
    report("added by the bpf engine", between, "ns")
    report("  of perf stat's", between / perf_adds, "", 0.6)
    report("added within one cgroup", within, "ns")
    report("  of perf stat's between two", within / perf_adds, "", 0.15)


def run_scheduler(build: Path) -> None:
    print("a switch, with 1000 cgroups and the scheduler collector alone")
    with Lab(build) as lab:
        a, b, *_ = [lab.cgroup(f"c{number}") for number in range(1000)]

        def cost_with(enabled: bool) -> float:
            config = f"{{presets: [], collectors: {{scheduler: {{enabled: {enabled}}}}}}}"
            return ns_per_switch(lab, a, b, lambda: lab.exporter(config))

        cost = medians(
            {
                "bare": lambda: ns_per_switch(lab, a, b, None),
                "enabled": lambda: cost_with(True),
                "disabled": lambda: cost_with(False),
            }
        )
    report("bare, between two cgroups", cost["bare"], "ns")
    report("added by the scheduler collector", cost["enabled"] - cost["bare"], "ns")
    report("  of the bare switch", cost["enabled"] / cost["bare"] - 1, "", 0.2)
    report("  when it is disabled", cost["disabled"] / cost["bare"] - 1, "")
