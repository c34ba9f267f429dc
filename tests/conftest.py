"""A service and a browser. They import their packages on use, since tests/rewrites needs none."""

import gc
import os
import signal

import pytest

from support.programs import require

# Before any test module imports ONNX Runtime, whichever is collected first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A worker holds every test's models and the compiler's caches, which are slow to scan so often.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """It has a key, so every request of the client under test is shown to carry one."""
    from support.servers import KEY, Server

    with Server(tmp_path_factory.mktemp("service"), api_keys=KEY) as server:
        server.http.headers["X-API-Key"] = KEY
        yield server


@pytest.fixture(scope="module")
def browser():
    """One for each module: while Playwright is open, its thread can run no other event loop."""
    from playwright.sync_api import expect, sync_playwright

    from support.servers import PATIENCE_SECONDS

    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    program = require("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--no-proxy-server"]
        )


@pytest.fixture
def credentials():
    """What the browser answers when a server asks for a password."""
    return None


@pytest.fixture
def page(browser, credentials):
    """A tab that fails its test if a script throws, or if it asks another host for anything."""
    from support.servers import PATIENCE_SECONDS

    faults = []

    def check_host(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    with browser.new_context(
        viewport={"width": 1400, "height": 900}, http_credentials=credentials
    ) as context:
        context.set_default_timeout(1000 * PATIENCE_SECONDS)
        tab = context.new_page()
        tab.on("request", check_host)
        tab.on("pageerror", faults.append)
        tab.on("console", lambda x: "Content Security" in x.text and faults.append(x.text))
        yield tab
    assert not faults
