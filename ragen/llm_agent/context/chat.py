"""Turns a conversation into token ids under any chat template, with two guarantees.

1. A reply that the template keeps whole reappears as the very ids that were sampled.
2. Text passed through `plain` never becomes a control token.

Both work by marks that ride through the template inside the text. They are Unicode noncharacters, which are reserved
for such internal use.
"""

import bisect
import functools
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from ragen.engine.grammar import Thinking
from ragen.engine.interface import Message
from ragen.images import MARK
from ragen.llm_agent.context.chat_template import (
    ASKED,
    IMAGE,
    NO_THINKING,
    REASONING_KEYS,
    REFUSALS,
    SAMPLE_CALL,
    SAMPLE_RESULT,
    SAMPLE_TOOLS,
    ChatTemplate,
    Turns,
    call_id,
    reply_with,
)
from ragen.rollout import END_THINK, THINK, Ids, as_ids, common_prefix

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_BREAK, _OPEN, _CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
_UNUSABLE = re.compile(f"[{_BREAK}-{_CLOSE}{IMAGE}\ud800-\udfff]")  # our marks, and surrogates, which tokenizers reject
_MARKED_REPLY = re.compile(f"{_OPEN}(\\d+):([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_STRAY_MARK = re.compile(f"{_OPEN}\\d+:|{_CLOSE}")
_PROBED_EXCHANGES = 256


class Chat:
    """A tokenizer's chat template. `prompt` turns messages into the ids of a context."""

    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", enable_thinking: bool = True, today: str | None = None
    ) -> None:
        """`today` is the date for a template that prints one, as YYYY-MM-DD."""
        self.tokenizer = tokenizer
        self._template = ChatTemplate(tokenizer, enable_thinking, today)
        added = tokenizer.added_tokens_decoder.values()
        self._added = _starts_of(token.content for token in added)
        self._special = _starts_of(token.content for token in added if token.special)
        self.encode = functools.lru_cache(4096)(self._encode)
        self.prompt = functools.lru_cache(2048)(self._prompt)
        self._stand_in = functools.lru_cache(1024)(self._build_stand_in)

    def plain(self, text: str) -> str:
        """Untrusted `text`, marked so that each control token in it is encoded as ordinary characters."""
        return _break_up(self._added, text)

    def tagged(self, text: str) -> str:
        """As `plain`, for text that is meant to hold tags such as <think>: only special tokens are disarmed."""
        return _break_up(self._special, text)

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def end_of_turn_ids(self) -> list[int]:
        """The control tokens with which the template closes the last reply and an earlier one, then the end token."""
        closers = [self.encode(text)[0].item() for text in self._template.closers if self._added.match(text)]
        return list(dict.fromkeys(token for token in (*closers, self.tokenizer.eos_token_id) if token is not None))

    @functools.cached_property
    def only_appends(self) -> bool:
        """Whether an exchange adds the same to a context wherever it stands, and leaves what came before alone."""
        start, text = (Message("system", "a"), Message("user", "b")), "<think>c</think>d"
        exchange = Message("assistant", text, tuple(self.encode(text).tolist())), Message("user", "e")
        none, one, many = (self._prompt(start + exchange * count, "") for count in (0, 1, _PROBED_EXCHANGES))
        return np.array_equal(many, np.concatenate([none, np.tile(one[len(none) :], _PROBED_EXCHANGES)]))

    def ending(self, ids: Sequence[int], text: str) -> tuple[int, ...] | None:
        """The last of `ids`, if they spell exactly `text`."""
        count = bisect.bisect_left(range(len(ids)), len(text), key=lambda n: len(self.decode(ids[len(ids) - n :])))
        last = tuple(ids[len(ids) - count :])
        return last if self.decode(last) == text else None

    def sample_reply(self, functions: list[dict[str, Any]]) -> str | None:
        """What a model writes after its thinking to make these calls, each a `name` and `arguments`.

        None if the template has no place for them in a reply that we open.
        """
        ids = self._sample_ids(functions)
        if ids is None:
            return None
        _, thought, text = self.decode(ids[:-1]).rpartition(END_THINK)
        return text.lstrip() if thought else text

    def end_of_calls_ids(self) -> list[int]:
        """The control token that ends a reply with calls. Gemma 4 and GLM have one for this alone."""
        return (self._sample_ids([SAMPLE_CALL]) or [])[-1:]

    @property
    def answers_sampled_calls(self) -> bool:
        """Whether `prompt` shows a tool's message after a reply whose calls are in its text."""
        return self._needs_stand_ins or self.shows_tool_results(SAMPLE_TOOLS)

    def shows_tool_results(self, tools: str | None) -> bool:
        """Some templates know the role only after a call that they wrote themselves, not after a sampled one."""
        chat = Message("user", "a"), Message("assistant", "b"), Message("tool", _BREAK)
        try:
            return _BREAK in self._template.apply([self._as_turn(message, 0, {}) for message in chat], tools)
        except REFUSALS:
            return False

    def prefill_of(self, reply: str, usual: str) -> str:
        """For the `prompt` of a reply that is already written: `usual`, if it begins so, or what suits its thinking."""
        for start in (self._template.think_opener, usual, THINK if self._template.think_opener else ""):
            if start and reply.startswith(start):
                return start
        return "" if END_THINK in reply else NO_THINKING

    @functools.cached_property
    def thinking(self) -> Thinking:
        """Whether a reply with no prefill starts inside a think block, may open one, or has none."""
        if not self._template.enable_thinking:
            return "none"
        return "open" if self._template.think_opener else "optional" if self._template.knows_think_tags else "none"

    def split_thinking(self, reply: str, is_open: bool) -> tuple[str, str]:
        """A reply's thinking and its answer. If the model has no form for thinking, whatever it wrote is the answer."""
        if self._thought_marks is None or not (is_open or reply.lstrip().startswith(self._thought_marks[0])):
            return "", reply
        opening, closing = self._thought_marks
        thought, _, answer = reply.lstrip().removeprefix(opening).partition(closing)
        return thought.strip(), answer.lstrip()

    @functools.cached_property
    def _thought_marks(self) -> tuple[str, str] | None:
        return self._template.marks_around_thought() or ((THINK, END_THINK) if self._added.match(END_THINK) else None)

    def shows_tools(self, tools: str) -> bool:
        return self._template.apply([ASKED], tools) != self._template.apply([ASKED], None)

    @property
    def writes_calls(self) -> bool:
        """Whether the template shows a message's `tool_calls`, and the result that follows."""
        return self._template.call_form is not None

    def spell_calls(self, reply: Message, prefill: str, tools: str | None) -> tuple[str | None, list[int]]:
        """The tokens in which the template writes a reply with `tool_fields`, and the `prompt`'s prefill before them.

        That is `prefill` where the template's text begins with it.
        """
        message = self._template.with_calls(reply)
        opened, whole = (
            self._template.apply([ASKED], tools),
            self._template.apply([ASKED, message], tools, opened=False),
        )
        *earlier, last = message["tool_calls"]
        if earlier and whole == self._template.apply([ASKED, message | {"tool_calls": earlier}], tools, opened=False):
            raise jinja2.TemplateError("it writes only one tool call in a message. Give each call its own.")
        starts = ((start, "".join(self._template.opening(opened, start))) for start in (prefill, None, NO_THINKING))
        start, before = next(((start, text) for start, text in starts if whole.startswith(text)), (None, None))
        if before is None:
            ids = self.encode(whole)[common_prefix(self.encode(opened), self.encode(whole)) :].tolist()
        else:
            ids = self.encode(whole.removeprefix(before)).tolist()
        name, ends = last["function"]["name"], self.end_of_turn_ids()
        names = self.decode(ids).count(name)
        for place, token in enumerate(ids):  # gpt-oss also ends its thinking with such a token
            if token in ends and self.decode(ids[:place]).count(name) == names:
                return start, ids[: place + 1]
        if self._special.match(self.decode(ids[-1:])):
            return start, ids
        result = {"role": "tool", "content": "a", "tool_call_id": last["id"], "name": name}
        following = self._template.apply([ASKED, message, result], tools).removeprefix(
            whole
        )  # GLM stops at the next role
        return start, ids + (self.encode(following).tolist() if self._special.match(following) else ends)[:1]

    def _encode(self, text: str) -> Ids:
        pieces = [piece for piece in text.split(_BREAK) if piece]
        return as_ids([token for piece in pieces for token in self.tokenizer.encode(piece, add_special_tokens=False)])

    def _prompt(self, messages: tuple[Message, ...], prefill: str | None, tools: str | None = None) -> Ids:
        """The context in which the model writes its next reply, which begins with `prefill`. `tools` is JSON.

        With None, it ends with the template's generation prompt, wherever that leaves the model.
        """
        if messages[0].role == "system" and not self._template.takes_system:
            messages = (Message("user", f"{messages[0].content}\n\n{messages[1].content}"), *messages[2:])
        sampled: dict[int, tuple[str, Sequence[int]]] = {}
        turns = [self._as_turn(message, index, sampled) for index, message in enumerate(messages)]
        rendered = self._write(turns, tools)
        whole = {int(match[1]) for match in _MARKED_REPLY.finditer(rendered) if sampled[int(match[1])][0] == match[2]}
        if padded := [index for index, (text, _) in sampled.items() if index not in whole and text != text.strip()]:
            for index in padded:  # the template has rewritten these, and the marks kept it from trimming them
                turns[index] = self._as_turn(messages[index]._replace(ids=None), index, sampled)
            rendered = self._write(turns, tools)
        rendered, opening = self._template.opening(rendered, prefill)
        pieces = []
        done = 0
        for match in _MARKED_REPLY.finditer(rendered):
            text, ids = sampled[int(match[1])]
            if text == match[2]:
                pieces += [self.encode(_STRAY_MARK.sub("", rendered[done : match.start()])), as_ids(ids)]
                done = match.end()
        return np.concatenate([*pieces, self.encode(_STRAY_MARK.sub("", rendered[done:])), self.encode(opening)])

    def _write(self, turns: Turns, tools: str | None) -> str:
        """The template's text for a chat in which calls may be part of a reply's text."""
        if any(turn["role"] == "tool" for turn in turns) and self._needs_stand_ins:
            return self._write_with_stand_ins(turns, tools)
        return self._template.apply(turns, tools)

    def _write_with_stand_ins(self, turns: Turns, tools: str | None) -> str:
        """Gemma 4 shows a result only after `tool_calls`. So it is given some, and the reply then takes their place."""
        turns, replies = list(turns), {}
        for index, turn in enumerate(turns):
            if turn["role"] != "assistant" or "tool_calls" in turn:
                continue
            if results := list(itertools.takewhile(lambda later: later["role"] == "tool", turns[index + 1 :])):
                for number, result in enumerate(results):
                    turns[index + 1 + number] = result | {"tool_call_id": call_id(number)}
                turns[index], written = self._stand_in(index, tuple(result.get("name") or "_" for result in results))
                replies[written] = turn["content"]
        text = self._template.apply(turns, tools)
        for written, reply in replies.items():
            text = text.replace(written, reply, 1)
        return text

    def _build_stand_in(self, index: int, names: tuple[str, ...]) -> tuple[dict[str, Any], str]:
        """A message that calls `names`, and the template's text for those calls, which a mark makes unique."""
        message = self._template.with_calls(
            reply_with([{"name": n, "arguments": {"a": f"{_OPEN}{index}"}} for n in names])
        )
        opening = (self.sample_reply([SAMPLE_CALL]) or "").partition("sample_tool")[0]
        written = self._template.after_question([message])
        return message, written[written.index(opening) : written.rindex(self.decode(self.end_of_calls_ids()))]

    @functools.cached_property
    def _needs_stand_ins(self) -> bool:
        """Whether two rounds of calls and results come out as the template's own only with them."""
        text = self.sample_reply([SAMPLE_CALL])
        if (
            text is None or self._template.writes_thinking
        ):  # a stand-in has no thinking, so the reply's would be a second block
            return False
        own = [ASKED, *[self._template.with_calls(reply_with([SAMPLE_CALL])), SAMPLE_RESULT] * 2]
        sampled = [ASKED, *[{"role": "assistant", "content": text}, SAMPLE_RESULT] * 2]
        try:
            is_same = self._template.after_question(own[1:]) == self._template.after_question(sampled[1:])
            return not is_same and self._write_with_stand_ins(sampled, None) == self._template.apply(own, None)
        except (*REFUSALS, ValueError):
            return False

    def _sample_ids(self, functions: list[dict[str, Any]]) -> list[int] | None:
        try:
            prefill, ids = self.spell_calls(reply_with(functions), NO_THINKING, SAMPLE_TOOLS)
        except REFUSALS:
            return None
        has_own_channel = prefill is None and self._template.header.strip()  # as gpt-oss's calls have
        return ids if functions[-1]["name"] in self.decode(ids) and not has_own_channel else None

    def _as_turn(self, message: Message, index: int, sampled: dict[int, tuple[str, Sequence[int]]]) -> dict[str, Any]:
        """`sampled` gains the text that is put between marks, and the ids that spell it."""
        if message.role == "assistant" and message.tool_fields:
            return self._template.with_calls(message)
        text, ids = message.content if message.ids is None else self._for_template(message), message.ids
        is_reply = message.role == "assistant"
        think = tuple(self.encode(THINK).tolist())
        if is_reply and self._template.think_opener and END_THINK in text and THINK not in text:
            text, ids = THINK + text, ids and think + ids
        if is_reply and self._template.leaves_thinking_open and text.startswith(THINK):
            text, ids = text.removeprefix(THINK), ids[len(think) :] if ids and ids[: len(think)] == think else None
        elif is_reply and self._template.leaves_thinking_open:
            text, ids = END_THINK + text, None
        if not (is_reply and self._template.writes_thinking and text.startswith(THINK)):
            if ids is not None:
                sampled[index], text = (text, ids), f"{_OPEN}{index}:{text}{_CLOSE}"
            fields = _result_fields(message) if message.role == "tool" else {}
            return {"role": message.role, "content": text, **fields}
        # The template writes a think block around the thought, so only what follows the opening tag can stay whole.
        thought, _, answer = (body := text.removeprefix(THINK)).partition(END_THINK)
        if ids and ids[: len(think)] == think and thought.strip() and answer.strip() and body == body.strip():
            sampled[index] = body, ids[len(think) :]
            thought, answer = f"{_OPEN}{index}:{thought}", answer + _CLOSE
        if self._template.reads_thinking:
            return {"role": "assistant", "content": THINK + thought + END_THINK + answer}
        return {"role": "assistant", "content": answer.lstrip(), **dict.fromkeys(REASONING_KEYS, thought)}

    def _for_template(self, reply: Message) -> str:
        """A sampled reply's text. A template may look for tags such as </think>, so only special tokens are hidden.

        Those in which it made calls are not: they must still be tokens if the template rewrites the reply.
        """
        text = self.tagged(reply.content)
        for token in self._call_tokens.keys() & (reply.ids or ()):
            text = text.replace(self.tagged(self._call_tokens[token]), self._call_tokens[token])
        return text

    @functools.cached_property
    def _call_tokens(self) -> dict[int, str]:
        added, ids = self.tokenizer.added_tokens_decoder, self._sample_ids([SAMPLE_CALL]) or []
        return {token: added[token].content for token in ids[:-1] if token in added and added[token].special}


