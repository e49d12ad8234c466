"""Rejection sampling: demonstrations that are the best episodes of each task in earlier rollouts.

They come from a run's folder (`best_episodes`), or from a file of scored groups in Atropos's format, such as
`ragen process` writes (`best_scored`, then `scored_episodes`).
"""

import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import jinja2
import numpy as np

from ragen.data_export.records import NOT_TRAINED, RAGEN_KEY, fingerprint
from ragen.env.data.files import open_text
from ragen.env.data.json_rows import JsonStream
from ragen.env.data.rows import Column, Row, count_known, find_columns
from ragen.errors import DataError
from ragen.llm_agent.context.chat import Message
from ragen.llm_agent.parsers import ANSWER
from ragen.rollout import THINK, Context, Episode, Ids, Reply, Turn, as_ids
from ragen.settings.schema.algorithm import SftConfig
from ragen.tracking.episodes import read_episodes
from ragen.trainer.sft.chats import Conversation, chat_turns, fitting_episodes, read_messages

if TYPE_CHECKING:
    from ragen.llm_agent.ctx_manager import ContextManager

log = logging.getLogger(__name__)


class _HasScore(Protocol):
    @property
    def score(self) -> float: ...


Item = TypeVar("Item", bound=_HasScore)


def is_good(score: float, succeeded: bool, config: SftConfig) -> bool:
    return succeeded if config.min_score is None else score >= config.min_score


def best_of(
    tasks: Iterable[Iterable[Item]], length: Callable[[Item], int], config: SftConfig, path: Path
) -> list[Item]:
    """The `episodes_per_task` best episodes of each task: the highest scores, and among equals the shortest."""
    ranked = (sorted(good, key=lambda episode: (-episode.score, length(episode))) for good in tasks)
    if chosen := [episode for episodes in ranked for episode in episodes[: config.episodes_per_task]]:
        return chosen
    wanted = "succeeded. Set" if config.min_score is None else f"scored {config.min_score:g} or more. Lower"
    raise DataError(f"No episode of {path} {wanted} sft.min_score, or choose another sft.source.")


def best_episodes(run: Path, config: SftConfig) -> list[Episode]:
    """The best training episodes of an earlier run, as the tokens that it sampled. Validation's are never read."""
    files = sorted(run.glob("episodes/train_step_*.jsonl"), key=lambda file: (len(file.name), file.name))
    if not files:
        raise DataError(f"{run} has no episodes/train_step_N.jsonl. Set sft.source to the folder of a training run.")
    good = ((episode for episode in read_episodes(file) if _is_usable(episode, config)) for file in files)
    tasks = (task for step in good for _, task in itertools.groupby(step, key=lambda episode: episode.group))
    best = best_of(tasks, lambda episode: episode.num_sampled, config, run)
    if any(episode.images for episode in best):
        raise DataError(
            f"The episodes of {run} show images, and only text is imitated from a run. Set sft.source=solver."
        )
    return best


def check_suit_the_model(episodes: Sequence[Episode], contexts: "ContextManager", run: Path) -> None:
    """Refuse episodes that another tokenizer wrote, or that are too long for this run."""
    for turn in (turn for episode in episodes[:100] for turn in episode.turns):
        text = contexts.chat.decode(contexts.body(turn.reply))
        if turn.text not in (text, THINK + text, ANSWER + text):
            raise DataError(f"The tokens of {run} are another tokenizer's. Set model_path to a model of its family.")
    limit = contexts.config.actor_rollout_ref.rollout.max_model_len
    if (longest := max(len(t.context) + len(t.reply.tokens) for e in episodes for t in e.turns)) > limit:
        raise DataError(
            f"A turn of {run} takes {longest} tokens, and this run's contexts end at {limit}. Raise "
            "actor_rollout_ref.rollout.max_model_len, if the model has that many positions."
        )
    log.info("Imitating episodes of %s, %d in all.", run, len(episodes))


def _is_usable(episode: Episode, config: SftConfig) -> bool:
    if episode.outcome in ("error", "unscored") or episode.is_opponent or not episode.num_sampled:
        return False
    return is_good(episode.score, episode.outcome == "success", config)


_SCORES = Column("scores")
_COLUMNS = [_SCORES, *(Column(name, optional=True) for name in ("tokens", "masks", "messages", RAGEN_KEY))]


