"""The manual builds as a site that can be searched, and that loads nothing from elsewhere."""

import functools
import http.server
import re
import threading

import pytest

from tests.manual.commands import PAGES
from tests.support import ROOT, run_python
from tests.web.conftest import browser  # noqa: F401

pytestmark = pytest.mark.large


def build(source, site):
    """With the options of the script that users run."""
    [options] = re.findall(r"sphinx-build (.*) \. build/site", (ROOT / "scripts/build_docs.sh").read_text())
    return run_python("-m", "sphinx", *options.split(), source, site)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    built = build(ROOT, folder)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.fixture
def address(site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_every_page_is_in_the_sidebar(site):
    listed = re.findall(r'class="toctree-l\d[^>]*><a [^>]*href="(.*?)\.html"', (site / "README.html").read_text())
    assert {ROOT / f"{name}.md" for name in listed} >= set(PAGES[1:])


def test_no_page_or_style_loads_anything_from_another_host(site):
    loads = re.compile(r"""(<link[^>]* href=|\bsrc=|url\(|@import )["']?(https?:)?//""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert len(files) > len(PAGES)
    assert [file.name for file in files if loads.search(file.read_text())] == []


def test_a_search_from_the_home_page_leads_to_the_right_page(address, browser):  # noqa: F811
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    page.get_by_placeholder("Search").fill("corridor")
    page.keyboard.press("Enter")
    page.locator("#search-results").get_by_role("link", name="4. Your own environment").first.click()
    page.wait_for_url(re.compile("4-environment.html"))
    assert "4. Your own environment" in page.locator("h1").inner_text()
    assert [url for url in asked if not url.startswith(address)] == []


def test_broken_links_and_anchors_fail_the_build(tmp_path):
    links = ["docs/gone.md", "CONTRIBUTING.md#no-such-heading", "#not-here", "examples/gone.py"]
    (tmp_path / "README.md").write_text("# Home\n\n" + " ".join(f"[link]({link})" for link in links))
    (tmp_path / "CONTRIBUTING.md").write_text("---\norphan: true\n---\n# Contributing\n")
    built = build(tmp_path, tmp_path / "build")
    assert built.returncode == 1
    assert [link for link in links if link.rpartition("#")[2].removesuffix(".md") not in built.stderr] == []
