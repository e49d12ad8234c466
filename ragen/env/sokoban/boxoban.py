"""Reads level files in the standard notation, as Boxoban's are written.

    ; 0
    #####
    #@$.#
    #####

Levels stay text until one is played, which keeps a collection of a million small.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, NoReturn

from ragen.env.data import Dataset, TaskPool, once_per_process
from ragen.env.data.files import read_text
from ragen.env.sokoban.board import NOTATION
from ragen.errors import DataError

# Mail and web pages mangle spaces, so collections often write floor in other ways.
_PLAIN_FLOOR = str.maketrans("-_\N{NO-BREAK SPACE}", "   ")
_PIECES = ".$*@+"
_SYMBOL_HELP = "Use # wall, space floor, . target, $ box, @ player, * box on target, + player on target, ; comment."
_NOTE = re.compile(r"\s*+(?:;|```|(?=[^#]*+$).*?[^\W_]|(?:#\s*+)?[^\W\d_]{3}.*[^#]$)")
"""A comment, or a line such as "Level 1" or "Author: ...", which collections put between their levels."""
MAX_SIDE = 256
_TOO_LARGE = f"this level has more than {MAX_SIDE} rows or columns, which is the limit. Part levels with blank lines."


class _Line(NamedTuple):
    number: int
    text: str


def load_levels(data_path: str | Path) -> tuple[str, ...]:
    """The levels of a file, or of a folder's .txt files by name, for `SokobanBoard.from_text`. A path is read once."""
    return _load(_dataset(data_path))


def level_pool(data_path: str | Path | None, val_data_path: str | Path | None) -> TaskPool[str] | None:
    """The levels of either path or of both. None where there is neither."""
    first = data_path or val_data_path
    return _pool(_dataset(first, _dataset(val_data_path) if val_data_path else None)) if first else None


def _dataset(path: str | Path, validation: Dataset | None = None) -> Dataset:
    return Dataset(str(Path(path).expanduser().resolve()), validation=validation)


@once_per_process
def _pool(dataset: Dataset) -> TaskPool[str]:
    return TaskPool(_load(dataset), str, str(dataset))


@once_per_process
def _load(dataset: Dataset) -> tuple[str, ...]:
    path = Path(dataset.location)
    files = [path]
    if path.is_dir():
        # By name, as paths sort differently on Windows. A hidden "._x.txt" is macOS's metadata.
        names = sorted(file.name for file in path.iterdir() if file.suffix.lower() == ".txt" and file.is_file())
        files = [path / name for name in names if not name.startswith(".")]
    levels = tuple(_checked_level(file, lines) for file in files for lines in _split_levels(file))
    if not levels:
        raise DataError(f"{path} has no levels. Set data_path to a file of levels, or to a folder of such .txt files.")
    return levels


def _lines(file: Path) -> Iterator[_Line | None]:
    """None stands for a note. A level past the limit is refused here, before its rows are collected."""
    height = 0
    for number, found in enumerate(re.finditer(r"^.*", read_text(file), re.MULTILINE), start=1):
        text = found[0].rstrip()
        is_note = _NOTE.match(text[:MAX_SIDE]) is not None
        height = height + 1 if text and not is_note else 0
        if height > MAX_SIDE or (height and len(text) > MAX_SIDE):
            raise DataError(f"{file}, line {number}: {_TOO_LARGE}")
        yield None if is_note else _Line(number, text)


def _split_levels(file: Path) -> Iterator[list[_Line]]:
    """The rows of each level. Comments part levels, and so do blank lines, unless they lie within a single level."""
    for _, group in groupby(_lines(file), key=lambda line: line is None):
        section = [line for line in group if line is not None]
        rows = [line for line in section if line.text]
        runs = [list(run) for filled, run in groupby(section, key=lambda line: bool(line.text)) if filled]
        if _count("@+", rows) > 1 or sum(map(_looks_whole, runs)) > 1:
            yield from runs
        elif rows:
            yield rows


def _looks_whole(lines: list[_Line]) -> bool:
    """Whether the rows have pieces between a top wall and a bottom wall."""
    return _count(_PIECES, lines) > 0 and all(set(line.text.strip()) == {"#"} for line in (lines[0], lines[-1]))


def _checked_level(file: Path, lines: list[_Line]) -> str:
    """The level as a rectangle in which all that lies outside its walls is wall too."""

    def refuse(row: int, cause: str) -> NoReturn:
        raise DataError(f"{file}, line {lines[row].number}: {cause}")

    if len(lines) > MAX_SIDE:
        refuse(0, _TOO_LARGE)
    rows = [line.text.translate(_PLAIN_FLOOR) for line in lines]
    for number, row in enumerate(rows):
        if unknown := row.lstrip(NOTATION):
            refuse(number, f"{unknown[0]!r} is not a Sokoban symbol. {_SYMBOL_HELP}")
    players, boxes, targets = _count("@+", lines), _count("$*", lines), _count(".*+", lines)
    if players != 1:
        refuse(0, f"the level that starts here has {players} players. Give it exactly one @ or +.")
    if boxes != targets:
        refuse(0, f"the level that starts here has {boxes} boxes and {targets} targets. Make the numbers equal.")
    if not _count("$", lines):
        refuse(0, "the level that starts here has no box to move. Give it a $ and a target.")

    indent = min(len(row) - len(row.lstrip()) for row in rows)
    width = max(map(len, rows))
    rows = [row.ljust(width)[indent:] for row in rows]
    for r, c in sorted(_outside(rows)):
        if rows[r][c] != " ":
            refuse(r, f"the {rows[r][c]!r} in column {indent + c + 1} is not enclosed. Close the wall around it.")
        rows[r] = f"{rows[r][:c]}#{rows[r][c + 1 :]}"
    return "\n".join(rows)


def _count(symbols: str, lines: list[_Line]) -> int:
    return sum(map("".join(line.text for line in lines).count, symbols))


def _outside(rows: list[str]) -> set[tuple[int, int]]:
    """The (row, column) cells that no wall separates from the edge."""
    height, width = len(rows), len(rows[0])
    pending = [(r, c) for r in (0, height - 1) for c in range(width)]
    pending += [(r, c) for r in range(height) for c in (0, width - 1)]
    outside = set()
    while pending:
        r, c = pending.pop()
        if 0 <= r < height and 0 <= c < width and rows[r][c] != "#" and (r, c) not in outside:
            outside.add((r, c))
            pending += [(r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)]
    return outside
