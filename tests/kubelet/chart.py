"""The chart as it is shipped."""

import functools
import json
import re
import urllib.parse

import grafana
import images
from guest import IN_GUEST, NAME, node
from kubernetes import CHART, api_server, cluster
from pods import PAGES, Pod, apparmor_denials, assert_counts_faults, is_ready, kubectl
from pods import set_paranoid_level
from support import SUITE, assert_faults, directory, free_port, get, run, start, values, wait_for

CART = ('namespace="shop"', 'pod="cart"', 'container="app"')


def install(cleanup, release, settings):
    """Each release has a namespace of its name."""
    options = ["-n", release, "--create-namespace", "-f-"]
    cluster()("helm", "install", release, CHART, *options, input=json.dumps(settings))
    cleanup.callback(cluster(), "helm", "uninstall", release, "-n", release)
    return Pod(cleanup, release, f"app.kubernetes.io/instance={release}")


@functools.cache
def cart():
    node()
    kubectl("create", "namespace", "shop")
    container = {"name": "app", "image": images.APP, "imagePullPolicy": "Never"}
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}
    pod["metadata"] = {"name": "cart", "namespace": "shop", "labels": {"app": "cart"}}
    kubectl("create", "-f-", input=json.dumps(pod))
    return Pod(SUITE, "shop", "app=cart").await_ready()


def assert_refused_for_the_paranoid_level(pod):
    wait_for(lambda: "every event is refused: kernel.perf_event_paranoid is 3" in pod.events(), **IN_GUEST)
    description = pod.describe()
    [status] = description["status"]["containerStatuses"]
    assert not is_ready(description) and "running" in status["state"] and not status["restartCount"]


def test_where_every_event_is_refused_the_pod_is_not_ready_and_says_why(cleanup):
    set_paranoid_level(3)
    assert_refused_for_the_paranoid_level(install(cleanup, "refused", {}))


def test_readiness_is_the_same_behind_client_certificates(cleanup):
    files = directory(cleanup)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", files / "key"]
    run("openssl", "req", "-x509", *key, "-subj", "/CN=test", "-out", files / "cert")
    tls = {"cert_file": "cert", "key_file": "key", "client_ca_file": "cert"}
    tls["client_auth_type"] = "RequireAndVerifyClientCert"
    (files / "web.yml").write_text(json.dumps({"tls_server_config": tls}))
    kubectl("create", "namespace", "guarded")
    kubectl("create", "secret", "generic", "web", "-n", "guarded", f"--from-file={files}")
    set_paranoid_level(3)
    pod = install(cleanup, "guarded", {"webConfigSecret": "web"})
    assert_refused_for_the_paranoid_level(pod)
    # The manual's remedy.
    settings = ["--reuse-values", "--set=capabilities={PERFMON,BPF,SYS_ADMIN}"]
    cluster()("helm", "upgrade", "guarded", CHART, "-n", "guarded", *settings)
    pod.await_ready()


@functools.cache
def agent():
    """With profiles, and with a target that is a plain process of the node."""
    set_paranoid_level(2)
    node().run("mkdir -p /run/legacy")
    target = {"name": "legacy", "pid_file": "/host/run/legacy/pid"}
    settings = {
        "profiles": True,
        "config": {"collectors": {"process": {"targets": [target]}}},
        "extraVolumes": [{"name": "legacy", "hostPath": {"path": "/run/legacy"}}],
        "extraVolumeMounts": [{"name": "legacy", "mountPath": "/host/run/legacy", "readOnly": True}],
    }
    return install(SUITE, "monitoring", settings).await_ready()


def test_it_counts_a_pods_faults_under_its_names(cleanup):
    exposition = assert_counts_faults(agent(), cart().work, *CART)
    assert values(exposition, "perf_cgroup_info", *CART, 'runtime="containerd"', 'qos="besteffort"')
    assert values(exposition, "perf_event_exporter_collector_info", '"cgroup"', 'engine="bpf"')
    assert set(values(exposition, "perf_event_exporter_scrape_collector_success")) == {1}


