"""The manual's recipes for Alloy and Parca, by the requests that those make. Neither of them runs."""

import gzip
import json
import re
import urllib.parse
import urllib.request

from kubernetes import CHART
from node import POD, Node
from support import BUILD, ROOT, free_port, run, wait_for

MANUAL = (ROOT / "docs/stores.md").read_text()
DEFAULT_PROFILES = {"memory", "block", "goroutine", "mutex"}  # of both scrapers, beside process_cpu


def recipe(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def open_node(cleanup):
    """Returns a function that asks as another pod would. The timeout is Alloy's, the shorter one."""
    node, address = Node(cleanup), f"127.0.0.1:{free_port()}"
    node.export("--collector.profile", f"--web.pprof-address={address}")
    node.spawn(POD, BUILD / "tests/profiled", "sleepers=5", "first=600000")
    node.spawn("redis", BUILD / "tests/profiled", "second=600000")

    def ask(host, path, arguments):
        url = f"http://{address}{path}?{urllib.parse.urlencode(sorted(arguments.items()))}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(url, headers={"Host": host}), timeout=10) as answer:
            return answer.read()

    return ask


def test_alloy_gets_each_workloads_profiles(cleanup):
    text, ask = recipe("alloy"), open_node(cleanup)
    discovery = urllib.parse.urlsplit(re.search(r'discovery.http "perf" {\s*url *= "(.*)"', text)[1])
    service = run("helm", "template", "perf", CHART, "--set=publicStacks=true", "-s", "templates/service.yaml")
    assert f"name: {discovery.hostname.split('.')[0]}\n" in service and f"port: {discovery.port}," in service
    last = re.search(r'"last" = \["(\w+)"\]', text)[1]
    assert f'scrape_interval = "{last}"' in text and "delta = false" in text
    assert set(re.findall(r"profile\.(\w+) { enabled = false }", text)) == DEFAULT_PROFILES
    cpu, off_cpu = re.findall(r'path *= "(.*)"', text)

    def profile(path):
        groups = json.loads(ask(discovery.netloc, discovery.path, {}))
        [group] = [group for group in groups if group["labels"]["service_name"] == "shop/nginx"]
        assert group["targets"] == [discovery.netloc]
        labels = group["labels"].items()
        arguments = {name.removeprefix("__param_"): value for name, value in labels if "__param_" in name}
        return gzip.decompress(ask(discovery.netloc, path, {"last": last, **arguments}))

    wait_for(lambda: b"profiled_first" in profile(cpu) and b"profiled_sleeper" in profile(off_cpu))
    assert b"profiled_second" not in profile(cpu)


def test_parca_gets_the_nodes_profiles_with_each_workloads_labels(cleanup):
    text, ask = recipe("yml"), open_node(cleanup)
    label = re.search(r"label: (app\.\S+)=([\w-]+)", text)
    assert f"{label[1]}: {label[2]}\n" in run("helm", "template", "perf", CHART)
    last = re.search(r"last: \[(\w+)\]", text)[1]
    assert f"scrape_interval: {last}\n" in text
    assert set(re.findall(r"(\w+): {enabled: false}", text)) == DEFAULT_PROFILES
    cpu, off_cpu = re.findall(r"path: (\S+), delta: false", text)

    def has(path, *words):
        profile = gzip.decompress(ask("10.244.0.2:9465", path, {"last": last}))
        return all(word.encode() in profile for word in words)

    wait_for(lambda: has(cpu, "profiled_first", "profiled_second", "redis", *POD.split("/")))
    wait_for(lambda: has(off_cpu, "profiled_sleeper"))
