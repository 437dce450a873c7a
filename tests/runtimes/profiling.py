"""What the runtimes' tests share: versions from conda-forge, an exporter, and its profiles as stacks."""

import os
import time
from collections import Counter
from pathlib import Path

import support
from support import conda  # noqa: F401 (for the tests)

PROGRAMS = Path(__file__).parent / "programs"

# Faster than the defaults, so that a few seconds tell shares to within 5 points.
CONFIG = """
collectors:
  cgroup: {include: ["/*"], warm_up: 0s}
  profile: {%s}
samplers:
  - {name: cpu, event: cpu-clock, frequency: 499, by: [cgroup, function], stacks: true}
  - {name: off_cpu, event: off-cpu, frequency: 999, by: [cgroup, function], stacks: true}
"""


def versions(*known):
    """The oldest and the newest, or with ALL_VERSIONS=1 all of them."""
    return known if os.environ.get("ALL_VERSIONS") else (known[0], known[-1])


class Stacks(Counter):
    """Weights by stack, which is a tuple of names with the outermost first."""

    def share(self, *names):
        """Of the stacks that have all these frames, in this order, in percent."""
        def has_all(stack):
            rest = iter(stack)
            return all(name in rest for name in names)
        return 100 * sum(weight for stack, weight in self.items() if has_all(stack)) / self.total()

    def whole(self):
        return 100 - self.share("[truncated]")

    def under(self, name):
        return Stacks({stack: weight for stack, weight in self.items() if name in stack})

    def __str__(self):
        return "\n".join(f"{weight} {';'.join(stack)}" for stack, weight in self.most_common(12))


class Bench:
    """A cgroup subtree, and an exporter that profiles each cgroup right below it."""

    def __init__(self, cleanup):
        self.lab = cleanup.enter_context(support.Lab())
        self.cleanup = cleanup
        self.exporter = None

    def start_exporter(self, keys="", capabilities=None):
        """Takes keys of collectors.profile. With capabilities, it runs as nobody and has only those."""
        if capabilities:
            names = ",".join(f"+{name.lower()}" for name in capabilities)
            self.lab.program = self.lab.file(
                f"#!/bin/sh\nexec setpriv --reuid=nobody --regid=nogroup --clear-groups --inh-caps={names} "
                f'--ambient-caps={names} {support.Lab.program} "$@"')
            self.lab.program.chmod(0o755)
        self.exporter = self.lab.exporter(CONFIG % keys, "--web.enable-lifecycle")

    def start(self, name, *command, **options):
        """Runs the command in the cgroup of that name. All that it starts is killed in the end."""
        cgroup = self.lab.cgroup(name)
        self.cleanup.callback(self.kill, name)
        return support.start(self.cleanup, "sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup, *command,
                             **options)

    def kill(self, name):
        support.wait_for(lambda: kill_all(self.lab.cgroup(name)))

    def stacks(self, name, sampler="cpu", since=None):
        """`since` is from time.time()."""
        window = f"from={since:.3f}&until={time.time():.3f}" if since else "last=10m"
        text = support.get(f"{self.exporter.url}debug/pprof/{sampler}?format=folded&cgroup=/{name}&{window}")
        stacks = Stacks()
        for line in text.splitlines():
            frames, weight = line.rsplit(" ", 1)
            stacks[tuple(frames.split(";"))] += int(weight)
        return stacks

    def wait_for_function(self, name, function, sampler="cpu"):
        """Returns the time by which it has had its name."""
        try:
            support.wait_for(lambda: self.stacks(name, sampler).share(function) > 0, pause=0.2)
        except Exception:
            print(self.stacks(name, sampler), self.errors(), self.exporter.log.read_text(), sep="\n")
            raise
        return time.time()

    def gather(self, name, since, cpu_seconds):
        """The stacks on the CPU from then on, once they make up that much time."""
        def enough():
            stacks = self.stacks(name, since=since)
            return stacks if stacks.total() >= cpu_seconds * 1e9 else None
        return support.wait_for(enough, pause=0.5)

    def metrics(self):
        return support.get(self.exporter.url + "metrics")

    def page(self, name):
        return support.get(f"{self.exporter.url}workload?cgroup=/{name}")

    def errors(self):
        return [line for line in self.metrics().splitlines()
                if line.startswith("perf_profile_runtime_errors") and not line.endswith(" 0")]

    def error_count(self, runtime, reason):
        return sum(support.values(self.metrics(), "perf_profile_runtime_errors_total", f'runtime="{runtime}"',
                                  f'reason="{reason}"'))


def kill_all(cgroup):
    """True once it is empty."""
    pids = (cgroup / "cgroup.procs").read_text().split()
    for pid in pids:
        os.kill(int(pid), 9)
    return not pids


def assert_shares(stacks, expected, points=5):
    """`expected` has the time that the program measured for each function, in any unit."""
    found = {name: stacks.share(name) for name in expected}
    assert sum(found.values()) > 0, f"none of {list(expected)} in\n{stacks}"
    for name, amount in expected.items():
        share, wanted = 100 * found[name] / sum(found.values()), 100 * amount / sum(expected.values())
        assert abs(share - wanted) <= points, f"{name}: {share:.1f}% and not {wanted:.1f}%\n{stacks}"
