"""Reads the best episodes of a file of scored groups in Atropos's format, such as `ragen process` writes."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ragen.data_export.records import OURS
from ragen.data_export.transcripts import NOT_TRAINED
from ragen.env.data.files import open_text
from ragen.env.data.json_stream import JsonStream
from ragen.env.data.rows import Column, Row, count_known, find_columns
from ragen.errors import DataError
from ragen.llm_agent.context.chat import Message
from ragen.rollout import Ids, as_ids
from ragen.settings.schema.algorithm import SftConfig
from ragen.trainer.sft.chats import read_messages
from ragen.trainer.sft.choosing import best_of, is_good

_SCORES = Column("scores")
_COLUMNS = [_SCORES, *(Column(name, optional=True) for name in ("tokens", "masks", "messages", OURS))]


class Piece(NamedTuple):
    """One sequence. It has tokens, messages, or both."""

    tokens: Ids | None
    trained: np.ndarray | None
    messages: list[Message] | None
    replies: int | None
    """How many of the last assistant messages to imitate. None is all."""

    @property
    def length(self) -> int:
        """Of what is imitated."""
        if self.trained is not None:
            return int(self.trained.sum())
        texts = [m.content + (m.tool_fields or "") for m in self.messages or () if m.role == "assistant"]
        return sum(map(len, texts[-(self.replies or 0) :]))


class Scored(NamedTuple):
    """One episode."""

    where: str
    score: float
    pieces: list[Piece]
    notes: dict[str, Any]
    """What `ragen process` said of its group. Empty for another program's."""


def holds_groups(path: Path) -> bool:
    """A chat may have scores too, but then neither tokens nor a list of chats."""
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        return False
    where, first = next(_records(path), ("", None))
    if not isinstance(first, dict) or not count_known(first, [_SCORES]):
        return False
    cells = _row(where, first).cells
    chats = cells.get("messages")
    is_one_chat = isinstance(chats, list) and all(isinstance(item, dict) for item in chats)
    return "masks" in cells or not is_one_chat


def best_scored(path: Path, config: SftConfig) -> list[Scored]:
    tasks = (_good_episodes(_row(where, record), config) for where, record in _records(path) if record != {})
    return best_of(tasks, lambda episode: sum(piece.length for piece in episode.pieces), config, path)


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Not `read_table`, which would take a lone group, being an object of lists, for a table's columns."""
    has_groups = False
    with open_text(path) as text:
        try:
            for where, record in JsonStream(text, path).records():
                has_groups = isinstance(record, dict) and OURS in record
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
    return Row(where, {column.name: values[at] for column, at, _ in found if values[at] is not None})


def _good_episodes(row: Row, config: SftConfig) -> list[Scored]:
    """Another program's file has no outcomes, and there every sequence is an episode."""
    scores, notes = row.cells.get("scores"), row.cells.get(OURS, {})
    if not isinstance(scores, list) or not all(type(s) in (int, float) and math.isfinite(s) for s in scores):
        raise row.error("scores", "Write a list of numbers, one for each sequence.")
    if not isinstance(notes, dict):
        raise row.error(OURS, "Restore what `ragen process` wrote, or remove the key.")
    ours = Row(row.where, notes)
    numbers, outcomes, replies = (_column(ours, name, len(scores)) for name in ("episodes", "outcomes", "replies"))
    for name, values in (("episodes", numbers), ("replies", replies)):
        if not all(value is None or (type(value) is int and value >= 0) for value in values):
            raise ours.error(name, "Write a list of whole numbers.")
    columns = zip(*(_column(row, name, len(scores)) for name in ("tokens", "masks", "messages")), replies, strict=True)
    episodes: dict[int, Scored] = {}
    for index, cells in enumerate(columns):
        if is_good(scores[index], outcomes[index] in (None, "success"), config):
            number = index if numbers[index] is None else numbers[index]
            episode = episodes.setdefault(number, Scored(row.where, scores[index], [], notes))
            episode.pieces.append(_piece(f"{row.where}, sequence {index + 1}", *cells))
    return [episode for episode in episodes.values() if any(piece.length for piece in episode.pieces)]


def _column(row: Row, name: str, count: int) -> list[Any]:
    values = row.cells.get(name, [None] * count)
    if not isinstance(values, list) or len(values) != count:
        raise row.error(name, f"Write a list with one entry for each of the {count} scores.")
    return values


def _piece(where: str, tokens: Any, masks: Any, chat: Any, replies: int | None) -> Piece:
    messages = None if chat is None else read_messages(Row(where, {"messages": chat}))
    if tokens is None and masks is None:
        if messages is None:
            raise DataError(f"{where}: it has neither messages nor tokens and masks. Add one or the other.")
        return Piece(None, None, messages, replies)
    if not isinstance(tokens, list) or not all(type(token) is int and 0 <= token < 2**31 for token in tokens):
        raise Row(where, {"tokens": tokens}).error("tokens", "Write a list of token ids.")
    fits = isinstance(masks, list) and len(masks) == len(tokens)
    if not fits or not all(mask in (NOT_TRAINED, token) for token, mask in zip(tokens, masks, strict=True)):
        advice = f"For each token, write its id where it is trained, and {NOT_TRAINED} elsewhere."
        raise Row(where, {"masks": masks}).error("masks", advice)
    trained = np.array(masks) != NOT_TRAINED
    trained[:1] = False  # nothing predicts the first token
    return Piece(as_ids(tokens), trained, messages, replies)
