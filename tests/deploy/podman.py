"""Buildah and podman, on storage and cgroups of the suite's own."""

import ctypes
import functools
import os
import shutil
import subprocess
from pathlib import Path

from support import ROOT, SUITE, directory, hierarchy, run, subtree

STORAGE = "var/lib/containers/storage"


@functools.cache
def host_root():
    """What the exporter is shown as the host's /."""
    root = directory(SUITE)
    SUITE.callback(subprocess.run, ["umount", "-R", "-q", root / STORAGE / "overlay"])
    return root


def storage():
    return ["--root", host_root() / STORAGE, "--runroot", host_root() / "run"]


def command(*arguments):
    options = ["--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]
    return ["podman", *storage(), "--tmpdir", host_root() / "tmp", *options, *arguments]


def podman(*arguments):
    return run(*command(*arguments))


def build(tag, containerfile, context):
    options = ["--isolation=chroot", "--pull-never", f"--build-arg=BASE={base_image()}"]
    run("buildah", *storage(), "build", *options, "-f", containerfile, "-t", tag, context)
    return f"localhost/{tag}"


@functools.cache
def base_image():
    """A bare Debian 12, from this machine's own apt sources."""
    archive = ROOT / ".cache/bookworm.tar"
    if not archive.exists():
        lists = Path("/etc/apt/sources.list.d")
        sources = [*lists.glob("debian.sources"), *lists.parent.glob("sources.list")]
        draft = directory(SUITE) / archive.name
        run("mmdebstrap", "--variant=apt", "bookworm", draft, *sources[:1])
        shutil.move(draft, archive)
        shutil.chown(archive, ROOT.stat().st_uid)
    podman("import", archive, "localhost/base")
    return "localhost/base"


class Container:
    def __init__(self, cleanup, name, parent, *arguments):
        limits = ["--ulimit=nofile=4096", "--ulimit=nproc=4096"]
        cgroup = [f"--cgroup-parent=/{subtree()}/{parent}", "--cgroupns=private"]
        cleanup.callback(podman, "rm", "--force", "--ignore", "--time=0", name)
        cleanup.push(lambda failure, *_: failure and self.print_log())
        self.name = name
        podman("create", f"--name={name}", "--network=none", *limits, *cgroup, *arguments)
        podman("init", name)
        self.id, self.pid = podman("inspect", "-f", "{{.Id}} {{.State.Pid}}", name).split()
        if hierarchy().name == "unified":
            run("true", preexec_fn=self.mount_v2)
        podman("start", name)

    def mount_v2(self):
        """On a hybrid host runc leaves cgroup v2 out. This gives the container a v2 host's view."""
        libc = ctypes.CDLL(None)
        for namespace in [os.open(f"/proc/{self.pid}/ns/{kind}", 0) for kind in ("cgroup", "mnt")]:
            assert libc.setns(namespace, 0) == 0
        os._exit(libc.mount(b"none", b"/sys/fs/cgroup", b"cgroup2", 0, None))

    def get(self, path):
        curl = ["curl", "-sSf", "--noproxy", "*", "-m", "60", f"127.0.0.1:9465{path}"]
        return run("nsenter", "-t", self.pid, "-n", *curl)

    def execute(self, *arguments):
        return podman("exec", self.name, *arguments)

    def print_log(self):
        subprocess.run(command("logs", self.name), stderr=subprocess.STDOUT)

    def status(self):
        return Path(f"/proc/{self.pid}/status").read_text()
