"""CPython's functions in the profiles."""

import json
from pathlib import Path

from profiling import PROGRAMS, Bench, assert_shares, conda, versions

DEBIANS = Path("/usr/bin/python3")


def pythons():
    known = versions("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
    return {"debian": DEBIANS} | {version: conda(f"python={version}") / "bin/python3" for version in known}


def measured_since(process, since, names):
    rounds = [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]
    before = [totals for time, totals in rounds if time <= since][-1]
    return {name: rounds[-1][1][name] - before[name] for name in names}


def check_known_times(bench, name, process, since):
    running = bench.gather(name, since, cpu_seconds=3)
    assert_shares(running, measured_since(process, since, ["parse", "render", "compress"]))
    assert running.share("<module> (known.py)", "main") >= 95, f"{running}\n{bench.errors()}"
    assert running.whole() >= 95, str(running)
    sleeping = bench.stacks(name, "off_cpu", since)
    assert_shares(sleeping, measured_since(process, since, ["await_reply", "await_disk"]))
    assert sleeping.share("<module> (known.py)", "main", "rest") >= 95, f"{sleeping}\n{bench.errors()}"
    assert sleeping.whole() >= 95, str(sleeping)


def test_python_known_times_in_versions_side_by_side(cleanup):
    bench = Bench(cleanup)
    processes = {name: bench.start(name, python, PROGRAMS / "known.py") for name, python in pythons().items()}
    bench.start_exporter()
    since = max(bench.wait_for_function(name, "parse") for name in processes)
    for name, process in processes.items():
        check_known_times(bench, name, process, since)
