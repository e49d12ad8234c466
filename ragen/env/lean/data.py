"""Loads theorems from `.lean` files or a table, and keeps those that this Lean can state."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator

from ragen.env.data import Column, Dataset, TaskPool, once_per_process
from ragen.env.data.files import read_text
from ragen.env.lean.checker import Checker
from ragen.env.lean.config import SUFFIXES
from ragen.env.lean.protocol import Request
from ragen.env.lean.theorem import Theorem, read_theorems
from ragen.errors import ConfigError, DataError

logger = logging.getLogger(__name__)

DEFAULT_IMPORTS = ("Mathlib", "Aesop")
"""For a table's row that names none."""
_COLUMNS = (
    Column("formal_statement"),
    Column("natural_language_statement", ("informal_statement", "informal_stmt"), optional=True),
    Column("name", ("id",), optional=True),
    Column("header", optional=True),
)
_GET_MATHLIB = "Build external/lean (docs/environments/lean.md) and set env_config.lean_project, or set server_url."


@once_per_process
def load_theorems(dataset: Dataset, checker: Checker, heartbeats: int) -> TaskPool[Theorem]:
    theorems, has_mathlib = read_dataset(dataset), checker.lean.has("Mathlib")
    kept, dropped = [], []
    for theorem in theorems:
        lacks_mathlib = theorem.needs_mathlib() and not has_mathlib
        usable = theorem.without_mathlib() if lacks_mathlib else theorem
        for module in itertools.filterfalse(checker.lean.has, usable.imports):
            raise DataError(
                f"{dataset}: {theorem.name} imports {module}, which Lean cannot find. "
                "Set env_config.lean_project to a Lake project that has it, and run `lake build` there."
            )
        if lacks_mathlib and not _can_state(usable, checker, heartbeats):
            dropped.append(theorem.name)
        else:
            kept.append(usable)
    if dropped:
        names = ", ".join(dropped[:3]) + (", ..." if len(dropped) > 3 else "")
        news = f"{dataset}: {len(dropped)} of {len(theorems)} theorems need Mathlib, which is not here ({names})."
        if not kept:
            raise DataError(f"{news} {_GET_MATHLIB}")
        logger.warning("%s The other %d are used, in core Lean. %s", news, len(kept), _GET_MATHLIB)
    return TaskPool(kept, Theorem.key, source=str(dataset))


def read_dataset(dataset: Dataset) -> list[Theorem]:
    files = dataset.files(SUFFIXES)
    if not all(file.suffix.lower() == ".lean" for file in files):
        return list(_from_table(dataset))
    if dataset.renamed:
        raise ConfigError(f"env_config.columns applies to a table, but {dataset} is Lean source. Remove it.")
    theorems = (theorem for file in files for theorem in _from_source(read_text(file), str(file)))
    return list(itertools.islice(theorems, dataset.max_rows))


def _can_state(theorem: Theorem, checker: Checker, heartbeats: int) -> bool:
    """Lean would also refuse the real and the complex numbers, but can take many seconds over it."""
    if not {"ℝ", "ℂ"}.isdisjoint(theorem.signature):  # noqa: RUF001
        return False
    return checker.check(Request(theorem, (), heartbeats)).status == "open"


def _from_table(dataset: Dataset) -> Iterator[Theorem]:
    for row in dataset.rows(*_COLUMNS):
        source = f"{row.text('header', required=False)}\n{row.text('formal_statement')}"
        for theorem in _from_source(source, row.where):
            yield dataclasses.replace(
                theorem,
                name=row.text("name", required=False) or theorem.name,
                imports=theorem.imports or DEFAULT_IMPORTS,
                informal=row.text("natural_language_statement", required=False),
            )


def _from_source(source: str, where: str) -> list[Theorem]:
    # Text that was copied from a web page has no-break spaces, which Lean refuses.
    source = "\n".join(line.rstrip(" ") for line in source.replace("\N{NO-BREAK SPACE}", " ").split("\n"))
    if not (theorems := read_theorems(source)):
        raise DataError(f"{where}: there is no theorem. Write one as `theorem name (n : Nat) : n = n := by sorry`.")
    return theorems
