"""What it costs to send a large profile, and what that does to scrapes."""

import gzip
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import support
from measure import report
from profiles import start_in
from support import ROOT, Exporter, Lab, get, get_bytes

PROCESSES = 1000
STACKS = 200
CONFIG = """
presets: []
samplers: [{name: f, event: page-faults, period: 1, stacks: true}]
collectors: {profile: {max_memory: 512MiB, stack_size: 16KiB}}
"""


def forget_the_peak(exporter: Exporter) -> float:
    """Returns the resident memory, from which the next peak counts."""
    Path(f"/proc/{exporter.child.pid}/clear_refs").write_text("5")
    return exporter.resident_mb()


def run() -> None:
    print(f"a profile of {STACKS} stacks of 300 frames, from each of {PROCESSES:,} processes")
    with Lab() as lab:
        program = lab.directory / "branching"
        support.run("gcc", "-O0", "-D_GNU_SOURCE", "-o", program, ROOT / "tests/support/branching.c")
        lab.cgroup("a")
        exporter = lab.exporter(CONFIG)
        assert start_in(lab, "a", program, str(PROCESSES)).child.wait() == 0
        url = f"{exporter.url}debug/pprof/f?last=10m&cgroup=/a"
        exporter.scrape()

        before, started = forget_the_peak(exporter), time.monotonic()
        profile = get_bytes(url)
        report("one request", (time.monotonic() - started) * 1000, "ms")
        report("  its memory", exporter.peak_resident_mb() - before, "MiB", 16)
        report("  its size", len(profile) / (1 << 20), "MiB")
        report("  once unpacked", len(gzip.decompress(profile)) / (1 << 20), "MiB")

        delays = []
        with ThreadPoolExecutor(20) as clients:
            requests = [clients.submit(get_bytes, url) for _ in range(20)]
            while not all(request.done() for request in requests):
                started = time.monotonic()
                exporter.scrape()
                delays.append((time.monotonic() - started) * 1000)
                time.sleep(0.02)
        assert all(len(request.result()) > 0.9 * len(profile) for request in requests)
        report("20 requests at once, their memory", exporter.peak_resident_mb() - before, "MiB", 16)
        report("  a scrape meanwhile, median", statistics.median(delays), "ms")
        report("  the slowest", max(delays), "ms")

        lines = [line.rpartition(" ") for line in get(f"{url}&format=folded").splitlines()]
        weights = [int(weight) for stack, _, weight in lines if stack.count(";descend") > 300]
        report("samples with such a stack", sum(weights) / 1000, "thousand")
        assert len(weights) >= STACKS and sum(weights) > 0.9 * PROCESSES * STACKS, "too many were lost"
