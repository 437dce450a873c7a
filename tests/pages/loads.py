"""An exporter with cgroups of its own, and known loads to run there."""

import os
import signal
import subprocess
from pathlib import Path

from support import BUILD, Lab

PROFILED = BUILD / "tests/profiled"
WORKLOAD = BUILD / "tests/workload"
EVERYTHING = ("--collector.scheduler", "--collector.profile")

# Samples often enough to tell shares within some percent in a second.
FAST_SAMPLER = """
samplers: [{name: cpu, event: cpu-clock, frequency: 499, by: [cgroup, function]}]
collectors: {profile: {max_memory: 512MiB, stack_size: 8KiB}}
"""


class Node(Lab):
    def __init__(self, cleanup):
        super().__init__()
        cleanup.enter_context(self)

    def serve(self, *flags, config="{}"):
        exporter = self.exporter(config, *flags)
        self.address, self.url = exporter.address, exporter.url
        return exporter

    def spawn(self, cgroup, *command):
        """On one CPU, and ahead of the machine's other tasks, so that those hardly delay it."""

        def enter():
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            os.setpriority(os.PRIO_PROCESS, 0, -20)
            if os.path.exists("/proc/self/autogroup"):  # then nice counts only within a session
                Path("/proc/self/autogroup").write_text("-20")
            (cgroup / "cgroup.procs").write_text("0")

        options = {"start_new_session": True, "stdout": subprocess.PIPE, "text": True}
        child = subprocess.Popen(list(map(str, command)), preexec_fn=enter, **options)
        self.callback(child.communicate)
        self.callback(child.kill)
        return child


def reach_wait(profiled):
    assert profiled.stdout.readline() == "waiting\n"


def resume(profiled):
    profiled.send_signal(signal.SIGUSR1)


def seconds_waited(process):
    """For a CPU, by the kernel's own account."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9
