"""A Kubernetes node in an emulated guest, which keeps its sysctls and cgroups off this host.

The control plane runs here, on loopback. The guest can reach its API server and nothing else.
"""

import base64
import functools
import json
import shutil
import socket
from pathlib import Path

import images
from kubernetes import api_server, cluster
from support import BUILD, ROOT, SUITE, directory, free_port, run, start, wait_for

CACHE = ROOT / ".cache/node"
API_ADDRESS = "10.0.2.100:443"
NAME = "localhost"  # so that the API server reaches the kubelet, for port-forward
PATIENCE = 600
IN_GUEST = {"seconds": PATIENCE, "pause": 2}  # how to wait for it: asking seldom, since it needs the CPU

CONTAINERD = f"""
version = 2
[timeouts]
"io.containerd.timeout.shim.cleanup" = "60s"
"io.containerd.timeout.shim.load" = "60s"
"io.containerd.timeout.shim.shutdown" = "60s"
"io.containerd.timeout.task.state" = "60s"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "runtimeRequestTimeout": "10m",
}


class Guest:
    def __init__(self, archives):
        """The archives are its disks /dev/nvme0n2, /dev/nvme0n3 and so on."""
        self.port, self.kubelet_port = free_port(), free_port()
        network = f"user,restrict=on,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:{self.port}-:23"
        network += f",hostfwd=tcp:127.0.0.1:{self.kubelet_port}-:{self.kubelet_port}"
        network += f",guestfwd=tcp:{API_ADDRESS}-cmd:busybox nc 127.0.0.1 {api_server()[1]}"
        machine = ["-accel", "tcg", "-cpu", "qemu64", "-m", "3G", "-nic", network]
        machine += ["-display", "none", "-serial", "stdio", "-no-reboot", "-snapshot"]
        # The kernel has NVMe and ext4 built in, so it needs no initramfs.
        machine += ["-device", "nvme,id=disks,serial=disks"]
        for number, path in enumerate([CACHE / "disk", *archives]):
            machine += ["-drive", f"file={path},format=raw,if=none,id=d{number}"]
            machine += ["-device", f"nvme-ns,drive=d{number}"]
        options = "root=/dev/nvme0n1 rw init=/lib/systemd/systemd systemd.unit=node.service"
        options += " console=ttyS0 quiet panic=-1 tsc=reliable no_timer_check"
        # These spare the emulator work. It translates code anew for each address.
        options += " mitigations=off init_on_alloc=0 norandmaps"
        machine += ["-kernel", CACHE / "kernel", "-append", options]
        with open("/dev/null") as nothing:
            self.console = start(SUITE, "qemu-system-x86_64", *machine, stdin=nothing).log

    def run(self, script):
        """Returns what it printed."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            connection.sendall(f"(set -e\n{script}\n) </dev/null 2>&1; echo status $?; exit\n".encode())
            output = connection.makefile(errors="replace").read()
        assert output.endswith("status 0\n"), f"{script}:\n{output or self.console.read_text()}"
        return output.removesuffix("status 0\n")

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path})\ncat >{path} <<'END'\n{text}\nEND")

    def spawn(self, program, *flags):
        """It is started again if it exits, as a unit would be."""
        loop = f"while :; do {program} {' '.join(flags)}; sleep 1; done"
        self.run(f"setsid sh -c '{loop}' >/var/log/{program}.log 2>&1 &")


def kubelets_credentials():
    authority = base64.b64encode((api_server()[0] / "apiserver.crt").read_bytes()).decode()
    server = {"server": f"https://{API_ADDRESS}", "tls-server-name": "kubernetes"}
    return {
        "clusters": [{"name": "test", "cluster": {**server, "certificate-authority-data": authority}}],
        "users": [{"name": "test", "user": {"token": "secret"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }


def start_controllers():
    cluster()
    flags = [f"--kubeconfig={api_server()[0]}/config", "--leader-elect=false", "--secure-port=0"]
    start(SUITE, "kube-scheduler", *flags)
    controllers = "daemonset,deployment,replicaset,garbagecollector"
    start(SUITE, "kube-controller-manager", *flags, f"--controllers={controllers}")


def programs():
    path, kubelet = directory(SUITE) / "programs.tar", Path(shutil.which("kubelet"))
    run("tar", "-cf", path, "-C", kubelet.parent, "kubelet", "-C", BUILD / "tests", "workload")
    return path


def join(guest, image_count):
    guest.run("tar -xf /dev/nvme0n2 -C /usr/local/bin")
    guest.write("/etc/containerd/config.toml", CONTAINERD)
    guest.write("/etc/cni/net.d/pods.conflist", json.dumps(NETWORK))
    guest.write("/etc/kubelet/config", json.dumps({**KUBELET, "port": guest.kubelet_port}))
    guest.write("/etc/kubelet/credentials", json.dumps(kubelets_credentials()))
    # A slow kubelet that has to make this itself gives up waiting for it.
    own = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}}
    cluster()("kubectl", "create", "-f-", input=json.dumps(own))
    guest.spawn("containerd")
    wait_for(lambda: guest.run("test -S /run/containerd/containerd.sock && echo up"), **IN_GUEST)
    for number in range(image_count):
        guest.run(f"ctr -n k8s.io --connect-timeout=5m images import /dev/nvme0n{number + 3}")
    flags = ["--config=/etc/kubelet/config", "--kubeconfig=/etc/kubelet/credentials"]
    flags += [f"--hostname-override={NAME}", "--node-ip=10.0.2.15", "--housekeeping-interval=5m"]
    guest.spawn("kubelet", *flags)
    ready = '-ojsonpath={.status.conditions[?(@.type=="Ready")].status}'
    wait_for(lambda: cluster()("kubectl", "get", f"node/{NAME}", ready) == "True", **IN_GUEST)


@functools.cache
def node():
    archives = [images.pause(), images.app(), images.exporter()]
    guest = Guest([programs(), *archives])
    start_controllers()
    wait_for(lambda: guest.run("echo up"), **IN_GUEST)
    join(guest, len(archives))
    return guest
