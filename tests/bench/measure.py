"""How the benchmarks take turns and report, and their usual peer, perf stat."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from support import Lab, Process, wait_for

ROUNDS = 9
EVENTS = "cpu-clock,context-switches,cpu-migrations,page-faults"
Key = TypeVar("Key")


def medians(measures: Mapping[Key, Callable[[], float]], rounds: int = ROUNDS) -> dict[Key, float]:
    """Takes turns, so that whatever else the machine does hits all alike."""
    results = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in measures}


def report(what: str, value: float, unit: str = "", at_most: float | None = None) -> None:
    target = ""
    if at_most is not None:
        target = f"target {at_most:.3g}: {'met' if value <= at_most else 'MISSED'}"
    print(f"  {what:<62} {value:>10.4g} {unit:<4} {target}".rstrip(), flush=True)


def perf_stat(lab: Lab, cgroups: Sequence[Path], interval_ms: int) -> Process:
    names = ",".join(str(cgroup.relative_to(lab.cgroups.parent)) for cgroup in cgroups)
    perf = lab.process("perf", "stat", "-a", "-x,", "-e", EVENTS, "-I", interval_ms, "--for-each-cgroup", names)
    wait_for(lambda: perf.descriptors() > 4 * len(cgroups) and perf.is_idle())
    return perf
