"""The rules and the dashboard, on a real Prometheus."""

import json
import re
import sys
import time

import grafana
from node import CGROUPS, ESCAPED_UNIT, POD, RULES, Node, Prometheus, shortened
from support import BUILD, ROOT, directory, get, run, wait_for

EVERYTHING = ("--collector.all",)
ASKING_ITSELF = """
import socket, time
listener = socket.create_server(("127.0.0.1", 0))
client, server = socket.create_connection(listener.getsockname()), listener.accept()[0]
while client.send(b"?") and server.recv(1) and server.send(b"!") and client.recv(1):
    time.sleep(0.1)
"""
HARDWARE_RULES = re.compile("cycles|instructions|cache_misses|ipc|mpki|topdown|coverage")
PANELS = {panel["title"]: panel for _, panel in grafana.panels(grafana.load())}
WITHOUT_A_PMU = [panel["title"] for row, panel in grafana.panels(grafana.load()) if "hardware" not in row]


def test_the_rules_give_known_values(cleanup):
    run("promtool", "check", "rules", "--lint-fatal", RULES)
    run("promtool", "test", "rules", RULES.with_name("rules_test.yml"))


def test_released_rules_keep_their_names(cleanup):
    names = set(re.findall(r"- (?:record|alert): (\S+)", RULES.read_text()))
    released = set((ROOT / "tests/release/rules.txt").read_text().split())
    assert released and released <= names, released - names


def test_the_panels_give_known_values(cleanup):
    def query(match):
        target = PANELS[match[1]]["targets"][int(match[2] or 0)]
        picks = dict(re.findall(r"(\w+)=(\S+)", match[3] or ""))
        return grafana.fill_in(target["expr"], {"ago": "1h", "__rate_interval": "5m", **picks})

    cases = (ROOT / "tests/deploy/panels_test.yml").read_text()
    filled = directory(cleanup) / "panels_test.yml"
    filled.write_text(re.sub(r"<<([^#|>]+)(?:#(\d))?(?:\|([^>]+))?>>", query, cases))
    run("promtool", "test", "rules", filled)


def test_the_dashboard_is_what_its_generator_prints(cleanup):
    assert run(sys.executable, "-B", ROOT / "deploy/grafana/generate.py") == grafana.DASHBOARD.read_text()


def test_the_dashboard_fits_grafanas_schema(cleanup):
    errors = grafana.type_errors(grafana.load(), directory(cleanup))
    assert not errors, errors
    broken = grafana.load()
    broken["graphTooltip"] = 77
    panels = {panel["title"]: panel for _, panel in grafana.panels(broken)}
    panels["Culprits"]["options"]["legend"]["placement"] = "nowhere"
    panels["Top-down"]["fieldConfig"]["defaults"]["custom"]["fillOpaque"] = 1
    panels["CPUs in use"]["fieldConfig"]["defaults"]["noValu"] = ""
    errors = grafana.type_errors(broken, directory(cleanup))
    assert all(fault in errors for fault in ("'77'", "nowhere", "fillOpaque", '"noValu"')), errors


def zen_4_exposition(cleanup, cgroups):
    """Hardware events, which this machine may lack, from a scripted kernel."""
    home = directory(cleanup)
    pmu = "sys/bus/event_source/devices/cpu"
    files = {
        "proc/cpuinfo": "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\nstepping\t: 1\n",
        "sys/devices/system/cpu/online": "0\n",
        "sys/devices/system/cpu/possible": "0\n",
        f"{pmu}/type": "4\n",
        f"{pmu}/format/event": "config:0-7,32-35\n",
        f"{pmu}/format/umask": "config:8-15\n",
        "kernel": "count=1000 enabled=1000 running=1000\n",
        "config.yml": "{presets: [ipc, cache, topdown], collectors: {cgroup: {engine: events}}}",
    }
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    scripted = [f"SCRIPTED_KERNEL={home}/kernel", BUILD / "tests/perf_event_exporter_scripted"]
    flags = [f"--config.file={home}/config.yml", f"--path.cgroupfs={cgroups}"]
    flags += [f"--path.sysfs={home}/sys", f"--path.procfs={home}/proc"]
    return run("env", *scripted, "once", "--duration=0", *flags)


