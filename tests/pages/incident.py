"""Findings take half a minute, and a past to compare with. So one node has its troubles while the other tests run."""

import functools
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import quote

from browser import driver, emulate, find, follow, script, text, texts, visit
from loads import EVERYTHING, PROFILED, WORKLOAD, Node, reach_wait, resume, seconds_waited
from support import SUITE, directory, get, get_bytes, run, wait_for

VICTIM, CULPRIT = "shop/web-0/app", "/<script>alert(2)<\\script><!--"
STUCK, FUNCTION = "zz-db.service", "</script></code><svg/onload=alert(3)>&lt'\"\\" + "long" * 60


def why(node, query):
    return json.loads(get(f"{node.url}why?format=json&{query}"))["workloads"][0]


def unfold(node, web, culprit, victim, database):
    """The victim starves and ends. Then the database's threads hang, for good."""
    began, waited_before = time.monotonic(), seconds_waited(victim)
    wait_for(lambda: why(node, "pod=web-0")["findings"], seconds=240, pause=0.5)
    waiting = (seconds_waited(victim) - waited_before) / (time.monotonic() - began)
    starved = int(time.time()) - 1
    for process in (victim, culprit):
        process.kill()
        process.wait()
    web.rmdir()
    wait_for(lambda: "past" in " ".join(why(node, f"unit={STUCK}")["context"]), seconds=240, pause=0.5)
    resume(database)
    wait_for(lambda: why(node, f"unit={STUCK}")["findings"], seconds=240, pause=0.5)
    return SimpleNamespace(node=node, url=node.url, starved=starved, waiting=waiting, pid=victim.pid)


@functools.cache
def begin():
    node = Node(SUITE)
    for number in range(110):
        node.cgroup(f"c{number}")
    web, program = node.container(VICTIM), node.directory / "database"
    run("objcopy", f"--redefine-sym=profiled_hang={FUNCTION}", PROFILED, program)
    database = node.spawn(node.cgroup(f"system.slice/{STUCK}"), program, "idlers=4", "wait", "hang=4", "wait")
    reach_wait(database)
    node.spawn(node.cgroup("system.slice/idle-db.service"), PROFILED, "idlers=4", "wait")
    hog = node.cgroup(CULPRIT[1:])
    node.serve(*EVERYTHING)
    culprit = node.spawn(hog, WORKLOAD, "", -1, "burn", 300000)
    victim = node.spawn(web, PROFILED, "first=300000")
    return ThreadPoolExecutor().submit(unfold, node, web, culprit, victim, database)


def frames(sampler):
    return texts(f"#flame-{sampler} .graph button")


def test_the_overview_leads_with_a_finding_and_its_page_agrees_with_why(cleanup):
    incident = begin().result()
    visit(cleanup, incident.url)
    assert texts("#findings h2") == [STUCK] and texts("#workloads tbody th a")[0] == STUCK
    assert text("#findings .finding").startswith(f"Its threads are stuck in {FUNCTION}, ")
    assert text("#count").startswith("100 of 11")
    follow(STUCK)

    def agrees():
        driver().refresh()
        answer = why(incident.node, f"unit={STUCK}")
        assert texts(".finding") == [finding["text"] for finding in answer["findings"]]
        assert texts(".next") == [f"Next: {finding['next_step']}" for finding in answer["findings"]]
        assert [line.strip() for line in texts(".context li")] == answer["context"]
        return texts(".unjudged li") == answer["unjudged"]

    wait_for(agrees, seconds=30)  # an interval may end between the two
    assert texts("svg:not([viewBox])") == []
    assert "stuck: Its threads are stuck" in get(find("nav a[href=why]").get_property("href"))

    driver().get(f"{incident.url}workload?q=db.service")
    assert text("h1") == STUCK and text("#matches").startswith("2 workloads match")
    follow("idle-db.service")
    assert text("#verdict.calm").startswith("Nothing stands out"), text("#verdict")


