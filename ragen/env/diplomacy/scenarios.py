"""Where a game starts and when it ends. It starts from the opening, after random warm-up phases, or from a saved game.

Saved games are in the engine's JSON format. The engine drops what it does not understand and plays on, so every saved
position is checked here first.
"""

import functools
import logging
import random
import reprlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from ragen.env.data.dataset import once_per_process
from ragen.env.data.files import open_text
from ragen.env.data.json_rows import JsonStream
from ragen.env.diplomacy.board import (
    CENTRES,
    CENTRES_TO_WIN,
    COMPLETED,
    POWERS,
    RETREATS,
    UNITS,
    DiplomacyBoard,
    Json,
    province,
    steps,
)
from ragen.env.diplomacy.bots import random_orders
from ragen.env.diplomacy.config import PHASE_NAME, DiplomacyEnvConfig
from ragen.errors import DataError
from ragen.seeds import derive_seed

log = logging.getLogger(__name__)

SUFFIXES = (".json", ".jsonl")
_UNITS = frozenset((*UNITS, *(f"*{unit}" for unit in UNITS)))
_PLACES = frozenset(unit[2:] for unit in UNITS)
_RULES_OF_OTHER_GAMES = ("BUILD_ANY", "HOLD_WIN", "SHARED_VICTORY")


@once_per_process
def load_states(data_path: str, phase: str | None) -> tuple[Json, ...]:
    """One state for `DiplomacyBoard.from_state` from each game that has `phase`. With no phase, each game's last."""
    path = Path(data_path).expanduser()
    states = [_chosen_state(game, phase, where) for where, game in _games(path)]
    found = tuple(state for state in states if state is not None)
    if not states:
        raise DataError(f"{path} has no saved games. Set data_path to a file of them, or a folder of .json files.")
    if not found:
        raise DataError(f"No game in {path} has the phase {phase}. Correct env_config.start_phase, or remove it.")
    if len(found) < len(states):
        log.warning("%d of the %d games in %s have no phase %s.", len(states) - len(found), len(states), path, phase)
    return found


def _games(path: Path) -> Iterator[tuple[str, Any]]:
    files = [path]
    if path.is_dir():
        # By name, as paths sort differently on Windows. A hidden "._x.json" is macOS's metadata.
        names = sorted(file.name for file in path.iterdir() if file.suffix.lower() in SUFFIXES)
        files = [path / name for name in names if not name.startswith(".")]
    for file in files:
        with open_text(file) as text:
            yield from JsonStream(text, file).records()


def _chosen_state(game: Any, wanted: str | None, where: str) -> Json | None:
    phases = _phases(game, where)
    name = wanted or list(phases)[-1]
    if name not in phases:
        return None
    if not PHASE_NAME.fullmatch(name):
        raise DataError(f"{where}: {reprlib.repr(name)} is not a phase. Use a name such as S1901M, from 1901 to 1999.")
    return _checked_state(phases[name], name, f"{where}, phase {name}")


def _phases(game: Any, where: str) -> dict[str, Json]:
    """The state of each phase that can be played, by name."""
    if not (isinstance(game, dict) and isinstance(game.get("phases"), list)):
        raise DataError(f"{where}: this is not a saved game. Write one object with a list of 'phases' for each game.")
    if game.get("map", "standard") != "standard":
        raise DataError(f"{where}: the map is {reprlib.repr(game['map'])}. Use games on the 'standard' map.")
    if rule := next((rule for rule in _RULES_OF_OTHER_GAMES if rule in str(game.get("rules"))), None):
        raise DataError(f"{where}: the rule {rule} is not played here. Remove it from the game's 'rules'.")
    phases = {}
    for number, phase in enumerate(game["phases"], start=1):
        match phase:
            case {"name": str(name), "state": dict(state)}:
                phases[name] = state
            case _:
                raise DataError(f"{where}: phase {number} is incomplete. Give it a 'name' and a 'state'.")
    phases.pop(COMPLETED, None)
    if not phases:
        raise DataError(f"{where}: the game has no phase to play. Remove it.")
    return phases


