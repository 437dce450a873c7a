"""./dev soak: 20 large programs at once, under two exporters. One has the default max_memory, and must do as well as
the other, which has ten times as much."""

import math
import os
import shlex
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import support
from profiling import Bench
from support import ROOT, conda

SECONDS = int(os.environ.get("SOAK_SECONDS", 600))
MIB = 1 << 20
CAP = 64 * MIB
FREQUENCY = max(19, 19 * 32 // os.cpu_count())  # as on 32 busy CPUs, the most that get this default
PERIOD_NS = 1e9 / FREQUENCY
FOR_LACK_OF_ROOM = ("file_too_large", "file_damaged", "slow_files", "unwinder_behind")

CONFIG = """
collectors:
  cgroup: {include: ["/*"], warm_up: 0s}
  profile: {max_memory: %dMiB}
samplers:
  - {name: cpu, event: cpu-clock, frequency: %d, by: [cgroup, function], stacks: true}
  - {name: off_cpu, event: off-cpu, by: [cgroup, function]}
"""

SOURCES = {
    "a.cc": "#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex(s)); }\n",
    "a.js": "for (;;) require('zlib').gzipSync(JSON.stringify(JSON.parse(JSON.stringify(process.config))))",
    "a.py": "import ast, inspect, json\nwhile True: json.dumps(ast.dump(ast.parse(inspect.getsource(inspect))))",
    "a.html": "<script>setInterval(() => document.body.innerHTML = `<p>${Math.random()}`.repeat(999))</script>",
    "A.java": "class A { Object a = java.util.stream.Stream.of(1).map(x -> x + 1).sorted().count(); }",
    "prometheus.yml": "scrape_configs: []",
    "kustomization.yaml": "configMapGenerator: [{name: a, files: [a.cc, a.js]}]",
}


def again(command):
    return f"while :; do {command}; done"


def offline(script):
    return f"exec unshare --net sh -ec {shlex.quote(script)}"


def compilers_and_tools():
    go = conda("go-nocgo") / "bin/go"
    scripts = {
        "clang": again("clang++ -O2 -c a.cc -o clang.o"),
        "gcc": again("g++ -O2 -c a.cc -o gcc.o"),
        "clang-tidy": again("clang-tidy --quiet --checks='bugprone-*' a.cc -- >/dev/null"),
        "rustc": again(f"/usr/bin/rustc -O -o rust {ROOT}/tests/support/three.rs"),
        "go": again(f"GOCACHE=$PWD/go-cache GOTOOLCHAIN=local CGO_ENABLED=0 {go} build -a net/http"),
        "helm": again(f"helm template {ROOT}/deploy/kubernetes/chart >/dev/null"),
        "kubectl": again("kubectl kustomize . >/dev/null"),
        "gdb": again("gdb -nx -batch -ex 'info functions ^v8::internal::Heap' /usr/bin/node >/dev/null"),
        "shellcheck": again(f"shellcheck {ROOT}/deploy/completion.bash >/dev/null || true"),
        "chromium": "exec chromium --headless --no-sandbox --user-data-dir=chromium --remote-debugging-port=0 a.html",
    }
    return {name: offline(script) for name, script in scripts.items()}


def runtimes():
    scripts = {f"node-{version}": f"exec {conda(f'nodejs={version}')}/bin/node a.js" for version in (18, 22, 26)}
    return scripts | {"node": "exec /usr/bin/node a.js",
                      "java": again("/usr/bin/javac -d java A.java"),
                      "java-25": again(f"{conda('openjdk=25')}/bin/javac -d java-25 A.java"),
                      "python": f"exec {conda('python=3.15')}/bin/python3 a.py"}


def servers():
    """Each with its client, and a loopback interface of its own."""
    postgres = max(Path("/usr/lib/postgresql").glob("*/bin"))
    nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    query = "--data-urlencode 'query=quantile_over_time(0.5, (vector(time()) % 7)[1d:1s])'"
    scripts = {
        "postgres": f"{nobody} {postgres}/initdb -N -U postgres db; {nobody} {postgres}/postgres -D db -k '' -F &\n"
                    f"export PGHOST=127.0.0.1 PGUSER=postgres; until {postgres}/pgbench -i; do sleep 1; done\n"
                    + again(f"{postgres}/pgbench -T 10"),
        "redis": "redis-server --save '' &\n" + again("redis-benchmark -q -n 5000 >/dev/null || sleep 1"),
        "prometheus": "prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb &\n"
                      + again(f"curl -sS --noproxy '*' {query} 127.0.0.1:9090/api/v1/query >/dev/null || sleep 1"),
    }
    return {name: offline(f"ip link set lo up; {script}") for name, script in scripts.items()}


class Witness:
    """An exporter, and what it has seen so far."""

    def __init__(self, bench, memory):
        self.exporter = bench.lab.exporter(CONFIG % (memory // MIB, FREQUENCY))
        self.stacks = defaultdict(Counter)
        self.most = Counter()

    def count(self, family, *labels):
        return sum(support.values(self.metrics, family, *labels))

    def unwinder_bytes(self):
        pid = self.exporter.child.pid
        for name in ("helper-keeper", "stack-unwinder"):
            pid = int(support.run("pgrep", "-P", pid, "-x", name))
        return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) << 10

    def look(self, bench, names, since):
        """Often, since the default doesn't retain all of it."""
        bench.exporter = self.exporter
        self.metrics = bench.metrics()
        self.most |= Counter(unwinder=self.unwinder_bytes(),
                             history=self.count("perf_profile_memory_bytes", 'part="history"'))
        for name in names:
            for stack, weight in bench.stacks(name, since=since).items():
                self.stacks[name].update(all=weight, whole=weight * (stack[0] != "[truncated]"),
                                         named=weight * sum(map(is_named, stack)) / len(stack))


def is_named(frame):
    return "+0x" not in frame and frame not in ("[jit]", "[kernel]")


def falls_short(ours, theirs, what):
    """The two take different samples, so this allows a point and four standard errors."""
    pooled = (ours[what] + theirs[what]) / (ours["all"] + theirs["all"])
    error = math.sqrt(pooled * (1 - pooled) * (PERIOD_NS / ours["all"] + PERIOD_NS / theirs["all"]))
    return ours[what] / ours["all"] < theirs[what] / theirs["all"] - 0.01 - 4 * error


def test_twenty_large_programs_need_no_more_than_the_default_memory(cleanup):
    scripts = compilers_and_tools() | runtimes() | servers()
    assert len(scripts) == 20
    bench = Bench(cleanup)
    directory = support.directory(cleanup)
    directory.chmod(0o777)
    for name, text in SOURCES.items():
        (directory / name).write_text(text)
    default, roomy = Witness(bench, CAP), Witness(bench, 10 * CAP)
    # They give way to the exporters, which on 32 CPUs wouldn't wait for one either.
    programs = {name: bench.start(name, "chrt", "--idle", "0", "sh", "-ec", script, cwd=directory,
                                  env=os.environ | {"HOME": str(directory), "TMPDIR": str(directory)})
                for name, script in scripts.items()}
    end = time.time() + SECONDS
    since = time.time()
    while since < end:
        time.sleep(5)
        now = time.time()
        for witness in (default, roomy):
            witness.look(bench, scripts, since)
        since = now
    for name, program in programs.items():
        assert program.child.poll() is None, f"{name} has ended:\n{program.log.read_text()[-2000:]}"

    print(f"{'':12} samples   whole  (x10)   named  (x10), in percent of stacks and of frames")
    for name in scripts:
        shares = [100 * witness.stacks[name][what] / witness.stacks[name]["all"]
                  for what in ("whole", "named") for witness in (default, roomy)]
        print(f"{name:12} {default.stacks[name]['all'] / PERIOD_NS:7.0f} {shares[0]:7.1f} {shares[1]:6.1f} "
              f"{shares[2]:7.1f} {shares[3]:6.1f}")
    for witness in (default, roomy):
        print({part: f"{most / MIB:.1f} MiB" for part, most in witness.most.items()})
        print(*(line for line in witness.metrics.splitlines()
                if line.startswith(("perf_profile_", "perf_sampler_")) and not line.endswith(" 0")), sep="\n")

    assert default.most["unwinder"] <= CAP / 2 and default.most["history"] <= CAP * 3 / 16
    assert default.count("perf_profile_unwinder_restarts_total") == 0
    assert default.count("perf_sampler_lost_total") == 0
    for reason in FOR_LACK_OF_ROOM:
        assert default.count("perf_profile_stack_problems_total", f'reason="{reason}"') == 0, reason
    for name in scripts:
        assert default.stacks[name]["whole"] > 0, name
        for what in ("whole", "named"):
            assert not falls_short(default.stacks[name], roomy.stacks[name], what), (name, what)


if __name__ == "__main__":
    support.run_tests([sys.modules[__name__]])
