"""The settings that name a user's files, and where a relative one leads."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ragen.settings.dotted import Key, map_leaves
from ragen.settings.secrets import escaped

_PATH_NAME = re.compile(r"(path|file|dir|folder|data|dataset)s?$|^(source|encoder|inherit|opponents|players)$")
_LIKE_A_PATH = re.compile(r"\w/|/\w|\w\.[A-Za-z]\w*$")
_NO_INPUT = re.compile(r"(output|process|serve|system)\.|trainer\.(local_log_dir|\w+_name)$")


def name_of(key: Key) -> str:
    """Its last part. An item of a list has the list's name."""
    return next(name for name in reversed(key) if not name.isdigit())


def path_in(key: Key, value: Any) -> str | None:
    """The part of a setting that may be a path, by its name or its look. It is one only if there is such a file.

    >>> [path_in(("env_config", "words"), value) for value in ("words.txt", "own.py:Env", "easy", ".")]
    ['words.txt', 'own.py', None, None]
    """
    if not isinstance(value, str) or _NO_INPUT.match(".".join(key)) or (key, value) == (("sft", "source"), "solver"):
        return None
    path = re.sub(r"(?<=\.py):[^:]+$", "", value)
    return path if path and (_PATH_NAME.search(name_of(key)) or _LIKE_A_PATH.search(path)) else None


def anchored(stored: Mapping[str, Any], folders: Sequence[str]) -> dict[str, Any]:
    """A stored config, with each relative path joined to the first of `folders` that has it."""
    return map_leaves(stored, lambda key, value: anchored_value(key, value, folders))


def anchored_value(key: Key, value: Any, folders: Sequence[str]) -> Any:
    if (path := path_in(key, value)) is None or path.startswith(("/", "~")):
        return value
    is_pattern = _PATH_NAME.search(name_of(key)) is not None and glob.escape(path) != path
    for folder in folders:
        matches = glob.iglob(path, root_dir=folder or None, recursive=True) if is_pattern else ()  # noqa: PTH207
        if os.path.lexists(os.path.join(folder, path)) or any(matches):  # noqa: PTH118 - it keeps the spelling
            return os.path.join(escaped(folder), value)  # noqa: PTH118
    return value
