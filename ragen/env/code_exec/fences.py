"""Finds the program in an answer."""

import re
import textwrap

# The quantifiers are possessive, so that a long run of spaces takes linear time.
_BLOCK = re.compile(r"```[ \t]*+(\w*+)[ \t\r]*+\n(.*?)(?:```[ \t\r]*+$|\Z)", re.DOTALL | re.MULTILINE)


def extract_program(answer: str) -> str:
    """The last Markdown block that is marked as Python, or else the first block, or else the whole answer."""
    blocks = _BLOCK.findall(answer)
    marked = [code for language, code in blocks if language.lower().startswith("py")]
    code = marked[-1] if marked else blocks[0][1] if blocks else answer
    return textwrap.dedent(code).strip()
