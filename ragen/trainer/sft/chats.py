"""Demonstrations from a file whose rows have `messages`: each assistant message is a turn."""

import itertools
import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2

from ragen.env.data import limits
from ragen.env.data.chats import CHAT_FORM, ChatRecord, read_chat, read_tools, without_nulls
from ragen.env.data.rows import Column, Row
from ragen.env.data.tables import read_table
from ragen.errors import DataError
from ragen.llm_agent.context.chat import Chat, Message
from ragen.llm_agent.context.chat_template import NO_THINKING
from ragen.llm_agent.tools.syntax import results_in_text, spell_api_call, tools_in_text
from ragen.rollout import END_THINK, THINK, ApiCall, Context, Episode, Reply, Turn

if TYPE_CHECKING:
    from ragen.llm_agent.ctx_manager import ContextManager

log = logging.getLogger(__name__)


class Conversation(NamedTuple):
    """One row of a file of chats. `where` names the row in error messages."""

    where: str
    messages: list[Message]
    replies: int | None = None
    """How many of the last assistant messages to imitate. None is all."""
    tools: str | None = None
    """For the chat template, as JSON."""


def read_chats(path: Path) -> list[Conversation]:
    rows = read_table(path, ["messages", Column("last_replies", optional=True), Column("tools", optional=True)])
    rows = limits.within_row_limit(rows, path, "Give a part of it.")
    if path.suffix.lower() == ".parquet":
        rows = (Row(row.where, without_nulls(row.cells)) for row in rows)
    return [Conversation(row.where, _composed(read_messages(row)), _last_replies(row), _tools(row)) for row in rows]


def chat_episodes(chats: Sequence[Conversation], contexts: "ContextManager", path: Path) -> list[Episode]:
    return fitting_episodes(((chat.where, chat_turns(chat, contexts)) for chat in chats), contexts, path)


def chat_turns(chat: Conversation, contexts: "ContextManager") -> list[Turn]:
    try:
        return _turns(chat, contexts)
    except (jinja2.TemplateError, TypeError) as error:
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
    log.info("Imitating the chats of %s, %d in all.", path, len(episodes))
    return episodes


def read_messages(row: Row) -> list[Message]:
    messages = list(map(_message, read_chat(row, "messages")))
    roles = [message.role for message in messages]
    if "assistant" not in roles or "user" not in roles[: roles.index("assistant")]:
        raise DataError(f"{row.where}: a chat needs a user message, and after it an assistant message. {CHAT_FORM}")
    return messages


def _composed(messages: list[Message]) -> list[Message]:
    """Normalise to NFC, as a dataset's questions are, so that an accented letter has one encoding."""
    return [message._replace(content=unicodedata.normalize("NFC", message.content)) for message in messages]


def _last_replies(row: Row) -> int | None:
    count = row.text("last_replies", required=False)
    # A spreadsheet or a table library may write 2 as 2.0 or 2E+00.
    whole = re.fullmatch(r"([1-9][0-9]{0,8})(?:[.,]0{1,2})?(?:[eE]\+?0+)?", unicodedata.normalize("NFKC", count))
    if count and not whole:
        raise row.error("last_replies", "Write how many of the last assistant messages to imitate, or leave it out.")
    return int(whole[1]) if whole else None


def _tools(row: Row) -> str | None:
    schemas = read_tools(row, "tools")
    return json.dumps(schemas, ensure_ascii=False, default=str) if schemas else None


def _message(record: ChatRecord) -> Message:
    fields = dict(record)
    role, content, thought = fields.pop("role"), fields.pop("content"), fields.pop("reasoning_content", None)
    if thought is not None and not content.startswith(THINK):
        content = THINK + thought + END_THINK + content
    return Message(role, content, tool_fields=json.dumps(fields, ensure_ascii=False, default=str) if fields else None)


def _turns(conversation: Conversation, contexts: "ContextManager") -> list[Turn]:
    thinks = any(message.role == "assistant" and message.content.startswith(THINK) for message in conversation.messages)
    chat, opening, turns = contexts.chat_of(None, thinks), contexts.format_of(None).prefill, list[Turn]()
    messages, tools = _for_template(conversation, chat, contexts.config.ctx_manager.prompts.tools)
    history = list[Message]()
    imitated = [n for n, m in enumerate(messages) if m.role == "assistant"][-(conversation.replies or 0) :]
    for number, (role, content, _, fields) in enumerate(messages):
        message = Message(role, chat.tagged(content), None, fields and chat.tagged(fields))
        if role != "assistant":
            history.append(message)
            continue
        # In a rollout, the opening tag is written for the model. Splitting there gives the tokens that it will meet.
        prefill: str | None
        if fields:
            prefill, ids = chat.spell_calls(message, opening, tools)
            content = (opening if prefill == opening else "") + chat.decode(ids[:-1])
        else:
            prefill = chat.prefill_of(content, opening)
            given = prefill.removeprefix(NO_THINKING)
            ids = chat.encode(chat.tagged(content.removeprefix(given))).tolist()
            message = Message(role, content, (*chat.encode(given).tolist(), *ids))
            ids += chat.end_of_turn_ids()[:1]
        if number in imitated:
            reply = Reply(finish_reason="stop")
            for token in ids:
                reply.append(token)
            context = Context(chat.prompt(tuple(history), prefill, tools))
            turns.append(Turn(context, reply, messages[number - 1].content, content))
        history.append(message)
    return turns


def _for_template(conversation: Conversation, chat: Chat, description: str) -> tuple[list[Message], str | None]:
    """The messages and the tools. What the template would drop of the tools, calls and results is written as text."""
    messages, tools = conversation.messages, conversation.tools
    if any(message.tool_fields for message in messages):
        in_text = not chat.writes_calls
    else:
        in_text = any(message.role == "tool" for message in messages) and not chat.shows_tool_results(tools)
    messages = calls_in_text(messages) if in_text else messages
    if tools is None or chat.shows_tools(tools):
        return messages, tools
    system = [message.content for message in messages[:1] if message.role == "system"]
    described = "\n\n".join([*system, tools_in_text(json.loads(tools), description)])
    return [Message("system", described), *messages[len(system) :]], None


def calls_in_text(messages: list[Message]) -> list[Message]:
    """Calls and results as a rollout writes them where the template does not."""
    written = []
    for is_result, run in itertools.groupby(messages, key=lambda message: message.role == "tool"):
        if is_result:
            written.append(Message("user", results_in_text([message.content for message in run])))
        else:
            written += map(_with_calls_in_content, run)
    return written


def _with_calls_in_content(message: Message) -> Message:
    functions = [call["function"] for call in json.loads(message.tool_fields or "{}").get("tool_calls", ())]
    calls = (ApiCall("", own["name"], json.dumps(own["arguments"], ensure_ascii=False)) for own in functions)
    return Message(message.role, "\n".join(filter(None, [message.content, *map(spell_api_call, calls)])))
