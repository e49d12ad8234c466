"""The names of runs, tags and metrics are the user's. These keep them plain text, wherever a comparison puts them."""

import re

from ragen.settings.sweeps import cut_to_bytes

MAX_NAME_BYTES = 200
"""File systems take 255, and a file that is being written has a longer name than its own."""

# In some languages a spreadsheet splits a line at semicolons, and also takes these signs in their wide forms.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def printable(text: str) -> str:
    r"""With escapes for what a terminal would obey or hide, such as a line break or a colour code.

    >>> print(printable("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula.

    >>> spreadsheet_text("=1+1"), spreadsheet_text("lr=-1")
    ("'=1+1", 'lr=-1')
    """
    return _FORMULA.sub(r"\1'", printable(text))


def file_stem(text: str) -> str:
    """Short enough for any file system, and with nothing in it that a path or a shell gives a meaning to."""
    return cut_to_bytes(re.sub(r"[^\w-]+", "_", text), MAX_NAME_BYTES)
