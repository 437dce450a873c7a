"""What a scrape costs, beside an interval of perf stat and node_exporter's memory."""

import hashlib
import signal
import socket
import statistics
import subprocess
import time
from pathlib import Path

from measure import EVENTS, medians, perf_stat, report
from support import PROMPTLY, Lab, Process, Server, wait_for

INTERVAL_MS = 400


def perf_cpu_ms_per_interval(perf: Process, cgroups: int) -> float:
    def finish_interval(number: int) -> float:
        wait_for(lambda: perf.log.read_bytes().count(b"page-faults") >= number * cgroups, pause=PROMPTLY)
        time.sleep(INTERVAL_MS / 1000 / 10)
        return perf.cpu_seconds()

    perf.child.send_signal(signal.SIGCONT)
    first = perf.log.read_bytes().count(b"page-faults") // cgroups + 2
    before = finish_interval(first)
    after = finish_interval(first + 2)
    perf.child.send_signal(signal.SIGSTOP)  # until its next turn
    return (after - before) * 1000 / 2


def idle_percent(exporter: Server) -> float:
    before = exporter.cpu_seconds()
    time.sleep(2)
    return (exporter.cpu_seconds() - before) * 100 / 2


def node_exporter_peak_mb(lab: Lab) -> float:
    node = Server(lab, "prometheus-node-exporter", "--collector.disable-defaults", "--collector.perf")
    node.cpu_ms_per_scrape(scrapes=45)
    return node.peak_resident_mb()


def reading_ms(exporter: Server) -> float:
    time.sleep(0.05)
    lines = exporter.scrape().splitlines()
    durations = [line for line in lines if line.startswith(b"perf_event_exporter_scrape_collector_d")]
    return 1000 * sum(float(line.split()[-1]) for line in durations)