def test_links_and_graphs_keep_a_time_in_the_past(cleanup):
    incident = begin().result()
    visit(cleanup, f"{incident.url}?at={incident.starved}")
    assert VICTIM in texts("#findings h2") and STUCK not in texts("#findings h2")
    assert VICTIM in texts("tr:has(.waiting.high) th a")
    follow(VICTIM)
    assert "This is the past" in text("#notice") and find("#notice").is_displayed()
    sentence = texts(".finding")[0]
    assert sentence == why(incident.node, f"pod=web-0&at={incident.starved}")["findings"][0]["text"]
    found = re.match(rf"It waits (\S+) s a second for a CPU, (\d+)% of it behind {re.escape(CULPRIT)}\.", sentence)
    assert found and abs(float(found[1]) - incident.waiting) < 0.15 and int(found[2]) >= 50, (sentence, incident)
    assert texts("#processes th") == [f"profiled pid {incident.pid}"]
    assert texts("#functions th")[0] == "profiled_first"
    wait_for(lambda: "profiled_first" in frames("cpu"))
    until = float(find("#flame-cpu .pprof").get_property("href").split("until=")[1])
    assert abs(until - incident.starved) < 0.1
    follow(CULPRIT)
    assert texts("#victims th")[0] == VICTIM and "This is the past" in text("#notice")
    assert texts("script:not([src^=assets])") == []
    find("nav a").click()
    wait_for(lambda: VICTIM in texts("#findings h2"))


def test_a_workload_that_has_ended_shows_its_last_minute(cleanup):
    incident = begin().result()
    visit(cleanup, f"{incident.url}workload?pod=web-0")
    ended = re.search(r"It ended at (\S+ UTC)", text("#verdict"))[1]
    assert f"behind {CULPRIT}" in text(".finding") and f"up to {ended}" in text("#window")
    assert texts("#culprits th")[0] == CULPRIT
    wait_for(lambda: "profiled_first" in frames("cpu"))
    assert f"up to {ended}" in text("#flame-cpu .status")


def assert_compared_with_the_baseline(incident):
    find("#flame-off_cpu [name=compare]").click()
    status = wait_for(lambda: re.search(r"up to (\S+) UTC, before the finding", text("#flame-off_cpu .status")))
    since = why(incident.node, f"unit={STUCK}")["findings"][0]["since"]
    day = 24 * 3600
    clock = [sum(int(part) * 60 ** (2 - i) for i, part in enumerate(t.split(":"))) for t in (since[11:19], status[1])]
    assert 14 <= (clock[0] - clock[1]) % day <= 16, (since, status)
    assert re.fullmatch(rf"\+\S+ s in {re.escape(FUNCTION)}", texts("#flame-off_cpu .changes li")[0])


def test_a_comparison_is_with_the_time_before_the_finding(cleanup):
    incident = begin().result()
    visit(cleanup, f"{incident.url}workload?unit={STUCK}")
    assert_compared_with_the_baseline(incident)


def test_a_snapshot_works_from_disk_and_loads_nothing(cleanup):
    incident = begin().result()
    visit(cleanup, f"{incident.url}workload?q={quote(STUCK)}")
    file = directory(cleanup) / "snapshot.html"
    file.write_bytes(get_bytes(find("#snapshot").get_property("href")))
    driver().get(file.as_uri())
    assert text("#stamp").startswith("A snapshot of ") and FUNCTION in text(".finding")
    assert find("header").value_of_css_property("display") == "flex"
    wait_for(lambda: FUNCTION in frames("off_cpu"))
    assert_compared_with_the_baseline(incident)
    assert texts("a, [src], svg:not([viewBox])") == []
    assert script("return performance.getEntriesByType('resource').length") == 0


def test_a_phone_keeps_the_headings_cuts_long_names_and_tells_a_bar(cleanup):
    incident = begin().result()
    visit(cleanup, incident.url)
    emulate(360)
    assert find("#findings .finding").rect["height"] < 160
    script("scrollTo(0, 3000)")
    assert script("return document.querySelector('thead').getBoundingClientRect().top") == 0
    driver().get(f"{incident.url}workload?unit={STUCK}")
    assert script("return document.documentElement.scrollWidth") <= 360
    find("figure.cpu svg").click()
    assert re.fullmatch(r"\S+, at \S+ UTC", text("figure.cpu output"))
