"""How long a run's episodes can get, in tokens, as far as that shows before any is played."""

import contextlib
from dataclasses import astuple, dataclass

from ragen.llm_agent.context.prompts import Prompts
from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.llm_agent.env_state import View
from ragen.llm_agent.es_manager import build_factory
from ragen.model.source import is_random
from ragen.settings.schema import Config

FIXED_BOARDS = ("bandit", "frozen_lake", "sokoban")
"""Environments whose observations are all about as long as the first."""
TOKENS_PER_BYTE = 0.4
"""For a board and its instructions. A `random:` model has a token for each byte."""
TEMPLATE_TOKENS = 12
"""What a chat template puts around one exchange."""


@dataclass(frozen=True)
class Lengths:
    context: int
    """The longest turn, with its reply."""
    sampled: int
    """In one episode."""
    shared: int
    """The prompt that a group has in common."""
    own: int
    """The distinct tokens that an episode adds to that."""

    def tokens_of(self, episodes: int, group_size: int) -> int:
        return -(-episodes // group_size) * self.shared + episodes * self.own


def lengths_of(config: Config, training: bool, on_gpu: bool) -> Lengths:
    """On a GPU, where a wrong guess ends the run, every context is taken to reach `max_model_len`."""
    tags = config.es_manager.played_tags(training)
    if on_gpu or not all(_is_fixed_board(config, tag) for tag in tags) or config.sft.source not in (None, "solver"):
        return _at_the_limit(config, has_tools=any(config.tools_of(tag) for tag in tags))
    return Lengths(*map(max, zip(*(astuple(_on_board(config, tag)) for tag in tags), strict=True)))


def _at_the_limit(config: Config, has_tools: bool) -> Lengths:
    proxy, rollout = config.agent_proxy, config.actor_rollout_ref.rollout
    longest, reply = rollout.max_model_len, rollout.response_length
    if config.sft.source or has_tools:  # a demonstration has its own length, and each call of a tool is a turn
        return Lengths(longest, longest, 0, longest)
    if proxy.max_turn == 1:
        return Lengths(
            longest, reply * config.replies_per_decision, longest - reply, reply * config.replies_per_decision
        )
    turns = proxy.max_turn * config.replies_per_decision
    return Lengths(longest, turns * reply, 0, longest * (turns if _rewrites(config) else config.replies_per_decision))


def _on_board(config: Config, tag: str) -> Lengths:
    proxy, rollout = config.agent_proxy, config.actor_rollout_ref.rollout
    form, prompts = ReplyFormat(config, tag), Prompts(config, str, lambda tag: ReplyFormat(config, tag))
    with contextlib.closing(build_factory(tag, config)()) as env:
        view = View(1, env.reset(seed=0), env.legend(), tuple(env.legal_actions()), None, 1, 0.0, "", ())

    def tokens(text: str) -> int:
        return round(len(text.encode()) * (1 if is_random(config.actor_rollout_ref.model.path) else TOKENS_PER_BYTE))

    reply = sampled = rollout.response_length
    if proxy.constrain_actions and not proxy.enable_think:
        reply = min(reply, tokens(form.example(max(view.legal_actions, key=len) * form.max_actions)))
        sampled = 2 * form.max_actions  # the rest is forced
    prompt = tokens(prompts.system(tag, view) + prompts.user(tag, view, True)) + TEMPLATE_TOKENS
    exchange = tokens(prompts.user(tag, view, False)) + TEMPLATE_TOKENS + reply
    turns = (
        min(proxy.max_turn, config.custom_envs[tag].max_actions_per_traj) if proxy.constrain_actions else proxy.max_turn
    )
    window = 1 if proxy.without_history else proxy.max_context_window if proxy.max_context_window > 0 else turns
    context = min(rollout.max_model_len, prompt + (min(window, turns) - 1) * exchange + reply)
    own = reply + (turns - 1) * (context if _rewrites(config) else exchange)
    candidates = config.replies_per_decision
    return Lengths(context, turns * sampled * candidates, prompt, own + (candidates - 1) * turns * reply)


def _is_fixed_board(config: Config, tag: str) -> bool:
    has_more_text = config.tools_of(tag) or config.agent_proxy.memory.enable
    return config.custom_envs[tag].env_type in FIXED_BOARDS and not has_more_text


def _rewrites(config: Config) -> bool:
    proxy = config.agent_proxy
    return proxy.without_history or proxy.drop_earlier_thinking or proxy.max_context_window > 0