class TextChat(Chat):
    """For an API model. The template and the tokenizer are the server's, so no text has ids here."""

    def __init__(self) -> None:
        self._added = self._special = _starts_of(())
        self.thinking, self._thought_marks = "none", (THINK, END_THINK)

    def end_of_turn_ids(self) -> list[int]:
        return []

    def _sample_ids(self, functions: list[dict[str, Any]]) -> list[int] | None:
        return None


def unmarked(text: str) -> str:
    """The result of `Chat.plain` as it was, for a reader that has no tokenizer of ours."""
    return text.replace(_BREAK, "")


def _result_fields(result: Message) -> dict[str, Any]:
    return {"tool_call_id": call_id(0), **json.loads(result.tool_fields or "{}")}


def _starts_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of any of `tokens`. Runs of white space are text, even when they are added tokens."""
    options = "|".join(re.escape(token) for token in tokens if len(token) > 1 and not token.isspace())
    return re.compile(f"(?={options or '(?!)'}).", re.DOTALL)


def _break_up(starts: re.Pattern[str], text: str) -> str:
    pieces = MARK.split(_UNUSABLE.sub("\ufffd", text))  # the marks of images stay whole
    pieces[::2] = [starts.sub(f"\\g<0>{_BREAK}", piece) for piece in pieces[::2]]
    return "".join(pieces)
