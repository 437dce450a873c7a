"""The ways to the pages: through a proxy, with a password, on a phone, and without scripts."""

import http.client
import http.server
import json
import re
import threading

from browser import driver, emulate, find, follow, script, text, texts, visit
from loads import EVERYTHING, FAST_SAMPLER, PROFILED, Node, reach_wait
from support import directory, run, wait_for

PREFIX = "/api/v1/nodes/node-1:9465/proxy"
BCRYPT_OF_SECRET = "$2b$04$hmVFN6Wv0/rhWcVkPD/E.eegAPTqWEtq5gdGSaQsRduiM5zWY0fQy"


def busy_node(cleanup, *flags):
    node = Node(cleanup)
    cgroup = node.cgroup("app")
    node.cgroup("other")
    node.serve(*flags, config=FAST_SAMPLER)
    reach_wait(node.spawn(cgroup, PROFILED, "first=200", "wait"))
    return node


def use_every_request(cleanup, url):
    visit(cleanup, url)
    find("[name=q]").send_keys("app")
    wait_for(lambda: texts("#workloads tbody th a") == ["/app"])
    assert find("header").value_of_css_property("display") == "flex"
    follow("/app")
    wait_for(lambda: "profiled_first" in texts(".graph button"))


def start_proxy(cleanup, target):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                self.send_error(404)
                return
            upstream = http.client.HTTPConnection(target)
            upstream.request("GET", self.path.removeprefix(PREFIX))
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
            upstream.close()

    server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy))
    threading.Thread(target=server.serve_forever).start()
    cleanup.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}{PREFIX}/"


def test_they_work_behind_a_path_prefix(cleanup):
    url = start_proxy(cleanup, busy_node(cleanup).address)
    use_every_request(cleanup, url)
    for page in (driver().current_url, url):
        driver().get(page)
        links = script("return [...document.links].map(link => link.href)")
        assert len(links) > 4 and all(link.startswith(url) for link in links), links


def test_they_work_under_tls_a_password_and_a_policy_of_the_web_config(cleanup):
    home = directory(cleanup)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-keyout", home / "key"]
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=test", *key, "-out", home / "cert")
    web = {
        "tls_server_config": {"cert_file": "cert", "key_file": "key"},
        "basic_auth_users": {"oncall": BCRYPT_OF_SECRET},
        "http_server_config": {
            "headers": {"Content-Security-Policy": "default-src 'self'", "X-Content-Type-Options": "nosniff"}
        },
    }
    (home / "web.yml").write_text(json.dumps(web))
    node = busy_node(cleanup, f"--web.config.file={home}/web.yml")
    use_every_request(cleanup, f"https://oncall:secret@{node.address}/")


def luminance(colour):
    """As WCAG defines it."""
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    red, green, blue = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def assert_legible(scheme):
    pairs = script("""
        const back = (e) => {
          const colour = getComputedStyle(e).backgroundColor;
          return colour === 'rgba(0, 0, 0, 0)' ? back(e.parentElement) : colour;
        };
        const legible = 'h1, p, a, small, th, td, .graph button:not(.narrow)';
        return [...document.querySelectorAll(legible)].map((e) => [getComputedStyle(e).color, back(e)]);
    """)
    assert (luminance(pairs[0][1]) > 0.5) == (scheme == "light")
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (scheme, pair)


def test_they_fit_a_phone_and_are_legible_in_light_and_dark(cleanup):
    node = Node(cleanup)
    name = f"shop/{'long' * 15}/app"
    cgroup = node.container(name)
    node.serve(*EVERYTHING)
    reach_wait(node.spawn(cgroup, PROFILED, "first=500", "wait"))
    visit(cleanup, node.url)
    for is_overview in (True, False):
        if not is_overview:
            follow(name)
            wait_for(lambda: "profiled_first" in texts(".graph button"))
        for width, scheme in ((360, "dark"), (1000, "light"), (1280, "dark")):
            emulate(width, scheme)
            too_wide = "(e) => e.getBoundingClientRect().right > arguments[0]"
            elements = f"[...document.querySelectorAll('body *')].filter({too_wide})"
            sticking_out = script(f"return {elements}.map((e) => e.outerHTML.slice(0, 80))", width)
            assert not sticking_out, sticking_out
            assert script("return document.documentElement.scrollWidth") <= width
            assert_legible(scheme)


def test_all_but_the_flame_graph_works_without_scripts(cleanup):
    node = busy_node(cleanup)
    driver().execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    cleanup.callback(driver().execute_cdp_cmd, "Emulation.setScriptExecutionDisabled", {"value": False})
    visit(cleanup, node.url)
    find("[name=q]").send_keys("app\n")
    wait_for(lambda: texts("#workloads tbody th a") == ["/app"])
    follow("/app")
    assert texts("#functions th")[0] == "profiled_first"
    assert text(".status") == "Drawing it takes JavaScript."
