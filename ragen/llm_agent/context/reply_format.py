"""The form of a reply.

`ReplyFormat` describes it for the prompt, and parses actions out of it. With `constrain_actions`, `Constraints` makes
the engine keep to it. `as_local` brings an API model's text into it.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ragen.engine.constraint import Constraint, compile_form
from ragen.env.forms import FreeText, OneOf, Part, Repeat
from ragen.env.multi_agent import is_game
from ragen.env.registry import class_of
from ragen.errors import ConfigError
from ragen.llm_agent.context.chat import Chat
from ragen.llm_agent.context.memory import END_MEMORY, MEMORY
from ragen.llm_agent.env_calls import is_number
from ragen.llm_agent.env_state import View
from ragen.llm_agent.parsers import PARSERS, Parser, Reading, Standard, ThinkPrefix
from ragen.llm_agent.tools.syntax import spell_api_call
from ragen.plugins import build_part, check_callable
from ragen.rollout import END_THINK, THINK, Reply
from ragen.settings.schema import Config
from ragen.settings.schema.agent import ParserConfig


class Parsed(NamedTuple):
    actions: list[str]
    """None are read from a malformed reply."""
    reward: float = 0.0
    """The sum of the parsers' rewards."""
    feedback: str = ""


class _Link(NamedTuple):
    parser: Callable[[str], Any]
    config: ParserConfig


class ReplyFormat:
    """A tag's chain of parsers, and what follows from it: the prefill, the stop strings, the prompt's example."""

    def __init__(self, config: Config, tag: str | None = None) -> None:
        """With no tag, the form that `agent_proxy` alone sets."""
        proxy, chain = config.agent_proxy, config.parsers_of(tag)
        env_class = None if tag is None else class_of(config.custom_envs[tag].env_type)
        self.is_games_own = is_game(env_class) and hasattr(env_class, "reply_form")
        """The game gives the form of each answer, and reads it whole."""
        if self.is_games_own:
            self._chain = [_Link(ThinkPrefix(), ParserConfig(type="think"))] if proxy.enable_think else []
        else:
            standard = _Link(Standard(proxy.enable_think), ParserConfig(type="standard"))
            self._chain = [_link(entry) for entry in chain] or [standard]
        splits = tag is None or (config.custom_envs[tag].split_actions and not is_game(env_class))
        self.separator = proxy.action_sep if splits else None
        self._takes_notes = proxy.memory.enable
        self.max_actions = proxy.max_actions_per_turn if self.separator else 1

        ours = [link.parser for link in self._chain if isinstance(link.parser, Parser)]
        self.thinks = any(parser.thinks for parser in ours)
        self.opening = "".join(parser.opening for parser in ours)
        self.closing = "".join(parser.closing for parser in reversed(ours))
        self.can_write = len(ours) == len(self._chain) and self.closing != ""
        """False with a user's parser, whose form only the user knows, and where nothing marks the answer."""
        outermost = next((parser for parser in ours if parser.closing), None)
        self.stop_strings = (outermost.closing,) if outermost and outermost.ends_reply and self.can_write else ()
        # Opening the answer for the model would leave it no way to call a tool, take a note, or reason first.
        needs_room = chain or config.tools_of(tag) or self._takes_notes
        self.prefill = THINK if self.thinks else "" if needs_room else self.opening

    def example(self, answer: str) -> str:
        """A reply in this form, for the prompt."""
        for parser, config in reversed(self._chain):
            if config.format is not None:
                answer = config.format.replace("...", answer)
            elif isinstance(parser, Parser):
                thinking = f"{THINK}your reasoning{END_THINK}" if parser.thinks else ""
                answer = thinking + parser.opening + answer + parser.closing
        thinking, end, answer = answer.rpartition(END_THINK)
        return thinking + end + f"{MEMORY}a note for your later turns{END_MEMORY}" * self._takes_notes + answer

    def thinking_example(self) -> str:
        """The think block of `example`, or nothing where the form has none."""
        _, opened, rest = self.example("").partition(THINK)
        thought, closed, _ = rest.partition(END_THINK)
        return opened + thought + closed if self.thinks and closed else ""

    def parse(self, text: str) -> Parsed:
        """Pass the text along the chain, adding up the rewards, until a parser fails."""
        reward, feedback = 0.0, []
        for parser, config in self._chain:
            reading = _as_reading(parser(text), config.type)
            if reading.text is None:
                said = config.feedback or reading.feedback or (parser.feedback if isinstance(parser, Parser) else "")
                return Parsed([], reward + reading.reward + config.failure_reward, said)
            text, reward = reading.text, reward + reading.reward + config.reward
            feedback.append(reading.feedback)
        actions = filter(None, map(str.strip, text.split(self.separator) if self.separator else [text]))
        return Parsed(list(actions)[: self.max_actions], reward, "\n".join(filter(None, feedback)))

    def last_answer(self, text: str) -> str:
        """A constrained reply without its free thinking, which may itself hold something like an answer."""
        if self.is_games_own:
            return text
        return (THINK + END_THINK if self.thinks else "") + text[text.rindex(self.opening) :]

    def pieces(self, actions: Sequence[str]) -> list[str]:
        """What follows the prefill in a reply that gives `actions` with no thought, cut as a constraint cuts it."""
        note = [MEMORY, END_MEMORY] if self._takes_notes else []
        pieces = [END_THINK if self.thinks else "", *note, self.opening.removeprefix(self.prefill)]
        for number, action in enumerate(actions):
            pieces += [f" {self.separator}", f" {action}"] if number else [action]
        return [*pieces, self.closing]

    def require_writing(self, purpose: str) -> None:
        if not (self.can_write or self.is_games_own):
            raise ConfigError(f"{purpose} writes answers, so it needs the parsers xml or boxed, and none of your own.")


