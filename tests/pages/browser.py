"""One Chromium for the suite. It can resolve no name, so it reaches only loopback."""

import functools
import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from support import SUITE, wait_for

FLAGS = (
    "--headless",
    "--blink-settings=primaryHoverType=2,availableHoverTypes=2",  # headless, it has no pointer
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@functools.cache
def driver():
    options = webdriver.ChromeOptions()
    for flag in FLAGS + (("--no-sandbox",) if os.geteuid() == 0 else ()):
        options.add_argument(flag)
    options.binary_location = shutil.which("chromium")
    options.accept_insecure_certs = True
    options.ignore_local_proxy_environment_variables()
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    started = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
    SUITE.callback(started.quit)
    return started


def emulate(width=1280, scheme="light"):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
    driver().execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    driver().execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def console():
    """The warnings and errors since the last call."""
    return [entry["message"] for entry in driver().get_log("browser")]


def visit(cleanup, url):
    """The test then fails if a page logs anything, such as a breach of its policy."""

    def leave():
        driver().get("about:blank")
        messages = console()
        assert not messages, messages

    emulate()
    cleanup.callback(leave)
    cleanup.push(lambda failure, *_: failure and print(f"The page says:\n{text('main')[:3000]}"))
    driver().get(url)


def find(selector):
    return driver().find_element("css selector", selector)


def script(body, *arguments):
    return driver().execute_script(body, *arguments)


def texts(selector):
    """In one step, so that a refresh can't come between two elements."""
    return script("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)


def text(selector):
    return "\n".join(texts(selector))


def press(*keys):
    webdriver.ActionChains(driver()).send_keys(*keys).perform()


def focused():
    return driver().switch_to.active_element


def follow(name):
    """Clicks the link with that text, and waits for the page of that name."""
    wait_for(lambda: driver().find_element("link text", name).click() is None)
    wait_for(lambda: text("h1") == name)
