"""Orders, positions and their adjudication. This is the only module that uses the `diplomacy` package.

Units and orders are in the standard notation, such as `F STP/SC` and `A PAR S A MAR - BUR`.

The package's `Game` takes about a second to copy once it has a history. So a `DiplomacyBoard` is an immutable record,
which forks can share, and each phase is adjudicated by a new `Game` that is set to the position.
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ragen.env.extras import import_extra

HOLD, MOVE, SUPPORT, CONVOY, RETREAT, BUILD, DISBAND, WAIVE = "H", "-", "S", "C", "R", "B", "D", "WAIVE"


def province(unit: str) -> str:
    """
    >>> province("F STP/SC")
    'STP'
    """
    return unit[2:5]


class Order(NamedTuple):
    """
    >>> Order.parse("F MAO S F POR - SPA/NC")
    Order(unit='F MAO', kind='S', helped='F POR', destination='SPA', by_convoy=False)
    """

    unit: str
    kind: str
    helped: str | None = None
    """The unit that is supported or convoyed."""
    destination: str | None = None
    """The province that this unit, or the helped one, is to enter."""
    by_convoy: bool = False

    @classmethod
    def parse(cls, legal_order: str) -> "Order":
        if legal_order == WAIVE:
            return cls("", WAIVE)
        unit_type, location, kind, *rest = legal_order.split()
        unit = f"{unit_type} {location}"
        if kind in (SUPPORT, CONVOY):
            return cls(unit, kind, " ".join(rest[:2]), rest[3][:3] if rest[2:] else None)
        return cls(unit, kind, None, rest[0][:3] if rest else None, "VIA" in rest)


engine = import_extra("diplomacy", "diplomacy")

POWERS = ("AUSTRIA", "ENGLAND", "FRANCE", "GERMANY", "ITALY", "RUSSIA", "TURKEY")
MOVEMENT, RETREATS, ADJUSTMENTS = "M", "R", "A"
CENTRES_TO_WIN = 18
COMPLETED = "COMPLETED"
"""The name of the phase that follows a solo win."""

_MAP = engine.Map("standard")
CENTRES: tuple[str, ...] = tuple(sorted(_MAP.scs))
HOMES: Mapping[str, tuple[str, ...]] = {power: tuple(sorted(_MAP.homes[power])) for power in POWERS}
UNITS: tuple[str, ...] = tuple(
    sorted(unit for kind in "AF" for place in _MAP.locs if _MAP.is_valid_unit(unit := f"{kind} {place.upper()}"))
)
"""Every army and fleet that the map has room for."""
PLACE_NAMES: Mapping[str, str] = {place: name for name, place in _MAP.loc_name.items()}
PLACE_ALIASES: Mapping[str, str] = _MAP.aliases | {place: place for place in PLACE_NAMES}
"""The usual abbreviation for each of a place's, such as MAO for MID."""
MAP_FILE: str = _MAP.svg_path

Json = dict[str, Any]


@functools.cache
def steps(unit: str) -> tuple[str, ...]:
    """What `unit` can become by one move with no convoy: `F MAO` can become `F SPA/NC`, among others."""
    return tuple(other for other in UNITS if other[0] == unit[0] and _MAP.abuts(unit[0], unit[2:], "-", other[2:]))


@functools.cache
def reach(unit: str) -> tuple[str, ...]:
    """The provinces that `unit` can enter with no convoy."""
    return tuple(sorted({province(step) for step in steps(unit)}))


