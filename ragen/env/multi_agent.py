"""The base class of games: environments with several seats, which observe and step per seat.

These optional methods are used when present:

    legal_actions(seat)     the actions allowed now, for constrained decoding and the random bot
    reply_form(seat)        a `Form`, where a move is more than one action. `step` then gets the whole reply
    seed_episode(seed)      called at the start with a seed that differs within a group, for private chance
    episode_metrics(seat)   called when the seat's episode ends: numbers about the whole of it
    saved_game()            the game so far as JSON values, which a run keeps beside its episodes

In a game whose `info` never has `success`, to lead the standings alone is one. Beside that and `action_is_valid`,
three keys have a meaning:

    rewards                 named parts of the reward, which `rewards.weights` can mix
    followed                what came of the seat's last move, as text, for VR-CLI. By default, its next observation
    move                    the action as it was understood, so that best-of-N can tell two wordings of one move
"""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from ragen.errors import ConfigError, suggest

BOT = "bot:"
RESULTS = ("win", "draw", "loss")
"""Leading alone, sharing the lead, or neither."""
Bot = Callable[[Any, str, random.Random], str]
"""From the game, a seat and a generator, that seat's action. It changes nothing in the game."""


class SeatStep(NamedTuple):
    """What one step of a game gives to one seat."""

    reward: float
    """What the seat has earned in this step."""
    done: bool
    """This seat's episode is over, though the game may go on."""
    info: dict[str, Any]
    """As in an environment with one seat: its numbers become metrics."""


def random_bot(game: Any, seat: str, rng: random.Random) -> str:
    if hasattr(game, "reply_form"):
        return str(game.reply_form(seat).sample(rng))
    return str(rng.choice(game.legal_actions(seat)))


class BaseMultiAgentEnv(ABC):
    """A game for several players, each of whom has a named seat.

    The caller asks `active_seats()` who must move, shows each of them `render(seat)`, and passes all their actions to
    one `step`. The game is turn-based where one seat is active, and simultaneous where several are. When none is, the
    game is over and `standings()` ranks the seats.
    """

    seats: tuple[str, ...]
    bots: ClassVar[Mapping[str, Bot]] = {"random": random_bot}
    """What `bot:NAME` can name."""

    def __init__(self, config: Any = None) -> None:
        self.config = config

    @abstractmethod
    def reset(self, seed: int | None = None) -> None:
        """Start the game that `seed` stands for."""

    @abstractmethod
    def active_seats(self) -> list[str]:
        """The seats that must act now. With none, the game is over."""

    @abstractmethod
    def render(self, seat: str) -> str:
        """What `seat` may know. Nothing else from the game reaches its context. Rendering changes nothing."""

    @abstractmethod
    def step(self, actions: Mapping[str, str]) -> Mapping[str, SeatStep]:
        """Play one action for each active seat. It is any text, and empty where the reply held none.

        The result has every seat that acted, and any other that is paid or whose episode ends.
        """

    @abstractmethod
    def standings(self) -> Mapping[str, float]:
        """A score for each seat, by which a league ranks the players. Higher is better, and equal is a draw."""

    def legend(self, seat: str) -> str:
        """How to read an observation, for the prompt."""
        return ""

    def fork(self) -> Self:
        """A copy that plays on without changing this game."""
        return copy.deepcopy(self)

    def close(self) -> None:
        """Release what the game holds."""


def bots_of(game: Any) -> Mapping[str, Bot]:
    """Of a game or its class. Every game has `random`."""
    return {"random": random_bot, **getattr(game, "bots", {})}


def check_names(game: Any, seats: Iterable[str], players: Iterable[str], key: str) -> None:
    """Refuse a seat or a bot that the game lacks. `key` is the setting or the argument that names them."""
    known = getattr(game, "seats", None)
    if not (isinstance(known, tuple | list) and known and all(isinstance(seat, str) for seat in known)):
        raise ConfigError(f'{type(game).__name__} needs the names of its seats, as in: seats = ("first", "second")')
    for seat in seats:
        if seat not in known:
            raise ConfigError(f"{key}.seats names '{seat}', which is no seat of this game. {suggest(seat, known)}")
    for player in players:
        if player.startswith(BOT) and (name := player.removeprefix(BOT)) not in bots_of(game):
            raise ConfigError(f"{key} names {player}, but the game has no such bot. {suggest(name, bots_of(game))}")


def result_of(seat: str, standings: Mapping[str, float]) -> str:
    """One of `RESULTS`."""
    leaders = [name for name, score in standings.items() if score == max(standings.values())]
    return "loss" if seat not in leaders else "win" if len(leaders) == 1 else "draw"


def is_game(env: Any) -> bool:
    """Whether an environment, or its class, has several seats."""
    return hasattr(env, "active_seats")
