"""What tracing adds to a system call: beside perf trace, and under each example."""

import fcntl
import functools
import os
import statistics
import time
from pathlib import Path

from measure import ROUNDS, medians, report
from sampling import children_cpu_seconds, value
from support import BUILD, ROOT, Lab, hierarchy

EXAMPLES = ROOT / "config/examples"
CALLS = 50_000
PAIRING = """
presets: []
samplers:
  - {name: fsync, since: "syscalls:sys_enter_fsync", event: "syscalls:sys_exit_fsync",
     by: [cgroup, errno], histogram: true}
"""
LOOP_SET_FD, LOOP_CLR_FD, LOOP_CTL_GET_FREE = 0x4C00, 0x4C01, 0x4C82


def run_pairing() -> None:
    print(f"timing {CALLS} calls of fsync; the CPU of the workload and of the tool, per call")
    with Lab() as lab:
        cgroup = lab.cgroup("a")
        missed = []

        def workload() -> float:
            return lab.work(cgroup, 0, "fsyncs", str(CALLS))[0]

        def ours() -> float:
            exporter = lab.exporter(PAIRING)
            before = exporter.cpu_seconds()
            seconds = workload()
            body = exporter.scrape()
            seconds += exporter.cpu_seconds() - before
            exporter.stop()
            missed.append(CALLS - value(body, "perf_sampled_fsync_seconds_count"))
            return seconds

        def perf_trace(calls: int) -> float:
            """It runs the workload, so its CPU includes that."""
            command: list[str | Path] = [BUILD / "tests/workload", cgroup, "0", "fsyncs", str(calls)]
            before = children_cpu_seconds()
            perf = lab.process("perf", "trace", "-s", "-e", "fsync", "--", *command)
            assert perf.child.wait() == 0, perf.log.read_text()
            assert "Summary of events" in perf.log.read_text(), perf.log.read_text()
            return children_cpu_seconds() - before

        def perf() -> float:
            return perf_trace(CALLS + 1) - perf_trace(1)  # without its start

        seconds = medians({"bare": workload, "perf": perf, "ours": ours})
        added = {name: (seconds[name] - seconds["bare"]) * 1e9 / CALLS for name in seconds}
        report("a bare call", seconds["bare"] * 1e9 / CALLS, "ns")
        report("added by perf trace -s", added["perf"], "ns")
        report("added by a sampler with since", added["ours"], "ns")
        report("  of perf's", added["ours"] / added["perf"], "", 0.5)
        report("calls that were not timed, in all rounds", sum(missed), "", 0)


def disk_in_memory(lab: Lab) -> str:
    backing = os.memfd_create("disk")
    os.ftruncate(backing, 64 << 20)
    with open("/dev/loop-control", "rb") as control:
        path = f"/dev/loop{fcntl.ioctl(control, LOOP_CTL_GET_FREE)}"
    device = lab.enter_context(open(path, "r+b"))
    fcntl.ioctl(device, LOOP_SET_FD, backing)
    lab.callback(fcntl.ioctl, device, LOOP_CLR_FD)
    os.close(backing)
    return path


def run_examples() -> None:
    print("the time that each example adds to a call, inside and outside the selected cgroups")
    with Lab() as lab:
        places = {"inside": lab.cgroup("a"), "outside": hierarchy()}
        count = 50_000
        actions = {
            "any call": (count, ["getppid", str(count)]),
            "fsync": (count, ["fsyncs", str(count)]),
            "a failing call": (count, ["calls", "9999", "0", str(count)]),
            "a synchronous write": (4000, ["blocks", disk_in_memory(lab), "4000", "direct"]),
        }

        def ns_per_call(place: str, call: str) -> float:
            calls, action = actions[call]
            return lab.work(places[place], 0, *action)[2] * 1e9 / calls

        def measure(example: str, *calls: str) -> None:
            cases = [(place, call) for call in calls for place in places]
            results: dict[tuple[str, str], list[float]] = {case: [] for case in cases}
            for _ in range(ROUNDS):
                bare = {case: ns_per_call(*case) for case in cases}
                exporter = lab.exporter((EXAMPLES / f"{example}.yml").read_text())
                for case in cases:
                    results[case].append(ns_per_call(*case) - bare[case])
                exporter.stop()
                time.sleep(0.3)  # BPF's maps keep the events for a moment after the exit
            for (place, call), added in results.items():
                report(f"{example}.yml: {call}, {place}", statistics.median(added), "ns")

        for call in actions:
            bare = medians({call: functools.partial(ns_per_call, "inside", call)})
            report(f"{call}, bare", bare[call], "ns")
        measure("syscalls", "any call")
        measure("which-syscalls", "any call")
        measure("failing-syscalls", "any call", "a failing call")
        measure("slow-fsync", "any call", "fsync")
        measure("disk-latency", "any call", "a synchronous write")
        measure("block-io-sizes", "a synchronous write")
        measure("who-burns-cpu", "any call")
