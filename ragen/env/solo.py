"""A game as an ordinary environment: one seat is the caller's, and bots take the others."""

import copy
import random
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ragen.env.base import BaseLanguageBasedEnv, StepResult
from ragen.env.forms import Form
from ragen.env.multi_agent import BOT, bots_of, check_names, is_game, result_of
from ragen.rollout import LEARNER
from ragen.seeds import derive_seed, given_or_random


class SingleAgentWrapper(BaseLanguageBasedEnv):
    """Lets `ragen play` and `ragen check-env` treat a game as a single-agent environment.

    The caller sits where the learner would. A seat that a model would take in training gets `bot:random`.
    """

    def __init__(self, game: Any, opponents: Sequence[str], seats: Mapping[str, str]) -> None:
        super().__init__(getattr(game, "config", None))
        self.game, self._pinned = game, seats
        self._opponents = [player for player in opponents if player.startswith(BOT)] or [f"{BOT}random"]
        self._own_seats = [seat for seat, player in seats.items() if player == LEARNER]
        self._own_seats = self._own_seats or [seat for seat in game.seats if seat not in seats] or game.seats

    def reset(self, seed: int | None = None) -> str:
        seed = given_or_random(seed)
        self.game.reset(seed=seed)
        self.seat, self._rng = self._own_seats[seed % len(self._own_seats)], random.Random(derive_seed("solo", seed))
        players, bots = {seat: self._rng.choice(self._opponents) for seat in self.game.seats}, bots_of(self.game)
        players |= self._pinned
        self._bot_of = {seat: bots.get(player.removeprefix(BOT), bots["random"]) for seat, player in players.items()}
        self._done = False
        self._play_on(None)
        return self.render()

    def step(self, action: Any) -> StepResult:
        reward, info = (0.0, {"action_is_valid": False}) if self._done else self._play_on(str(action))
        has_won = not self.game.active_seats() and result_of(self.seat, self.game.standings()) == "win"
        return self.render(), reward, self._done, {"success": has_won} | info

    def render(self) -> str:
        return str(self.game.render(self.seat))

    def legend(self) -> str:
        legend = self.game.legend(self.seat) if hasattr(self.game, "legend") else ""
        return f"{legend}\nA reply: {form.example}" if (form := self.form()) else legend

    def form(self) -> Form | None:
        return self.game.reply_form(self.seat) if hasattr(self.game, "reply_form") and not self._done else None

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


def as_single_agent(env: Any, tag: str, opponents: Sequence[str], seats: Mapping[str, str]) -> Any:
    """`env` if it has one seat, and else its game against bots."""
    if not is_game(env):
        return env
    check_names(env, seats, [*opponents, *seats.values()], f"custom_envs.{tag}")
    return SingleAgentWrapper(env, opponents, seats)
