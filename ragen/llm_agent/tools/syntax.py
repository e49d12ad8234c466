"""How tools, calls and results are written for one model.

A sample call is put through the model's chat template. If it can be read back, the template's own syntax is used.
Otherwise the tools are described in the system message, in the syntax that most open models know.
"""

import json
from collections.abc import Callable
from typing import Any

from ragen.llm_agent.context.chat import Chat, Message
from ragen.rollout import END_THINK, ApiCall, ToolCall

OPEN_CALL, CLOSE_CALL = "<tool_call>", "</tool_call>"
_SAMPLE = {"name": "sample_tool", "arguments": {"sample_key": 'a, "b"'}}
_MALFORMED = 'the call is not JSON of the form {"name": "...", "arguments": {...}}'


class ToolSyntax:
    def __init__(self, chat: Chat, schemas: list[dict[str, Any]], description: str) -> None:
        """`description` is the prompt for a model whose template knows no tools, with `{tools}` for their schemas."""
        self._chat = chat
        self.schemas = tuple(schemas)
        tools = json.dumps(schemas, ensure_ascii=False)
        native = self._native_reader(tools)
        self._read = native or (lambda text: _json_calls(text, OPEN_CALL))
        self.for_template = tools if native else None
        self.for_system = "" if native else tools_in_text(schemas, description)
        self.stop_strings = () if native else (CLOSE_CALL,)  # an untrained model would go on to invent the result
        self._has_tool_role = native is not None and chat.shows_tool_results(tools)

    def calls(self, reply: str) -> list[ToolCall]:
        """The calls that a reply makes after its thinking. One that cannot be read has already failed."""
        return self._read(reply.rpartition(END_THINK)[2])

    def results(self, calls: list[ToolCall], note: str) -> list[Message]:
        """The messages that answer `calls`, with `note` after the last."""
        texts = [self._chat.plain(call.result or "") for call in calls]
        if not self._has_tool_role:
            texts = [results_in_text(texts)]
        texts[-1] += f"\n\n{note}" if note else ""
        return [Message("tool" if self._has_tool_role else "user", text) for text in texts]

    def _native_reader(self, tools: str) -> Callable[[str], list[ToolCall]] | None:
        sample = self._chat.spell_call(tools, _SAMPLE)
        if sample is None:
            return None
        sample = sample.rpartition(END_THINK)[2]
        marker = sample.partition("{")[0].rstrip("[ \n").strip()
        readers = [lambda text: _json_calls(text, marker), lambda text: self._parsed_by_tokenizer(text, tools)]
        return next((read for read in readers if read(sample) == [_as_call(_SAMPLE)]), None)

    def _parsed_by_tokenizer(self, text: str, tools: str) -> list[ToolCall]:
        """For syntaxes other than JSON, by the grammar that such tokenizers carry."""
        tokenizer = self._chat.tokenizer
        if not getattr(tokenizer, "response_template", None):
            return []
        try:
            message = tokenizer.parse_response(text, prefix="", tools=json.loads(tools))
            return [_as_call(call) for call in message.get("tool_calls") or ()]
        except (ValueError, RecursionError) as error:
            return [_failed(f"the call cannot be read: {error!s:.200}")]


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
        return _as_call({"name": call.name, "arguments": json.loads(call.arguments, strict=False)})
    except (ValueError, RecursionError):
        return _failed(_MALFORMED)


def spell_api_call(call: ApiCall) -> str:
    """The same call in text, which is how it is saved and shown."""
    return f'{OPEN_CALL}{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}{CLOSE_CALL}'


def _json_calls(text: str, marker: str) -> list[ToolCall]:
    """The JSON object, or list of them, after each `marker`. With no marker, the text is a call if it starts as one."""
    if not marker:
        text = text.strip().removeprefix("<|python_tag|>")  # Llama may put this before any call
        return _decode_calls(text)[0] if text.startswith("{") else []
    calls: list[ToolCall] = []
    while marker in text:
        found, text = _decode_calls(text.partition(marker)[2].lstrip())
        calls += found
    return calls


def _decode_calls(text: str) -> tuple[list[ToolCall], str]:
    """The calls that `text` starts with, and the text after them."""
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
        return [_as_call(item) for item in (value if isinstance(value, list) and value else [value])], text[end:]
    except (ValueError, RecursionError):
        return [_failed(_MALFORMED)], text


def _as_call(value: Any) -> ToolCall:
    match value:
        case {"function": dict() as inner}:
            return _as_call(inner)
        case {"name": str(name), "arguments": dict(arguments)} | {"name": str(name), "parameters": dict(arguments)}:
            return ToolCall(name, json.dumps(arguments))
        case {"name": str(name), **rest} if not rest:
            return ToolCall(name)
    return _failed(_MALFORMED)


def _failed(cause: str) -> ToolCall:
    call = ToolCall("")
    call.fail(cause)
    return call
