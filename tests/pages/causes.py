"""From the overview to the cause."""

import fcntl
import functools
import re
import time

from browser import console, driver, find, focused, follow, press, script, text, texts, visit
from loads import EVERYTHING, PROFILED, WORKLOAD, Node, reach_wait, seconds_waited
from node import Prometheus
from selenium.webdriver import Keys
from support import wait_for

VICTIM, CULPRIT = "shop/web-0/app", "ops/backup-28f/restic"


def test_the_overview_leads_to_a_victim_whose_sentence_names_its_culprit(cleanup):
    driver()
    node = Node(cleanup)
    web, backup = node.container(VICTIM), node.container(CULPRIT)
    node.spawn(node.cgroup("system.slice/idle.service"), PROFILED, "sleepers=8", "wait")
    launched = time.monotonic()
    node.serve(*EVERYTHING)
    ready = time.monotonic()
    culprit = node.spawn(backup, WORKLOAD, "", -1, "burn", 100000)
    victim = node.spawn(web, PROFILED, "first=2000", "wait")
    reach_wait(victim)
    culprit.kill()

    visit(cleanup, node.url)
    assert text("#workloads tbody tr:last-child th a") == "idle.service"
    assert sorted(texts("tr:has(.waiting.high) th a")) == [CULPRIT, VICTIM]
    shortest = time.monotonic() - ready
    follow(VICTIM)
    longest = time.monotonic() - launched
    sentence = text("#verdict p:first-child")
    found = re.fullmatch(rf"It waits (\S+) s a second for a CPU, (\d+)% of it behind {CULPRIT}\.", sentence)
    assert found, sentence
    waited = seconds_waited(victim)
    assert 0.9 * waited / longest <= float(found[1]) <= 1.1 * waited / shortest, (sentence, waited)
    assert int(found[2]) >= 75, sentence
    assert text("#verdict p:last-child").endswith("of that in profiled_first.")
    assert texts("#processes th") == [f"profiled pid {victim.pid}"]
    assert texts("#functions th")[0] == "profiled_first"
    assert {"running", "waiting for a CPU"} <= set(texts("#threads th"))
    assert texts("section.flame h2") == [
        "Flame graph: cpu cpu_clock_seconds",
        "Flame graph: off_cpu off_cpu_seconds",
    ]

    follow(CULPRIT)
    assert texts("#victims th")[0] == VICTIM
    driver().get(f"{node.url}workload?cgroup=/system.slice/idle.service")
    assert text("#verdict").startswith("Nothing stands out"), text("#verdict")
    assert text("#verdict").endswith("and its threads sleep.")


def test_each_query_on_the_page_has_series_in_prometheus(cleanup):
    node = Node(cleanup)
    name = 'quote"and\\slash'
    cgroup, other = node.cgroup(name), node.cgroup("other")
    config = "presets: [software]\nevents: [{event: minor-faults, name: cycles}, {event: faults:u, name: instructions}]"
    node.serve(*EVERYTHING, config=config)
    query = Prometheus(cleanup, [node.address]).query
    node.spawn(cgroup, PROFILED, "first=600", "sleep=10000")
    held = cleanup.enter_context((node.directory / "lock").open("w"))
    fcntl.flock(held, fcntl.LOCK_EX)
    node.spawn(cgroup, "flock", held.name, "true")
    node.spawn(other, WORKLOAD, "", -1, "burn", 300)
    visit(cleanup, node.url)
    follow(f"/{name}")

    def sections():
        driver().refresh()
        return script("return [...document.querySelectorAll('section:has(pre)')].map(e => e.id)")

    parts = ["charts", "threads", "culprits", "victims", "steal", "functions", "flame-cpu", "flame-off_cpu"]
    wait_for(lambda: sections() == parts)
    queries = script("return [...document.querySelectorAll('pre')].map(e => e.textContent)")
    for expression in set(queries):
        if "node_exporter" in expression:
            assert query(expression) == [], "it parses, but no node_exporter runs"
        else:
            wait_for(functools.partial(query, expression))


def test_ten_thousand_cgroups_are_searched_and_sorted_by_keyboard(cleanup):
    node = Node(cleanup)
    for number in range(10000):
        node.cgroup(f"c{number}")
    node.serve(config="collectors: {cgroup: {max_cgroups: 10000}}")
    node.spawn(node.cgroup("c7001"), WORKLOAD, "", -1, "burn", 400).wait()
    node.spawn(node.cgroup("c7009"), WORKLOAD, "", -1, "faults", 5000).wait()
    visit(cleanup, node.url)

    def names():
        return texts("#workloads tbody th a")

    def tab_to(selector):
        wait_for(lambda: press(Keys.TAB) or focused() == find(selector))

    assert text("#count").startswith("100 of 10000,") and names()[0] == "/c7001"
    tab_to("[name=q]")
    press("c700")
    wait_for(lambda: names()[:3] == ["/c7001", "/c7009", "/c700"] and len(names()) == 11)
    tab_to("#sort-faults")
    press(Keys.ENTER)
    wait_for(lambda: names()[:2] == ["/c7009", "/c7001"])
    assert len(names()) == 11 and find("[name=q]").get_property("value") == "c700"
    tab_to("#workloads tbody a")
    press(Keys.ENTER)
    wait_for(lambda: text("h1") == "/c7009")


def test_the_overview_refreshes_and_says_when_it_is_stale(cleanup):
    node = Node(cleanup)
    node.cgroup("old")
    exporter = node.serve()
    visit(cleanup, node.url)
    script("document.querySelector('tbody a').focus()")
    node.cgroup("new")
    wait_for(lambda: "/new" in texts("#workloads tbody th a"))
    assert focused().text == "/old"
    exporter.stop()
    find("[name=q]").send_keys("o")
    wait_for(lambda: text("#trouble") == "The exporter doesn't answer. The figures below are old.")
    assert all("net::ERR_" in message for message in console())
