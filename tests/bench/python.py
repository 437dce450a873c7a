"""What Python's functions cost, beside py-spy; and those of Python, Java and node together."""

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
from support import Lab, conda, get, run as run_program, wait_for

FREQUENCY = 499
DEPTH = 30
FAST = f"samplers: [{{name: cpu, event: cpu-clock, frequency: {FREQUENCY}, by: [cgroup, function]}}]"
CALLS = "".join(f"def step{number}(): step{number + 1}()\n" for number in range(DEPTH))
BUSY = f"{CALLS}def step{DEPTH}():\n    while True: sum(range(999))\nstep0()"
STEPS = [f"step{number}() {{ step{number + 1}(); }}" for number in range(DEPTH)]
NODE = "".join(f"function {step}" for step in STEPS) + f"""
    function step{DEPTH}() {{ for (;;) JSON.stringify(Array.from(Array(999).keys())); }}
    step0();"""
JAVA = "class Busy {" + "".join(f"static void {step}" for step in STEPS) + f"""
    static void step{DEPTH}() {{ while (true) java.util.Arrays.toString(new int[999]); }}
    public static void main(String[] arguments) {{ step0(); }} }}"""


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


def measure_defaults(lab: Lab, cgroups: list[str]) -> None:
    """Once each runtime's functions have their names."""
    exporter = warm_exporter(lab, "{}", "--collector.profile")
    for cgroup in cgroups:
        wait_for(lambda: f"step{DEPTH}" in get(f"{exporter.url}debug/pprof/cpu?last=1m&format=folded&cgroup=/{cgroup}"),
                 pause=1)
    time.sleep(15)  # until each process has been sampled
    history = value(exporter.scrape(), 'perf_profile_memory_bytes{part="history"') / (1 << 20)
    report("  memory in all, with the history at its cap", total_mb(exporter) - history + 12, "MiB", 64)
    used, _ = cost_over(exporter, 15)
    report("  --collector.profile, of the machine", 100 * used / 15 / len(os.sched_getaffinity(0)), "%", 0.3)


def run() -> None:
    print(f"Debian's python3, {DEPTH} calls deep, on every CPU at {FREQUENCY} Hz")
    cpus = len(os.sched_getaffinity(0))
    with Lab() as lab:
        busy = [start_in(lab, "python", "/usr/bin/python3", "-c", BUSY) for _ in range(cpus)]
        compare_with_py_spy(lab, busy[0].child.pid)
        print("  10 of it, with the defaults")
        for _ in range(10 - cpus):
            start_in(lab, "python", "/usr/bin/python3", "-c", BUSY)
        measure_defaults(lab, ["python"])

        print("  and 10 of Java and 10 of node")
        (lab.directory / "Busy.java").write_text(JAVA)
        run_program("javac", lab.directory / "Busy.java")
        for _ in range(10):
            start_in(lab, "java", "java", "-Xmx32m", "-XX:-UsePerfData", "Busy")
            start_in(lab, "node", "node", "-e", NODE)
        measure_defaults(lab, ["python", "java", "node"])
