"""A tokenizer's chat template as text, and its habits.

Templates differ in what stands between the generation prompt and a reply, and in how they take thinking and tool calls.
Nothing here knows a family by name: each habit is found by putting a sample chat through the template. The samples hold
Unicode noncharacters, so that their parts can be found again in what the template writes.
"""

import functools
import json
import re
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from ragen.engine.interface import Message
from ragen.errors import ConfigError
from ragen.rollout import END_THINK, THINK

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Turns = Sequence[dict[str, Any]]
"""Messages as a template takes them."""

IMAGE = "\ufdd7"
"""In a message's content, the place of an image. The template gets it as a part of type image."""
NO_THINKING = "\ufdd6"
"""A prefill with no text, after which the model does not think."""
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
REFUSALS = (jinja2.TemplateError, TypeError)
"""What a template raises for a chat that it cannot write."""

_QUESTION, _THOUGHT, _ANSWER = "\ufdd3", "\ufdd4", "\ufdd5"
ASKED = {"role": "user", "content": _QUESTION}
_ANSWERED = {"role": "assistant", "content": _ANSWER}
_ASKED_AGAIN = {"role": "user", "content": "a"}
SAMPLE_CALL = {"name": "sample_tool", "arguments": {"sample_key": "sample_value"}}
SAMPLE_RESULT = {"role": "tool", "content": _ANSWER, "name": "sample_tool", "tool_call_id": "call00000"}
_SAMPLE_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "b"}}, "required": ["a"]}
SAMPLE_TOOLS = json.dumps(
    [{"type": "function", "function": {"name": "c", "description": "d", "parameters": _SAMPLE_PARAMETERS}}]
)
"""For probes. Some tokenizers have a second template, which knows calls, and use it only when there are tools."""

_OPEN_THINKING = re.compile(rf"{THINK}\s*\Z")
_MARKED_THOUGHT = re.compile(rf"\s*(\S[^{_THOUGHT}]*){_THOUGHT}\s*(<[^<>]+>|\[[^][]+\])")
_FIRST_DAY = date.today()
"""Outside a run, so that no prompt changes at midnight."""


class _CallForm(NamedTuple):
    """How a template wants a message that has `tool_calls`. DeepSeek's older ones need all of these."""

    no_content: str | None = ""
    arguments_as_text: bool = False
    takes_content: bool = True
    """False where any content would hide the calls."""
    takes_thinking: bool = True
    """Whether a think block may stay in the content. If not, it goes under the reasoning keys."""