def floor_ms(body: bytes) -> float:
    """The CPU time of sending ready bytes to another process on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as receiving:
            reader = subprocess.Popen(["cat"], stdin=receiving.fileno(), stdout=subprocess.DEVNULL)
        with server.accept()[0] as sending:
            for _ in range(3):
                time.sleep(0.05)
                before = time.thread_time()
                sending.sendall(body)
                spent = time.thread_time() - before
        reader.wait()
    return 1000 * spent


def start(lab: Lab, engine: str, cgroups: list[Path]) -> Server:
    config = f"collectors: {{cgroup: {{engine: {engine}, max_cgroups: 10000}}}}"
    exporter = lab.exporter(config, "-e", EVENTS)
    for cgroup in cgroups:
        lab.work(cgroup, -1, "faults", "100")
    assert exporter.scrape().count(b"\nperf_cgroup_page_faults_total{") == len(cgroups)
    return exporter


def report_split(exporter: Server) -> None:
    """A HEAD request does all but the sending."""
    body = exporter.scrape()
    cost = medians(
        {
            "all": exporter.cpu_ms_per_scrape,
            "head": lambda: exporter.cpu_ms_per_scrape(method="HEAD"),
            "reading": lambda: reading_ms(exporter),
            "floor": lambda: floor_ms(body),
        }
    )
    report("bpf: reading", cost["reading"], "ms")
    report("bpf: rendering, and the request itself", cost["head"] - cost["reading"], "ms")
    report(f"bpf: sending {len(body) // 1000} kB", cost["all"] - cost["head"], "ms")
    report("  the same bytes from a ready buffer", cost["floor"], "ms")


def compare_with_perf(lab: Lab, count: int) -> float:
    print(f"{count} cgroups, 4 software events")
    cgroups = [lab.cgroup(f"c{number}") for number in range(count)]
    exporters = {engine: start(lab, engine, cgroups) for engine in ("events", "bpf")}
    perf = perf_stat(lab, cgroups, INTERVAL_MS)
    cost = medians(
        {"perf": lambda: perf_cpu_ms_per_interval(perf, count)}
        | {engine: exporter.cpu_ms_per_scrape for engine, exporter in exporters.items()}
    )
    targets = {"events": 1 / 5, "bpf": 1 / 20} if count == 1000 else {}
    report("perf stat, CPU per interval", cost["perf"], "ms")
    for engine, exporter in exporters.items():
        report(f"{engine}: CPU per uncompressed scrape", cost[engine], "ms")
        report("  of perf stat's", cost[engine] / cost["perf"], "", targets.get(engine))
        report(f"{engine}: descriptors", exporter.descriptors())
    if targets:
        report_split(exporters["bpf"])
        node_mb = node_exporter_peak_mb(lab)
        report("node_exporter, peak resident", node_mb, "MiB")
        for engine, exporter in exporters.items():
            report(f"{engine}: peak resident", exporter.peak_resident_mb(), "MiB")
            report(f"{engine}: resident once started", exporter.resident_mb(), "MiB")
            report("  of node_exporter's", exporter.resident_mb() / node_mb, "", 0.6)
            idle = medians({"idle": lambda: idle_percent(exporter)})["idle"]
            report(f"{engine}: CPU between scrapes", idle, "%", 0.1)
    return cost["events"]


def run() -> None:
    cost = {}
    for count in (10, 100, 1000):
        with Lab() as lab:
            cost[count] = compare_with_perf(lab, count)
    report("events: growth from 100 to 1000 cgroups", cost[1000] / cost[100], "x", 10)


def run_mostly_idle() -> None:
    print("1000 cgroups of which 100 ran since the last scrape, 4 software events, bpf engine")
    with Lab() as lab:
        cgroups = [lab.cgroup(f"c{number}") for number in range(1000)]
        exporter = start(lab, "bpf", cgroups)
        perf = perf_stat(lab, cgroups, INTERVAL_MS)
        visits = [word for cgroup in cgroups[::10] for word in ("join", str(cgroup), "faults", "10")]

        def scrape_after_work() -> float:
            for cpu in (0, 1):
                lab.work(cgroups[0], cpu, *visits)
            time.sleep(0.05)
            return exporter.cpu_ms_per_scrape(scrapes=1)

        cost = medians(
            {
                "perf": lambda: perf_cpu_ms_per_interval(perf, len(cgroups)),
                "ours": lambda: statistics.mean(scrape_after_work() for _ in range(3)),
            }
        )
        report("perf stat, CPU per interval", cost["perf"], "ms")
        report("CPU per uncompressed scrape", cost["ours"], "ms")
        report("  of perf stat's", cost["ours"] / cost["perf"], "", 1 / 200)
        report("the kernel's memory for the maps and programs", exporter.bpf_mb(), "MiB")
        with_scheduler = lab.exporter("{}", "-e", EVENTS, "--collector.scheduler")
        report("  with the scheduler collector", with_scheduler.bpf_mb(), "MiB")
        report("  then resident at the peak", with_scheduler.peak_resident_mb(), "MiB")


def random_name(number: int) -> str:
    digest = hashlib.sha256(str(number).encode()).hexdigest()
    return f"team-{number % 20}/checkout-api-{digest[:10]}-{digest[10:15]}/server"


def run_gzip() -> None:
    print("1000 Kubernetes containers, 4 software events, bpf engine")
    with Lab() as lab:
        cgroups = [lab.container(random_name(number)) for number in range(1000)]
        exporter = start(lab, "bpf", cgroups)
        # Names that long don't fit perf's command line, so it gets short ones.
        with Lab() as other:
            perf = perf_stat(other, [other.cgroup(f"c{n}") for n in range(1000)], INTERVAL_MS)
            cost = medians(
                {
                    "perf": lambda: perf_cpu_ms_per_interval(perf, 1000),
                    "plain": exporter.cpu_ms_per_scrape,
                    "gzip": lambda: exporter.cpu_ms_per_scrape("gzip"),
                }
            )
        report("perf stat, CPU per interval", cost["perf"], "ms")
        report(f"uncompressed, {len(exporter.scrape()) // 1000} kB", cost["plain"], "ms")
        report(f"gzip, {len(exporter.scrape('gzip')) // 1000} kB", cost["gzip"], "ms")
        report("  of perf stat's", cost["gzip"] / cost["perf"], "", 1 / 8)
        report("peak resident", exporter.peak_resident_mb(), "MiB")


def run_growth() -> None:
    print("10 to 10000 cgroups, 4 software events, bpf engine")
    with Lab() as few, Lab() as some, Lab() as many:
        exporters = {
            count: start(lab, "bpf", [lab.cgroup(f"c{number}") for number in range(count)])
            for count, lab in ((10, few), (1000, some), (10000, many))
        }
        cost = medians({count: exporter.cpu_ms_per_scrape for count, exporter in exporters.items()})
        for count, exporter in exporters.items():
            report(f"{count}: CPU per uncompressed scrape", cost[count], "ms")
            report(f"{count}: descriptors", exporter.descriptors())
        report("growth from 1000 to 10000 cgroups", cost[10000] / cost[1000], "x", 12)
        report("10000: peak resident", exporters[10000].peak_resident_mb(), "MiB")
