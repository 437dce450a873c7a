"""Searching, sorting and refreshing, the age of the figures, and the queries behind them."""

import fcntl
import functools
import os
import signal

from browser import console, driver, find, focused, follow, press, script, text, texts, visit
from loads import EVERYTHING, PROFILED, WORKLOAD, Node
from node import Prometheus
from selenium.webdriver import ActionChains, Keys
from support import wait_for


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
    assert focused() == find("#sort-faults")
    assert len(names()) == 11 and find("[name=q]").get_property("value") == "c700"
    tab_to("#workloads tbody a")
    press(Keys.ENTER)
    wait_for(lambda: text("h1") == "/c7009")


def test_what_was_typed_outlasts_a_click_on_a_heading_and_back(cleanup):
    node = Node(cleanup)
    for name in ("app1", "app2", "other"):
        node.cgroup(name)
    node.serve()
    visit(cleanup, f"{node.url}?sort=name")
    script("""const search = document.querySelector('[name=q]');
        search.value = ' app ';
        search.dispatchEvent(new Event('input', {bubbles: true}));
        document.querySelector('#sort-name').click();""")
    wait_for(lambda: texts("#workloads tbody th a") == ["/app2", "/app1"])
    follow("/app1")
    driver().back()
    wait_for(lambda: texts("#workloads tbody th a") == ["/app2", "/app1"])
    assert find("[name=q]").get_property("value") == " app "


def pass_seconds(seconds):
    script("const now = Date.now; Date.now = () => now() + 1000 * arguments[0]", seconds)


def notice():
    return find("#notice").text  # which is empty while it is hidden


def test_figures_are_refreshed_or_called_old(cleanup):
    node = Node(cleanup)
    node.cgroup("old")
    exporter = node.serve()
    visit(cleanup, node.url)
    assert text("#stamp").startswith(f"{os.uname().nodename} at 2") and not notice()
    script("document.querySelector('tbody a').focus()")
    node.cgroup("new")
    pass_seconds(10)
    wait_for(lambda: "/new" in texts("#workloads tbody th a"))
    assert focused().text == "/old"

    ActionChains(driver()).move_to_element(find("tbody a")).perform()
    pass_seconds(600)
    wait_for(lambda: notice().startswith("These figures are 10."))
    ActionChains(driver()).move_to_element(find("h1")).perform()
    wait_for(lambda: not notice())

    exporter.child.send_signal(signal.SIGSTOP)
    pass_seconds(60)
    wait_for(lambda: notice().startswith("These figures are "))
    exporter.child.send_signal(signal.SIGCONT)
    wait_for(lambda: not notice())

    follow("/old")
    pass_seconds(600)
    wait_for(lambda: notice().startswith("These figures are 10."))
    driver().get(node.url)
    exporter.stop()
    find("[name=q]").send_keys("o")
    wait_for(lambda: notice().startswith("The exporter doesn't answer. These figures are "))
    assert all("net::ERR_" in message for message in console())
