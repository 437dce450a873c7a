"""Flame graphs of known functions, and names that look like markup."""

import gzip
import re
import time

from browser import driver, find, focused, follow, press, script, text, texts, visit
from loads import FAST_SAMPLER, PROFILED, WORKLOAD, Node, reach_wait, resume
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from support import get, get_bytes, run, wait_for


def frame(name):
    buttons = "[...document.querySelectorAll('.graph button')]"
    return wait_for(lambda: script(f"return {buttons}.find(e => e.textContent === arguments[0])", name))


def share_of(name):
    return frame(name).rect["width"] / find(".graph").rect["width"]


def colour_of(name):
    return [int(part) for part in re.findall(r"\d+", frame(name).value_of_css_property("background-color"))]


def test_a_known_function_has_its_share_and_is_found_and_zoomed(cleanup):
    node = Node(cleanup)
    cgroup = node.cgroup("app")
    node.serve(config=FAST_SAMPLER)
    load = node.spawn(cgroup, PROFILED, "spin=50", "wait", "forty=2", "wait")
    reach_wait(load)
    visit(cleanup, f"{node.url}workload?cgroup=/app")
    for name, share in (("profiled_first", 1 / 2), ("profiled_second", 1 / 3), ("profiled_third", 1 / 6)):
        assert abs(share_of(name) - share) < 0.07, (name, share_of(name))

    find("[name=search]").send_keys(" D_SECOND ")
    assert texts(".graph .match") == ["profiled_second"]
    matched = float(re.search(r"The search matches (\S+)%", text(".status"))[1])
    assert abs(matched / 100 - share_of("profiled_second")) < 0.01
    find("[name=search]").send_keys(Keys.CONTROL, "a", Keys.NULL, "profiled_")
    assert 90 <= float(re.search(r"matches (\S+)%", text(".status"))[1]) <= 100, "nested matches count once"

    frame("profiled_third").click()
    assert share_of("profiled_third") > 0.99 and "profiled_first" not in texts(".graph button")
    assert focused().get_property("title").startswith("profiled_third: 0."), focused().get_property("title")
    find("[name=reset]").click()
    assert share_of("profiled_third") < 0.25

    assert focused().text == "all"
    wait_for(lambda: focused().text == "profiled_first" or press(Keys.DOWN))
    press(Keys.RIGHT, Keys.ENTER)
    assert focused().text == "profiled_second" and share_of("profiled_second") > 0.99
    # The detail also follows the pointer, so that has to be out of the way.
    ActionChains(driver()).move_to_element(find("[name=search]")).perform()
    press(Keys.UP, Keys.DOWN)
    assert text(".detail").startswith("profiled_second: 0."), text(".detail")
    press(Keys.ESCAPE)
    assert share_of("profiled_second") < 0.5
    press(Keys.TAB)
    assert focused().tag_name == "summary", "the whole graph is one stop"

    # What runs after the page was drawn is in none of its windows.
    resume(load)
    reach_wait(load)
    Select(find("[name=last]")).select_by_value("5m")
    wait_for(lambda: "samples" in text(".status"))
    link = f"{find('.pprof').get_property('href')}&format=folded"
    assert "profiled_third" in get(link) and "profiled_10" not in get(link)
    assert "profiled_10" in get(f"{node.url}debug/pprof/cpu?last=5m&format=folded")
    assert b"profiled_third" in gzip.decompress(get_bytes(find(".pprof").get_property("href")))

    find("[name=compare]").click()
    find("nav a").click()
    wait_for(lambda: text("h1") == "Workloads")
    driver().back()
    wait_for(lambda: "Nothing is retained from before that" in text(".status"))
    assert find("[name=last]").get_property("value") == "5m" and find("[name=compare]").is_selected()
    assert driver().current_url.endswith("&cpu.search=profiled_&cpu.last=5m&cpu.compare=1")


