"""What changes cost: reloads, and cgroups that come and go."""

import os
import statistics
import subprocess
import sys
import time

from measure import medians, report
from support import Lab, Server, wait_for

LIFECYCLE = "--web.enable-lifecycle"
FAULTS = b"\nperf_cgroup_page_faults_total{"
RELOADS = 50
CHURN_PER_SECOND = 200
LINGERING = 4096
VISIT = """
import glob, os, pathlib, sys
for procs in glob.glob(sys.argv[1] + "/c*/cgroup.procs"):
    pathlib.Path(procs).write_text("0")
    os.getppid()
"""


def sampler(name: str, by: str = "cgroup") -> str:
    event = "syscalls:sys_enter_getppid"
    return f"{{name: {name}, event: '{event}', period: 1, by: [{by}], max_series: 100000}}"


def config(cgroup: str = "", events: str = "", samplers: str = "") -> str:
    return f"events: [{events}]\nsamplers: [{samplers}]\ncollectors: {{cgroup: {{{cgroup}}}}}\n"


def make_cgroups(lab: Lab, count: int, prefix: str = "c") -> None:
    for number in range(count):
        lab.cgroup(f"{prefix}{number}")


def visit_cgroups(lab: Lab) -> None:
    """Gives each of them counts, and a series in each sampler."""
    subprocess.run([sys.executable, "-c", VISIT, lab.cgroups], check=True)


def wait_for_cgroups(exporter: Server, count: int) -> None:
    wait_for(lambda: exporter.scrape().count(FAULTS) == count)


def compare_after_reloads(lab: Lab, what: str, first: str, second: str) -> None:
    """Against a twin that was scraped as often but never reloaded, so that they can take turns."""
    twins = {name: lab.exporter(first, LIFECYCLE) for name in ("before", "after")}
    visit_cgroups(lab)
    for number in range(RELOADS):
        twins["after"].reload(first if number % 2 else second)
        for exporter in twins.values():
            exporter.scrape()
    visit_cgroups(lab)
    for exporter in twins.values():
        wait_for_cgroups(exporter, 4000)
    cost = medians({name: exporter.cpu_ms_per_scrape for name, exporter in twins.items()})
    memory = {name: exporter.resident_mb() for name, exporter in twins.items()}
    report(f"{what}: CPU per scrape without reloads", cost["before"], "ms")
    report("  after them, of that", cost["after"] / cost["before"], "x", 1.1)
    report(f"{what}: resident without reloads", memory["before"], "MiB")
    report("  after them, of that", memory["after"] / memory["before"], "x", 1.1)
    for exporter in twins.values():
        exporter.stop()


def run_reloads() -> None:
    print(f"4000 cgroups, {RELOADS} reloads that change a key and change it back")
    with Lab() as lab:
        make_cgroups(lab, 4000)
        compare_after_reloads(lab, "linger", config(), config("linger: 6m"))
        compare_after_reloads(lab, "events", config(), config(events="minor-faults"))
        by_cgroup, by_mode = sampler("a"), sampler("a", "cgroup, mode")
        compare_after_reloads(lab, "samplers", config(samplers=by_cgroup), config(samplers=by_mode))


def churn(lab: Lab, prefix: str, count: int, per_second: int) -> None:
    """Each lives for a tenth of a second, so that the exporter gets to see it."""
    alive = per_second // 10
    started = time.monotonic()
    for number in range(count + alive):
        time.sleep(max(0, started + number / per_second - time.monotonic()))
        if number < count:
            lab.cgroup(f"jobs.slice/{prefix}-{number}")
        if number >= alive:
            os.rmdir(lab.cgroups / f"jobs.slice/{prefix}-{number - alive}")


def fill_with_lingering(lab: Lab, exporter: Server) -> None:
    for number in range(LINGERING):
        lab.cgroup(f"jobs.slice/old{number}")
    wait_for_cgroups(exporter, LINGERING)
    for number in range(LINGERING):
        os.rmdir(lab.cgroups / f"jobs.slice/old{number}")
    wait_for(exporter.is_idle)
    assert exporter.scrape().count(FAULTS) == LINGERING


def churn_percent(lab: Lab, exporter: Server, prefix: str) -> float:
    before, started = exporter.cpu_seconds(), time.monotonic()
    churn(lab, prefix, 2 * CHURN_PER_SECOND, CHURN_PER_SECOND)
    percent = 100 * (exporter.cpu_seconds() - before) / (time.monotonic() - started)
    assert f"/jobs.slice/{prefix}-".encode() in exporter.scrape(), "it follows none of the new cgroups"
    return percent


def run_churn() -> None:
    print(
        f"{CHURN_PER_SECOND} cgroups made and removed a second, "
        f"beside {LINGERING} lingering and 10000 unselected ones"
    )
    # Below a service, the default selection takes nothing.
    with Lab() as lab:
        lab.cgroup("jobs.slice")
        make_cgroups(lab, 10000, "other.service/c")
        for what, samplers in (("default config", ""), ("with a sampler", sampler("a"))):
            exporter = lab.exporter(config(samplers=samplers))
            fill_with_lingering(lab, exporter)
            rounds = [churn_percent(lab, exporter, f"r{number}") for number in range(5)]
            report(f"{what}: of a CPU", statistics.median(rounds), "%", 2)
            exporter.stop()
