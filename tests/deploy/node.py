"""A node with a pod, two Docker containers, units and a job, and a Prometheus that scrapes it."""

import fcntl
import json
import os
import subprocess
import urllib.error
import urllib.parse
from pathlib import Path

from support import ROOT, Lab, directory, free_port, get, start, wait_for

RULES = ROOT / "deploy/prometheus/rules.yml"
SHORTER_TIMES = {
    "[5m]": "[3s]",
    "[1m:1m]": "[500ms:500ms]",
    "offset 5m": "offset 3s",
    "offset 1h": "offset 3s",
    "offset 65m": "offset 6s",
}

POD_UID = "12345678-1234-1234-1234-123456789abc"
POD = "shop/web-7c9f8d6b54-x2x4z/nginx"
ESCAPED_UNIT = r"fsck@dev-disk\x2d1.service"
CGROUPS = {
    POD: f"/kubepods/burstable/pod{POD_UID}/{'a' * 64}",
    "redis": f"/system.slice/docker-{'b' * 64}.scope",
    "backup": f"/docker/{'c' * 64}",
    "cron.service": "/system.slice/cron.service",
    ESCAPED_UNIT: f"/system.slice/{ESCAPED_UNIT}",
    "42": "/system.slice/slurmstepd.scope/job_42",
    "/plain": "/plain",
}


def shortened(text):
    """The same queries, over seconds in place of minutes."""
    for long, short in SHORTER_TIMES.items():
        text = text.replace(long, short)
    return text


class Node(Lab):
    def __init__(self, cleanup):
        super().__init__()
        cleanup.enter_context(self)
        for path in CGROUPS.values():
            self.cgroup(path.removeprefix("/"))
        logs = self.directory / "var/log/containers"
        logs.mkdir(parents=True)
        namespace, pod, container = POD.split("/")
        link = logs / f"{pod}_{namespace}_{container}-{'a' * 64}.log"
        link.symlink_to(f"/var/log/pods/{namespace}_{pod}_{POD_UID}/{container}/0.log")
        for digit, name in (("b", "redis"), ("c", "backup")):
            home = self.directory / "var/lib/docker/containers" / (digit * 64)
            home.mkdir(parents=True)
            (home / "config.v2.json").write_text(json.dumps({"Name": f"/{name}"}))

    def export(self, *flags):
        """Returns the address. The event that no PMU has makes each host lack one, as a VM does."""
        config = "{events: [nosuch/event=1/, 'no:such_tracepoint'], collectors: {cgroup: {warm_up: 1s}}}"
        return self.exporter(config, *flags).address

    def spawn(self, workload, *command):
        """All loads share one CPU, so they wait for each other."""

        def enter():
            Path(f"{self.cgroups}{CGROUPS[workload]}/cgroup.procs").write_text("0")
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, preexec_fn=enter)
        self.callback(child.wait)
        self.callback(child.kill)
        return child

    def block_on_a_lock(self, workload):
        held = self.enter_context((self.directory / "lock").open("w"))
        fcntl.flock(held, fcntl.LOCK_EX)
        self.spawn(workload, "flock", held.name, "true")


class Prometheus:
    def __init__(self, cleanup, targets, *flags, interval="500ms", rules=True):
        home, self.address = directory(cleanup), f"127.0.0.1:{free_port()}"
        (home / "rules.yml").write_text(shortened(RULES.read_text()) if rules else "")
        job = {"job_name": "perf", "static_configs": [{"targets": targets}]}
        intervals = {"scrape_interval": interval, "evaluation_interval": "500ms"}
        config = {"global": intervals, "scrape_configs": [job], "rule_files": ["rules.yml"]}
        (home / "config.yml").write_text(json.dumps(config))
        flags += (f"--config.file={home}/config.yml", f"--storage.tsdb.path={home}/data")
        start(cleanup, "prometheus", *flags, f"--web.listen-address={self.address}")
        wait_for(lambda: get(f"http://{self.address}/-/ready"))

    def ask(self, route, **arguments):
        try:
            answer = get(f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(arguments)}")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{error.read().decode()} for {arguments}") from error
        return json.loads(answer)["data"]

    def query(self, expression):
        return self.ask("query", query=expression)["result"]
