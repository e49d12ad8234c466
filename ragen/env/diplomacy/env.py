"""Diplomacy without negotiation: seats, phases, rewards and metrics."""

import copy
import functools
import random
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from ragen.env.diplomacy import scenarios, scores, views
from ragen.env.diplomacy.board import POWERS, DiplomacyBoard
from ragen.env.diplomacy.bots import STRATEGIES, Strategy
from ragen.env.diplomacy.config import DiplomacyEnvConfig
from ragen.env.diplomacy.replies import Orders, orders_form, read_orders, write_orders
from ragen.env.forms import Form
from ragen.env.multi_agent import BaseMultiAgentEnv, Bot, SeatStep
from ragen.seeds import given_or_random


class PlayedPhase(NamedTuple):
    before: DiplomacyBoard
    orders: Mapping[str, Orders]
    """Of the powers that had something to order."""
    after: DiplomacyBoard


def _reply_of(strategy: Strategy, game: "DiplomacyEnv", seat: str, rng: random.Random) -> str:
    return write_orders(strategy(game.board, seat, rng))


class DiplomacyEnv(BaseMultiAgentEnv):
    """A step is one phase. Success is a solo win, or more centres than any other power at the horizon.

    Every attribute is immutable, so a fork is a shallow copy. A subclass's `fork` copies what it adds.
    """

    seats = POWERS
    bots: ClassVar[Mapping[str, Bot]] = {name: functools.partial(_reply_of, play) for name, play in STRATEGIES.items()}
    config: DiplomacyEnvConfig

    def __init__(self, config: DiplomacyEnvConfig | None = None) -> None:
        super().__init__(config or DiplomacyEnvConfig())
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        self._seed = given_or_random(seed)
        self.start = self.board = scenarios.starting_board(self.config, self._seed)
        self.last_year = scenarios.last_year(self.config, self._seed, self.start)
        self.played: tuple[PlayedPhase, ...] = ()
        """The phases since `start`."""

    @property
    def is_over(self) -> bool:
        return self.board.year > self.last_year or not self.board.powers_to_order()

    def is_done(self, seat: str) -> bool:
        return self.is_over or not self.board.is_alive(seat)

    def active_seats(self) -> list[str]:
        return [] if self.is_over else self.board.powers_to_order()

    def render(self, seat: str) -> str:
        view = views.json_view if self.config.observation == "json" else views.compact_view
        previous = next(reversed(self._orders_of(seat)), None)
        return view(self.board, seat, self.last_year, previous, self.is_done(seat))

    def legend(self, seat: str) -> str:
        return views.LEGEND if self.config.observation == "json" else views.COMPACT_LEGEND

    def reply_form(self, seat: str) -> Form:
        return orders_form(self.board, seat, self.config.analysis_tokens)

    def step(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        """Play one phase. A finished game stays as it is."""
        if self.is_over:
            return {}
        before = self.board
        orders = {seat: read_orders(before, seat, actions.get(seat, "")) for seat in before.powers_to_order()}
        self.board = before.play({seat: given.accepted for seat, given in orders.items()})
        phase = PlayedPhase(before, orders, self.board)
        self.played += (phase,)
        steps = {seat: self._seat_step(seat, phase) for seat in POWERS if before.is_alive(seat)}
        return {
            seat: step for seat, step in steps.items() if seat in orders or step.done or step.info["rewards"]["board"]
        }

    def outcome(self, seat: str) -> float:
        """From 0 to 1, if the game ended now."""
        return scores.outcome_score(self.start, self.board, seat)

    def standings(self) -> dict[str, float]:
        return {seat: float(len(self.board.centres[seat])) for seat in POWERS}

    def episode_metrics(self, seat: str) -> dict[str, float]:
        board, given = self.board, self._orders_of(seat)
        return {
            "centres": len(board.centres[seat]),
            "centres_gained": len(board.centres[seat]) - len(self.start.centres[seat]),
            "rank": scores.rank(board, seat),
            "survived": float(board.is_alive(seat)),
            "solo_win": float(board.winner == seat),
            "total_illegal_orders": sum(len(orders.illegal) for orders in given),
            "total_duplicate_orders": sum(len(orders.duplicates) for orders in given),
            "total_missing_orders": sum(orders.missing for orders in given),
        }

    def saved_game(self) -> dict[str, Any]:
        return self.board.saved_game(f"ragen-{self._seed}")

    def fork(self) -> Self:
        return copy.copy(self)

    def _orders_of(self, seat: str) -> list[Orders]:
        return [phase.orders[seat] for phase in self.played if seat in phase.orders]

    def _seat_step(self, seat: str, phase: PlayedPhase) -> SeatStep:
        done = self.is_done(seat)
        change = scores.board_score_change(phase.before, phase.after, seat)
        reward = self.config.board_weight * change + (self._final_reward(seat) if done else 0.0)
        info: dict[str, Any] = {
            "success": done and scores.is_sole_leader(phase.after, seat),
            "rewards": {"board": change, "outcome": self.outcome(seat) if done else 0.0},
        }
        if orders := phase.orders.get(seat):
            info |= {
                "action_is_valid": orders.is_valid,
                "illegal_orders": len(orders.illegal),
                "duplicate_orders": len(orders.duplicates),
                "missing_orders": orders.missing,
                "move": "\n".join(sorted(orders.accepted)),
                "followed": views.others_orders(phase.after, seat),
            }
        return SeatStep(reward, done, info)

    def _final_reward(self, seat: str) -> float:
        return (
            self.config.final_weight * scores.final_score(self.board, seat)
            + self.config.gap_weight * scores.gap(self.board, seat)
            + self.config.balance_weight * scores.balance(self.board, seat)
        )


if __name__ == "__main__":
    from ragen.env.play import play

    play("Diplomacy")
