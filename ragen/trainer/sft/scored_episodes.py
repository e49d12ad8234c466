"""Demonstrations from scored groups: the very tokens where they are this tokenizer's, and otherwise the messages."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np

from ragen.data_export.records import fingerprint
from ragen.errors import DataError
from ragen.rollout import Context, Episode, Reply, Turn
from ragen.trainer.sft.chats import Conversation, chat_turns, fitting_episodes
from ragen.trainer.sft.scored_groups import Piece, Scored

if TYPE_CHECKING:
    from ragen.llm_agent.ctx_manager import ContextManager

log = logging.getLogger(__name__)


def scored_episodes(chosen: Sequence[Scored], contexts: "ContextManager", path: Path) -> list[Episode]:
    """The choice is made for each episode, because files may have been joined."""
    ours = fingerprint(contexts.chat.tokenizer)
    as_tokens = [_has_our_tokens(episode, ours, contexts) for episode in chosen]
    log.info("%d episodes are read as tokens, and %d as messages.", as_tokens.count(True), as_tokens.count(False))
    found = ((episode.where, _turns(episode, use, contexts)) for episode, use in zip(chosen, as_tokens, strict=True))
    return fitting_episodes(found, contexts, path)


def _turns(episode: Scored, as_tokens: bool, contexts: "ContextManager") -> list[Turn]:
    if as_tokens:
        return [turn for piece in episode.pieces for turn in _token_turns(piece, contexts)]
    return [turn for piece in episode.pieces for turn in chat_turns(_as_chat(piece, episode), contexts)]


def _has_our_tokens(episode: Scored, ours: str, contexts: "ContextManager") -> bool:
    if "tokenizer" in episode.notes:
        return episode.notes["tokenizer"] == ours and all(piece.tokens is not None for piece in episode.pieces)
    return all(_spells_its_messages(piece, contexts) for piece in episode.pieces)


def _spells_its_messages(piece: Piece, contexts: "ContextManager") -> bool:
    """Another program's file names no tokenizer. Its tokens are ours if they have our prompt, and the last reply."""
    if piece.tokens is None or piece.messages is None:
        return False
    replies = [number for number, message in enumerate(piece.messages) if message.role == "assistant"]
    try:
        prompt = contexts.chat.prompt(tuple(piece.messages[: replies[0]]), None)
    except jinja2.TemplateError:
        return False
    if not np.array_equal(piece.tokens[: len(prompt)], prompt) or piece.tokens.max() >= len(contexts.chat.tokenizer):
        return False
    return piece.messages[replies[-1]].content.strip() in contexts.chat.decode(piece.tokens.tolist())


def _as_chat(piece: Piece, episode: Scored) -> Conversation:
    if piece.messages is None:
        raise DataError(
            f"{episode.where}: nothing shows that these tokens are this model's, and there are no messages to use in "
            "their place. Make the file again with its messages."
        )
    tools = episode.notes.get("tools")
    return Conversation(episode.where, piece.messages, piece.replies, json.dumps(tools) if tools else None)


def _token_turns(piece: Piece, contexts: "ContextManager") -> list[Turn]:
    """One for each run of trained tokens."""
    assert piece.tokens is not None and piece.trained is not None
    edges = np.flatnonzero(np.diff(piece.trained, prepend=False, append=False))
    turns = []
    for start, end in edges.reshape(-1, 2):
        reply = Reply(finish_reason="stop")
        for token in piece.tokens[start:end].tolist():
            reply.append(token)
        turns.append(Turn(Context(piece.tokens[:start]), reply, text=contexts.chat.decode(contexts.body(reply))))
    return turns
