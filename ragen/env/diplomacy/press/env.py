"""Diplomacy with negotiation: rounds of messages before each movement phase, their reward and their metrics."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from ragen.env.diplomacy.board import MOVEMENT
from ragen.env.diplomacy.env import DiplomacyEnv
from ragen.env.diplomacy.press import views
from ragen.env.diplomacy.press.bots import BOTS
from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.deeds import living
from ragen.env.diplomacy.press.form import negotiation_form
from ragen.env.diplomacy.press.messages import Message
from ragen.env.diplomacy.press.office import PostOffice
from ragen.env.forms import Form
from ragen.env.multi_agent import Bot, SeatStep

NO_MAIL = "No messages."
"""Else the next observation would be VR-CLI's target. It quotes the power's own messages, so sending any would pay."""


class DiplomacyPressEnv(DiplomacyEnv):
    """A step is one negotiation round, in which every living power acts, or one phase of orders."""

    bots: ClassVar[Mapping[str, Bot]] = BOTS
    config: DiplomacyPressEnvConfig

    def __init__(self, config: DiplomacyPressEnvConfig | None = None) -> None:
        super().__init__(config or DiplomacyPressEnvConfig())

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self.office = PostOffice(self.config)
        self.rounds_held = 0
        """In this phase."""

    @property
    def is_negotiating(self) -> bool:
        return not self.is_over and self.board.kind == MOVEMENT and self.rounds_held < self.config.negotiation_rounds

    def active_seats(self) -> list[str]:
        return living(self.board) if self.is_negotiating else super().active_seats()

    def render(self, seat: str) -> str:
        desk = self.office.desk(self.board, seat)
        task = self._task() if self.is_negotiating and not self.is_done(seat) else None
        if self.config.observation == "json":
            return views.json_view(super().render(seat), desk, task)
        return views.compact_view(super().render(seat), desk, task, self.board.phase)

    def legend(self, seat: str) -> str:
        return f"{super().legend(seat)} {views.LEGEND}"

    def reply_form(self, seat: str) -> Form:
        return negotiation_form(self.board, seat, self.config) if self.is_negotiating else super().reply_form(seat)

    def step(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        steps = self._negotiate(actions) if self.is_negotiating else self._play_orders(actions)
        for seat, step in steps.items():
            step.info["rewards"]["negotiation"] = self.office.relations[seat].score() if step.done else 0.0
        return steps

    def episode_metrics(self, seat: str) -> dict[str, float]:
        relations = self.office.relations[seat]
        counts = _traffic(self.office.messages, seat) | {
            "promises_kept": relations.promises_kept,
            "promises_broken": relations.promises_broken,
        }
        totals = {f"total_{name}": count for name, count in counts.items()}
        return super().episode_metrics(seat) | totals | relations.terms() | {"negotiation": relations.score()}

    def saved_game(self) -> dict[str, Any]:
        """It holds every message, private ones too, but no goals or diaries."""
        game = self.board.saved_game(f"ragen-press-{self._seed}", press=True)
        phases = {phase["name"]: phase for phase in game["phases"]}
        for number, message in enumerate(self.office.messages, start=1):
            phases[message.phase]["messages"].append(message.saved(time_sent=number))
        return game

    def fork(self) -> Self:
        twin = super().fork()
        twin.office = self.office.fork()
        return twin

    def _task(self) -> str:
        config = self.config
        return (
            f"Before the orders, negotiate (round {self.rounds_held + 1} of {config.negotiation_rounds}): "
            f"send {config.min_messages} to {config.max_messages} messages."
        )

    def _negotiate(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        validity = self.office.hold_round(self.board, actions)
        self.rounds_held += 1
        steps = {}
        for seat, is_valid in validity.items():
            mail = self.office.mail(seat, rounds=1)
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
            self.office.settle(board, orders)
            for seat in orders:
                kept = [verdict.kept for verdict in self.office.verdicts_known_to(seat) if verdict.sender == seat]
                steps[seat].info.update(promises_kept=kept.count(True), promises_broken=kept.count(False))
        return steps


def _traffic(messages: Sequence[Message], seat: str) -> dict[str, int]:
    sent = [message for message in messages if message.sender == seat]
    return {
        "messages_sent": len(sent),
        "messages_received": sum(seat in message.readers for message in messages),
        "promises_made": len({(message.phase, message.pledge) for message in sent if message.pledge}),
    }


if __name__ == "__main__":
    from ragen.env.play import play

    play("DiplomacyPress")
