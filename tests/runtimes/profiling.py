"""What the runtimes' tests share: versions from conda-forge, an exporter, and its profiles as stacks."""

import json
import os
import time
from collections import Counter
from pathlib import Path

import support
from support import conda  # noqa: F401 (for the tests)

PROGRAMS = Path(__file__).parent / "programs"
IN_GUEST = "TEST_IN_GUEST" in os.environ
PATIENCE = 300  # seconds, for samples that take CPU time on a busy machine

# Faster than the defaults, so that a few seconds tell shares to within 5 points. The memory is for the
# queue, so that a busy machine loses no copy of a stack at that rate.
CONFIG = """
collectors:
  cgroup: {include: ["/*"], warm_up: 0s}
  profile: {max_memory: 512MiB%s}
samplers:
  - {name: cpu, event: cpu-clock, frequency: 499, by: [cgroup, function], stacks: true}
  - {name: off_cpu, event: off-cpu, frequency: 999, by: [cgroup, function], stacks: true}
"""


def versions(*known):
    """The oldest and the newest, or with ALL_VERSIONS=1 all of them. A guest has only Debian's."""
    if IN_GUEST:
        return ()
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
        self.exporter = self.lab.exporter(CONFIG % (keys and f", {keys}"), "--web.enable-lifecycle")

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
        return self.caught_up()

    def caught_up(self):
        """The time once the unwinder has read the programs' files. Until then, samples may have lost their copies."""
        self.metrics()  # which waits for it
        return time.time()

    def gather(self, name, since, cpu_seconds):
        """The stacks on the CPU from then on, once they make up that much time."""
        def enough():
            stacks = self.stacks(name, since=since)
            return stacks if stacks.total() >= cpu_seconds * 1e9 else None
        return support.wait_for(enough, PATIENCE, pause=0.5)

    def expect(self, name, since, cpu_seconds, holds):
        """Gathers at least that much, and on until `holds` is true of the stacks. None is ever left out, so
        chance evens out, and a real error stays."""
        def fitting():
            stacks = self.gather(name, since, cpu_seconds)
            assert holds(stacks), f"{name}:\n{stacks}\n{self.errors()}"
            return stacks
        return support.wait_for(fitting, PATIENCE, pause=0.5)

    def expect_asleep(self, name, since, holds):
        """Likewise off the CPU. Sweeps are rare on a busy machine."""
        def fitting():
            stacks = self.stacks(name, "off_cpu", since)
            assert holds(stacks), f"{name}:\n{stacks}\n{self.errors()}"
            return stacks
        return support.wait_for(fitting, PATIENCE, pause=0.5)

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


def has_measured_shares(stacks, process, since, names):
    """Whether the functions' shares are within 5 points of those that the program has measured since then."""
    rounds = [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]
    before = [totals for time, totals in rounds if time <= since][-1]
    measured = {name: rounds[-1][1][name] - before[name] for name in names}
    found = {name: stacks.share(name) for name in names}
    for name in names:
        share, wanted = 100 * found[name] / sum(found.values()), 100 * measured[name] / sum(measured.values())
        assert abs(share - wanted) <= 5, f"{name}: {share:.1f}% and not {wanted:.1f}%\n{stacks}"
    return True


def agree_on_hottest(ours, theirs):
    """Takes percent by function. Each side's ten hottest have to be within 5 points of the other's figure."""
    hottest = dict(theirs.most_common(10) + ours.most_common(10))
    table = "\n".join(f"{name}: {ours[name]:.1f}%, and {theirs[name]:.1f}% for the judge" for name in hottest)
    assert len(theirs) >= 10 and all(abs(ours[name] - theirs[name]) <= 5 for name in hottest), table
    print(table)
    return True


def in_percent(counts):
    return Counter({name: 100 * count / counts.total() for name, count in counts.items()})
