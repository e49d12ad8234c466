"""The data that rollouts produce and training consumes.

An engine samples a `Reply`. With its context and its reward, that makes a `Turn`. One agent's turns on one task are an
`Episode`, and the episodes that start from the same task are a `Group`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from ragen.images import Image, ImageSpan

Ids = npt.NDArray[np.int32]
Outcome = Literal["success", "failure", "max_turn", "overflow", "error", "unscored"]
FinishReason = Literal["stop", "length"]
THINK, END_THINK = "<think>", "</think>"
LEARNER = "learner"
"""The player that is trained or evaluated."""


def as_ids(tokens: npt.ArrayLike) -> Ids:
    return np.asarray(tokens, dtype=np.int32)


def common_prefix(a: Ids, b: Ids) -> int:
    """How many leading tokens `a` and `b` share."""
    length = min(len(a), len(b))
    if length == 0:
        return 0
    differs = a[:length] != b[:length]
    first = int(differs.argmax())
    return first if differs[first] else length


@dataclass(frozen=True, slots=True, eq=False)
class Context:
    """The token ids that a model saw: the first `shared` ids of an earlier context, then `tail`.

    A context stores only what is new in it, so an episode's memory grows linearly with its length.

    >>> first = Context.of([1, 2, 3])
    >>> second = Context.of([1, 2, 4, 5], after=first)
    >>> second.shared, second.tail.tolist(), second.ids().tolist()
    (2, [4, 5], [1, 2, 4, 5])
    """

    tail: Ids
    shared: int = 0
    earlier: Context | None = field(default=None, repr=False)
    images: tuple[ImageSpan, ...] = ()
    """All that it shows, in order."""

    @classmethod
    def of(cls, tokens: Sequence[int] | Ids, after: Context | None = None, images: Sequence[ImageSpan] = ()) -> Context:
        ids = as_ids(tokens)
        shared = 0 if after is None else common_prefix(after.ids(), ids)
        return cls(ids[shared:].copy(), shared, after if shared else None, tuple(images))

    def __len__(self) -> int:
        return self.shared + len(self.tail)

    def key(self) -> tuple[bytes | str, ...]:
        """Equal for contexts that show the model the same."""
        return self.ids().tobytes(), *(span.image.digest for span in self.images)

    def ids(self) -> Ids:
        if self.earlier is None:
            return self.tail
        ids = np.empty(len(self), dtype=np.int32)
        missing = len(ids)
        link: Context | None = self
        while link is not None:
            if link.shared < missing:
                ids[link.shared : missing] = link.tail[: missing - link.shared]
                missing = link.shared
            link = link.earlier
        return ids


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Allowed:
    """The tokens that one position was sampled from: `ids`, or with `inverted` every token but `ids`; or `bits`.

    >>> digits = Allowed.of_bits(bytes([0b11111110, 0b00000111]))
    >>> 1 in digits, 10 in digits, 11 in digits, 9000 in digits
    (True, True, False, False)
    """

    ids: Ids
    inverted: bool = False
    bits: bytes = field(default=b"", repr=False)
    """In place of `ids`, a bit for each token, the lowest first. Tokens past its end are not allowed."""

    @staticmethod
    def of_bits(bits: bytes) -> Allowed:
        """A grammar's mask, which is a list of ids only if it allows a few tokens.

        A grammar has few distinct masks that allow many, and a process holds each once, wherever it came from.
        """
        if (known := _BIT_SETS.get(bits)) is not None:
            return known
        packed = np.frombuffer(bits, dtype=np.uint8)
        used = np.flatnonzero(packed != 0)
        if np.bitwise_count(packed[used]).sum() > max(1, len(bits) // 128):
            return _BIT_SETS.setdefault(bits, Allowed(as_ids([]), bits=bits))
        rows, places = np.nonzero(np.unpackbits(packed[used, None], axis=1, bitorder="little"))
        return Allowed(as_ids(8 * used[rows] + places))

    def __contains__(self, token: int) -> bool:
        if self.bits:
            return token < 8 * len(self.bits) and bool(self.bits[token // 8] >> token % 8 & 1)
        return (token in self.ids) != self.inverted

    def __eq__(self, other: object) -> bool:
        """By value, so that equal sets share a row of logits even if they were unpickled separately."""
        if not isinstance(other, Allowed):
            return False
        return (self.inverted, self.bits) == (other.inverted, other.bits) and np.array_equal(self.ids, other.ids)

    def __hash__(self) -> int:
        return hash((self.bits, len(self.ids), *self.ids[:4].tolist()))

    def __reduce__(self) -> tuple[Callable[..., Allowed], tuple[Any, ...]]:
        return (Allowed.of_bits, (self.bits,)) if self.bits else (Allowed, (self.ids, self.inverted))


_BIT_SETS = weakref.WeakValueDictionary[bytes, Allowed]()


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens as a server counted them. The cached are among the prompt's, and the reasoning among the completion's."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True, slots=True)
class ApiCall:
    """A call of a tool that an API reported apart from the text."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, so they may not be valid JSON."""


