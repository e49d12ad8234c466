"""Imports an environment only when it is used.

So nobody waits for, or has to install, the libraries of an environment they do not use. It also keeps
`python -m ragen.env.NAME.env` from finding its own module already imported, which makes runpy warn.
"""

import pkgutil
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any


def export_lazily(package: str, name: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` for `package` that takes the class `name` from the package's `env.py`."""

    def get_attribute(attribute: str) -> Any:
        if attribute != name:
            raise AttributeError(f"module {package!r} has no attribute {attribute!r}")
        return pkgutil.resolve_name(f"{package}.env:{name}")

    return get_attribute


class LazyClasses(MutableMapping[str, type]):
    """Classes by name. Those given as "module:Class" are imported when first looked up."""

    def __init__(self, references: dict[str, str]) -> None:
        self._entries: dict[str, str | type] = dict(references)

    def __getitem__(self, name: str) -> type:
        entry = self._entries[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry

    def __setitem__(self, name: str, value: type) -> None:
        self._entries[name] = value

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries  # the inherited test would import the class

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)
