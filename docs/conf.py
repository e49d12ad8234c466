"""Settings of the manual's site, which `bash scripts/build_docs.sh` builds with Sphinx.

The pages are plain Markdown, so that a git host shows them too. The README is the home page, and the lists of pages
under its heading "Documentation" become the sidebar.
"""

import re

from sphinx.application import Sphinx

project = "RAGEN"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**.md"]
exclude_patterns = [".*", "build", "results"]  # folders that are too large to look through
myst_heading_anchors = 4  # the same anchors as on a git host
smartquotes = False
suppress_warnings = ["misc.highlighting_failure"]  # an example may leave parts out with "..."

html_theme = "furo"
html_title = "RAGEN"
html_extra_path = ["index.html"]
html_show_copyright = False
html_copy_source = False


def add_sidebar(app: Sphinx, name: str, source: list[str]) -> None:
    """Give Sphinx the tree of pages, which the Markdown has only as tables of links."""
    if name == root_doc:
        documentation = source[0].partition("\n## Documentation\n")[2].partition("\n## ")[0]
        for group in documentation.split("\n### ")[1:]:
            source[0] += _toctree(re.findall(r"^\| \[.*?\]\((.*?)\.md\)", group, re.MULTILINE), group.splitlines()[0])
    elif name == "docs/environments":
        source[0] += _toctree(["environments/*"])


def _toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", ":glob:", *([f":caption: {caption}"] if caption else [])]
    return "\n".join(["", "```{toctree}", *options, *pages, "```", ""])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
