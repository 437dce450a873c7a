"""The chart and the sidecar manifest, before a real API server. tests/kubelet runs them."""

import functools
import itertools
import json
import re

from support import BUILD, PROFILE_CAPABILITIES, ROOT, SUITE, directory, free_port, run, start, wait_for

CHART = ROOT / "deploy/kubernetes/chart"
RELEASES = itertools.count()


def stand_in_for(kind):
    """The Prometheus Operator's kind, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def start_etcd(home):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    urls = [f"--{key}-client-urls={client}" for key in ("listen", "advertise")]
    urls += [f"--{key}-peer-urls={peer}" for key in ("listen", "initial-advertise")]
    start(SUITE, "etcd", f"--data-dir={home}/etcd", f"--initial-cluster=default={peer}", *urls)
    return client


@functools.cache
def api_server():
    """Returns the directory of its files, and its port."""
    home, port = directory(SUITE), free_port()
    run("openssl", "genrsa", "-out", home / "key")
    (home / "tokens").write_text("secret,admin,1,system:masters\n")
    flags = [f"--etcd-servers={start_etcd(home)}", f"--cert-dir={home}", f"--secure-port={port}"]
    flags += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]
    flags += ["--endpoint-reconciler-type=none", f"--token-auth-file={home}/tokens"]
    flags += [f"--service-account-{key}-file={home}/key" for key in ("key", "signing-key")]
    # These two wait for controllers that the tests do without.
    flags += ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]
    # The node of tests/kubelet is named localhost, and its kubelet's port is forwarded from there.
    flags += ["--kubelet-preferred-address-types=Hostname"]
    start(SUITE, "kube-apiserver", *flags, "--service-account-issuer=test")
    return home, port


@functools.cache
def cluster():
    """Returns a function that runs kubectl or helm against it, and against no other."""
    home, port = api_server()

    def call(*command, **options):
        return run("env", f"HOME={home}", f"KUBECONFIG={home}/config", *command, **options)

    server = [f"--server=https://127.0.0.1:{port}", f"--certificate-authority={home}/apiserver.crt"]
    call("kubectl", "config", "set-cluster", "test", *server)
    call("kubectl", "config", "set-credentials", "test", "--token=secret")
    call("kubectl", "config", "set-context", "test", "--cluster=test", "--user=test")
    call("kubectl", "config", "use-context", "test")
    wait_for(lambda: call("kubectl", "get", "--raw=/readyz"))
    for kind in ("PodMonitor", "PrometheusRule"):
        call("kubectl", "create", "-f-", input=json.dumps(stand_in_for(kind)))
        wait_for(lambda: call("kubectl", "get", f"{kind.lower()}s", "-ojson"))
    return call


def apply(manifest):
    """Returns what the server made of it, by kind."""
    options = ["--validate=strict", "--warnings-as-errors", "-ojson"]
    listing = json.loads(cluster()("kubectl", "apply", *options, "-f-", input=manifest))
    return {item["kind"]: item for item in listing["items"]}


def effective_config(cleanup, objects, container):
    path = directory(cleanup) / "config.yml"
    path.write_text(objects["ConfigMap"]["data"]["config.yml"])
    return run(BUILD / "perf_event_exporter", "check-config", path, *container["args"])


def test_the_chart_installs_with_least_privilege(cleanup):
    cluster()("helm", "lint", "--strict", CHART)
    cluster()("helm", "install", "perf", CHART, "-n", "monitoring", "--create-namespace")
    objects = apply(cluster()("helm", "template", "plain", CHART))
    assert set(objects) == {"ConfigMap", "DaemonSet"}
    [container] = objects["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    security = container["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"], "add": ["PERFMON", "BPF"]}
    assert not security.get("privileged") and not security["allowPrivilegeEscalation"]
    assert all(mount["readOnly"] for mount in container["volumeMounts"])
    assert "include: [workloads]" in effective_config(cleanup, objects, container)
    version = run(BUILD / "perf_event_exporter", "--version").split()[1]
    assert container["image"].endswith(f":{version}")


def test_the_chart_with_everything_turned_on(cleanup):
    settings = ["podMonitor.enabled=true", "prometheusRule.enabled=true", "tracefs=true"]
    settings += ["podMonitor.labels.release=kps", "config.presets={branch}", "hostPID=true"]
    settings += ["extraArgs={--log.level=debug}", "podAnnotations.a=1"]
    settings += ["webConfigSecret=web", "podMonitor.endpoint.scheme=https"]
    objects = apply(cluster()("helm", "template", "all", CHART, f"--set={','.join(settings)}"))
    pod, monitor = objects["DaemonSet"]["spec"]["template"], objects["PodMonitor"]
    [container], [endpoint] = pod["spec"]["containers"], monitor["spec"]["podMetricsEndpoints"]
    container["args"].remove("--web.config.file=/etc/perf_event_exporter-web/web.yml")
    assert pod["spec"]["volumes"][1]["secret"]["secretName"] == "web" and endpoint["scheme"] == "https"
    assert "presets: [branch]" in effective_config(cleanup, objects, container)
    assert monitor["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert monitor["metadata"]["labels"]["release"] == "kps"
    assert endpoint["honorLabels"] and endpoint["port"] == container["ports"][0]["name"]
    rules = json.dumps(objects["PrometheusRule"]["spec"])
    assert "SUCCESS" in run("promtool", "check", "rules", "/dev/stdin", input=rules)


def test_released_chart_values_keep_their_effect(cleanup):
    template = ["helm", "template", CHART, "--set-json=podMonitor.enabled=true,prometheusRule.enabled=true"]
    before = run(*template)
    lines = (ROOT / "tests/release/chart-values.txt").read_text().splitlines()
    assert lines
    for line in lines:
        setting, effect, text = line.split(" ", 2)
        after = run(*template, f"--set-json={setting}")
        assert (text in before, text in after) == (effect == "removes", effect == "adds"), line


def test_one_value_turns_profiles_on(cleanup):
    objects = apply(cluster()("helm", "template", "profiles", CHART, "--set=profiles=true"))
    pod = objects["DaemonSet"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert pod["hostPID"]
    assert container["securityContext"]["capabilities"]["add"] == list(PROFILE_CAPABILITIES)
    assert "profile:\n    enabled: true" in effective_config(cleanup, objects, container)


def render(values, *flags):
    name = f"case-{next(RELEASES)}"
    return apply(cluster()("helm", "template", name, CHART, "-f-", *flags, input=json.dumps(values)))


def pod_of(objects):
    return objects["DaemonSet"]["spec"]["template"]


def test_stacks_and_the_nodes_port_are_opened_only_by_their_values(cleanup):
    [container] = pod_of(render({"profiles": True}))["spec"]["containers"]
    assert "pprof-address" not in str(container["args"]) and "hostPort" not in container["ports"][0]
    objects = render({"profiles": True, "publicStacks": True, "hostPort": 9000})
    pod, service = pod_of(objects), objects["Service"]["spec"]
    [container] = pod["spec"]["containers"]
    [port] = container["ports"]
    assert f"--web.pprof-address=:{port['containerPort']}" in container["args"] and port["hostPort"] == 9000
    assert service["internalTrafficPolicy"] == "Local" and service["selector"] == pod["metadata"]["labels"]
    assert service["ports"][0]["targetPort"] == port["name"]


def test_the_scheduler_collector_is_on_unless_a_value_says_otherwise(cleanup):
    def choice(enabled):
        return {"collectors": {"scheduler": {"enabled": enabled}}}

    for values, expected in [
        ({}, "true"),
        ({"scheduler": False}, "false"),
        ({"config": None}, "true"),
        ({"config": choice(False)}, "false"),
        ({"config": choice(True), "scheduler": False}, "true"),
        ({"capabilities": ["PERFMON"]}, "false"),
    ]:
        objects = render(values)
        config = effective_config(cleanup, objects, pod_of(objects)["spec"]["containers"][0])
        assert f"scheduler:\n    enabled: {expected}" in config, values


def test_requests_are_timed_only_if_a_value_says_so(cleanup):
    for values, expected in [({}, "false"), ({"requests": True}, "true")]:
        objects = render(values)
        config = effective_config(cleanup, objects, pod_of(objects)["spec"]["containers"][0])
        assert f"requests:\n    enabled: {expected}" in config, values


def test_the_endpoints_keys_are_merged_with_the_charts(cleanup):
    own = {"action": "replace", "targetLabel": "zone", "replacement": "a"}
    given = {"relabelings": [own], "interval": "5s", "honorLabels": False}
    monitor = render({"podMonitor": {"enabled": True, "endpoint": given}})["PodMonitor"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["relabelings"].pop(0)["targetLabel"] == "instance"
    assert endpoint == {"port": "metrics", **given}


def test_the_values_for_selinux_and_apparmor(cleanup):
    def security(values, *flags):
        return pod_of(render(values, *flags))["spec"]["containers"][0]["securityContext"]

    assert not {"seLinuxOptions", "appArmorProfile"} & set(security({}))
    assert security({"seLinuxOptions": {"type": "spc_t"}})["seLinuxOptions"] == {"type": "spc_t"}
    assert security({"hostPID": True})["appArmorProfile"] == {"type": "Unconfined"}
    own = {"type": "Localhost", "localhostProfile": "own"}
    assert security({"hostPID": True, "appArmorProfile": own})["appArmorProfile"] == own
    # Before 1.30 it takes an annotation, of which this server would warn.
    key = "container.apparmor.security.beta.kubernetes.io/exporter"
    template = ["helm", "template", "old", CHART, "--set=hostPID=true"]
    text = cluster()(*template, "--kube-version=1.29.0")
    assert f"{key}: unconfined" in text and "appArmorProfile" not in text
    text = cluster()(*template, "-f-", input=json.dumps({"podAnnotations": {key: "localhost/own"}}))
    assert text.count(key) == 1 and "appArmorProfile" not in text


def test_the_manual_gives_docker_one_flag_for_each_capability(cleanup):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    grants = re.findall(r"--cap-add[ =]([\w,]+)", pages)
    assert grants and not [grant for grant in grants if "," in grant]


def test_the_sidecar_manifest(cleanup):
    objects = apply((ROOT / "deploy/kubernetes/sidecar.yaml").read_text())
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    assert pod["shareProcessNamespace"]
    assert "include: [pod]" in effective_config(cleanup, objects, pod["containers"][1])
