"""Real servers, each with its real client. A client's latency() is of the next seconds, in ms."""

import functools
import math
import re
import socket
import threading
from pathlib import Path

from support import BUILD, ROOT, free_port, get, run, wait_for

AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
NGINX = """
daemon off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    keepalive_requests 1000000000;
    server {{ listen 127.0.0.1:{port}; root .; {settings} }}
}}
"""


def wait_for_port(port):
    wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)


class Wrk:
    """Four connections that pause between requests. It runs again and again, to tell its latency."""

    def __init__(self, stage, url, rate):
        self.rate, self.results, self.is_stopped = rate, [], False
        self.thread = threading.Thread(target=self.repeat, args=(stage, url))
        self.thread.start()
        stage.callback(self.stop)

    def stop(self):
        self.is_stopped = True
        self.thread.join()

    def repeat(self, stage, url):
        script = stage.directory / "pace.lua"
        while not self.is_stopped:
            script.write_text(f"function delay() return {4000 / self.rate:.0f} end")
            options = ["-t1", "-c4", "-d3s", "--timeout=10s", "--latency", "-HAccept-Encoding: gzip", "-s", script]
            found = re.search(r"50%\s+([\d.]+)(us|ms|s)", stage.run("client", "wrk", *options, url))
            median = float(found[1]) * {"us": 1e-3, "ms": 1, "s": 1e3}[found[2]] if found else 0
            self.results.append(median or math.inf)

    def latency(self):
        count = len(self.results) + 2
        wait_for(lambda: len(self.results) >= count)
        return self.results[count - 1]


class Web:
    def __init__(self, stage):
        self.stage, self.port = stage, free_port()

    def client(self, rate=200):
        wait_for_port(self.port)
        return Wrk(self.stage, f"http://127.0.0.1:{self.port}/page.txt", rate)

    def fault(self, name, port=None):
        with socket.create_connection(("127.0.0.1", port or self.port)) as connection:
            connection.sendall(f"GET /fault/{name} HTTP/1.0\r\n\r\n".encode())


class Bank(Web):
    def __init__(self, stage, fault=""):
        super().__init__(stage)
        self.ledger_port = free_port()
        stage.start("ledger", BUILD / "tests/bank", self.ledger_port, 0)
        wait_for_port(self.ledger_port)
        self.start(fault)

    def start(self, fault):
        self.stage.start("server", BUILD / "tests/bank", self.port, self.ledger_port, fault)

    def restart(self, fault=""):
        """As systemd does it, with a new cgroup."""
        self.stage.kill("server")
        wait_for(lambda: self.stage.cgroup("server").rmdir() is None)
        self.start(fault)


@functools.cache
def go_program(name):
    run("go", "build", "-o", BUILD / "tests" / name, ROOT / f"tests/drills/{name}.go")
    return BUILD / "tests" / name


class Vault(Web):
    def __init__(self, stage):
        super().__init__(stage)
        stage.start("server", go_program("vault"), self.port)


class Shop(Web):
    def __init__(self, stage):
        super().__init__(stage)
        stage.start("server", "/usr/bin/python3", ROOT / "tests/drills/shop.py", self.port)


class Depot(Web):
    def __init__(self, stage):
        super().__init__(stage)
        jdk = Path("/usr/lib/jvm/default-java/bin")
        run(jdk / "javac", "-J-XX:+UseSerialGC", "-J-XX:TieredStopAtLevel=1", "-d", stage.directory,
            ROOT / "tests/drills/Depot.java")
        stage.start("server", jdk / "java", "-XX:+UseSerialGC", "-Xmx64m", "-XX:-UsePerfData",
                    "-Dsun.net.httpserver.nodelay=true", "Depot", self.port)


class Kiosk(Web):
    def __init__(self, stage):
        super().__init__(stage)
        stage.start("server", "/usr/bin/node", "--expose-gc", "--single-threaded-gc", ROOT / "tests/drills/kiosk.js",
                    self.port)


