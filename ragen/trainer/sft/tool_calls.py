"""Tool calls in a file of chats, in OpenAI's form or Hugging Face's, and as text for a template that knows none."""

import itertools
import json
from typing import Any

from ragen.errors import DataError
from ragen.llm_agent.context.chat import Message
from ragen.llm_agent.tools.syntax import results_in_text, spell_api_call
from ragen.rollout import ApiCall


class CallReader:
    """Reads the messages of one chat in order, so that each result finds the call that it answers."""

    def __init__(self) -> None:
        self._ids = (f"call{number:05}" for number in itertools.count())
        self._unanswered: list[dict[str, Any]] = []

    def fields_of(self, role: str, item: dict[str, Any], where: str) -> str | None:
        """A message's `tool_fields`."""
        if role == "tool" and self._unanswered:
            named = [call for call in self._unanswered if call["id"] == item.get("tool_call_id")]
            self._unanswered.remove(call := (named or self._unanswered)[0])
            return json.dumps({"tool_call_id": call["id"], "name": call["function"]["name"]}, ensure_ascii=False)
        if not (calls := item.get("tool_calls") or item.get("function_call")):
            return None
        if role != "assistant":
            raise DataError(f"{where}: only an assistant message can have tool_calls, and its role is {role}.")
        calls = _decoded(calls, "tool_calls", where)
        self._unanswered = [self._call(call, where) for call in (calls if isinstance(calls, list) else [calls])]
        return json.dumps({"tool_calls": self._unanswered}, ensure_ascii=False, default=str) if calls else None

    def _call(self, call: Any, where: str) -> dict[str, Any]:
        function: Any = (call.get("function") or call) if isinstance(call, dict) else None
        match function:
            case {"name": str(name), **rest} if name:
                arguments = _decoded(rest.get("arguments") or {}, f"the arguments of {name}", where)
                if isinstance(arguments, dict):
                    own_id = str(call.get("id") or next(self._ids))
                    return {"type": "function", "id": own_id, "function": {"name": name, "arguments": arguments}}
        raise DataError(
            f'{where}: write each of tool_calls as {{"function": {{"name": "...", "arguments": {{...}}}}}}.'
        )


def calls_in_text(messages: list[Message]) -> list[Message]:
    """Calls and results as a rollout writes them where the template does not."""
    written = []
    for is_result, run in itertools.groupby(messages, key=lambda message: message.role == "tool"):
        if is_result:
            written.append(Message("user", results_in_text([message.content for message in run])))
        else:
            written += map(_with_calls_in_content, run)
    return written


def without_nulls(value: Any) -> Any:
    """Parquet gives every object in a column the keys of all the others, with null for their values."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _with_calls_in_content(message: Message) -> Message:
    functions = [call["function"] for call in json.loads(message.tool_fields or "{}").get("tool_calls", ())]
    calls = (ApiCall("", own["name"], json.dumps(own["arguments"], ensure_ascii=False)) for own in functions)
    return Message(message.role, "\n".join(filter(None, [message.content, *map(spell_api_call, calls)])))


def _decoded(value: Any, what: str, where: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where}: {what} should be JSON ({error}).") from None
