"""Reads a board back from its observation, so that what is drawn is what the agent saw."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ragen.env.sokoban.board import Tile
from ragen.env.sokoban.env import DEFAULT_SYMBOLS, PLACE_LABELS

Rows = list[list[str]]
"""What each cell shows, such as "wall", "player goal" or "given 7"."""

_TILES = {tile: tile.name.lower().replace("_on_", " ") for tile in Tile}
_LAKE_SYMBOLS = {"_": "ice", "O": "hole", "G": "goal", "P": "player", "X": "player hole", "√": "player goal"}
_LAKE_LABELS = {"Holes": "O", "Goal": "G", "Player": "P", "Player in hole": "X", "Player on goal": "√"}
_SUDOKU_MARKS = {"[": "given", "*": "clash"}
MAX_SIDE = 64


def board_of(
    env_type: str, env_config: Mapping[str, Any] | None, observation: str, seat: str | None = None
) -> dict[str, Any] | None:
    """None for another kind of environment, and for an observation that shows no board."""
    readers: dict[str, tuple[str, Callable[[], Rows]]] = {
        "sokoban": ("sokoban", lambda: _sokoban(observation, (env_config or {}).get("grid_lookup") or {})),
        "frozen_lake": ("lake", lambda: _lake(observation)),
        "sudoku": ("sudoku", lambda: _sudoku(observation)),
        "tic_tac_toe": ("tic-tac-toe", lambda: _tic_tac_toe(observation, seat)),
        "tic_tac_toe_duel": ("tic-tac-toe", lambda: _tic_tac_toe(observation, seat)),
    }
    try:
        kind, read = readers[env_type]
        rows = read()
    except (LookupError, ValueError, TypeError, AttributeError):
        return None
    is_whole = len({len(row) for row in rows}) == 1 and 1 < len(rows) <= MAX_SIDE >= len(rows[0]) > 1
    return {"kind": kind, "rows": rows} if is_whole else None


def phase_of(observation: str) -> str | None:
    """The Diplomacy phase that an observation is of, such as F1901R."""
    if named := re.match(r'\{"meta": \{[^}]*?"phase": "(\w+)"', observation):
        return named[1]
    if told := re.match(r"You are \w+, (spring|autumn|winter) (\d+)", observation):
        kind = "A" if told[1] == "winter" else "R" if "\nRetreat or disband" in observation else "M"
        return f"{'F' if told[1] == 'autumn' else told[1][0].upper()}{told[2]}{kind}"
    return None


def _sokoban(text: str, own_symbols: Mapping[Any, str]) -> Rows:
    lookup = DEFAULT_SYMBOLS | {int(tile): symbol for tile, symbol in own_symbols.items()}
    symbols = {symbol: _TILES[Tile(tile)] for tile, symbol in lookup.items()}
    return _grid(text, symbols, {label: _TILES[tile] for tile, label in PLACE_LABELS.items()}, "floor")


def _lake(text: str) -> Rows:
    return _grid(text, _LAKE_SYMBOLS, {label: _LAKE_SYMBOLS[symbol] for label, symbol in _LAKE_LABELS.items()}, "ice")


def _grid(text: str, symbols: Mapping[str, str], labels: Mapping[str, str], empty: str) -> Rows:
    """Undoes `ragen.env.grid.render_board`."""
    if size := re.match(r"Board: (\d\d?) rows, (\d\d?) columns", text):
        rows = [[empty] * int(size[2]) for _ in range(int(size[1]))]
        places = dict(line.split(": ", 1) for line in text.splitlines())
        for label, cell in labels.items():
            for row, column in re.findall(r"\((\d+), (\d+)\)", places.get(label, "")):
                rows[int(row)][int(column)] = cell
        return rows
    symbol = "|".join([*map(re.escape, sorted(symbols, key=len, reverse=True)), "."])
    return [[symbols[cell] for cell in re.findall(symbol, row)] for row in text.split("Grid:\n")[-1].splitlines()]


def _sudoku(text: str) -> Rows:
    if table := re.findall(r"^ ?\d+ (.*\|.*)$", text, re.MULTILINE):
        rows = [re.findall(r"([\[*]?) ?(\d+|\.)[\]*]?", line) for line in table]
    else:
        rows = [[("", cell) for cell in line.split()] for line in re.findall(r"^[\d. ]+$", text, re.MULTILINE)]
    return [["empty" if n == "." else f"{_SUDOKU_MARKS.get(mark, 'own')} {n}" for mark, n in row] for row in rows]


def _tic_tac_toe(text: str, seat: str | None) -> Rows:
    rows = [row.split() for row in re.findall(r"^[ABC]((?: [XO.]){3})$", text, re.MULTILINE)]
    if not rows and re.fullmatch(r"([a-iA-I.]{3}\n?){3}", text):
        # Letters show whose marks they are. Without a seat, the viewer is taken to be the one to move.
        own = seat or ("X" if text.count(".") % 2 else "O")
        other = "O" if own == "X" else "X"
        rows = [["." if cell == "." else own if cell.isupper() else other for cell in row] for row in text.split()]
    return [["empty" if cell == "." else cell for cell in row] for row in rows]
