"""Demonstrations from a file whose rows have `messages`: each assistant message is a turn."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from ragen.env.data import limits
from ragen.env.data.counting import quick_row_count
from ragen.env.data.rows import Column, Row
from ragen.env.data.tables import read_table
from ragen.errors import DataError
from ragen.llm_agent.chat import Message
from ragen.rollout import Context, Episode, Reply, Turn

if TYPE_CHECKING:
    from ragen.llm_agent.ctx_manager import ContextManager

log = logging.getLogger(__name__)

_ROLES = ("system", "user", "assistant", "tool")
_FORM = 'Write a list such as [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}].'


class Conversation(NamedTuple):
    where: str
    messages: list[Message]
    replies: int | None = None
    """How many of the last assistant messages to imitate. None is all."""
    tools: str | None = None
    """For the chat template, as JSON."""


def read_chats(path: Path) -> list[Conversation]:
    if quick_row_count(path) > limits.MAX_ROWS:
        raise limits.too_many_rows(path, "Give a part of it.")
    rows = read_table(path, ["messages", Column("last_replies", optional=True)])
    return [Conversation(row.where, _composed(read_messages(row)), _last_replies(row)) for row in rows]


def chat_episodes(chats: Sequence[Conversation], contexts: "ContextManager", path: Path) -> list[Episode]:
    return fitting_episodes(((chat.where, chat_turns(chat, contexts)) for chat in chats), contexts, path)


def chat_turns(chat: Conversation, contexts: "ContextManager") -> list[Turn]:
    try:
        return _turns(chat, contexts)
    except jinja2.TemplateError as error:
        raise DataError(f"{chat.where}: the model's chat template refuses this chat: {error}") from None


def fitting_episodes(found: Iterable[tuple[str, list[Turn]]], contexts: "ContextManager", path: Path) -> list[Episode]:
    """Replies that do not fit in the model's context are left out, with a warning. None is cut short."""
    limit = contexts.config.actor_rollout_ref.rollout.max_model_len
    episodes, too_long = [], []
    for number, (where, turns) in enumerate(found):
        fitting = [turn for turn in turns if len(turn.context) + len(turn.reply.tokens) <= limit]
        too_long += [where] * (len(turns) - len(fitting))
        earlier = None
        for turn in fitting:  # a run folder stores an episode's contexts as one chain
            earlier = turn.context = Context.of(turn.context.ids(), after=earlier)
        if fitting:
            episodes.append(Episode(number, path.stem, number, number, fitting, "success", policy="data"))
    advice = f"longer than actor_rollout_ref.rollout.max_model_len ({limit})"
    if not episodes:
        raise DataError(f"Every chat in {path} is {advice}. Raise it.")
    if too_long:
        log.warning(
            "%d replies are left out, the first at %s: with their context they are %s.",
            len(too_long),
            too_long[0],
            advice,
        )
    log.info("Imitating %d chats from %s.", len(episodes), path)
    return episodes


def read_messages(row: Row) -> list[Message]:
    items = row.cells["messages"]
    if isinstance(items, str) and items.startswith("["):
        items = row.structure("messages")
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise row.error("messages", _FORM)
    messages = [_message(item, f"{row.where}, message {number}") for number, item in enumerate(items, 1)]
    roles = [message.role for message in messages]
    if "assistant" not in roles or "user" not in roles[: roles.index("assistant")]:
        raise DataError(f"{row.where}: a chat needs a user message, and after it an assistant message. {_FORM}")
    return messages


def _composed(messages: list[Message]) -> list[Message]:
    """An accent is one character with its letter, as in a dataset's questions, however the file stores it."""
    return [message._replace(content=unicodedata.normalize("NFC", message.content)) for message in messages]


def _last_replies(row: Row) -> int | None:
    count = row.text("last_replies", required=False)
    # A spreadsheet or a table library may write 2 as 2.0 or 2E+00.
    whole = re.fullmatch(r"([1-9][0-9]{0,8})(?:[.,]0{1,2})?(?:[eE]\+?0+)?", unicodedata.normalize("NFKC", count))
    if count and not whole:
        raise row.error("last_replies", "Write how many of the last assistant messages to imitate, or leave it out.")
    return int(whole[1]) if whole else None


def _message(item: dict[str, Any], where: str) -> Message:
    role, content = item.get("role"), item.get("content")
    role = role.strip().lower() if isinstance(role, str) else role
    if role not in _ROLES:
        raise DataError(f"{where}: role is {role!r:.40}, but it should be one of {', '.join(_ROLES)}.")
    if not isinstance(content, str) or item.get("tool_calls"):
        raise DataError(f"{where}: only text can be imitated. Write all of the message, tool calls too, in content.")
    return Message(role, content)


def _turns(conversation: Conversation, contexts: "ContextManager") -> list[Turn]:
    chat, opening, turns = contexts.chat, contexts.format_of(None).prefill, list[Turn]()
    messages, history = conversation.messages, list[Message]()
    imitated = [n for n, m in enumerate(messages) if m.role == "assistant"][-(conversation.replies or 0) :]
    for number, (role, content, _) in enumerate(messages):
        if role != "assistant":
            history.append(Message(role, chat.tagged(content)))
            continue
        # In a rollout, the opening tag is written for the model. Splitting there gives the tokens that it will meet.
        prefill = opening if content.startswith(opening) else ""
        ids = chat.encode(chat.tagged(content.removeprefix(prefill))).tolist()
        if number in imitated:
            reply = Reply(finish_reason="stop")
            for token in (*ids, *chat.end_of_turn_ids()[:1]):
                reply.append(token)
            context = Context(chat.prompt(tuple(history), prefill, conversation.tools))
            turns.append(Turn(context, reply, messages[number - 1].content, content))
        history.append(Message(role, content, (*chat.encode(prefill).tolist(), *ids)))
    return turns
