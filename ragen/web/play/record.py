"""A saved game: how it was set up, and every reply so far. Playing those again gives the position."""

from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ragen.env.base import Mode
from ragen.rollout import Context, FinishReason, Outcome, Reply, TextCompletion, ToolCall, Turn
from ragen.seeds import derive_seed

FORMAT_VERSION = 1
PERSON = "person"
ALONE = ""
"""The seat of an environment that has only one."""
MAX_ITEMS = 1_000
"""Of a game's seats, and of a turn's actions, orders or messages."""

Seed = Annotated[int, Field(ge=0, lt=2**53)]


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Setup(Fields):
    """It only names things that the server offers, so neither a browser nor a file can bring code or a path."""

    config: str = ""
    """Empty for the tag's preset, `file` for that of --config-name, or `run:NAME`."""
    tag: str
    seed: Seed
    split: Mode = "train"
    attempt: Seed = 0
    horizon: int | None = None
    seat: str = ALONE
    """The one that the page shows, and whose turns are exported."""
    players: dict[str, str] = {ALONE: PERSON}
    """By seat: `person`, `bot:NAME`, `checkpoint:RUN/FOLDER`, `api:NAME` or `server:ADDRESS MODEL`."""

    @property
    def player(self) -> str:
        return self.players[self.seat]


class Move(Fields):
    """One turn as it was read, so that no model and no tokenizer is needed to play it again."""

    seat: str
    saw: str
    """A digest of the observation."""
    text: str
    actions: list[str]
    penalty: float = 0.0
    feedback: str = ""
    notes: list[str] = []
    tool_calls: list[ToolCall] = []
    finish_reason: FinishReason = "stop"
    tokens: list[int] = []
    """A checkpoint's, which its later contexts hold unchanged."""

    @classmethod
    def of(cls, seat: str, observation: str, turn: Turn) -> Self:
        fields = {name: getattr(turn, name) for name in ("text", "actions", "penalty", "feedback", "notes")}
        fields |= {"finish_reason": turn.reply.finish_reason, "tokens": turn.reply.tokens}
        return cls(seat=seat, saw=digest(observation), tool_calls=turn.tool_calls, **fields)

    def turn(self, observation: str) -> Turn:
        reply = Reply(finish_reason=self.finish_reason, written=None if self.tokens else TextCompletion("", self.text))
        for token in self.tokens:
            reply.append(token)
        calls = [ToolCall(**asdict(call)) for call in self.tool_calls]
        read = self.model_dump(include={"text", "actions", "penalty", "feedback", "notes"})
        return Turn(Context.of([]), reply, observation, tool_calls=calls, **read)


class Summary(Fields):
    """For the list of games, which replays none."""

    turns: int = 0
    reward: float = 0.0
    outcome: Outcome | None = None
    result: Literal["win", "draw", "loss"] | None = None


class Record(Fields):
    format_version: int = FORMAT_VERSION
    setup: Setup
    moves: list[Move] = []
    held: list[str] = []
    """The actions of a turn that the person has begun."""
    overflowed: bool = False
    """The watched model's context left no room for a reply."""
    revision: int = 0
    """Counts what the page's own seat has done. A request that names an older one is refused."""
    summary: Summary = Summary()

    @property
    def version(self) -> int:
        """It grows with anything that any seat does, so it tells whether a page has seen the game as it is now."""
        return len(self.moves) + self.revision + self.overflowed


def digest(observation: str) -> str:
    return f"{derive_seed(observation):016x}"