def test_rules_and_dashboard_name_only_exported_metrics(cleanup):
    node = Node(cleanup)
    address = node.export(*EVERYTHING)
    node.spawn("redis", BUILD / "tests/profiled", "sleepers=50", "first=100000")
    hardware = zen_4_exposition(cleanup, node.cgroups)
    text = RULES.read_text() + grafana.DASHBOARD.read_text()
    named = set(re.findall(r"(?<![\w:])perf_\w+", text)) - {"perf_event_exporter"}
    assert len(named) > 20
    named.remove("perf_cgroup_finding")  # it takes an incident; check_the_findings sees it

    def all_are_exported():
        exposition = hardware + get(f"http://{address}/metrics")
        exported = set(re.findall(r"^perf_\w+", exposition, re.MULTILINE))
        exported |= set(re.findall(r"^# TYPE (\w+) histogram", exposition, re.MULTILINE))
        assert named <= exported, named - exported
        return True

    wait_for(all_are_exported)


def shown(prometheus, title, **picks):
    """The panel's series by name, with their labels. Graphs take range queries, as in Grafana."""
    panel, found = PANELS[title], {}
    picks = {"ago": "1h", "__rate_interval": "5m", **picks}
    for target in panel["targets"]:
        expression = shortened(grafana.fill_in(target["expr"], picks))
        if target.get("instant"):
            answer = prometheus.query(expression)
        else:
            span = {"start": time.time() - 1, "end": time.time(), "step": 0.5}
            answer = prometheus.ask("query_range", query=expression, **span)["result"]
        for series in answer:
            name = grafana.name_of(panel, target, series["metric"])
            assert name not in found, f"{title} has {name} twice"
            found[name] = series["metric"]
    return found


def wait_to_see(prometheus, title, *names, since=None, **picks):
    def has_them():
        ago = {"ago": f"{round(1000 * (time.time() - since))}ms"} if since else {}
        found = shown(prometheus, title, **picks, **ago)
        assert found and set(names) <= found.keys(), f"{title} lacks {names}: {list(found)}"
        return found

    return wait_for(has_them)


def check_the_causes(prometheus, node):
    for title in ("CPUs in use", "Waiting for a CPU", "Held by a quota", "Page faults"):
        wait_to_see(prometheus, title, *(f"{name} on {node}" for name in CGROUPS), instance=node)
    pod = {"instance": node, "container": "nginx"}
    wait_to_see(prometheus, "Who held the CPU", f"{POD} on {node}: workload", **pod)
    wait_to_see(prometheus, "Culprits", f"{POD} on {node}, behind backup", **pod)
    wait_to_see(prometheus, "Culprits", f"backup on {node}, behind {POD}", container="backup")
    wait_to_see(prometheus, "Longest waits for a CPU", f"{POD} on {node}", **pod)
    wait_to_see(prometheus, "Blocked, by reason", f"redis on {node}: poll", container="redis")
    for title in ("Requests", "Slowest requests"):
        wait_to_see(prometheus, title, f"/plain on {node}")
    wait_to_see(prometheus, "Time for each call", f"/plain on {node}, to /plain")
    wait_to_see(prometheus, "Where threads sleep", f"profiled_sleeper in redis on {node}")
    wait_to_see(prometheus, "Hottest functions", f"profiled_first in {POD} on {node}")


def check_the_findings(prometheus, node):
    """The loads wait for each other, and on a busy machine for strangers, so the exporter says who is slow."""

    def panels_agree():
        labels = prometheus.query("perf_cgroup_finding")[0]["metric"]
        [workload] = [name for name, path in CGROUPS.items() if path == labels["cgroup"]]
        cause, culprit, function = (labels.get(name, "") for name in ("cause", "culprit", "function"))
        row = " | ".join((workload, node, cause, culprit or "-", function or "-"))
        assert row in shown(prometheus, "Findings")
        assert f"{workload} on {node}: {cause} {culprit} {function}" in shown(prometheus, "Findings over time")
        return True

    wait_for(panels_agree, seconds=240, pause=0.5)