class ScoredSequence(NamedTuple):
    """One sequence. It has tokens, messages, or both."""

    tokens: Ids | None
    trained: np.ndarray | None
    messages: list[Message] | None
    replies: int | None
    """How many of the last assistant messages to imitate. None is all."""

    @property
    def length(self) -> int:
        """How much is imitated: in tokens, or without them in characters."""
        if self.trained is not None:
            return int(self.trained.sum())
        texts = [m.content + (m.tool_fields or "") for m in self.messages or () if m.role == "assistant"]
        return sum(map(len, texts[-(self.replies or 0) :]))


class ScoredEpisode(NamedTuple):
    """One episode in a file of scored groups. `where` names its line in error messages."""

    where: str
    score: float
    sequences: list[ScoredSequence]
    notes: dict[str, Any]
    """What `ragen process` said of its group. Empty for another program's."""


def holds_groups(path: Path) -> bool:
    """Whether a file holds scored groups, not chats. A chat may have scores too, but no masks and no list of chats."""
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        return False
    where, first = next(_records(path), ("", None))
    if not isinstance(first, dict) or not count_known(first, [_SCORES]):
        return False
    cells = _row(where, first).cells
    chats = cells.get("messages")
    is_one_chat = isinstance(chats, list) and all(isinstance(item, dict) for item in chats)
    return "masks" in cells or not is_one_chat


def best_scored(path: Path, config: SftConfig) -> list[ScoredEpisode]:
    tasks = (_good_episodes(_row(where, record), config) for where, record in _records(path) if record != {})
    return best_of(tasks, lambda episode: sum(sequence.length for sequence in episode.sequences), config, path)


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Not `read_table`, which would take a lone group, being an object of lists, for a table's columns."""
    has_groups = False
    with open_text(path) as text:
        try:
            for where, record in JsonStream(text, path).records():
                has_groups = isinstance(record, dict) and RAGEN_KEY in record
                yield where, record
        except DataError as error:
            if has_groups:
                raise DataError(f"{error} If `ragen process` was killed, running it again mends the file.") from None
            raise


def _row(where: str, record: Any) -> Row:
    if not isinstance(record, dict):
        raise DataError(f"{where}: this is not a group. Write each as an object with scores, and messages or tokens.")
    values = list(record.values())
    found = find_columns(record, _COLUMNS, where)
    return Row(where, {column.name: values[at] for column, at, *_ in found if values[at] is not None})


def _good_episodes(row: Row, config: SftConfig) -> list[ScoredEpisode]:
    """Another program's file has no outcomes, and there every sequence is an episode."""
    scores, notes = row.cells.get("scores"), row.cells.get(RAGEN_KEY, {})
    if not isinstance(scores, list) or not all(type(s) in (int, float) and math.isfinite(s) for s in scores):
        raise row.error("scores", "Write a list of numbers, one for each sequence.")
    if not isinstance(notes, dict):
        raise row.error(RAGEN_KEY, "Restore what `ragen process` wrote, or remove the key.")
    ours = Row(row.where, notes)
    numbers, outcomes, replies = (_column(ours, name, len(scores)) for name in ("episodes", "outcomes", "replies"))
    for name, values in (("episodes", numbers), ("replies", replies)):
        if not all(value is None or (type(value) is int and value >= 0) for value in values):
            raise ours.error(name, "Write a list of whole numbers.")
    columns = zip(*(_column(row, name, len(scores)) for name in ("tokens", "masks", "messages")), replies, strict=True)
    episodes: dict[int, ScoredEpisode] = {}
    for index, cells in enumerate(columns):
        if is_good(scores[index], outcomes[index] in (None, "success"), config):
            number = index if numbers[index] is None else numbers[index]
            episode = episodes.setdefault(number, ScoredEpisode(row.where, scores[index], [], notes))
            episode.sequences.append(_sequence(f"{row.where}, sequence {index + 1}", *cells))
    return [episode for episode in episodes.values() if any(sequence.length for sequence in episode.sequences)]


def _column(row: Row, name: str, count: int) -> list[Any]:
    values = row.cells.get(name, [None] * count)
    if not isinstance(values, list) or len(values) != count:
        raise row.error(name, f"Write a list with one entry for each of the {count} scores.")
    return values


