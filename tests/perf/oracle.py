"""A recent perf from Debian, unpacked with its own libraries, and what it makes of event names."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from support import run

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


class Encoding(NamedTuple):
    type: int
    config: int
    config1: int

    def __str__(self) -> str:
        return f"type={self.type} config={self.config:#x} config1={self.config1:#x}"


def fetch(directory: Path, suite: str, architecture: str) -> None:
    """From the host's own mirror, with an apt state of its own."""
    mirror = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    for part in "state/lists/partial", "archives/partial":
        (directory / part).mkdir(parents=True, exist_ok=True)
    (directory / "status").touch()
    (directory / "list").write_text("".join(
        f"deb {mirror.split()[0]} {name} main\n"
        for name in {suite, suite.removesuffix("-backports")}))
    options = {
        "Dir::State": directory / "state", "Dir::State::status": directory / "status",
        "Dir::Cache": directory, "Dir::Etc::SourceList": directory / "list",
        "Dir::Etc::SourceParts": "-", "APT::Architecture": architecture,
        "APT::Architectures": architecture, "APT::Sandbox::User": run("id", "-un").strip(),
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", f"linux-perf/{suite}")
    for package in directory.glob("archives/*.deb"):
        run("dpkg-deb", "-x", package, directory / "unpacking")
        package.unlink()
    (directory / "unpacking").rename(directory / "root")


class Perf:
    """perf holds only the tables of its own architecture, so another's runs under qemu-user."""

    def __init__(self, cache: Path, suite: str, architecture: str) -> None:
        directory = cache / f"{suite}-{architecture}"
        root = directory / "root"
        if not root.exists():
            fetch(directory, suite, architecture)
        machine = MACHINES[architecture]
        libraries = [root / prefix / f"{machine}-linux-gnu" for prefix in ("lib", "usr/lib")]
        loader = next(path for place in libraries for path in place.glob("ld-linux-*"))
        self.command = [] if machine == platform.machine() else [f"qemu-{machine}"]
        self.command += [str(loader), "--library-path", ":".join(map(str, libraries)),
                         str(root / "usr/bin/perf")]
        self.version = run(*self.command, "--version").split()[-1]

    def run(self, sysfs: Path, cpu_id: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"SYSFS_PATH": str(sysfs), "PERF_CPUID": cpu_id}
        return subprocess.run([*self.command, *arguments], env=environment, check=False,
                              capture_output=True, text=True)

    def names(self, sysfs: Path, cpu_id: str) -> set[tuple[str, str]]:
        """The PMU and the name of each event from the vendor's tables."""
        listed = json.loads(self.run(sysfs, cpu_id, "list", "-j", "--deprecated").stdout)
        return {(event["Unit"], event["EventName"]) for event in listed
                if "Unit" in event and "EventName" in event
                and not event.get("Topic", "legacy").startswith("legacy")}

    def encode(self, sysfs: Path, cpu_id: str, event: str) -> Encoding | None:
        """What it first asks of the kernel, which needn't have the event."""
        log = self.run(sysfs, cpu_id, "stat", "-vv", "-e", event, "true").stderr
        attr = re.search(r"^perf_event_attr:\n((?:  .*\n)+)", log, re.MULTILINE)
        if not attr:
            return None
        fields = [re.search(rf"^  (?:{{.* )?{name}(?: }})? +(\w+)", attr[1], re.MULTILINE)
                  for name in Encoding._fields]
        return Encoding(*(int(field[1], 0) if field else 0 for field in fields))