def _checked_state(state: Json, name: str, where: str) -> Json:
    units = _by_power(state, "units", _UNITS, "a unit such as 'A PAR' or 'F STP/SC'", where)
    centres = _by_power(state, "centers", CENTRES, "a supply centre such as 'PAR'", where)
    every_unit = [unit for power in POWERS for unit in units[power]]
    dislodged = [unit[1:] for unit in every_unit if unit[0] == "*"]
    _refuse_repeats((province(unit) for unit in every_unit if unit[0] != "*"), "holds two units", where)
    _refuse_repeats(map(province, dislodged), "holds two dislodged units", where)
    _refuse_repeats((centre for power in POWERS for centre in centres[power]), "is owned twice", where)
    if dislodged and name[-1] != RETREATS:
        raise DataError(f"{where}: {dislodged[0]} is dislodged, but this is no retreat phase. Remove its '*'.")
    if not (every_unit and 0 < max(map(len, centres.values())) < CENTRES_TO_WIN):
        raise DataError(f"{where}: the game is won or empty. Set env_config.start_phase to an earlier phase.")
    checked = {"name": name, "units": units, "centers": centres, "retreats": _retreats(state, units, where)}
    if "influence" in state:
        checked["influence"] = _by_power(state, "influence", _PLACES, "a province such as 'BUR'", where)
    return checked


def _by_power(state: Json, key: str, known: Collection[str], what: str, where: str) -> dict[str, list[str]]:
    lists = state.get(key)
    if not (isinstance(lists, dict) and set(lists) == set(POWERS) and all(type(v) is list for v in lists.values())):
        raise DataError(f"{where}: the state's '{key}' must have one list for each of {', '.join(POWERS)}.")
    for power, names in lists.items():
        for name in names:
            if not (isinstance(name, str) and name in known):
                raise DataError(f"{where}: {power}'s '{key}' has {reprlib.repr(name)}. Write {what}.")
    return {power: lists[power] for power in POWERS}


def _retreats(state: Json, units: dict[str, list[str]], where: str) -> dict[str, dict[str, list[str]]]:
    """Where each dislodged unit may go. That depends on the moves before, so the position cannot tell."""
    retreats: dict[str, dict[str, list[str]]] = {power: {} for power in POWERS}
    for power in POWERS:
        for unit in (unit[1:] for unit in units[power] if unit[0] == "*"):
            neighbours = [step[2:] for step in steps(unit)]
            try:
                places = state["retreats"][power][unit]
            except (KeyError, TypeError):
                places = None
            if not (isinstance(places, list) and all(place in neighbours for place in places)):
                raise DataError(
                    f"{where}: the state's 'retreats' must list where {power}'s {unit} may go, "
                    f"out of {', '.join(neighbours)}."
                )
            retreats[power][unit] = places
    return retreats


def _refuse_repeats(places: Iterable[str], fault: str, where: str) -> None:
    for place, count in Counter(places).items():
        if count > 1:
            raise DataError(f"{where}: {place} {fault}. Remove one.")


_opening = functools.cache(DiplomacyBoard.opening)


def starting_board(config: DiplomacyEnvConfig, seed: int) -> DiplomacyBoard:
    if config.scenario == "warmup":
        return _warmed_up(seed, config.max_warmup_phases, config.no_warmup_probability)
    if config.scenario == "saved":
        states = load_states(str(config.data_path), config.start_phase)
        # The learner's power goes round with the seed too, and would meet each position from one side only.
        shift = 0 if len(states) % len(POWERS) else seed // len(states)
        board = DiplomacyBoard.from_state(states[(seed + shift) % len(states)])
        # Some games keep the retreat and adjustment phases in which nobody had a choice.
        return board if board.powers_to_order() else board.play({})
    return _opening()


def last_year(config: DiplomacyEnvConfig, seed: int, start: DiplomacyBoard) -> int:
    """The game ends with this year's winter, so that its last moves can still win centres."""
    is_long = random.Random(derive_seed("diplomacy horizon", seed)).random() < config.long_horizon_probability
    autumn_is_past = start.phase[0] + start.kind in ("FR", "WA")
    return start.year + autumn_is_past + (config.long_horizon if is_long else config.horizon) - 1


@functools.lru_cache(maxsize=64)  # the games of a group share their seed
def _warmed_up(seed: int, most_phases: int, skip_probability: float) -> DiplomacyBoard:
    rng = random.Random(derive_seed("diplomacy warm-up", seed))
    board = _opening()
    for _ in range(0 if rng.random() < skip_probability else rng.randint(0, most_phases)):
        following = board.play({power: random_orders(board, power, rng) for power in POWERS})
        if following.winner:
            break
        board = following
    return board
