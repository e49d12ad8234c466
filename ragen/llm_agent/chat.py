"""Turns a conversation into token ids under any chat template, with two guarantees.

1. A reply that the template keeps whole reappears as the very ids that were sampled.
2. Text passed through `plain` never becomes a control token.

Both work by marks that ride through the template inside the text. They are Unicode noncharacters, which are reserved
for such internal use.
"""

import functools
import json
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from ragen.engine.interface import Message
from ragen.errors import ConfigError
from ragen.rollout import Ids, as_ids

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_BREAK, _OPEN, _CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
_UNUSABLE = re.compile(f"[{_BREAK}-{_CLOSE}\ud800-\udfff]")  # our marks, and surrogates, which tokenizers reject
_MARKED_REPLY = re.compile(f"{_OPEN}(\\d+):([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_STRAY_MARK = re.compile(f"{_OPEN}\\d+:|{_CLOSE}")
_PROBED_EXCHANGES = 256
_ID = "call00000"  # Mistral's templates insist on nine letters or digits


class Chat:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", enable_thinking: bool = True) -> None:
        if not tokenizer.chat_template:
            raise ConfigError(
                f"{tokenizer.name_or_path} has no chat template. Choose an instruction-tuned model, or set "
                "actor_rollout_ref.model.custom_chat_template."
            )
        self.tokenizer = tokenizer
        self._enable_thinking = enable_thinking
        added = tokenizer.added_tokens_decoder.values()
        self._added = _starts_of(token.content for token in added)
        self._special = _starts_of(token.content for token in added if token.special)
        self.encode = functools.lru_cache(4096)(self._encode)
        self.prompt = functools.lru_cache(2048)(self._prompt)
        self._takes_system = self._probe_template()

    def plain(self, text: str) -> str:
        """Untrusted `text`, marked so that each control token in it is encoded as ordinary characters."""
        return _break_up(self._added, text)

    def tagged(self, text: str) -> str:
        """As `plain`, for text that is meant to hold tags such as <think>: only special tokens are disarmed."""
        return _break_up(self._special, text)

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def end_of_turn_ids(self) -> list[int]:
        """The special token with which the template closes a reply, then the tokenizer's end token."""
        ids = [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        rendered = self._render([Message("user", "a"), Message("assistant", _CLOSE), Message("user", "b")])
        closer = rendered.partition(_CLOSE)[2].lstrip()
        return list(dict.fromkeys([*(self.encode(closer)[:1].tolist() if self._special.match(closer) else []), *ids]))

    @functools.cached_property
    def only_appends(self) -> bool:
        """Whether an exchange adds the same to a context wherever it stands, and leaves what came before alone."""
        start, text = (Message("system", "a"), Message("user", "b")), "<think>c</think>d"
        exchange = Message("assistant", text, tuple(self.encode(text).tolist())), Message("user", "e")
        none, one, many = (self._prompt(start + exchange * count, "") for count in (0, 1, _PROBED_EXCHANGES))
        return np.array_equal(many, np.concatenate([none, np.tile(one[len(none) :], _PROBED_EXCHANGES)]))

    def spell_call(self, tools: str, call: dict[str, Any]) -> str | None:
        """The reply in which the template writes `call`, or None if it has no place for tools."""
        question = [{"role": "user", "content": "a"}]
        reply = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "id": _ID, "function": call}]}
        try:
            prompt, whole = self._apply(question, tools), self._apply([*question, reply], tools, opened=False)
        except (jinja2.TemplateError, TypeError):
            return None
        text = whole.removeprefix(os.path.commonprefix([prompt, whole]))  # noqa: RUF071 - these are not paths
        for token in self.end_of_turn_ids():
            text = text.partition(self.decode([token]))[0]
        return text if prompt != self._apply(question, None) else None

    def shows_tool_results(self, tools: str) -> bool:
        """Some templates know the role only after a call that they wrote themselves, not after a sampled one."""
        try:
            return _BREAK in self._render(
                [Message("user", "a"), Message("assistant", "b"), Message("tool", _BREAK)], tools
            )
        except (jinja2.TemplateError, TypeError):
            return False

    def _encode(self, text: str) -> Ids:
        pieces = [piece for piece in text.split(_BREAK) if piece]
        return as_ids([token for piece in pieces for token in self.tokenizer.encode(piece, add_special_tokens=False)])

    def _prompt(self, messages: tuple[Message, ...], prefill: str, tools: str | None = None) -> Ids:
        """The context in which the model writes its next reply, which begins with `prefill`. `tools` is JSON."""
        if messages[0].role == "system" and not self._takes_system:
            messages = (Message("user", f"{messages[0].content}\n\n{messages[1].content}"), *messages[2:])
        # A template may look for tags such as </think> in a reply, so only the special tokens are hidden from it.
        texts = {i: self.tagged(m.content) for i, m in enumerate(messages) if m.ids is not None}
        marked = (
            m._replace(content=f"{_OPEN}{i}:{texts[i]}{_CLOSE}") if i in texts else m for i, m in enumerate(messages)
        )
        rendered = self._render(marked, tools)
        pieces = []
        done = 0
        for match in _MARKED_REPLY.finditer(rendered):
            if texts[index := int(match[1])] == match[2]:
                pieces.append(self.encode(_STRAY_MARK.sub("", rendered[done : match.start()])))
                pieces.append(as_ids(messages[index].ids or ()))
                done = match.end()
        pieces.append(self.encode(_STRAY_MARK.sub("", rendered[done:])))
        if not rendered.rstrip().endswith(prefill):  # some templates open the thinking themselves
            pieces.append(self.encode(prefill))
        return np.concatenate(pieces)

    def _render(self, messages: Iterable[Message], tools: str | None = None) -> str:
        extra = {"tool": {"tool_call_id": _ID}}
        return self._apply([{"role": m.role, "content": m.content, **extra.get(m.role, {})} for m in messages], tools)

    def _apply(self, messages: list[Any], tools: str | None, opened: bool = True) -> str:
        return self.tokenizer.apply_chat_template(
            messages,
            tools=None if tools is None else json.loads(tools),
            tokenize=False,
            add_generation_prompt=opened,
            enable_thinking=self._enable_thinking,
        )

    def _probe_template(self) -> bool:
        """Check that the template shows a user's message, and tell whether it shows a system message too."""
        try:
            works = _BREAK in self._render([Message("user", _BREAK)])
        except jinja2.TemplateError as error:
            raise ConfigError(f"The chat template fails: {error}. Correct custom_chat_template.") from None
        if not works:
            raise ConfigError("The chat template leaves out the messages' content. Correct custom_chat_template.")
        try:
            return _BREAK in self._render([Message("system", _BREAK), Message("user", "a")])
        except jinja2.TemplateError:
            return False


class TextChat(Chat):
    """For an API model. The template and the tokenizer are the server's, so no text has ids here."""

    def __init__(self) -> None:
        self._added = self._special = _starts_of(())

    def end_of_turn_ids(self) -> list[int]:
        return []

    def spell_call(self, tools: str, call: dict[str, Any]) -> str | None:
        return None


def unmarked(text: str) -> str:
    """The result of `Chat.plain` as it was, for a reader that has no tokenizer of ours."""
    return text.replace(_BREAK, "")


def _starts_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of any of `tokens`. Runs of white space are text, even when they are added tokens."""
    options = "|".join(re.escape(token) for token in tokens if len(token) > 1 and not token.isspace())
    return re.compile(f"(?={options or '(?!)'}).", re.DOTALL)


def _break_up(starts: re.Pattern[str], text: str) -> str:
    return starts.sub(f"\\g<0>{_BREAK}", _UNUSABLE.sub("\ufffd", text))
