"""Series by function, on two real Prometheus servers: they add up to the profile, and don't churn."""

import json
import signal
import time

from node import Prometheus
from support import Lab, get, wait_for

CPU = "perf_sampled_cpu_seconds_total"
# Shares of a CPU, from a quiet service to a busy one.
LOADS = (0.003, 0.003, 0.003, 0.005, 0.005, 0.005, 0.01, 0.01, 0.01, 0.02, 0.03, 0.2)
STEADY = """
import json, os, random, re, sys, time
open(sys.argv[1] + "/cgroup.procs", "w").write(str(os.getpid()))
while True:
    started = time.thread_time()
    re.findall("[0-9]+", json.dumps(sorted(random.sample(range(9999), 999))))
    time.sleep((time.thread_time() - started) * random.expovariate(float(sys.argv[2])))
"""


def check(cleanup, config, intervals, seconds):
    lab = cleanup.enter_context(Lab())
    cgroups = [lab.cgroup(f"load{i}") for i in range(len(LOADS))]
    exporter = lab.exporter(json.dumps(config))
    servers = [Prometheus(cleanup, [exporter.address], interval=each, rules=False) for each in intervals]

    def number(server, query):
        [series] = server.query(query)
        return float(series["value"][1])

    def profile_seconds(cgroup):
        text = get(f"{exporter.url}debug/pprof/cpu?last=1h&format=folded&cgroup={cgroup}")
        return sum(int(line.rpartition(" ")[2]) for line in text.splitlines()) / 1e9

    for server in servers:
        wait_for(lambda: number(server, "up") == 1)
    loads = [lab.process("/usr/bin/python3", "-c", STEADY, *each) for each in zip(cgroups, LOADS)]
    time.sleep(seconds)
    wait_for(lambda: all(profile_seconds(f"/{cgroup.name}") > 0 for cgroup in cgroups), pause=1)
    for load in loads:
        load.child.send_signal(signal.SIGSTOP)

    def assert_adds_up(server):
        seen = server.query(f"sum by (cgroup) (increase({CPU}[1h]))")
        sums = {series["metric"]["cgroup"]: float(series["value"][1]) for series in seen}
        ratios = [sums[f"/{cgroup.name}"] / profile_seconds(f"/{cgroup.name}") for cgroup in cgroups]
        assert all(0.95 < ratio < 1.05 for ratio in ratios), ratios
        return ratios

    for server, interval in zip(servers, intervals):
        ratios = wait_for(lambda: assert_adds_up(server), seconds=300, pause=1)
        made, live = number(server, f"count(count_over_time({CPU}[1h]))"), number(server, f"count({CPU})")
        print(f"every {interval}: {min(ratios):.3f} to {max(ratios):.3f} of the profile; {made} made, {live} live")
        assert 2 * len(LOADS) <= live and made <= 2 * live


def test_series_by_function_add_up_for_two_scrapers(cleanup):
    """The defaults, but some 25 times faster."""
    sampler = {"name": "cpu", "event": "cpu-clock", "frequency": 499, "by": ["cgroup", "function"]}
    config = {"samplers": [sampler], "collectors": {"cgroup": {"warm_up": "5s"}}}
    check(cleanup, config, ("500ms", "2s"), 15)


class OnDemand:
    def test_fifteen_minutes(cleanup):
        check(cleanup, {"collectors": {"profile": {"enabled": True, "retention": "1h"}}}, ("15s", "1m"), 900)