def test_a_comparison_shows_what_grew_shrank_and_is_gone(cleanup):
    node = Node(cleanup)
    cgroup = node.cgroup("app")
    node.serve(config=FAST_SAMPLER)
    earlier, later = ("first=400", "spin=20"), ("first=100", "second=1500")
    load = node.spawn(cgroup, PROFILED, *earlier, "wait", *later, "wait")
    reach_wait(load)
    time.sleep(12)  # until that work has left the shortest window, and the 3 s that a comparison takes lie before it
    resume(load)
    reach_wait(load)
    done = time.time()
    reach_wait(node.spawn(node.cgroup("young"), PROFILED, "first=100", "wait"))
    visit(cleanup, f"{node.url}workload?cgroup=/young&at={time.time()}&cpu.last=10s&cpu.compare=1")
    wait_for(lambda: "too young" in text(".status"))
    assert texts(".changes li") == []
    driver().get(f"{node.url}workload?cgroup=/app&at={done}&cpu.last=10s&cpu.compare=1")
    wait_for(lambda: "Red frames grew" in text(".status"))
    assert abs(share_of("profiled_second") - 15 / 16) < 0.07 and "profiled_third" not in texts(".graph button")
    grown, shrunk = colour_of("profiled_second"), colour_of("profiled_first")
    assert grown[0] > grown[2] and shrunk[2] > shrunk[0], (grown, shrunk)
    changes = {name: amount for amount, _, _, name in map(str.split, texts(".changes li"))}
    before = float(re.search(r"it would be (\S+) s", text(".status"))[1])
    for name, change in (("second", 1.5 - 0.2 * before), ("first", 0.1 - 0.7 * before), ("third", -0.1 * before)):
        listed = float(changes[f"profiled_{name}"].replace("\N{MINUS SIGN}", "-"))
        assert abs(listed - change) < 0.08 * (1 + before) and listed * change > 0, (changes, before)


def test_names_full_of_markup_stay_text(cleanup):
    victim = "<img src=x onerror=alert(1)>\"'&amp;{{name}} +%41#?"
    culprit = "<script>alert(2)<\\script><!--"
    command = "<h1 id=planted>"
    function = "</code><svg/onload=alert(3)>&lt'\"\\"
    node = Node(cleanup)
    cgroups = [node.cgroup(victim), node.cgroup(culprit), node.cgroup("bytes\udcff")]
    run("objcopy", f"--redefine-sym=profiled_first={function}", PROFILED, node.directory / command)
    node.serve("--collector.scheduler", config=FAST_SAMPLER)
    rival = node.spawn(cgroups[1], WORKLOAD, "", -1, "burn", 100000)
    load = node.spawn(cgroups[0], node.directory / command, "first=700", "wait")
    reach_wait(load)
    rival.kill()

    def assert_nothing_planted():
        planted = "img:not([src^=assets]), script:not([src^=assets]), #planted, svg:not([viewBox])"
        assert texts(planted) == [] and len(texts("h1")) == 1

    visit(cleanup, node.url)
    find("[name=q]").send_keys("<")
    wait_for(lambda: sorted(texts("#workloads tbody th a")) == [f"/{victim}", f"/{culprit}"])
    assert_nothing_planted()
    follow(f"/{victim}")
    assert driver().title.startswith(f"/{victim}")
    assert f"/{culprit}" in texts("#culprits th")
    assert texts("#processes th") == [f"{command} pid {load.pid}"]
    assert texts("#functions th")[0] == function
    frame(function).click()
    assert text(".detail").startswith(f"{function}: ")
    assert_nothing_planted()
    follow(f"/{culprit}")
    assert texts("#victims th") == [f"/{victim}"]
    driver().get(node.url)
    follow("/bytes\N{REPLACEMENT CHARACTER}ff")

    # Were a name ever to get through, the policy would still stop it.
    attack = "const s = document.createElement('style'); s.textContent = 'h1 {display: none}';"
    script(f"{attack} document.head.append(s)")
    assert find("h1").is_displayed()
    assert any("Content Security Policy" in entry["message"] for entry in driver().get_log("browser"))
