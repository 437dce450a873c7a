"""Real services under load. Each starts once, and then runs for a moment at a time."""

import os
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from profiles import start_postgres
from support import ROOT, Lab, Word, free_port, get, run, wait_for

# Runs the load for about a tenth of a second. Returns the CPU seconds and the requests of each burst.
Load = Callable[[], list[tuple[float, int]]]

BURSTS = 5
BURST_SECONDS = 0.02
CPUS = sorted(os.sched_getaffinity(0))
ENTER_CGROUP = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"']
# As pgbench -S, with a count that can be read at any time.
SELECT = """\\set aid random(1, 100000)
SELECT abalance, nextval('requests') FROM pgbench_accounts WHERE aid = :aid;
"""
NGINX = """
daemon off;
pid nginx.pid;
worker_processes {workers};
events {{}}
http {{
    access_log off;
    keepalive_requests 1000000000;
    server {{
        listen 127.0.0.1:{port} reuseport;
        root .;
        location /status {{ stub_status; }}
    }}
}}
"""


def seconds_per_request(load: Load) -> float:
    """The median leaves out a burst that something else on the machine has hit."""
    return statistics.median(seconds / requests for seconds, requests in load())


def cpu_seconds(cgroup: Path) -> float:
    """With its descendants. The kernel's count is exact while none of their tasks runs."""
    usage = (cgroup / "cpu.stat").read_text().split()
    return int(usage[usage.index("usage_usec") + 1]) / 1e6


def start_server(lab: Lab, name: str, port: int, *command: Word) -> None:
    lab.process(*ENTER_CGROUP, lab.cgroup(f"{name}/server"), *command)
    wait_for(lambda: socket.create_connection(("127.0.0.1", port)), 20).close()


def start_client(lab: Lab, name: str, requests: Callable[[], int], *command: Word) -> Load:
    """It is frozen between bursts, so that clocks and counts are read while they stand still."""
    both, client = lab.cgroup(name), lab.cgroup(f"{name}/client")
    process = lab.process(*ENTER_CGROUP, client, *command)
    lab.callback(process.child.kill)  # no other signal reaches a frozen process

    def freeze() -> None:
        (client / "cgroup.freeze").write_text("1")
        wait_for(lambda: "frozen 1" in (client / "cgroup.events").read_text(), pause=0.0005)
        served = None
        while served != (served := cpu_seconds(both)):  # until the server has answered the rest
            time.sleep(0.001)

    def burst() -> tuple[float, int]:
        requests_before = requests()
        seconds_before = cpu_seconds(both)
        (client / "cgroup.freeze").write_text("0")
        time.sleep(BURST_SECONDS)
        freeze()
        return cpu_seconds(both) - seconds_before, requests() - requests_before - 1

    def load() -> list[tuple[float, int]]:
        bursts: list[tuple[float, int]] = []
        while len(bursts) < BURSTS:
            assert process.child.poll() is None, process.log.read_text()
            seconds, served = burst()
            if served > 0:  # on a busy machine it may not have run at all
                bursts.append((seconds, served))
        return bursts

    wait_for(lambda: requests() > 1000, 20)
    freeze()
    return load


def redis(lab: Lab, name: str, clients: int, server_cpu: int, client_cpu: int) -> Load:
    """Both are pinned, since sharing a CPU or not makes more of a difference than any watcher."""
    port = free_port()
    options: list[Word] = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", lab.directory]
    start_server(lab, name, port, "taskset", "-c", server_cpu, "redis-server", *options)
    connection = lab.enter_context(socket.create_connection(("127.0.0.1", port)))
    answers = lab.enter_context(connection.makefile("rb"))

    def requests() -> int:
        connection.sendall(b"INFO stats\r\n")
        length = int(answers.readline().removeprefix(b"$"))
        return int(re.findall(rb"total_commands_processed:(\d+)", answers.read(length + 2))[0])

    options = ["-h", "127.0.0.1", "-p", port, "-c", clients, "-t", "get", "-n", 1 << 30, "--csv"]
    return start_client(lab, name, requests, "taskset", "-c", client_cpu, "redis-benchmark", *options)


def pgbench(lab: Lab) -> Load:
    database = start_postgres(lab, "pgbench/server", 1)
    run("psql", *database, "-c", "CREATE UNLOGGED SEQUENCE requests")
    psql = subprocess.Popen(["psql", "-XAt", *database], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    lab.enter_context(psql)

    def requests() -> int:
        assert psql.stdin and psql.stdout
        psql.stdin.write(b"SELECT nextval('requests');\n")
        return int(psql.stdout.readline())

    options: list[Word] = ["-n", "-f", lab.file(SELECT), "-c", 4 * len(CPUS), "-j", len(CPUS), "-T", 86400]
    return start_client(lab, "pgbench", requests, "pgbench", *options, *database)


def nginx(lab: Lab) -> Load:
    port, page = free_port(), lab.file("x" * 1024)
    config = lab.file(NGINX.format(workers=len(CPUS), port=port))
    start_server(lab, "nginx", port, "/usr/sbin/nginx", "-e", "stderr", "-p", lab.directory, "-c", config)

    def requests() -> int:
        return int(get(f"http://127.0.0.1:{port}/status").splitlines()[2].split()[2])

    options: list[Word] = ["-t", min(len(CPUS), 50), "-c", 50, "-d", "24h"]
    return start_client(lab, "nginx", requests, "wrk", *options, f"http://127.0.0.1:{port}/{page.name}")


def compiler(lab: Lab) -> Load:
    """A request is a build of two small files for each CPU."""
    cgroup, source = lab.cgroup("compile"), ROOT / "base/buffer.c"
    objects = " ".join(f"{number}.o" for number in range(2 * len(CPUS)))
    makefile = lab.file(f"all: {objects}\n%.o: ; /usr/bin/gcc -O2 -D_GNU_SOURCE -I{ROOT} -c {source} -o $@\n")

    def load() -> list[tuple[float, int]]:
        before = cpu_seconds(cgroup)
        run(*ENTER_CGROUP, cgroup, "make", "-rB", "-j", len(CPUS), "-C", lab.directory, "-f", makefile)
        return [(cpu_seconds(cgroup) - before, 1)]

    return load


LOADS: dict[str, Callable[[Lab], Load]] = {
    "redis-1": lambda lab: redis(lab, "redis-1", clients=1, server_cpu=CPUS[-1], client_cpu=CPUS[-1]),
    "redis-50": lambda lab: redis(lab, "redis-50", clients=50, server_cpu=CPUS[-1], client_cpu=CPUS[0]),
    "pgbench": pgbench,
    "nginx": nginx,
    "compile": compiler,
}
