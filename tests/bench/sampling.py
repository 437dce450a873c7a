"""What a sample costs, beside perf record and perf report on the same tracepoint."""

import re
import resource
import subprocess
from pathlib import Path

from measure import medians, report
from support import PROMPTLY, Lab, Server, wait_for

TRACEPOINT = "syscalls:sys_enter_getppid"
RATE = 500_000
CONFIG = f"""
presets: []
samplers: [{{name: calls, event: "{TRACEPOINT}", by: [cgroup, comm]}}]
"""


def value(body: bytes, name: str) -> float:
    found = re.search(rf"^{name}\S* (\S+)$".encode(), body, re.MULTILINE)
    assert found, name
    return float(found[1])


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def perf_ns_per_sample(lab: Lab, cgroup: Path) -> float:
    data = lab.directory / "perf.data"
    options = ["-a", "-m", "1024", "--all-cgroups", "--no-buildid", "--no-bpf-event"]
    record = lab.process("perf", "record", "-v", *options, "-e", TRACEPOINT, "-o", data)
    wait_for(lambda: "mmap size" in record.log.read_text() and record.is_waiting(), pause=PROMPTLY)
    started = record.cpu_seconds()
    lab.work(cgroup, 0, "flood", str(RATE), "1")
    recorded = record.cpu_seconds() - started
    record.stop()
    before = children_cpu_seconds()
    command = ["perf", "report", "--stdio", "--sort", "cgroup,comm", "-i", str(data)]
    subprocess.run(command, check=True, capture_output=True)
    return (recorded + children_cpu_seconds() - before) * 1e9 / RATE


def run() -> None:
    print(f"sampling {RATE} hits of a tracepoint a second, by cgroup and command")
    with Lab() as lab:
        cgroup = lab.cgroup("a")
        lost, rates = [], []

        def flood(exporter: Server) -> bytes:
            rates.append(RATE / lab.work(cgroup, 0, "flood", str(RATE), "1")[2])
            return exporter.scrape()

        def our_ns_per_sample() -> float:
            exporter = lab.exporter(CONFIG)
            before = exporter.cpu_seconds()
            body = flood(exporter)
            used = exporter.cpu_seconds() - before
            exporter.stop()
            lost.append(value(body, "perf_sampler_lost_total"))
            return used * 1e9 / value(body, "perf_sampled_calls_total")

        cost = medians({"perf": lambda: perf_ns_per_sample(lab, cgroup), "ours": our_ns_per_sample})
        report("slowest rate reached", min(rates) / 1000, "k/s")
        report("samples lost, in all rounds", sum(lost), "", 0)
        report("perf record and perf report, CPU per sample", cost["perf"], "ns")
        report("exporter, CPU per sample", cost["ours"], "ns")
        report("  of perf's", cost["ours"] / cost["perf"], "", 0.5)
        exporter = lab.exporter(CONFIG)
        resident = [value(flood(exporter), "process_resident_memory_bytes") for _ in range(10)]
        report("resident memory after 10 s, of that after 2 s", resident[-1] / resident[1], "", 1.01)
