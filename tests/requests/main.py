"""The requests collector against real servers, and their clients' own figures. Run it in a network
namespace of its own.

Usage: main.py [GLOB]
"""

import functools
import re
import sys
from pathlib import Path

from support import BUILD, ROOT, SUITE, Lab, directory, free_port, run, run_tests, start, values, wait_for

CONFIG = "collectors: {requests: {enabled: true}, cgroup: {warm_up: 0s}}"
REQUESTS = 800  # so many that a login, or HTTP/2's settings, stay well within the 1% by which counts may differ
AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
# A client's figure has its own wait for a CPU, so it goes before the machine's other tasks. Without time slices, a
# thread of Go's that spins could keep out the one that it waits for.
ENTER = 'echo $$ >"$0/cgroup.procs" && exec chrt --rr 1 "$@"'
NGINX = """
daemon off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    ssl_certificate {certificate};
    ssl_certificate_key {key};
    ssl_protocols TLSv1.2 TLSv1.3;
    upstream app {{ server 127.0.0.1:{upstream}; keepalive 16; }}
    server {{
        listen 127.0.0.1:{port} {options};
        location / {{ proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    }}
}}
"""
NODE = """
const [kind, port, certificate, key] = process.argv.slice(1), read = require('fs').readFileSync;
const answer = (request, reply) => setTimeout(() => reply.end('done'), 5);
const options = kind == 'http' ? {} : {cert: read(certificate), key: read(key)};
require(kind)[kind == 'http2' ? 'createSecureServer' : 'createServer'](options, answer).listen(port, '127.0.0.1');
"""


@functools.cache
def service():
    run("go", "build", "-o", BUILD / "tests/service", ROOT / "tests/requests/service.go")
    return BUILD / "tests/service"


@functools.cache
def tls_files():
    certificate, key = (directory(SUITE) / name for name in ("certificate", "key"))
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=test", "-out", certificate, "-keyout", key)
    return certificate, key


class Bench:
    def __init__(self, cleanup):
        self.lab = cleanup.enter_context(Lab())
        self.lab.directory.chmod(0o777)
        self.exporter = self.lab.exporter(CONFIG)

    def command(self, cgroup, *command):
        return ["sh", "-c", ENTER, self.lab.cgroup(cgroup), *command]

    def serve(self, cgroup, port, *command, within=()):
        process = start(self.lab, *self.command(cgroup, *within, *command))
        self.lab.callback(process.stop)
        wait_for(lambda: run(*within, "ss", "-Hltn", f"sport = {port}"), 30)

    def figures(self, client, server):
        text = self.exporter.scrape().decode()
        own, calls = f'cgroup="/{server}"', (f'cgroup="/{client}"', f'peer="/{server}"')
        selections = [("request_seconds_count", own), ("request_seconds_sum", own), ("calls_total", *calls),
                      ("call_seconds_total", *calls), ("untimed_exchanges_total", own, 'side="server"'),
                      ("untimed_exchanges_total", calls[0], 'side="client"')]
        return [sum(values(text, f"perf_cgroup_{name}", *labels)) for name, *labels in selections]

    def compare(self, title, command, mean_of=float, server="server", may_withhold=False, requests=REQUESTS):
        """`mean_of` finds the mean seconds in the client's output."""
        before = self.figures("client", server)
        mean = mean_of(run(*self.command("client", *command), timeout=120))
        served, seconds, calls, call_seconds, untimed, untimed_calls = (
            now - then for now, then in zip(self.figures("client", server), before))
        print(f"  {title}: the client has {requests} of {mean * 1000:.2f} ms;"
              f" served {served:.0f} of {seconds * 1000 / max(served, 1):.2f},"
              f" called {calls:.0f} of {call_seconds * 1000 / max(calls, 1):.2f}, untimed {untimed:.0f}")
        for ours, our_seconds, left_out in ((served, seconds, untimed), (calls, call_seconds, untimed_calls)):
            # It takes a few exchanges to recognise a connection.
            if may_withhold and ours <= 0.02 * requests and left_out > 0:
                continue
            assert abs(ours + (left_out if may_withhold else 0) - requests) <= 0.01 * requests, title
            assert abs(our_seconds / ours - mean) <= 0.15 * mean, title

    def ask(self, title, url, mode, at_once=2, within=(), **options):
        self.compare(f"{title}, {mode}", [*within, service(), "ask", url, REQUESTS, at_once, mode], **options)

    def ask_plainly(self, title, address, **options):
        for mode in ("keep", "close"):
            self.ask(title, f"http://{address}/", mode, **options)

    def ask_over_tls(self, title, port, **options):
        self.ask(f"{title} over TLS", f"https://127.0.0.1:{port}/", "keep", at_once=1, **options)
        self.ask(f"{title} over TLS", f"https://127.0.0.1:{port}/", "close", may_withhold=True, **options)

    def ask_over_http2(self, title, port, **options):
        for streams in (1, 16):
            self.ask(f"{title}, {streams} at once", f"https://127.0.0.1:{port}/", "h2", streams, may_withhold=True,
                     **options)


def test_go(cleanup):
    bench, plain, secure = Bench(cleanup), free_port(), free_port()
    bench.serve("server", plain, service(), "serve", f"[::1]:{plain}")
    bench.serve("server", secure, service(), "serve", f"127.0.0.1:{secure}", *tls_files())
    bench.ask_plainly("Go over IPv6", f"[::1]:{plain}")
    bench.ask_over_tls("Go", secure)
    bench.ask_over_http2("Go", secure)