def _sequence(where: str, tokens: Any, masks: Any, chat: Any, replies: int | None) -> ScoredSequence:
    messages = None if chat is None else read_messages(Row(where, {"messages": chat}))
    if tokens is None and masks is None:
        if messages is None:
            raise DataError(f"{where}: it has neither messages nor tokens and masks. Add one or the other.")
        return ScoredSequence(None, None, messages, replies)
    if not isinstance(tokens, list) or not all(type(token) is int and 0 <= token < 2**31 for token in tokens):
        raise Row(where, {"tokens": tokens}).error("tokens", "Write a list of token ids.")
    fits = isinstance(masks, list) and len(masks) == len(tokens)
    if not fits or not all(mask in (NOT_TRAINED, token) for token, mask in zip(tokens, masks, strict=True)):
        advice = f"For each token, write its id where it is trained, and {NOT_TRAINED} elsewhere."
        raise Row(where, {"masks": masks}).error("masks", advice)
    trained = np.array(masks) != NOT_TRAINED
    trained[:1] = False  # nothing predicts the first token
    return ScoredSequence(as_ids(tokens), trained, messages, replies)


def scored_episodes(chosen: Sequence[ScoredEpisode], contexts: "ContextManager", path: Path) -> list[Episode]:
    """Use an episode's tokens if they are this tokenizer's, or else its messages. A file may mix both kinds."""
    ours = fingerprint(contexts.chat.tokenizer)
    as_tokens = [_has_our_tokens(episode, ours, contexts) for episode in chosen]
    log.info("%d episodes are read as tokens, and %d as messages.", as_tokens.count(True), as_tokens.count(False))
    found = (
        (episode.where, _episode_turns(episode, use, contexts)) for episode, use in zip(chosen, as_tokens, strict=True)
    )
    return fitting_episodes(found, contexts, path)


def _episode_turns(episode: ScoredEpisode, as_tokens: bool, contexts: "ContextManager") -> list[Turn]:
    if as_tokens:
        return [turn for sequence in episode.sequences for turn in _token_turns(sequence, contexts)]
    return [turn for sequence in episode.sequences for turn in chat_turns(_as_chat(sequence, episode), contexts)]


def _has_our_tokens(episode: ScoredEpisode, ours: str, contexts: "ContextManager") -> bool:
    if "tokenizer" in episode.notes:
        return episode.notes["tokenizer"] == ours and all(sequence.tokens is not None for sequence in episode.sequences)
    return all(_spells_its_messages(sequence, contexts) for sequence in episode.sequences)


def _spells_its_messages(sequence: ScoredSequence, contexts: "ContextManager") -> bool:
    """Another program's file names no tokenizer. Its tokens are ours if they have our prompt, and the last reply."""
    if sequence.tokens is None or sequence.messages is None:
        return False
    replies = [number for number, message in enumerate(sequence.messages) if message.role == "assistant"]
    try:
        prompt = contexts.chat.prompt(tuple(sequence.messages[: replies[0]]), None)
    except jinja2.TemplateError:
        return False
    if not np.array_equal(sequence.tokens[: len(prompt)], prompt) or sequence.tokens.max() >= len(
        contexts.chat.tokenizer
    ):
        return False
    return sequence.messages[replies[-1]].content.strip() in contexts.chat.decode(sequence.tokens.tolist())


def _as_chat(sequence: ScoredSequence, episode: ScoredEpisode) -> Conversation:
    if sequence.messages is None:
        raise DataError(
            f"{episode.where}: nothing shows that these tokens are this model's, and there are no messages to use in "
            "their place. Make the file again with its messages."
        )
    tools = episode.notes.get("tools")
    return Conversation(episode.where, sequence.messages, sequence.replies, json.dumps(tools) if tools else None)


def _token_turns(sequence: ScoredSequence, contexts: "ContextManager") -> list[Turn]:
    """A turn for each unbroken stretch of trained tokens."""
    assert sequence.tokens is not None and sequence.trained is not None
    edges = np.flatnonzero(np.diff(sequence.trained, prepend=False, append=False))
    turns = []
    for start, end in edges.reshape(-1, 2):
        reply = Reply(finish_reason="stop")
        for token in sequence.tokens[start:end].tolist():
            reply.append(token)
        turns.append(Turn(Context(sequence.tokens[:start]), reply, text=contexts.chat.decode(contexts.body(reply))))
    return turns