class DiplomacyBoard:
    """A position, and the phases that led to it. Nothing changes it. Its mappings have every power, and are sorted."""

    def __init__(self, game: Any, history: tuple[Json, ...] = ()) -> None:
        self._state = state = _state_of(game)
        self._history = history
        self.phase: str = state["name"]
        """Such as S1901M, F1901R or W1901A."""
        self.units = {power: tuple(unit for unit in state["units"][power] if unit[0] != "*") for power in POWERS}
        self.dislodged = {power: tuple(state["retreats"][power]) for power in POWERS}
        """The units that must retreat now. They are not among `units`."""
        self.centres = {power: tuple(state["centers"][power]) for power in POWERS}
        self.territory = {power: tuple(state["influence"][power]) for power in POWERS}
        """The provinces that each power was the last to enter."""
        self.builds: dict[str, int] = {power: state["builds"][power]["count"] for power in POWERS}
        """The builds that a power has centres and room for now. Disbands count as negative."""
        self.legal_orders = _legal_orders(game)
        """By power, then by the province of the unit or the build. WAIVE is not listed."""

    @classmethod
    def opening(cls) -> Self:
        return cls(engine.Game())

    @classmethod
    def from_state(cls, state: Json) -> Self:
        """The position in a `state` of a saved game."""
        return cls(_game_at(state))

    @property
    def kind(self) -> str:
        """MOVEMENT, RETREATS or ADJUSTMENTS. It is empty once the game is completed."""
        return "" if self.phase == COMPLETED else self.phase[-1]

    @property
    def year(self) -> int:
        return int((self._history[-1]["name"] if self.phase == COMPLETED else self.phase)[1:5])

    @property
    def winner(self) -> str | None:
        return next((power for power in POWERS if len(self.centres[power]) >= CENTRES_TO_WIN), None)

    def is_alive(self, power: str) -> bool:
        return bool(self.centres[power] or self.units[power] or self.dislodged[power])

    def orders_due(self, power: str) -> int:
        return abs(self.builds[power]) if self.kind == ADJUSTMENTS else len(self.legal_orders[power])

    def powers_to_order(self) -> list[str]:
        return [power for power in POWERS if self.orders_due(power)]

    def last_orders(self, power: str) -> dict[str, tuple[str, ...]]:
        """The orders of `power` in the phase before, each with what befell it, such as "bounce" or "dislodged"."""
        return _results(self._history[-1:], power)

    def recent_orders(self, power: str) -> dict[str, tuple[str, ...]]:
        """As `last_orders`, but of the last movement phase and every phase since."""
        moves = (at for at, record in enumerate(self._history) if record["name"][-1] == MOVEMENT)
        return _results(self._history[max(moves, default=0) :], power)

    def last_dislodged(self, power: str) -> list[str]:
        """The units of `power` that the phase before dislodged, with those that had nowhere to go and are gone."""
        if not self._history:
            return []
        record = self._history[-1]
        return [unit for unit in record["state"]["units"][power] if "dislodged" in record["results"].get(unit, ())]

    def play(self, orders: Mapping[str, Sequence[str]]) -> Self:
        """The next position in which anyone has a choice. `orders` are legal, but may be too few.

        Without an order, a unit holds, a dislodged one disbands, a build is waived, and the units farthest from home
        are the ones disbanded.
        """
        game = _game_at(self._state)
        for power in POWERS:
            game.set_orders(power, [order for order in orders.get(power, ()) if order != WAIVE])
        if game.error:
            raise ValueError(f"The engine refuses orders in {self.phase}: {'; '.join(map(str, game.error))}")
        played = game.process()
        results = {unit: [str(note) for note in notes if str(note)] for unit, notes in played.results.items()}
        return type(self)(game, (*self._history, self._record(_sorted(played.orders), _sorted(results))))

    def saved_game(self, game_id: str, press: bool = False) -> Json:
        """Every phase so far in the engine's standard format. With `press`, its rules allow messages to be added."""
        rules = ["POWER_CHOICE"] if press else ["NO_PRESS", "POWER_CHOICE"]
        phases = [copy.deepcopy(phase) for phase in (*self._history, self._record(dict.fromkeys(POWERS), {}))]
        for phase in phases:
            phase["state"] |= {"game_id": game_id, "map": _MAP.name, "rules": list(rules)}
        return {"id": game_id, "map": _MAP.name, "rules": rules, "phases": phases}

    def _record(self, orders: Json, results: Json) -> Json:
        return {"name": self.phase, "state": self._state, "orders": orders, "results": results, "messages": []}


def _results(records: Sequence[Json], power: str) -> dict[str, tuple[str, ...]]:
    return {
        order: tuple(record["results"].get(Order.parse(order).unit, ()))
        for record in records
        for order in record["orders"][power]
    }


def _game_at(state: Json) -> Any:
    game = engine.Game()
    game.set_state(copy.deepcopy(state))
    # A state leaves this out, and without it a unit that fails to retreat is not reported as disbanded.
    game.dislodged = {unit: None for power in game.powers.values() for unit in power.retreats}
    return game


def _state_of(game: Any) -> Json:
    state = game.get_state() | {"timestamp": 0}
    # After a retreat to a coast, the engine credits the coast, and leaves the province to its last holder.
    coasts = {place[:3]: power for power, places in state["influence"].items() for place in places if "/" in place}
    for power, places in state["influence"].items():
        state["influence"][power] = list({place[:3] for place in places if coasts.get(place[:3], power) == power})
    return _sorted(state)


def _legal_orders(game: Any) -> dict[str, dict[str, tuple[str, ...]]]:
    possible = game.get_all_possible_orders()
    return {
        power: {
            place: tuple(sorted(filter(_is_listed, possible[place])))
            for place in ([] if game.is_game_done else game.get_orderable_locations(power))
        }
        for power in POWERS
    }


def _is_listed(order: str) -> bool:
    """The engine lists support for a move to a coast twice, with and without the coast. The latter covers both."""
    words = order.split()
    return order != WAIVE and not (words[2] == SUPPORT and len(words) == 7 and "/" in words[6])


def _sorted(value: Any) -> Any:
    """A copy of JSON values with every list and every mapping in order."""
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return sorted(value) if isinstance(value, list) else value
