"""Reads a tutorial as its reader does: the files to save, the commands to run, and what the page says they give."""

import re
import shlex
from dataclasses import dataclass, field

from tests.support import ROOT

TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))


@dataclass
class File:
    name: str
    text: str


@dataclass
class Command:
    words: list[str]
    shown: list[str] = field(default_factory=list)
    """The lines of its output that the page shows."""

    def not_printed(self, output):
        """Numbers depend on the machine, so only the words of a line must be the same."""
        printed = [_words_of(line) for line in output.splitlines()]
        return [line for line in self.shown if _words_of(line) not in printed]


def _words_of(line):
    return re.sub(r"[-+]?\d[\d.,/]*", " ", line).split()


def steps(page):
    """A Python or YAML block is a file, named in its first line. A text block is output of the command before it."""
    found = []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "bash":
            found += [Command(shlex.split(line, comments=True)) for line in text.replace("\\\n", " ").splitlines()]
        elif language == "text":
            found[-1].shown = [line for line in text.splitlines() if line not in ("", "...")]
        else:
            name = re.match(r"# (\w+\.(py|yaml))\n", text)
            assert name, f"{page.name} has a block that does not start with its file's name:\n{text}"
            found.append(File(name[1], text))
    return found


def broken_promises(page, *results):
    """A page promises each result in bold, as in **at least 0.6**. Give what was measured for each, in their order."""
    promises = re.findall(r"\*\*at\s(least|most)\s([\d.]+)\*\*", page.read_text())
    return [
        f"{result} is not at {side} {bound}"
        for (side, bound), result in zip(promises, results, strict=True)
        if not (result >= float(bound) if side == "least" else result <= float(bound))
    ]
