"""One drill's cgroups and processes, and what the exporter says of them."""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import jsonschema
from support import ROOT, Process, directory, get, wait_for

SCHEMA = json.loads((ROOT / "docs/why.schema.json").read_text())
V1_MEMORY = Path("/sys/fs/cgroup/memory")
ANSWER_SECONDS = 90  # within which the first finding must come
CONTROL_SECONDS = 60  # for which there must be none; a finding takes 25 to 50 s

# The drill's tasks come before the machine's others, which lie outside the exporter's sight.
ENTER = """
echo -20 >/proc/self/autogroup 2>/dev/null
echo $$ >"$0/cgroup.procs" && cd "$1" && shift && exec nice -n -20 taskset -c "$@"
"""


class Stage(ExitStack):
    def __init__(self, lab, exporter, name, cpus):
        super().__init__()
        self.lab, self.exporter, self.name, self.cpus = lab, exporter, name, cpus
        self.directory = directory(self)
        self.directory.chmod(0o777)

    def unit(self, role):
        return f"{self.name}-{role}.service"

    def cgroup(self, role):
        return self.lab.cgroup(f"system.slice/{self.unit(role)}")

    def command(self, role, *command):
        cpus = ",".join(map(str, self.cpus))
        if self.v1_memory(role).exists():
            command = ("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.v1_memory(role), *command)
        return ["setsid", "sh", "-c", ENTER, self.cgroup(role), self.directory, cpus, *map(str, command)]

    def start(self, role, *command):
        process = Process(self.command(role, *command), directory(self) / "log")
        self.callback(process.child.wait)
        self.callback(self.kill, role)
        wait_for(lambda: self.pids(role) or process.child.poll() is not None)
        return process

    def run(self, role, *command):
        return subprocess.run(self.command(role, *command), capture_output=True, text=True).stdout

    def pids(self, role):
        procs = self.lab.cgroups / f"system.slice/{self.unit(role)}/cgroup.procs"
        return list(map(int, procs.read_text().split())) if procs.exists() else []

    def kill(self, role):
        def is_empty():
            for pid in self.pids(role):
                os.kill(pid, 9)
            return not self.pids(role)

        wait_for(is_empty)

    def limit(self, role, cpus):
        """On cgroup v1's controller, or else on v2's."""
        quota, v1 = str(int(cpus * 100000)), Path("/sys/fs/cgroup/cpu")
        if not v1.exists():
            for parent in (self.lab.cgroups, self.cgroup(role).parent):
                (parent / "cgroup.subtree_control").write_text("+cpu")
            (self.cgroup(role) / "cpu.max").write_text(f"{quota} 100000")
            return
        limited = v1 / self.lab.cgroups.name / self.name
        limited.mkdir(parents=True)
        (limited.parent / "cpu.shares").write_text("100000")
        (limited / "cpu.cfs_quota_us").write_text(quota)
        for pid in self.pids(role):
            (limited / "cgroup.procs").write_text(str(pid))

    def v1_memory(self, role):
        return V1_MEMORY / self.lab.cgroups.name / f"{self.name}-{role}"

    def limit_memory(self, role, mib):
        """Likewise. The first call comes before the start, since pages stay charged to where they were read."""
        if V1_MEMORY.exists():
            self.v1_memory(role).mkdir(parents=True, exist_ok=True)
            (self.v1_memory(role) / "memory.limit_in_bytes").write_text(f"{mib}M")
            return
        for parent in (self.lab.cgroups, self.cgroup(role).parent):
            (parent / "cgroup.subtree_control").write_text("+memory")
        (self.cgroup(role) / "memory.max").write_text(f"{mib}M")

    def memory_limit_hits(self, role):
        if V1_MEMORY.exists():
            return int((self.v1_memory(role) / "memory.failcnt").read_text())
        return int((self.cgroup(role) / "memory.events").read_text().split("max ")[1].split()[0])

    def answer(self, role):
        answers = json.loads(get(f"{self.exporter.url}why?format=json&unit={self.unit(role)}"))
        jsonschema.validate(answers, SCHEMA)
        answer = answers["workloads"][0]
        # True, but no part of the drill: other load on this machine, or on its hypervisor.
        answer["findings"] = [
            finding
            for finding in answer["findings"]
            if finding["cause"] != "steal" and (finding["cause"] != "neighbour" or "culprit" in finding)
        ]
        return answer

    def say(self, text):
        print(f"{self.name}: {text}\n", end="", flush=True)

    def settle(self, role, client):
        """Waits until the exporter has a past to compare with. Returns the client's latency."""
        wait_for(lambda: self.answer(role))
        deadline = time.monotonic() + 30
        latencies = [client.latency()]
        while time.monotonic() < deadline:
            latencies.append(client.latency())

        def has_past():
            answer = self.answer(role)
            assert not any("calm past" in text or "just started" in text for text in answer["unjudged"]), answer
            return answer

        assert not wait_for(has_past, pause=1)["findings"], self.answer(role)
        return min(latencies)  # the others may have met other load

    def expect(self, role, client, latency, cause, name=None):
        """The incident has just begun. `name` is the culprit, or the functions of which any is right."""
        started = time.monotonic()
        during = client.latency()
        assert during >= 2 * latency, f"the client feels nothing: {latency} ms, then {during}"
        while not (answer := self.answer(role))["findings"]:
            assert time.monotonic() - started < ANSWER_SECONDS, answer
            time.sleep(1)
        first = answer["findings"][0]
        self.say(f"{latency:.2f} ms, then {during:.2f}; after {time.monotonic() - started:.0f} s: {first['text']}")
        assert first["cause"] == cause, answer
        assert not name or first.get("culprit", first.get("function")) in name.split(), answer
        return first

    def expect_none(self, role, seconds=CONTROL_SECONDS):
        deadline = time.monotonic() + seconds
        while not (answer := self.answer(role))["findings"] and time.monotonic() < deadline:
            time.sleep(1)
        assert not answer["findings"], answer
        self.say(f"{answer['state']}: {' '.join(answer['context'])}")
        return answer