def test_two_threads_on_one_cpu_wait_for_each_other(cleanup):
    def seconds():
        exposition = exporter.get("/metrics")
        ran = values(exposition, "perf_cgroup_cpu_clock_seconds_total", *CART)
        waited = values(exposition, "perf_cgroup_runqueue_delay_seconds_total", *CART, 'by="self"')
        assert ran, exposition
        path = re.search(r'cgroup="([^"]+)",' + ",".join(CART), exposition)[1]
        microseconds = node().run(f"grep usage_usec /sys/fs/cgroup{path}/cpu.stat").split()[1]
        return ran[0], sum(waited), int(microseconds) / 1e6

    exporter, app = agent(), cart()
    before = wait_for(seconds, **IN_GUEST)
    used = app.work("twins 2000")
    # The kernel's own account also has the shell that starts the work.
    ran, waited, charged = (now - then for now, then in zip(seconds(), before))
    assert 0.9 * used < ran < 1.1 * charged, (used, ran, charged)
    assert 0.75 * used < waited < 1.1 * charged, (used, waited, charged)


@functools.cache
def forwarded():
    """The agent's address, by the command that the chart prints, but on a port that is free here."""
    agent()
    command = cluster()("helm", "get", "notes", "monitoring", "-n", "monitoring").strip().splitlines()[-1]
    assert command.endswith(" 9465"), command
    home, port = api_server()[0], free_port()
    script = f"exec {command.removesuffix('9465')}{port}:9465"
    start(SUITE, "env", f"HOME={home}", f"KUBECONFIG={home}/config", f"NODE={NAME}", "sh", "-c", script)
    wait_for(lambda: get(f"http://localhost:{port}/-/healthy"), **IN_GUEST)
    return f"localhost:{port}"


def test_the_dashboards_link_leads_through_port_forward_to_what_a_stranger_is_refused(cleanup):
    exporter, _ = agent(), cart()
    found = wait_for(lambda: re.search(r'cgroup="([^"]+)",' + ",".join(CART), exporter.get("/metrics")), **IN_GUEST)
    panels = {panel["title"]: panel for _, panel in grafana.panels(grafana.load())}
    links = [link["url"] for link in panels["Hottest functions"]["fieldConfig"]["defaults"]["links"]]
    [link] = [url for url in links if url.startswith("http://localhost:9465/")]
    path = link.removeprefix("http://localhost:9465")
    path = path.replace("${__field.labels.cgroup:percentencode}", urllib.parse.quote(found[1], safe=""))
    refusal = "only to local and authenticated clients"
    page = get(f"http://{forwarded()}{path}")
    assert "shop/cart/app" in page and "flame" in page and refusal not in page, page
    assert refusal in exporter.get(path)
    for route in ("/debug/pprof/profile?last=5m", "/-/targets"):
        assert " 403 " in node().run(f"wget -qO- 'http://{exporter.address}:9465{route}' || :")


def test_a_pods_profile_names_its_functions(cleanup):
    def has_the_stack():
        app.work("burn 500")
        profile = get(f"http://{address}/debug/pprof/profile?last=5m&format=folded&namespace=shop&pod=cart")
        assert ";main;" in profile and ";burn" in profile, profile
        return True

    address, app = forwarded(), cart()
    wait_for(has_the_stack, **IN_GUEST)


def test_a_pid_file_on_the_node_is_reached_and_apparmor_logs_nothing(cleanup):
    def faults_after(pages):
        node().run(f"echo \"workload '' -1 faults {pages}\" | nc localhost 8000")
        return sum(values(exporter.get("/metrics"), "perf_process_page_faults_total", '"legacy"'))

    exporter, denials = agent(), apparmor_denials()
    node().run("setsid nc -ll -p 8000 -e /bin/sh >/dev/null 2>&1 & echo $! >/run/legacy/pid")
    before = wait_for(lambda: faults_after(1), **IN_GUEST)
    assert_faults(faults_after(PAGES) - before, PAGES)
    assert apparmor_denials() == denials
