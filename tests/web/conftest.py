import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlencode

import pytest

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Whatever the browser or a page asks for, only loopback can be reached.
LOOPBACK_ONLY = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextlib.contextmanager
def _serving(folder, *arguments, **variables):
    command = [sys.executable, "-m", "ragen.cli", "ui", str(folder), "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate(timeout=60)


@pytest.fixture(scope="session")
def serving():
    """`with serving(folder, *flags, **variables) as url` runs `ragen ui`. It gives the printed link, with its token."""
    return _serving


@pytest.fixture(scope="session")
def stored_runs(tmp_path_factory):
    """The runs of `make_runs`, trained once. Tests work on copies."""
    from tests.web.stored import make_runs

    make_runs(folder := tmp_path_factory.mktemp("stored"))
    return folder


@pytest.fixture(scope="module")
def url(serving, folder):
    """The viewer's link, for the `folder` of the module that asks."""
    with serving(folder) as address:
        yield address


@pytest.fixture
def visit(page, url):
    """`visit(page_name, **params)` opens a page of the viewer at `url`. It may ask no other server for anything."""
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    yield lambda name, **params: page.goto(f"{url}#/{name}?{urlencode(params, doseq=True)}")
    assert all(address.startswith(url.partition("?")[0]) for address in asked)


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, as Playwright keeps an event loop running in this thread, which other tests would meet."""
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None
    )
    with sync_playwright() as playwright:  # with no program, it takes that of `playwright install chromium`
        chromium = playwright.chromium.launch(executable_path=program, args=[*QUIET, LOOPBACK_ONLY])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks the content security policy or opens a dialog."""
    faults = []
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: faults.append(said.text) if "Content Security Policy" in said.text else None)
        yield page
    assert faults == []
