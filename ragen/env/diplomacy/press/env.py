"""Diplomacy with negotiation: rounds of messages before each movement phase, with their reward and metrics.

Of the scripted players, some make promises and the rest send nothing.
"""

import functools
import random
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from ragen.env.diplomacy.board import MOVEMENT
from ragen.env.diplomacy.bots import STRATEGIES, Strategy
from ragen.env.diplomacy.env import DiplomacyEnv
from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.messages import PressMessage, negotiation_form, write_promises
from ragen.env.diplomacy.press.promises import AVOID, Pledge, living, possible_pledges
from ragen.env.diplomacy.press.state import LEGEND, PressState, compact_view, json_view
from ragen.env.diplomacy.replies import write_orders
from ragen.env.forms import Form
from ragen.env.multi_agent import Bot, SeatStep

SPEAKERS = ("coordinated", "dumbbot")
ATTEMPTS = 4
"""A bot remembers no plan. It plans again until the orders keep its word, and after this many plans it breaks it."""


def _reply(strategy: Strategy, speaks: bool, game: "DiplomacyPressEnv", seat: str, rng: random.Random) -> str:
    promised = game.press.promises(seat, game.board.phase)
    if game.is_negotiating:
        return write_promises(_offers(strategy, game, seat, rng) if speaks and not promised else ())
    for _ in range(ATTEMPTS):
        orders = strategy(game.board, seat, rng)
        if all(pledge.is_kept(orders) for pledge in promised):
            break
    return write_orders(orders)


def _offers(
    strategy: Strategy, game: "DiplomacyPressEnv", seat: str, rng: random.Random
) -> list[tuple[str, Pledge, str]]:
    """For each of the neighbours that it trusts most, a pledge that matters to it and that fits the bot's plan."""
    board, trust = game.board, game.press.relations[seat].trust
    plan = strategy(board, seat, rng)
    pledges = [pledge for pledge in possible_pledges(board, seat) if pledge.is_kept(plan)]
    rivals = [power for power in living(board) if power != seat]
    rng.shuffle(rivals)
    offers = []
    for rival in sorted(rivals, key=lambda power: -trust[power]):
        if welcome := [pledge for pledge in pledges if pledge.matters_to(rival, board)]:
            pledge = rng.choice(welcome)
            words = f"I will leave {pledge.subject} to you." if pledge.kind == AVOID else "Count on my help."
            offers.append((rival, pledge, words))
    return offers[: game.config.max_messages]


BOTS: Mapping[str, Bot] = {name: functools.partial(_reply, play, name in SPEAKERS) for name, play in STRATEGIES.items()}


NO_MAIL = "No messages."
"""`info["followed"]` when no message arrived. If that were empty, VR-CLI would score the next observation instead,
which quotes the power's own messages, and so would reward sending any."""


class DiplomacyPressEnv(DiplomacyEnv):
    """A step is one negotiation round, in which every living power acts, or one phase of orders."""

    bots: ClassVar[Mapping[str, Bot]] = BOTS
    config: DiplomacyPressEnvConfig

    def __init__(self, config: DiplomacyPressEnvConfig | None = None) -> None:
        super().__init__(config or DiplomacyPressEnvConfig())

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self.press = PressState(self.config)
        self.rounds_held = 0
        """In this phase."""

    @property
    def is_negotiating(self) -> bool:
        return not self.is_over and self.board.kind == MOVEMENT and self.rounds_held < self.config.negotiation_rounds

    def active_seats(self) -> list[str]:
        return living(self.board) if self.is_negotiating else super().active_seats()

    def render(self, seat: str) -> str:
        seen = self.press.view(self.board, seat)
        task = self._task() if self.is_negotiating and not self.is_done(seat) else None
        if self.config.observation == "json":
            return json_view(super().render(seat), seen, task)
        return compact_view(super().render(seat), seen, task, self.board.phase)

    def legend(self, seat: str) -> str:
        return f"{super().legend(seat)} {LEGEND}"

    def reply_form(self, seat: str) -> Form:
        return negotiation_form(self.board, seat, self.config) if self.is_negotiating else super().reply_form(seat)

    def step(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        steps = self._negotiate(actions) if self.is_negotiating else self._play_orders(actions)
        for seat, step in steps.items():
            step.info["rewards"]["negotiation"] = self.press.relations[seat].score() if step.done else 0.0
        return steps

    def episode_metrics(self, seat: str) -> dict[str, float]:
        relations = self.press.relations[seat]
        counts = _traffic(self.press.messages, seat) | {
            "promises_kept": relations.promises_kept,
            "promises_broken": relations.promises_broken,
        }
        totals = {f"total_{name}": count for name, count in counts.items()}
        return super().episode_metrics(seat) | totals | relations.terms() | {"negotiation": relations.score()}

    def saved_game(self) -> dict[str, Any]:
        """It holds every message, private ones too, but no goals or diaries."""
        game = self.board.saved_game(f"ragen-press-{self._seed}", press=True)
        phases = {phase["name"]: phase for phase in game["phases"]}
        for number, message in enumerate(self.press.messages, start=1):
            phases[message.phase]["messages"].append(message.saved(time_sent=number))
        return game

    def fork(self) -> Self:
        twin = super().fork()
        twin.press = self.press.fork()
        return twin

    def _task(self) -> str:
        config = self.config
        return (
            f"Before the orders, negotiate (round {self.rounds_held + 1} of {config.negotiation_rounds}): "
            f"send {config.min_messages} to {config.max_messages} messages."
        )

    def _negotiate(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        validity = self.press.hold_round(self.board, actions)
        self.rounds_held += 1
        steps = {}
        for seat, is_valid in validity.items():
            mail = self.press.mail(seat, rounds=1)
            info = {
                "success": False,
                "action_is_valid": is_valid,
                "rewards": {"board": 0.0, "outcome": 0.0},
                "move": "\n".join(str(message) for message in mail if message.sender == seat) or "no messages",
                "followed": "\n".join(str(message) for message in mail if message.sender != seat) or NO_MAIL,
            }
            steps[seat] = SeatStep(0.0, False, info | _traffic(mail, seat))
        return steps

    def _play_orders(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        board, steps = self.board, super().step(actions)
        self.rounds_held = 0
        if steps and board.kind == MOVEMENT:
            orders = {seat: given.accepted for seat, given in self.played[-1].orders.items()}
            self.press.settle(board, orders)
            for seat in orders:
                kept = [outcome.kept for outcome in self.press.outcomes_known_to(seat) if outcome.sender == seat]
                steps[seat].info.update(promises_kept=kept.count(True), promises_broken=kept.count(False))
        return steps


def _traffic(messages: Sequence[PressMessage], seat: str) -> dict[str, int]:
    sent = [message for message in messages if message.sender == seat]
    return {
        "messages_sent": len(sent),
        "messages_received": sum(seat in message.readers for message in messages),
        "promises_made": len({(message.phase, message.pledge) for message in sent if message.pledge}),
    }


if __name__ == "__main__":
    from ragen.env.play import play

    play("DiplomacyPress")