def check_the_variables_and_links(prometheus, node):
    options = {}
    for variable in grafana.load()["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            matching = {"match[]": grafana.fill_in(selector, {})}
            options[variable["name"]] = prometheus.ask(f"label/{label}/values", **matching)
    picks = [("namespace", "shop", POD), ("pod", POD.split("/")[1], POD), ("container", "redis", "redis")]
    picks += [("unit", ESCAPED_UNIT, ESCAPED_UNIT), ("slurm_job", "42", "42")]
    for variable, value, workload in picks + [("cgroup", path, name) for name, path in CGROUPS.items()]:
        assert value in options[variable] and node in options["instance"]
        found = wait_to_see(prometheus, "CPUs in use", instance=node, **{variable: value})
        assert list(found) == [f"{workload} on {node}"]
    for title in WITHOUT_A_PMU:
        links = json.dumps(PANELS[title]["fieldConfig"]["defaults"].get("links"))
        for labels in shown(prometheus, title).values():
            assert set(re.findall(r"__(?:field\.labels|data\.fields)\.(\w+)", links)) <= labels.keys(), title
            assert labels.get("address", node) == node


def check_a_node_with_defaults(prometheus, node, before):
    """A panel has series, unless its text names a flag that this node lacks."""
    for title in WITHOUT_A_PMU:
        if "--collector." in PANELS[title]["fieldConfig"]["defaults"]["noValue"]:
            assert not shown(prometheus, title), title
        else:
            wait_to_see(prometheus, title, since=before)
    first_query = re.search(r"```promql\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert any(series["metric"]["instance"] == node for series in prometheus.query(first_query))


def check_the_rules(prometheus):
    [records] = [group for group in prometheus.ask("rules")["groups"] if "records" in group["name"]]
    for rule in records["rules"]:
        assert rule["health"] == "ok", rule
        if not HARDWARE_RULES.search(rule["name"]):
            wait_for(lambda: prometheus.query(f"last_over_time({rule['name']}[5m])"))
    growth = 'app_function:perf_cpu_seconds:growth1h{app="shop/web/nginx",function="profiled_second"}'
    wait_for(lambda: prometheus.query(f"last_over_time({growth}[5m])"))


def test_without_a_pmu_every_other_panel_names_real_loads(cleanup):
    node = Node(cleanup)
    full, plain = node.export(*EVERYTHING), node.export()
    classic = Prometheus(cleanup, [full])
    native = Prometheus(cleanup, [full], "--enable-feature=native-histograms")
    defaults = Prometheus(cleanup, [plain])
    profiled = BUILD / "tests/profiled"
    node.spawn(POD, profiled, "first=600000")
    backup = node.spawn("backup", profiled, "first=600000")
    node.spawn("redis", profiled, "sleepers=20", "wait")
    node.spawn("/plain", sys.executable, "-c", ASKING_ITSELF)
    check_the_causes(classic, full)
    wait_for(lambda: native.query("perf_cgroup_runqueue_wait_seconds"))
    check_the_causes(native, full)
    check_the_findings(classic, full)
    wait_to_see(defaults, "CPUs in use", f"backup on {plain}", f"redis on {plain}")
    # What changed is told only of nodes that have a past.
    wait_for(lambda: classic.query("instance_app_function:perf_cpu_seconds:rate5m offset 4s"))
    wait_for(lambda: defaults.query("perf_cgroup_start_time_seconds offset 4s"))

    # The change: the backup ends, a job begins, the pod gets a new hot function, and a unit hangs.
    before = time.time()
    backup.kill()
    node.spawn("42", profiled, "first=600000")
    node.spawn(POD, profiled, "second=600000")
    node.block_on_a_lock("cron.service")
    wait_to_see(classic, "Blocked on disk, memory or a lock", f"cron.service on {full}")
    wait_to_see(classic, "CPU use that grew", f"42 on {full}", since=before)
    wait_to_see(classic, "CPU use that fell", f"backup on {full}", since=before)
    wait_to_see(classic, "Waits that grew", f"cron.service on {full} | lock", since=before)
    wait_to_see(classic, "Functions that grew", "shop/web/nginx | profiled_second", since=before)

    for title in PANELS:
        if title in WITHOUT_A_PMU:
            wait_to_see(classic, title, since=before)
        else:
            shown(classic, title)
    check_the_variables_and_links(classic, full)
    check_the_rules(classic)
    check_a_node_with_defaults(defaults, plain, before)
