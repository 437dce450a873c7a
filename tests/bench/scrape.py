"""What a scrape costs, beside an interval of perf stat and node_exporter's memory."""

import time
from pathlib import Path

from harness import EVENTS, Lab, Process, Server, medians, report, running, wait_until

INTERVAL_MS = 200


def perf_cpu_ms_per_interval(perf: Process, cgroups: int) -> float:
    def finish_interval(number: int) -> float:
        wait_until(lambda: perf.log.read_bytes().count(b"page-faults") >= number * cgroups)
        time.sleep(INTERVAL_MS / 1000 / 10)
        return perf.cpu_seconds()

    with running(perf):
        first = perf.log.read_bytes().count(b"page-faults") // cgroups + 2
        before = finish_interval(first)
        return (finish_interval(first + 2) - before) * 1000 / 2


def idle_percent(exporter: Server) -> float:
    before = exporter.cpu_seconds()
    time.sleep(2)
    return (exporter.cpu_seconds() - before) * 100 / 2


def node_exporter_peak_mb(lab: Lab) -> float:
    node = lab.server("prometheus-node-exporter", "--collector.disable-defaults", "--collector.perf")
    node.cpu_ms_per_scrape(scrapes=45)
    return node.peak_resident_mb()


def measure(lab: Lab, count: int) -> float:
    print(f"{count} cgroups, 4 software events")
    cgroups = [lab.cgroup(f"c{number}") for number in range(count)]
    exporter = lab.exporter("collectors: {cgroup: {engine: events}}", "-e", EVENTS)
    for cgroup in cgroups:
        lab.work(cgroup, -1, "faults", "100")
    assert exporter.scrape().count(b"\nperf_cgroup_page_faults_total{") == count
    perf = lab.perf_stat(cgroups, INTERVAL_MS)
    cost = medians(
        {"perf": lambda: perf_cpu_ms_per_interval(perf, count), "ours": exporter.cpu_ms_per_scrape}
    )
    at_target = count == 1000
    report("perf stat, CPU per interval", cost["perf"], "ms")
    report("exporter, CPU per uncompressed scrape", cost["ours"], "ms")
    report("  of perf stat's", cost["ours"] / cost["perf"], "", 1 / 5 if at_target else None)
    if at_target:
        node_mb = node_exporter_peak_mb(lab)
        report("node_exporter, peak resident", node_mb, "MiB")
        report("exporter, peak resident", exporter.peak_resident_mb(), "MiB")
        report("  of node_exporter's", exporter.peak_resident_mb() / node_mb, "", 0.6)
        idle = medians({"idle": lambda: idle_percent(exporter)})["idle"]
        report("exporter, CPU between scrapes", idle, "%", 0.1)
    return cost["ours"]


def run(build: Path) -> None:
    cost = {}
    for count in (10, 100, 1000):
        with Lab(build) as lab:
            cost[count] = measure(lab, count)
    report("growth from 100 to 1000 cgroups (10 is linear)", cost[1000] / cost[100], "x", 10)
