"""How start, reload, shutdown and check-config grow with the cgroups, series and events."""

import statistics
from collections.abc import Callable
from functools import partial

from changes import FAULTS, LIFECYCLE, config, make_cgroups, sampler, visit_cgroups
from measure import report
from support import PROMPTLY, Lab, wait_for

# Ten times the work, and a fifth more for noise and for caches that no longer hold it all.
LINEAR = 12
ROOMY = "max_cgroups: 20000, max_series: 1000000"
Steps = dict[str, float]  # the CPU seconds of each


def report_growth(
    what: str, usual: int, few: Callable[[], Steps], many: Callable[[], Steps]
) -> None:
    print(f"{usual} to {10 * usual} {what}")
    rounds = [(few(), many()) for _ in range(3)]
    for step in rounds[0][0]:
        low, high = (1000 * statistics.median(pair[i][step] for pair in rounds) for i in (0, 1))
        report(f"{step}: CPU from {low:.1f} to {high:.1f} ms", high / low, "x", LINEAR)


def life(lab: Lab, first: str, second: str, line: bytes, count: int) -> Steps:
    """A start or a reload lasts until a scrape holds `line` as often as it should."""
    exporter = lab.exporter(first, LIFECYCLE)
    wait_for(lambda: exporter.scrape().count(line) == count, pause=PROMPTLY)
    started = exporter.cpu_seconds()
    visit_cgroups(lab)
    exporter.scrape()
    visited = exporter.cpu_seconds()
    exporter.reload(second)
    wait_for(lambda: exporter.scrape().count(line) == count, pause=PROMPTLY)
    reloaded = exporter.cpu_seconds()
    exporter.child.terminate()
    ended = exporter.cpu_seconds_at_exit()
    return {"start": started, "reload": reloaded - visited, "shutdown": ended - reloaded}


def life_with_cgroups(lab: Lab, count: int, has_samplers: bool) -> Steps:
    """The reload adds an event, and replaces one of the samplers."""
    first, second = (
        ", ".join(sampler(name) for name in names) if has_samplers else ""
        for names in ("abc", "abd")
    )
    return life(lab, config(ROOMY, "", first), config(ROOMY, "minor-faults", second), FAULTS, count)


def named_events(count: int) -> str:
    return ", ".join(f"{{event: page-faults, name: named{number}}}" for number in range(count))


def life_with_series(lab: Lab, events: int) -> Steps:
    """The events must be few enough for the BPF engine."""
    listed = named_events(events)
    first, second = (
        "presets: []\n" + config(ROOMY, listed + more) for more in ("", ", minor-faults")
    )
    return life(lab, first, second, b"\nperf_cgroup_named", 1000 * events)


def life_with_events(lab: Lab, events: int) -> Steps:
    listed = named_events(events)
    first, second = (config(ROOMY, listed + more) for more in ("", ", minor-faults"))
    return life(lab, first, second, b"\nperf_cgroup_named", events)


def run() -> None:
    with Lab() as few, Lab() as many:
        make_cgroups(few, 1000)
        make_cgroups(many, 10000)
        for what, has_samplers in (("cgroups", False), ("cgroups, three samplers by cgroup", True)):
            report_growth(
                what,
                1000,
                partial(life_with_cgroups, few, 1000, has_samplers),
                partial(life_with_cgroups, many, 10000, has_samplers),
            )
        report_growth(
            "series, of 1000 cgroups",
            6000,
            partial(life_with_series, few, 6),
            partial(life_with_series, few, 60),
        )
    with Lab() as lab:
        make_cgroups(lab, 1)
        report_growth(
            "events", 30, partial(life_with_events, lab, 30), partial(life_with_events, lab, 300)
        )


def describe_machine(lab: Lab, count: int) -> list[str]:
    """No kernel has as many of both, so these are plain files. Returns the flags for them."""
    root = lab.directory / f"machine{count}"
    pmu = "sys/bus/event_source/devices/box"
    files = {f"{pmu}/type": "20", f"{pmu}/format/event": "config:0-15"}
    for number in range(count):
        files[f"{pmu}/events/alias{number}"] = f"event={number}"
        files[f"tracing/events/disk/op{number}/id"] = str(number)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return [f"--path.sysfs={root}/sys", f"--path.tracefs={root}/tracing"]


def check_config(lab: Lab, count: int, flags: list[str]) -> Steps:
    lists = {
        "tracepoints": ", ".join(f"'disk:op{number}'" for number in range(count)),
        "named events": named_events(count),
        "sysfs aliases": ", ".join(f"alias{number}" for number in range(count)),
    }
    return {
        kind: lab.process(
            lab.program, "check-config", lab.file(config(events=events)), *flags
        ).cpu_seconds_at_exit()
        for kind, events in lists.items()
    }


def run_check_config() -> None:
    with Lab() as lab:
        checks = {
            count: partial(check_config, lab, count, describe_machine(lab, count))
            for count in (30, 300, 3000)
        }
        for usual in (30, 300):
            report_growth("events in check-config", usual, checks[usual], checks[10 * usual])