@dataclass(frozen=True, slots=True)
class ToolUse:
    """The calls of one reply."""

    protocol: str
    calls: tuple[ApiCall, ...]
    message: dict[str, Any]
    """The reply in that protocol. Servers sign the thinking that led to a call, and want it back unchanged."""


@dataclass(frozen=True, slots=True)
class TextCompletion:
    """What an API model gives in place of token ids. What the server did not report is None."""

    model: str
    text: str
    reasoning: str | None = None
    """Thinking that came apart from the text. It is empty where the model thought and the server hides it."""
    refused: bool = False
    usage: Usage | None = None
    logprobs: list[tuple[str, float]] | None = None
    """Each token's text and log-prob."""
    refusal: str | None = None
    """The cause that the server gave for refusing."""
    tool_use: ToolUse | None = None


@dataclass(slots=True)
class Reply:
    """What an engine sampled for one request: the tokens, and all that is needed to train on them.

    The four lists have one entry for each token. `temperature` and `allowed` describe the distribution that a token
    came from, so that the trainer can compute its log-prob under the same one.
    """

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    sampled: list[bool] = field(default_factory=list)
    """False where a constraint or a grammar forced the token. Only sampled tokens have a loss."""
    allowed: list[Allowed | None] = field(default_factory=list)
    """None where the whole vocabulary was open, and at forced tokens."""
    temperature: float = 1.0
    finish_reason: FinishReason = "length"
    policy_version: int = 0
    """How many updates the weights that sampled it had had."""
    written: TextCompletion | None = None
    """An API model gives this text and leaves the lists empty, so its reply can be scored but not trained on."""

    def append(self, token: int, logprob: float = 0.0, allowed: Allowed | None = None, sampled: bool = True) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.sampled.append(sampled)
        self.allowed.append(allowed)


@dataclass(slots=True)
class ToolCall:
    """One call of a tool that a reply makes, and its result."""

    name: str
    arguments: str = "{}"
    """A JSON object."""
    result: str | None = None
    """None until the call has run."""
    failed: bool = False

    def fail(self, cause: str) -> None:
        self.result, self.failed = f"Error: {cause}", True


@dataclass(slots=True)
class Turn:
    """One model call, and what came of it. It is the unit that training works on.

    `context` holds the token ids that the model saw, and `reply` those that it sampled. Training uses exactly these,
    and only the sampled tokens have a loss. `text` and `actions` are derived from them and are never tokenised again.
    Since each turn has its own context, the history can be cut or rewritten between turns without training having to
    know.
    """

    context: Context
    reply: Reply
    observation: str = ""
    """What the environment showed, or in a user's task, the messages that were new in the prompt."""
    text: str = ""
    """The reply, decoded."""
    actions: list[str] = field(default_factory=list)
    """The actions read from the reply, whether or not the environment knew them."""
    reward: float = 0.0
    """What the environment paid for the turn's actions."""
    penalty: float = 0.0
    """The format penalty plus the parsers' rewards."""
    feedback: str = ""
    """The parsers' message about the reply, which the next prompt shows."""
    notes: list[str] = field(default_factory=list)
    """What the reply wrote to its agent's memory."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """A turn that calls tools has no actions, and the environment waits for the next."""
    info: dict[str, Any] = field(default_factory=dict)
    """What the environment's `step` reported besides the reward."""
    train_reward: float = 0.0
    """Set by training: the reward that this turn is trained on, after penalties and normalisation."""
    reward_parts: dict[str, float] = field(default_factory=dict)
    """Named rewards, from the environment or from a model, that `rewards.weights` can mix into `reward`."""
    followed: str = ""
    """What came of the turn, as text, where the environment says so in `info["followed"]`."""
    extras: dict[str, Any] = field(default_factory=dict)
    """What extensions note about the turn for their own later use. It is not stored."""
    candidates: list[Candidate] = field(default_factory=list)
    """Every reply that was sampled for this decision, if there were several. The first is the one that was played."""
    parent: int | None = None
    """In a user's task, the index of the last of the episode's turns whose reply this one's prompt holds."""
    messages: list[dict[str, str]] = field(default_factory=list)
    """In a user's task, the `role` and `content` of each message of the prompt after that reply, or with none, all."""

    @property
    def num_sampled(self) -> int:
        return sum(self.reply.sampled)

    @property
    def response_length(self) -> int | None:
        """The tokens that the model chose. None where only a server could count them, and did not."""
        if (completion := self.reply.written) is None:
            return self.num_sampled
        return completion.usage.completion_tokens if completion.usage else None