def test_node(cleanup):
    bench, ports = Bench(cleanup), {}
    for kind in ("http", "https", "http2"):
        ports[kind] = free_port()
        bench.serve("server", ports[kind], "node", "-e", NODE, kind, ports[kind], *tls_files())
    bench.ask_plainly("node", f"127.0.0.1:{ports['http']}")
    bench.ask_over_tls("node", ports["https"])
    bench.ask_over_http2("node", ports["http2"])


def test_nginx(cleanup):
    bench, upstream, ports = Bench(cleanup), free_port(), {}
    bench.serve("app", upstream, service(), "serve", f"127.0.0.1:{upstream}")
    certificate, key = tls_files()
    for options in ("deferred", "ssl http2"):
        port = ports[options] = free_port()
        config = bench.lab.file(NGINX.format(**locals()))
        bench.serve("server", port, "/usr/sbin/nginx", "-e", "stderr", "-p", directory(bench.lab), "-c", config)
    bench.ask_plainly("nginx", f"127.0.0.1:{ports['deferred']}")
    served, _, calls, *_ = bench.figures("server", "app")
    assert all(0.99 <= count / (2 * REQUESTS) <= 1 for count in (served, calls)), (served, calls)
    bench.ask_over_tls("nginx", ports["ssl http2"])
    bench.ask_over_http2("nginx", ports["ssl http2"])


def test_postgresql(cleanup):
    bench, port = Bench(cleanup), free_port()
    programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), bench.lab.directory / "data"
    run(*AS_NOBODY, programs / "initdb", "-N", "-U", "postgres", data, cwd="/")
    for path, name in zip(tls_files(), ("server.crt", "server.key")):
        run("install", "--owner=nobody", "--mode=600", path, data / name)
    options = ["-D", data, "-k", data, "-h", "127.0.0.1", "-p", port, "-c", "ssl=on"]
    bench.serve("server", port, *AS_NOBODY, programs / "postgres", *options)
    wait_for(lambda: run("pg_isready", "-h", data, "-p", port))
    script = bench.lab.file("SELECT pg_sleep(0.005)")

    def compare(title, host, sslmode, *flags, transactions=REQUESTS, round_trips=1):
        command = ["pgbench", *flags, "-n", "-f", script, "-t", transactions,
                   f"host={host} port={port} user=postgres sslmode={sslmode} gssencmode=disable"]
        bench.compare(f"PostgreSQL over {title}", command,
                      lambda output: float(re.search(r"latency average = (\S+) ms", output)[1]) / 1000 / round_trips,
                      requests=transactions * round_trips)

    compare("TCP", "127.0.0.1", "disable")
    compare("TCP, close", "127.0.0.1", "disable", "--connect", round_trips=2)  # the login and the query
    compare("TLS", "127.0.0.1", "require", transactions=2 * REQUESTS)  # pgbench logs in twice, in more steps
    if has_unix_streams():
        compare("a Unix stream", data, "disable")


def has_unix_streams():
    return b"btf_trace_sk_data_ready" in Path("/sys/kernel/btf/vmlinux").read_bytes()


def test_redis(cleanup):
    bench, port, secure = Bench(cleanup), free_port(), free_port()
    certificate, key = tls_files()
    options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--enable-debug-command", "yes"]
    options += ["--tls-port", secure, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    bench.serve("server", secure, "redis-server", *options, "--dir", bench.lab.directory)
    modes = {"keep": ["-p", port], "close": ["-p", port, "-k", 0], "over TLS": ["-p", secure, "--tls", "--insecure"]}
    for title, flags in modes.items():
        command = ["redis-benchmark", *flags, "-c", 1, "-n", REQUESTS, "--csv", "debug", "sleep", 0.005]
        bench.compare(f"redis, {title}", command,
                      lambda output: float(output.splitlines()[-1].split(",")[2].strip('"')) / 1000)


def test_veth_and_nat(cleanup):
    """The suite's own namespace routes between the client's and the server's, as a node does."""
    bench, within = Bench(cleanup), {}
    for number, side in enumerate(("client", "server")):
        holder = start(cleanup, "unshare", "--net", "sleep", "infinity").child.pid
        wait_for(lambda: Path(f"/proc/{holder}/comm").read_text() == "sleep\n")
        within[side] = ("nsenter", "--net", "--target", holder)
        run("ip", "link", "add", side, "type", "veth", "peer", "name", "eth0", "netns", holder)
        run("ip", "-batch", "-", input=f"address add 10.0.{number}.1/24 dev {side}\nlink set {side} up\n")
        setup = f"address add 10.0.{number}.2/24 dev eth0\nlink set eth0 up\nroute add default via 10.0.{number}.1\n"
        run(*within[side], "ip", "-batch", "-", input=setup)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    bench.serve("server", 8080, service(), "serve", "10.0.1.2:8080", within=within["server"])
    bench.ask_plainly("through veth", "10.0.1.2:8080", within=within["client"])
    nat = ["iptables-legacy", "-t", "nat", "-A"]
    run(*nat, "PREROUTING", "-p", "tcp", "-d", "10.96.0.1", "-j", "DNAT", "--to-destination", "10.0.1.2:8080")
    run(*nat, "POSTROUTING", "-o", "server", "-j", "MASQUERADE")
    bench.ask_plainly("through DNAT and masquerading", "10.96.0.1:80", within=within["client"])


assert not run("ip", "link", "show", "up"), "this network namespace is in use"
run("ip", "link", "set", "lo", "up")
run_tests([sys.modules[__name__]], *sys.argv[1:])
