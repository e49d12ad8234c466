"""How tools, calls and results are written for one model.

Sample calls are put through the model's chat template. If they can be read back, the template's own syntax is used.
Otherwise the tools are described in the system message, in the syntax that most open models know.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ragen.engine.grammar import CallSpelling
from ragen.llm_agent.context.chat import Chat, Message
from ragen.llm_agent.context.chat_template import SAMPLE_TOOLS, call_id
from ragen.llm_agent.tools.readers import (
    NOT_JSON,
    CallReader,
    JsonCalls,
    as_call,
    failed_call,
    learn_reader,
)
from ragen.rollout import END_THINK, ApiCall, ToolCall

OPEN_CALL, CLOSE_CALL = "<tool_call>", "</tool_call>"
_OUR_READER = JsonCalls(CallSpelling(OPEN_CALL + '{"name": "', '", "arguments": ', "}" + CLOSE_CALL, None, True))
"""Sampling stops at the end of such a call, so a reply has only one."""
_EXAMPLE = {"name": "its name", "arguments": {"a parameter": "its value"}}
_OUR_EXAMPLE = OPEN_CALL + json.dumps(_EXAMPLE) + CLOSE_CALL
"""As `ctx_manager.prompts.tools` has it."""


class ToolSyntax:
    """What a prompt says of a set of tools, and how their calls are read and answered. It is cheap to build.

    - `for_template` is the tools as `Chat.prompt` takes them, or None if `for_system` describes them instead.
    - `is_native` tells whether calls are in the template's own syntax, or in ours.
    - `spelling` is how a call is written, for a grammar that forces one.
    - `has_tool_role` tells whether `results` gives a tool's message for each call, or one user's message for all.
    """

    def __init__(self, chat: Chat, schemas: Sequence[dict[str, Any]], description: str) -> None:
        """`description` is the prompt for a model whose template lists no tools, with `{tools}` for their schemas."""
        self._chat = chat
        self.schemas = tuple(schemas)
        functions = (schema.get("function", schema) for schema in schemas)
        self._parameters = {function["name"]: function.get("parameters") for function in functions}
        native = _native_syntax(chat)
        if native and not native.lists_tools:  # DeepSeek V3's writes calls, and leaves the tools to the system message
            native = native if _OUR_EXAMPLE in description else None
            description = description.replace(_OUR_EXAMPLE, native.example) if native else description
        self._reader = native.reader if native else _OUR_READER
        self.spelling = self._reader.spelling
        self.is_native = native is not None
        self.has_tool_role = native is not None and native.has_tool_role
        self.stop_strings = () if native else (CLOSE_CALL,)  # an untrained model would go on to invent the result
        shown = each_text(chat.plain, list(schemas))
        self.for_template = json.dumps(shown, ensure_ascii=False) if shown and native and native.lists_tools else None
        self.for_system = tools_in_text(shown, description) if shown and not self.for_template else ""

    def split(self, reply_after_thinking: str) -> tuple[str, list[ToolCall]]:
        """The text outside the calls, stripped, and the calls. One that cannot be read has already failed."""
        return self._reader.split(reply_after_thinking, self._parameters)

    def calls(self, reply: str) -> list[ToolCall]:
        """The calls that a reply makes after its thinking."""
        return self.split(reply.rpartition(END_THINK)[2])[1]

    def results(self, calls: list[ToolCall], note: str) -> list[Message]:
        """The messages that answer `calls`, with `note` after the last. Each call's id is `call_id` of its place."""
        texts = [self._chat.plain(call.result or "") for call in calls]
        if not self.has_tool_role:
            texts = [results_in_text(texts)]
        texts[-1] += f"\n\n{note}" if note else ""
        if not self.has_tool_role:
            return [Message("user", texts[0])]
        fields = ({"tool_call_id": call_id(n), "name": self._chat.plain(call.name)} for n, call in enumerate(calls))
        return [Message("tool", text, None, json.dumps(own)) for text, own in zip(texts, fields, strict=True)]


class _NativeSyntax(NamedTuple):
    reader: CallReader
    example: str
    lists_tools: bool
    has_tool_role: bool


@functools.lru_cache(8)
def _native_syntax(chat: Chat) -> _NativeSyntax | None:
    if (reader := learn_reader(chat.sample_reply)) is None:
        return None
    example = (chat.sample_reply([_EXAMPLE]) or "").strip()
    return _NativeSyntax(reader, example, chat.shows_tools(SAMPLE_TOOLS), chat.answers_sampled_calls)


def each_text(change: Callable[[str], str], value: Any) -> Any:
    """JSON data, with `change` made to every string and key."""
    if isinstance(value, dict):
        return {each_text(change, key): each_text(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def tools_in_text(schemas: list[dict[str, Any]], description: str) -> str:
    """For the system message."""
    listed = "\n".join(json.dumps(schema.get("function", schema), ensure_ascii=False) for schema in schemas)
    return description.replace("{tools}", listed)


def results_in_text(results: list[str]) -> str:
    """For a user message."""
    return "\n".join(f"<tool_response>\n{result}\n</tool_response>" for result in results)


def read_api_call(call: ApiCall) -> ToolCall:
    """As with a call in text, one that cannot be read has already failed."""
    try:
        return as_call({"name": call.name, "arguments": json.loads(call.arguments, strict=False)})
    except (ValueError, RecursionError):
        return failed_call(NOT_JSON)


def spell_api_call(call: ApiCall) -> str:
    """The same call in text, which is how it is saved and shown."""
    return f'{OPEN_CALL}{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}{CLOSE_CALL}'
