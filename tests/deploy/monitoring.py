"""The rules and the dashboard, on a real Prometheus."""

import json
import re
import urllib.parse

from support import BUILD, ROOT, directory, free_port, get, run, serve, start, wait_for

RULES = ROOT / "deploy/prometheus/rules.yml"
DASHBOARD = ROOT / "deploy/grafana/dashboard.json"
CONFIG = "{samplers: [{name: on_cpu, event: cpu-clock}], collectors: {scheduler: {enabled: true}}}"
NEEDS_A_PMU = re.compile("instructions|cycles|time_running")


def test_the_rules_give_known_values(cleanup):
    run("promtool", "check", "rules", "--lint-fatal", RULES)
    run("promtool", "test", "rules", RULES.with_name("rules_test.yml"))


def test_rules_and_dashboard_name_only_exported_metrics(cleanup):
    home = directory(cleanup)
    (home / "config.yml").write_text(CONFIG)
    address, cgroup = serve(cleanup, BUILD / "perf_event_exporter", f"--config.file={home}/config.yml")
    run(BUILD / "tests/workload", cgroup, "-1", "burn", 100)
    exposition = get(f"http://{address}/metrics")
    # The hardware events, which this machine may lack, come from a scripted kernel.
    (home / "kernel").write_text("type=0 config=* count=1000 enabled=1000 running=1000\n")
    scripted = [f"SCRIPTED_KERNEL={home}/kernel", BUILD / "tests/perf_event_exporter_scripted"]
    (home / "config.yml").write_text("collectors: {cgroup: {engine: events}}")
    flags = [f"--config.file={home}/config.yml", f"--path.cgroupfs={cgroup.parent}"]
    exposition += run("env", *scripted, "once", "--duration=0", *flags)
    exported = set(re.findall(r"^perf_\w+", exposition, re.MULTILINE))
    exported |= set(re.findall(r"^# TYPE (\w+) histogram", exposition, re.MULTILINE))
    for path in (RULES, DASHBOARD):
        named = set(re.findall(r"(?<![\w:])perf_\w+", path.read_text())) - {"perf_event_exporter"}
        assert len(named) > 5 and named <= exported, named - exported


def start_prometheus(cleanup, target):
    home, address = directory(cleanup), f"127.0.0.1:{free_port()}"
    job = {"job_name": "perf", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (home / "config.yml").write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(RULES)]}))
    flags = [f"--config.file={home}/config.yml", f"--storage.tsdb.path={home}/data"]
    start(cleanup, "prometheus", *flags, f"--web.listen-address={address}")

    def query(expression):
        expression = re.sub(r"\$[a-z]+", ".*", expression.replace("$__rate_interval", "1m"))
        answer = get(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")
        return json.loads(answer)["data"]["result"]

    return query


def test_every_dashboard_query_runs_and_most_need_no_pmu(cleanup):
    config = directory(cleanup) / "config.yml"
    config.write_text(CONFIG)
    address, cgroup = serve(cleanup, BUILD / "perf_event_exporter", f"--config.file={config}")
    start(cleanup, BUILD / "tests/workload", cgroup, "-1", "pace", 1000)
    query = start_prometheus(cleanup, address)
    wait_for(lambda: query("rate(perf_cgroup_page_faults_total[1m]) > 0"))
    dashboard = json.loads(DASHBOARD.read_text())
    expressions = [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", [])]
    assert len(expressions) > 10
    for expression in expressions:
        may_be_empty = NEEDS_A_PMU.search(expression) or "perf_event_status" in expression
        assert query(expression) or may_be_empty, expression
    for variable in dashboard["templating"]["list"][1:]:
        assert query(re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1])
