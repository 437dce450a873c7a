"""What counting adds to a context switch: a pipe ping-pong on one CPU."""

import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

from measure import EVENTS, ROUNDS, perf_stat, report
from support import Lab, Process

PLAYS = 7
ROUNDS_OF_PLAY = 5_000


def ns_per_switch(lab: Lab, one: Path, other: Path) -> float:
    """The best of many short plays, since the host only ever adds to them."""
    plays = [lab.work(one, 1, "pingpong", str(ROUNDS_OF_PLAY), other)[2] for _ in range(PLAYS)]
    return min(plays) * 1e9 / (2 * ROUNDS_OF_PLAY)


def added_ns(
    lab: Lab, pairs: Mapping[str, tuple[Path, Path]], watchers: Mapping[str, Callable[[], Process]]
) -> dict[tuple[str, str], list[float]]:
    """For each watcher and pair, what it added in each round; under "bare", the switch itself."""
    results: dict[tuple[str, str], list[float]] = {}
    for _ in range(ROUNDS):
        bare = {pair: ns_per_switch(lab, *cgroups) for pair, cgroups in pairs.items()}
        for pair in pairs:
            results.setdefault(("bare", pair), []).append(bare[pair])
        for name, start in watchers.items():
            # A stopped process still has its events and programs, so each turn starts its own.
            watcher = start()
            for pair, cgroups in pairs.items():
                results.setdefault((name, pair), []).append(ns_per_switch(lab, *cgroups) - bare[pair])
            watcher.stop()
    return results


def report_share(what: str, parts: list[float], wholes: list[float], at_most: float | None) -> None:
    shares = [part / whole for part, whole in zip(parts, wholes)]
    low, middle, high = statistics.quantiles(shares)
    report(what, statistics.median(parts), "ns")
    report(f"  its share, with quartiles {low:.2f} and {high:.2f}", middle, "", at_most)


def run() -> None:
    print("a switch, with 1000 cgroups; shares are of what perf stat adds between two of them")
    with Lab() as lab:
        cgroups = [lab.cgroup(f"c{number}") for number in range(1000)]
        config = "collectors: {cgroup: {engine: bpf}}"
        cost = added_ns(
            lab,
            {"between": (cgroups[0], cgroups[1]), "within": (cgroups[0], cgroups[0])},
            {
                "perf": lambda: perf_stat(lab, cgroups, 600_000),
                "ours": lambda: lab.exporter(config, "-e", EVENTS),
                "defaults": lambda: lab.exporter(config),
            },
        )
    perf = cost["perf", "between"]
    report("bare, between two cgroups", statistics.median(cost["bare", "between"]), "ns")
    report("added by perf stat's cgroup events, 4 software events", statistics.median(perf), "ns")
    report_share("added by the bpf engine, the same events", cost["ours", "between"], perf, 0.33)
    report_share("within one cgroup", cost["ours", "within"], perf, 0.15)
    report_share("between two, the default presets", cost["defaults", "between"], perf, None)


def run_scheduler() -> None:
    print("a switch, with 1000 cgroups; shares are of the bare switch")
    with Lab() as lab:
        a, b, *_ = [lab.cgroup(f"c{number}") for number in range(1000)]
        cost = added_ns(
            lab,
            {"between": (a, b)},
            {
                "alone": lambda: lab.exporter("presets: []", "--collector.scheduler"),
                "engine": lambda: lab.exporter("{}"),
                "both": lambda: lab.exporter("{}", "--collector.scheduler"),
            },
        )
    bare = cost["bare", "between"]
    report("bare, between two cgroups", statistics.median(bare), "ns")
    report_share("added by the scheduler collector alone", cost["alone", "between"], bare, 0.25)
    report_share("by the default presets alone", cost["engine", "between"], bare, None)
    report_share("by both", cost["both", "between"], bare, None)