@dataclass(slots=True)
class Seating:
    """An episode's place in a game: the game's number in the batch, the seat, and who played it."""

    game: int
    seat: str
    player: str
    standing: float | None = None
    """The seat's score for ranking. None unless the game was played to its end."""
    saved_game: Any = None
    """The whole game in the environment's own format, if it has one."""


@dataclass(slots=True)
class Candidate:
    """A reply as it was tried on a fork of the environment. Its turn holds only what that one step gave."""

    turn: Turn
    move: tuple[str, ...]
    """Its actions as the environment understood them."""
    ends: bool
    """Whether playing it would end the episode."""


@dataclass(slots=True)
class Episode:
    """One agent's turns on one task, from `reset` to the end. Other frameworks call it a trajectory or a rollout.

    `tag` names the environment's entry in `custom_envs`, and `seed` is the task. `id` and `group` number it within its
    batch. `outcome` is None until it ends. A game has one episode for each seat.
    """

    id: int
    tag: str
    seed: int
    group: int
    turns: list[Turn] = field(default_factory=list)
    """One for each call of the model."""
    outcome: Outcome | None = None
    """How it ended: `success`, `failure`, `max_turn`, `overflow`, `error` or `unscored`."""
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """Its numbers by name, such as `success` and `num_actions`."""
    custom_score: float | None = None
    """In place of the turns' rewards: what `custom_reward_function` gave, or an extension has set."""
    policy: str = LEARNER
    """The player, or the API model, that wrote the replies."""
    seating: Seating | None = None
    """Set in a game, which has one episode for each seat."""
    last_observation: str = ""
    """The observation after the last action, which no turn holds."""
    images: dict[str, Image] = field(default_factory=dict)
    """Those that its texts show, by their marks."""

    @property
    def is_opponent(self) -> bool:
        return self.seating is not None and self.seating.player != LEARNER

    @property
    def num_sampled(self) -> int:
        return sum(turn.num_sampled for turn in self.turns)

    @property
    def reward(self) -> float:
        """The sum of the environment's rewards."""
        return sum(turn.reward for turn in self.turns)

    @property
    def penalty(self) -> float:
        """The sum of its turns' penalties."""
        return sum(turn.penalty for turn in self.turns)

    @property
    def score(self) -> float:
        """The raw return that training starts from: rewards plus format penalties, or the custom score."""
        return self.reward + self.penalty if self.custom_score is None else self.custom_score


@dataclass(slots=True)
class Group:
    """The episodes that started from the same task and, in a game, the same seat.

    They differ only by what was sampled, so their scores can be compared: GRPO takes their mean as its baseline, and
    the rollout filter keeps or drops a group whole. A batch has `env_groups` tasks, and plays each `group_size` times.
    """

    id: int
    tag: str
    seed: int
    episodes: list[Episode]
    opponents: list[Episode] = field(default_factory=list)
    """The other players' episodes of the same games, which are never trained on. Only one group lists each."""

    @property
    def valid_episodes(self) -> list[Episode]:
        """All but those that ended in an error or got no score, which count in neither training nor the baseline."""
        return [episode for episode in self.episodes if episode.outcome not in ("error", "unscored")]

    @property
    def played_episodes(self) -> list[Episode]:
        """The valid episodes that had a turn, which are those that training can use."""
        return [episode for episode in self.valid_episodes if episode.turns]
