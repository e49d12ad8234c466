"""Each fact stands on one page, so that a change has one place to update. Other pages link to it."""

import re
from collections import defaultdict

from tests.manual.commands import PAGES

FEWEST_WORDS = 8
"""Shorter phrases, such as a table's headings, recur without stating a fact twice."""


def sentences(markdown):
    """Those of the prose and of each cell of a table, as their words in lower case. Code blocks may repeat."""
    text = re.sub(r"^ *```.*?^ *```|(?<=\n\n)(?: {4}[^\n]*\n)+", "", markdown, flags=re.DOTALL | re.MULTILINE)
    text = re.sub(r"\]\([^)]*\)", "", text)
    parts = re.split(r"[.:;?!]\**\s|\||\n\n|\n *- ", text)
    words = (re.findall(r"\w+(?:[.'/-]\w+)*", part.lower()) for part in parts)
    return {" ".join(sentence) for sentence in words if len(sentence) >= FEWEST_WORDS}


def test_a_sentence_is_recognised_however_it_is_wrapped_linked_or_placed():
    prose = "# Title\n\nIt is short. The run keeps only its\nlast [checkpoint](a.md#b) by default.\n"
    table = "| Key | Meaning |\n|---|---|\n| `keep` | the run keeps only its last `checkpoint` by default |\n"
    code = "Run:\n\n```bash\nthe run keeps only its last checkpoint by default\n```\n"
    assert sentences(prose) == sentences(table) == {"the run keeps only its last checkpoint by default"}
    assert sentences(code) == set()


def test_no_sentence_stands_on_two_pages():
    pages_of = defaultdict(list)
    for page in PAGES:
        if page.name != "README.md":  # it may repeat the headline figures
            for sentence in sentences(page.read_text()):
                pages_of[sentence].append(page.name)
    assert {sentence: pages for sentence, pages in pages_of.items() if len(pages) > 1} == {}