class ChatTemplate:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", enable_thinking: bool, today: str | None) -> None:
        if not tokenizer.chat_template:
            raise ConfigError(
                f"{tokenizer.name_or_path} has no chat template. Choose an instruction-tuned model, or set "
                "actor_rollout_ref.model.custom_chat_template."
            )
        self._tokenizer, self.enable_thinking = tokenizer, enable_thinking
        self._calendar = _calendar(date.fromisoformat(today) if today else _FIRST_DAY)
        self.knows_think_tags = END_THINK in str(tokenizer.chat_template)
        self._wants_parts = False
        self.takes_system = self._probe_questions()
        self._probe_replies()

    def apply(self, turns: Turns, tools: str | None, opened: bool = True) -> str:
        """The template's text for `turns`. If `opened`, it ends with the generation prompt. `tools` is JSON."""
        turns = [_in_parts(turn) if self._wants_parts or IMAGE in (turn["content"] or "") else turn for turn in turns]
        schemas = None if tools is None else json.loads(tools)
        template = self._tokenizer.get_chat_template(tools=schemas)
        return self._tokenizer.apply_chat_template(
            turns,
            tools=schemas,
            chat_template=self._calendar + template if "strftime_now" in template else template,
            tokenize=False,
            add_generation_prompt=opened,
            enable_thinking=self.enable_thinking,
            thinking=self.enable_thinking,  # DeepSeek's name for it
        )

    def after_question(self, turns: Turns, opened: bool = False) -> str:
        """What the template writes after a first user message, if `turns` follow it. Empty if it refuses them."""
        try:
            return self.apply([ASKED, *turns], None, opened).rpartition(_QUESTION)[2]
        except REFUSALS:
            return ""

    def opening(self, rendered: str, prefill: str | None) -> tuple[str, str]:
        """What stays of a chat that ends with the generation prompt, and what must follow it to begin a reply."""
        if prefill is None:
            return rendered, ""
        thinks, text = prefill.startswith(THINK), prefill.removeprefix(NO_THINKING)
        if (opened := _OPEN_THINKING.search(rendered[-64:])) is None:
            header = self._think_header if thinks else self.header
            return rendered, header + text if text else header.rstrip(" ")  # a token begins with its space
        if thinks or (self.enable_thinking and not prefill):
            return rendered, text.removeprefix(opened[0]).removeprefix(THINK)
        return rendered.removesuffix(opened[0]) + self._no_thinking, text

    def with_calls(self, reply: Message, form: _CallForm | None = None) -> dict[str, Any]:
        form = form or self.call_form or _CallForm()
        calls = json.loads(reply.tool_fields or "{}")["tool_calls"]
        for function in (call["function"] for call in calls if form.arguments_as_text):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        content, fields = reply.content * form.takes_content, {}
        if content.startswith(THINK) and not form.takes_thinking:
            thought, _, content = content.removeprefix(THINK).partition(END_THINK)
            content, fields = content.lstrip(), dict.fromkeys(REASONING_KEYS, thought.strip())
        return {"role": "assistant", "content": content or form.no_content, "tool_calls": calls, **fields}

    @functools.cached_property
    def call_form(self) -> _CallForm | None:
        fields = reply_with([SAMPLE_CALL]).tool_fields

        def shown(content: str, form: _CallForm) -> str:
            reply = self.with_calls(Message("assistant", content, None, fields), form)
            return self.after_question([reply, SAMPLE_RESULT])

        for form in (_CallForm(nothing, as_text) for as_text in (False, True) for nothing in ("", None)):
            text = shown("", form)
            if all(part in text for part in ("sample_tool", "sample_value", _ANSWER)) and "{'sample" not in text:
                has_own_thinking = self._has_reasoning_key or END_THINK in text
                return form._replace(
                    takes_content="sample_value" in shown("a", form), takes_thinking=not has_own_thinking
                )
        return None

    def marks_around_thought(self) -> tuple[str, str] | None:
        """What opens and closes a thought. Gemma 4 and Mistral have marks of their own, and show them around a call."""
        if self.knows_think_tags or self.think_opener:
            return THINK, END_THINK
        opened, thought = self.after_question([], opened=True), dict.fromkeys(REASONING_KEYS, _THOUGHT)
        for reply in (_ANSWERED, self.with_calls(reply_with([SAMPLE_CALL]))):
            written = self.after_question([reply | thought]).removeprefix(opened)
            if not self.header.strip() and (marks := _MARKED_THOUGHT.match(written)):
                return marks[1].strip(), marks[2]
        return None

    def _probe_questions(self) -> bool:
        """Check that the template shows a user's message, and tell whether it shows a system message too."""
        try:
            self._wants_parts = _QUESTION not in self.apply([ASKED], None)  # as those of some vision models do
            works = _QUESTION in self.apply([ASKED], None)
        except REFUSALS as error:
            raise ConfigError(f"The chat template fails: {error}. Correct custom_chat_template.") from None
        if not works:
            raise ConfigError("The chat template leaves out the messages' content. Correct custom_chat_template.")
        try:
            return _QUESTION in self.apply([{"role": "system", "content": _QUESTION}, _ASKED_AGAIN], None)
        except jinja2.TemplateError:
            return False

    def _probe_replies(self) -> None:
        """Find what the template writes around a reply, and what it does with a reply's thinking."""
        opened = self.after_question([], opened=True)
        last, past = self.after_question([_ANSWERED]), self.after_question([_ANSWERED, _ASKED_AGAIN])
        reasoned = self.after_question([_ANSWERED | dict.fromkeys(REASONING_KEYS, _THOUGHT)])
        tagged = _ANSWERED | {"content": THINK + _THOUGHT + END_THINK + _ANSWER}
        self.closers = [text.partition(_ANSWER)[2].lstrip() for text in (last, past)]
        self._has_reasoning_key = _THOUGHT in reasoned
        self.writes_thinking = END_THINK in past
        """Whether it gives each earlier reply a think block of its own making."""
        self.leaves_thinking_open = THINK in past and not self.writes_thinking
        """Whether it writes only that block's opening tag."""
        self.reads_thinking = self.after_question([tagged, _ASKED_AGAIN]).count(END_THINK) < 2
        """Whether it takes a think block in the content for that block."""

        def between(start: str, text: str, end: str) -> str | None:
            return text.partition(end)[0].removeprefix(start) if text.startswith(start) and end in text else None

        header = between(opened, last, _ANSWER) or ""
        self.header = "" if END_THINK in header else header
        """What stands between the generation prompt and an answer, such as gpt-oss's `final` channel."""
        before_tag = between(opened, reasoned, THINK)
        self._think_header = self.header if before_tag is None else before_tag
        thinking = _OPEN_THINKING.search(opened)
        self.think_opener = thinking[0] if thinking else ""
        """The end of the generation prompt, where that opens a think block."""
        unthought = between(opened[: thinking.start()], last, _ANSWER) if thinking else None
        self._no_thinking = THINK + END_THINK if unthought is None else unthought
        """What it writes for a reply with no thought, in place of the think block that its generation prompt opens."""


def call_id(number: int) -> str:
    """The id of a reply's call, by its place. Mistral's templates insist on nine letters or digits."""
    return f"call{number:05}"


def reply_with(functions: list[dict[str, Any]]) -> Message:
    calls = [{"type": "function", "id": call_id(n), "function": function} for n, function in enumerate(functions)]
    return Message("assistant", "", None, json.dumps({"tool_calls": calls}))


def _in_parts(turn: dict[str, Any]) -> dict[str, Any]:
    pieces = [piece for piece in re.split(f"({IMAGE})", turn["content"] or "") if piece] or [""]
    return turn | {"content": [{"type": "image"} if p == IMAGE else {"type": "text", "text": p} for p in pieces]}


def _calendar(today: date) -> str:
    """Jinja that makes `strftime_now` tell of `today`. It is a macro because a template can be given only data."""
    values = {f"%{code}": today.strftime(f"%{code}") for code in "aAbBcdDeFGHIjmMpRSTuUVwWxXyYzZ"}
    values |= {f"%-{code}": values[f"%{code}"].lstrip("0") or "0" for code in "dHIjmMS"}
    filled = "".join(f"|replace({json.dumps(code)}, {json.dumps(value)})" for code, value in values.items())
    return f"{{% macro strftime_now(format) %}}{{{{ format{filled} }}}}{{% endmacro %}}\n"
