"""The form that replies take under one tag: a chain of parsers, and from their result, the actions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ragen.env.multi_agent import is_game
from ragen.env.registry import class_of
from ragen.errors import ConfigError
from ragen.llm_agent.context.memory import END_MEMORY, MEMORY
from ragen.llm_agent.env_calls import is_number
from ragen.llm_agent.parsers import PARSERS, Parser, Reading, Standard, ThinkPrefix
from ragen.plugins import build_part, check_callable
from ragen.rollout import END_THINK, THINK
from ragen.settings.schema import Config
from ragen.settings.schema.agent import ParserConfig


class Parsed(NamedTuple):
    actions: list[str]
    """None are read from a malformed reply."""
    reward: float = 0.0
    """What the parsers paid or charged."""
    feedback: str = ""


class _Link(NamedTuple):
    parser: Callable[[str], Any]
    config: ParserConfig


class ReplyFormat:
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