class Nginx(Web):
    def __init__(self, stage, settings=""):
        super().__init__(stage)
        (stage.directory / "page.txt").write_text((ROOT / "LICENSE").read_text() * 2 + (ROOT / "dev").read_text())
        self.command = ["/usr/sbin/nginx", "-e", "stderr", "-p", stage.directory, "-c", "nginx.conf"]
        self.configure(settings)
        stage.start("server", *self.command)

    def configure(self, settings):
        (self.stage.directory / "nginx.conf").write_text(NGINX.format(port=self.port, settings=settings))

    def reload(self, settings=""):
        self.configure(settings)
        run(*self.command, "-s", "reload")


class Redis:
    """It is its own client too."""

    def __init__(self, stage):
        self.stage, self.port = stage, free_port()
        self.cli = ["redis-cli", "-p", self.port]
        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--enable-debug-command", "yes"]
        self.server = stage.start("server", "redis-server", *options)
        wait_for_port(self.port)
        run(*self.cli, "debug", "populate", 200000)
        self.repeat(0.005, "get", "key:7")

    def repeat(self, pause, *command):
        self.stage.start("client", *self.cli, "-r", -1, "-i", pause, *command)

    def latency(self):
        figures = self.stage.run("client", "timeout", 10, *self.cli, "--latency", "--raw", "-i", 3).split()
        return max(float(figures[2]), 0.05) if figures else math.inf


class Postgres:
    def __init__(self, stage, *settings, role="server"):
        self.stage, port = stage, free_port()
        programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), stage.directory / "data"
        run(*AS_NOBODY, programs / "initdb", "-N", "-U", "postgres", data, cwd="/")
        listening = ["-h", "127.0.0.1", "-p", port]
        server = stage.start(role, *AS_NOBODY, programs / "postgres", "-D", data, "-k", data, *listening, *settings)
        wait_for(lambda: "ready to accept" in server.log.read_text())
        self.port, self.options = port, ["-h", data, "-p", port, "-U", "postgres", "postgres"]
        run("pgbench", *self.options, "-i")

    def sql(self, statement):
        self.stage.start("admin", "psql", *self.options, "-c", statement)

    def client(self, rate=100, script="select-only"):
        load = ["-n", "-b", script, "-c8", "-R", rate, "-P2", "-T999"]
        return Pgbench(self.stage.start("client", "pgbench", *self.options, *load))


class Chain:
    """nginx, which has the role "server", before an "app" before a "db"."""

    def __init__(self, stage):
        self.stage, self.database, self.app = stage, Postgres(stage, role="db"), Web(stage)
        stage.start("app", go_program("offers"), self.app.port, self.database.port)
        wait_for_port(self.app.port)
        self.nginx = Nginx(stage, f"location / {{ proxy_pass http://127.0.0.1:{self.app.port}; proxy_buffering off; }}")
        self.client = self.nginx.client(100)
        self.latency = stage.settle("server", self.client)

    def expect(self, root, words):
        """Asked about nginx, the answer must lead to that role, and the list must begin there."""
        stage = self.stage
        stage.expect("server", self.client, self.latency, "server", stage.unit("app"))

        def leads_to_the_root():
            answer = stage.answer("server")
            finding = answer["findings"][0]
            assert finding["root"] == stage.unit(root), answer
            assert f"{stage.unit(root)}, which {words}" in finding["text"], answer
            return f"{answer['speed']} {finding['text']}"

        stage.say(wait_for(leads_to_the_root, 45, pause=1))
        listed = get(f"{stage.exporter.url}why")
        assert listed.index(f"\n{stage.unit(root)}") < listed.index(f"\n{stage.unit('server')}"), listed

    def expect_none(self):
        answer = self.stage.expect_none("server")
        for behind in map(self.stage.answer, ("app", "db")):
            # On the one CPU of a heavy drill they do wait for each other.
            assert all(finding["cause"] == "neighbour" for finding in behind["findings"]), behind
        return answer

    def keep_asking(self, path):
        urls = f"http://127.0.0.1:{self.nginx.port}/{path}?[1-999]"
        self.stage.start("client", "curl", "-sN", "--noproxy", "*", urls)


class Pgbench:
    def __init__(self, process):
        self.process = process

    def latencies(self):
        return re.findall(r"tps, lat (\S+) ms", self.process.log.read_text())

    def latency(self):
        """It reports nothing while all of its connections hang."""
        count = len(self.latencies()) + 2
        try:
            return float(wait_for(lambda: self.latencies()[count - 1], seconds=10)) or math.inf
        except IndexError:
            return math.inf
