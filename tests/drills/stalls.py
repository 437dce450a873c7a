"""Incidents with memory and the disk, and controls in which they are merely in use."""

import os
import signal
import time

from support import BUILD, wait_for

DISK_USER = BUILD / "tests/disk_user"


def loads_the_disk(drill):
    """It runs alone."""
    drill.loads_the_disk = True
    return drill


class DiskUser:
    """It is its own client."""

    def __init__(self, stage, way, mib):
        self.process = stage.start("server", DISK_USER, way, "data", mib)

    def latency(self):
        count = len(self.process.log.read_text().splitlines()) + 2
        return float(wait_for(lambda: self.process.log.read_text().splitlines()[count]).split()[0])


def write_uncached(stage, mib):
    """So that its pages are charged to whoever reads them."""
    with (stage.directory / "data").open("wb") as data:
        for _ in range(mib):
            data.write(os.urandom(1 << 20))
        data.flush()
        os.fsync(data.fileno())
        os.posix_fadvise(data.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@loads_the_disk
def test_a_memory_limit_falls_below_the_working_set(stage):
    write_uncached(stage, 200)
    stage.limit_memory("server", 400)
    server = DiskUser(stage, "page", 200)
    latency = stage.settle("server", server)
    # On cgroup v1 a limit falls only once the pages are gone, and it would keep getting them back.
    server.process.child.send_signal(signal.SIGSTOP)
    stage.limit_memory("server", 48)
    server.process.child.send_signal(signal.SIGCONT)
    finding = stage.expect("server", server, latency, "memory")
    assert "It pages against its own memory limit of 48 MiB" in finding["text"]
    time.sleep(25)  # for the symptoms, which take longer
    assert [found["cause"] for found in stage.answer("server")["findings"]] == ["memory"], stage.answer("server")


def crowd_the_disk(stage, *command):
    server = DiskUser(stage, "sync", 4)
    latency = stage.settle("server", server)
    stage.start("backup", *command)
    finding = stage.expect("server", server, latency, "disk", stage.unit("backup"))
    assert finding["evidence"]["share"] > 0.5, finding
    backup = stage.answer("backup")
    assert f"it takes the disk from {stage.unit('server')}" in " ".join(backup["context"]), backup
    assert not any("culprit" in found for found in backup["findings"] if found["cause"] == "disk"), backup


@loads_the_disk
def test_a_neighbour_floods_the_disk(stage):
    copy = "dd if=/dev/zero of=copy bs=16M count=16 oflag=direct conv=notrunc"
    crowd_the_disk(stage, "sh", "-c", f"while {copy}; do :; done")


def test_a_page_cache_fills_its_limit(stage):
    write_uncached(stage, 300)
    stage.limit_memory("server", 100)
    stage.settle("server", DiskUser(stage, "scan", 300))
    wait_for(lambda: stage.memory_limit_hits("server"), 300)
    stage.expect_none("server")


def test_steady_writes_pass_through_a_limit(stage):
    stage.limit_memory("server", 200)
    stage.settle("server", DiskUser(stage, "log", 1000))
    wait_for(lambda: stage.memory_limit_hits("server"), 300)
    stage.expect_none("server")
