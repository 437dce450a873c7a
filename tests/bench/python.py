"""What Python's functions cost, beside py-spy."""

import ctypes
import os
import re
import subprocess
import time
from pathlib import Path
from typing import BinaryIO

from measure import medians, report
from profiles import cost_over, start_in, total_mb, warm_exporter
from sampling import children_cpu_seconds, value
from support import Lab, conda

FREQUENCY = 499
DEPTH = 30
FAST = f"samplers: [{{name: cpu, event: cpu-clock, frequency: {FREQUENCY}, by: [cgroup, function]}}]"
CALLS = "".join(f"def step{number}(): step{number + 1}()\n" for number in range(DEPTH))
BUSY = f"{CALLS}def step{DEPTH}():\n    while True: sum(range(999))\nstep0()"


def bpf_statistics() -> BinaryIO:
    """The kernel times BPF programs until this is closed."""
    enable_stats, bpf = 32, {"x86_64": 321, "aarch64": 280}[os.uname().machine]
    return open(ctypes.CDLL(None).syscall(bpf, enable_stats, ctypes.byref(ctypes.c_uint32(0)), 4), "rb")


def bpf_us_per_run(pid: int) -> float:
    """Of its program on the sampling events, which runs on the workload's time."""
    texts = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir()]
    info = dict(re.findall(r"(\w+):\s+(\d+)", next(text for text in texts if "prog_type:\t7\n" in text)))
    return int(info["run_time_ns"]) / int(info["run_cnt"]) / 1000


def compare_with_py_spy(lab: Lab, pid: int) -> None:
    def py_spy_us() -> float:
        """Without stopping the process, and without lines or native frames, which is its cheapest."""
        def record(seconds: int) -> tuple[float, int]:
            options = ["--nonblocking", "--nolineno", "--format=raw", f"--rate={FREQUENCY}", f"--duration={seconds}"]
            command = [str(conda("py-spy") / "bin/py-spy"), "record", f"--pid={pid}", "-o", str(lab.file()), *options]
            before = children_cpu_seconds()
            text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            return children_cpu_seconds() - before, int(re.findall(r"Samples: (\d+)", text)[0])

        short, long = record(1), record(4)  # the difference leaves its start out
        return (long[0] - short[0]) * 1e6 / (long[1] - short[1])

    def our_us() -> float:
        exporter = warm_exporter(lab, FAST)
        time.sleep(2)
        with bpf_statistics():
            time.sleep(1)
            in_bpf = bpf_us_per_run(exporter.child.pid)
        used, samples = cost_over(exporter, 3)
        return used * 1e6 / samples + in_bpf

    cost = medians({"py-spy": py_spy_us, "ours": our_us}, 3)
    report("py-spy, CPU per sample", cost["py-spy"], "µs")
    report("exporter, helpers and BPF, CPU per sample", cost["ours"], "µs")
    report("  of py-spy's", cost["ours"] / cost["py-spy"], "", 1 / 3)


def run() -> None:
    print(f"Debian's python3, {DEPTH} calls deep, on every CPU at {FREQUENCY} Hz; then 10 of it with the defaults")
    cpus = len(os.sched_getaffinity(0))
    with Lab() as lab:
        busy = [start_in(lab, "busy", "/usr/bin/python3", "-c", BUSY) for _ in range(cpus)]
        compare_with_py_spy(lab, busy[0].child.pid)
        for _ in range(10 - cpus):
            start_in(lab, "busy", "/usr/bin/python3", "-c", BUSY)
        exporter = warm_exporter(lab, "{}", "--collector.profile")
        time.sleep(5)
        history = value(exporter.scrape(), 'perf_profile_memory_bytes{part="history"') / (1 << 20)
        report("memory in all, with the history at its cap", total_mb(exporter) - history + 12, "MiB", 64)
        used, _ = cost_over(exporter, 15)
        report("--collector.profile, of the machine", 100 * used / 15 / cpus, "%", 0.3)
