"""A game as an ordinary environment: one seat is the caller's, and bots take the others."""

import copy
import random
from collections.abc import Sequence
from typing import Any, Self

from ragen.env.base import BaseLanguageBasedEnv, StepResult
from ragen.env.multi_agent import bots_of, is_game
from ragen.seeds import derive_seed, given_or_random


class Solo(BaseLanguageBasedEnv):
    """For playing and checking by hand. The seed decides the caller's seat, and which of `bots` sits where."""

    def __init__(self, game: Any, bots: Sequence[str] = ("random",)) -> None:
        super().__init__(getattr(game, "config", None))
        self.game, self._bots = game, [bots_of(game)[name] for name in bots]

    def reset(self, seed: int | None = None) -> str:
        seed = given_or_random(seed)
        self.game.reset(seed=seed)
        self.seat, self._rng = self.game.seats[seed % len(self.game.seats)], random.Random(derive_seed("solo", seed))
        self._bot_of = {seat: self._rng.choice(self._bots) for seat in self.game.seats}
        self._done = False
        self._play_on(None)
        return self.render()

    def step(self, action: Any) -> StepResult:
        reward, info = (0.0, {"action_is_valid": False}) if self._done else self._play_on(str(action))
        return self.render(), reward, self._done, {"success": False} | info

    def render(self) -> str:
        return str(self.game.render(self.seat))

    def legend(self) -> str:
        legend = self.game.legend(self.seat) if hasattr(self.game, "legend") else ""
        has_form = hasattr(self.game, "reply_form") and not self._done
        return f"{legend}\nA reply: {self.game.reply_form(self.seat).example}" if has_form else legend

    def legal_actions(self) -> list[str]:
        return list(self.game.legal_actions(self.seat)) if hasattr(self.game, "legal_actions") else []

    def sample_action(self, rng: random.Random) -> str:
        return bots_of(self.game)["random"](self.game, self.seat, rng)

    def fork(self) -> Self:
        forked = copy.copy(self)
        forked.game = self.game.fork() if hasattr(self.game, "fork") else copy.deepcopy(self.game)
        forked._rng = copy.copy(self._rng)
        return forked

    def close(self) -> None:
        if hasattr(self.game, "close"):
            self.game.close()

    def _play_on(self, action: str | None) -> tuple[float, dict[str, Any]]:
        """Play `action`, and then the bots' moves until the caller is due again."""
        total, told = 0.0, dict[str, Any]()
        while not self._done and (active := self.game.active_seats()):
            if action is None and self.seat in active:
                break
            moves = {s: action if s == self.seat else self._bot_of[s](self.game, s, self._rng) for s in active}
            reward, self._done, info = self.game.step(moves).get(self.seat, (0.0, False, {}))
            total, told, action = total + reward, told | info, None
        self._done = self._done or not self.game.active_seats()
        return total, told


def alone(env: Any, players: Sequence[str] = ()) -> Any:
    """`env` if it has one seat. A game is played against the bots among `players`, or else against `random`."""
    if not is_game(env):
        return env
    bots = [name for player in players if (name := player.removeprefix("bot:")) in bots_of(env)]
    return Solo(env, bots or ["random"])
