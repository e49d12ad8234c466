"""The context manager: from what environments show to token requests, and from replies back to actions."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ragen.algo.rewards import credit_rewards
from ragen.engine.constraint import Constraint, action_constraint
from ragen.engine.interface import Request, Sampling
from ragen.env.base import Mode
from ragen.errors import ConfigError
from ragen.llm_agent.chat import Chat, Message
from ragen.llm_agent.env_state import EnvState
from ragen.llm_agent.parsing import ANSWER, END_ANSWER, END_THINK, THINK, Parsed, parse_reply
from ragen.llm_agent.prompts import Prompts
from ragen.model.source import generation_end_ids
from ragen.rollout import Context, Episode, Group, Reply, Turn
from ragen.settings.schema import Config

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class ContextManager:
    def __init__(self, config: Config, tokenizer: "PreTrainedTokenizerBase", mode: Mode = "train") -> None:
        self.config = config
        self.chat = Chat(tokenizer, enable_thinking=config.agent_proxy.enable_think)
        self.prefill = THINK if config.agent_proxy.enable_think else ANSWER
        self._end_ids = {*self.chat.end_of_turn_ids(), *generation_end_ids(tokenizer.name_or_path)}
        self.sampling = _sampling(config, mode, tuple(sorted(self._end_ids)))
        self._prompts = Prompts(config, self.chat.plain)
        self._constraint = functools.lru_cache(1024)(self._build_constraint)

    def get_lm_inputs(self, state: EnvState, seed: int = 0) -> Request | None:
        """The request for the episode's next turn, or None if its context leaves no room for a reply."""
        context = self.chat.prompt(self.messages(state), self.prefill)
        if len(context) + self.sampling.max_tokens > self.config.actor_rollout_ref.rollout.max_model_len:
            return None
        view, proxy = state.views[-1], self.config.agent_proxy
        constraint = None
        if proxy.constrain_actions and view.legal_actions:
            constraint = self._constraint(view.legal_actions, min(proxy.max_actions_per_turn, view.actions_left))
        return Request(context, self.sampling, seed, constraint, state.episode.id, state.episode.group)

    def messages(self, state: EnvState) -> tuple[Message, ...]:
        """The conversation that the model is shown. A window hides turns from the model, never from training."""
        proxy, tag = self.config.agent_proxy, state.episode.tag
        window = 1 if proxy.without_history else proxy.max_context_window
        first = max(0, len(state.views) - window) if window > 0 else 0
        system = self._prompts.system(tag, state.views[first])
        messages = [Message("system", system)] if system else []
        for index, view in enumerate(state.views[first:], first):
            if index > first:
                turn = state.episode.turns[index - 1]
                ids = (*self.chat.encode(self.prefill).tolist(), *self.body(turn.reply))
                messages.append(Message("assistant", turn.text, ids))
            messages.append(Message("user", self._prompts.user(tag, view, index == first)))
        return tuple(messages)

    def parse_response(self, response: str) -> Parsed:
        proxy = self.config.agent_proxy
        return parse_reply(response, proxy.enable_think, proxy.action_sep, proxy.max_actions_per_turn)

    def get_env_inputs(self, state: EnvState, request: Request, reply: Reply) -> Turn:
        """The turn that `reply` makes, with its text and actions, ready for the environment."""
        text = self.prefill + self.chat.decode(self.body(reply))
        # The answer that a constraint wrote is the last, whatever the free thinking before it contains.
        answer = text if request.constraint is None else THINK + END_THINK + text[text.rindex(ANSWER) :]
        turns = state.episode.turns
        context = Context.of(request.context, after=turns[-1].context if turns else None)
        return Turn(context, reply, state.views[-1].observation, text, self.parse_response(answer).actions)

    def formulate_rollouts(self, episodes: Iterable[Episode]) -> list[Group]:
        """Gather finished episodes into groups, and set the reward that training pays for each turn."""
        by_group = itertools.groupby(sorted(episodes, key=lambda e: (e.group, e.id)), key=lambda e: e.group)
        members = [list(episodes) for _, episodes in by_group]
        groups = [Group(episodes[0].group, episodes[0].tag, episodes[0].seed, episodes) for episodes in members]
        credit_rewards(groups, self.config.agent_proxy.reward_normalization, self.config.pays_each_turn)
        return groups

    def write_answer(self, actions: Sequence[str]) -> list[int]:
        """The tokens of a reply that gives `actions` with no thought, split as a constraint would split them."""
        proxy = self.config.agent_proxy
        pieces = [END_THINK, ANSWER] if proxy.enable_think else []
        for number, action in enumerate(map(self.chat.plain, actions)):
            pieces += [f" {proxy.action_sep}", f" {action}"] if number else [action]
        return [token for piece in (*pieces, END_ANSWER) for token in self.chat.encode(piece).tolist()]

    def reasoning(self, turn: Turn) -> Reply:
        """The thinking of a turn's reply without its tags, or with thinking off, the whole reply."""
        if not self.config.agent_proxy.enable_think:
            return turn.reply
        tokens, thought = self.body(turn.reply), Reply(temperature=turn.reply.temperature)
        length = len(turn.text.removeprefix(THINK).partition(END_THINK)[0])
        count = bisect.bisect_right(range(len(tokens)), length, key=lambda n: len(self.chat.decode(tokens[: n + 1])))
        for token in tokens[:count]:
            thought.append(token)
        return thought

    def body(self, reply: Reply) -> list[int]:
        """A reply without its end token: in later contexts the template writes that."""
        return reply.tokens[:-1] if reply.tokens and reply.tokens[-1] in self._end_ids else reply.tokens

    def _build_constraint(self, legal_actions: tuple[str, ...], count: int) -> Constraint:
        def ids(text: str) -> list[int]:
            return self.chat.encode(text).tolist()

        proxy = self.config.agent_proxy
        for action in legal_actions:
            if self.parse_response(f"{THINK}{END_THINK}{ANSWER}{action}{END_ANSWER}").actions != [action.strip()]:
                raise ConfigError(
                    f"The legal action {action!r} would not be read back as one action. Choose an "
                    "agent_proxy.action_sep that it does not contain, and keep think and answer tags out of it."
                )
        first, later = ([ids(self.chat.plain(space + action)) for action in legal_actions] for space in ("", " "))
        constraint = action_constraint(
            [first, *[later] * (count - 1)],
            separator=ids(f" {proxy.action_sep}"),
            closing=ids(END_ANSWER),
            opening=ids(ANSWER) if proxy.enable_think else (),
            thinking=(END_THINK, ids(END_THINK)) if proxy.enable_think else None,
        )
        if constraint.longest > self.sampling.max_tokens:
            raise ConfigError(
                f"The longest legal answer takes {constraint.longest} tokens. "
                f"Raise actor_rollout_ref.rollout.response_length from {self.sampling.max_tokens} to at least that."
            )
        return constraint


def _sampling(config: Config, mode: Mode, end_ids: tuple[int, ...]) -> Sampling:
    rollout = config.actor_rollout_ref.rollout
    source = rollout if mode == "train" else rollout.val_kwargs
    greedy = mode == "val" and not rollout.val_kwargs.do_sample
    return Sampling(
        max_tokens=rollout.response_length,
        temperature=0.0 if greedy else source.temperature,
        top_p=source.top_p,
        top_k=source.top_k,
        stop_ids=() if rollout.ignore_eos else end_ids,
        stop_strings=() if rollout.ignore_eos else (END_ANSWER,),
    )
