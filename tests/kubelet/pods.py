"""Pods on the node, as kubectl and the node itself see them."""

import json
import sys

from guest import IN_GUEST, node
from images import APP_PORT
from kubernetes import cluster
from support import assert_faults, values, wait_for

PAGES = 50_000
FAULTS = "perf_cgroup_page_faults_total"


def kubectl(*arguments, **options):
    return cluster()("kubectl", *arguments, **options)


def set_paranoid_level(level):
    node().run(f"sysctl -w kernel.perf_event_paranoid={level}")


def is_ready(description):
    conditions = description["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


class Pod:
    """The pod that the selector picks, whenever it comes."""

    def __init__(self, cleanup, namespace, selector):
        self.namespace, self.selector = namespace, selector
        cleanup.push(lambda failure, *_: failure and self.print_state())

    def describe(self):
        listing = kubectl("get", "pods", "-n", self.namespace, "-l", self.selector, "-ojson")
        pods = json.loads(listing)["items"]
        assert len(pods) == 1, f"{len(pods)} pods have {self.selector}"
        return pods[0]

    def await_ready(self):
        def ready_one():
            description = self.describe()
            return is_ready(description) and description

        description = wait_for(ready_one, **IN_GUEST)
        self.name, self.address = description["metadata"]["name"], description["status"]["podIP"]
        return self

    def events(self):
        """What `kubectl describe` ends with."""
        own = f"--field-selector=involvedObject.uid={self.describe()['metadata']['uid']}"
        return kubectl("get", "events", "-n", self.namespace, own)

    def log(self, container):
        uid = self.describe()["metadata"]["uid"]
        return node().run(f"cat /var/log/pods/*_{uid}/{container}/*.log")

    def print_state(self):
        sys.stdout.write(kubectl("describe", "pods", "-n", self.namespace, "-l", self.selector))
        sys.stdout.write(node().run(f"tail -n 20 /var/log/pods/{self.namespace}_*/*/*.log || :"))

    def get(self, path):
        return node().run(f"wget -qO- 'http://{self.address}:9465{path}'")

    def work(self, actions):
        """In its container `app`. Returns the CPU seconds that the work itself measured."""
        output = node().run(f"echo \"/workload '' -1 {actions}\" | nc {self.address} {APP_PORT}")
        return float(output.split("used ")[1].split()[0])


def assert_counts_faults(exporter, work, *labels):
    """Returns the exposition after the work."""
    [before] = wait_for(lambda: values(exporter.get("/metrics"), FAULTS, *labels), **IN_GUEST)
    work(f"faults {PAGES}")
    exposition = exporter.get("/metrics")
    assert_faults(values(exposition, FAULTS, *labels)[0] - before, PAGES)
    return exposition


def apparmor_denials():
    return node().run("dmesg").count('apparmor="DENIED"')
