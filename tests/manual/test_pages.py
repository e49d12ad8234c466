import re

import pytest

import ragen
from scripts import api_docs, config_docs
from tests.manual.commands import PAGES
from tests.support import ROOT


def test_the_configuration_page_is_current():
    assert config_docs.PAGE.read_text() == config_docs.render(), "run python scripts/config_docs.py"


def test_a_default_with_a_line_break_stays_in_its_row():
    rows = [line for line in config_docs.render().splitlines() if line.startswith("|")]
    assert any('`"Reward: {reward}\\n"`' in row for row in rows)
    assert [row for row in rows if not row.endswith("|")] == []


def test_the_api_page_is_current_and_has_every_function_of_the_package():
    page = api_docs.PAGE.read_text()
    assert page == api_docs.render(), "run python scripts/api_docs.py"
    assert [name for name in ragen.__all__ if f"\nragen.{name}(" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.is_file()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_topic():
    readme, *pages = PAGES
    topics = [page.relative_to(ROOT) for page in pages if page.parent.name != "environments"]
    assert [path for path in topics if f"]({path}) |" not in readme.read_text()] == []