def _link(config: ParserConfig) -> _Link:
    parser = build_part(config.type, PARSERS, config.model_extra or {})
    check_callable(parser, config.type, "text")
    return _Link(parser, config)


def _as_reading(result: Any, name: str) -> Reading:
    reading = result if isinstance(result, Reading) else Reading(result)
    if not (isinstance(reading.text, str | None) and is_number(reading.reward) and isinstance(reading.feedback, str)):
        raise TypeError(f"{name} returned {result!r:.80}, but a parser returns text, None or a Reading")
    return reading


class Constraints:
    """Builds what a constrained reply may be: any thinking, any note, then legal actions or the game's own form."""

    def __init__(self, config: Config, chat: Chat) -> None:
        self._config = config
        self._chat = chat
        self._for_actions = functools.lru_cache(1024)(self._build_for_actions)
        self._for_form = functools.lru_cache(32)(self._build)  # these are large, and only one group shares each

    def of(self, form: ReplyFormat, view: View) -> Constraint | None:
        if not self._config.agent_proxy.constrain_actions:
            return None
        if view.form is not None:
            return self._for_form(form, view.form.parts)
        if view.legal_actions:
            return self._for_actions(form, view.legal_actions, min(form.max_actions, view.actions_left))
        return None

    def _build_for_actions(self, form: ReplyFormat, legal_actions: tuple[str, ...], count: int) -> Constraint:
        for action in legal_actions:
            if form.parse(form.last_answer(form.opening + action + form.closing)).actions != [action.strip()]:
                raise ConfigError(
                    f"The legal action {action!r} would not be read back as one action. Choose an "
                    "agent_proxy.action_sep that it does not contain, and keep think and answer tags out of it."
                )
        later = Repeat((f" {form.separator}", OneOf(tuple(f" {action}" for action in legal_actions))), count - 1)
        return self._build(form, (form.opening.removeprefix(form.prefill), OneOf(legal_actions), later, form.closing))

    def _build(self, form: ReplyFormat, answer: tuple[Part, ...]) -> Constraint:
        chat, memory = self._chat, self._config.agent_proxy.memory
        thinking = (FreeText(END_THINK),) if form.thinks else ()
        note = (MEMORY, FreeText(END_MEMORY, memory.note_tokens)) if memory.enable else ()
        constraint = compile_form(
            (*thinking, *note, *answer),
            encode=lambda text: chat.encode(text).tolist(),
            encode_option=lambda text: chat.encode(chat.plain(text)).tolist(),
        )
        if constraint.longest > (room := self._config.actor_rollout_ref.rollout.response_length):
            raise ConfigError(
                f"The longest legal answer takes {constraint.longest} tokens. "
                f"Raise actor_rollout_ref.rollout.response_length from {room} to at least that."
            )
        return constraint


def as_local(reply: Reply, thinks: bool, stop_strings: Sequence[str], server_stops: Sequence[str] = ()) -> str:
    """An API takes no prefill, so the model writes its own opening tag, or thinks apart from its text.

    `server_stops` are the stop strings that the user has the server apply, which it removes from the text.

    >>> from ragen.rollout import TextCompletion
    >>> as_local(Reply(written=TextCompletion("m", "<answer>Up</answer> Done!", "Go round.")), True, ["</answer>"])
    '<think>Go round.</think><answer>Up</answer>'
    """
    completion = reply.written
    assert completion is not None
    text = completion.text.strip()
    if END_THINK in text and THINK not in text:  # the server's template has opened the thinking
        text = THINK + text
    elif thinks and completion.reasoning is not None and THINK not in text:
        # Models quote the wanted form as they reason, and a parser would take that for the answer.
        text = THINK + re.sub("</?think>", "", completion.reasoning).strip() + END_THINK + text
    thought, closing, answer = text.partition(END_THINK) if END_THINK in text else ("", "", text)
    if ends := [answer.index(stop) + len(stop) for stop in stop_strings if stop in answer]:
        answer = answer[: min(ends)]
    elif reply.finish_reason == "stop":
        opened = (stop for stop in stop_strings if stop in server_stops and stop.replace("</", "<") in answer)
        answer += next(opened, "")
    calls = completion.tool_use.calls if completion.tool_use else ()
    return thought + closing + answer + "\n".join(map(spell_api_call, calls))
