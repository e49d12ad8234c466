"""Scores replies under one another's prompts, to tell whether the model's reasoning still depends on its input."""

import itertools
from collections.abc import Iterable, Sequence

import torch

from ragen.algo.information import mutual_information, retrieval_accuracy
from ragen.rollout import Group, Turn
from ragen.settings.schema import Config
from ragen.trainer.session import Session


def measure_information(groups: Sequence[Group], config: Config, session: Session) -> dict[str, float]:
    """Empty where there are not two different prompts with a reply each."""
    settings = config.collapse_detection
    metrics: dict[str, float] = {}
    if settings.first_turn_enabled:
        turns = (episode.turns[0] for group in groups for episode in group.played_episodes)
        metrics |= _measure(turns, settings.num_samples, session)
    if settings.multi_turn_enabled:
        # Later contexts all differ, and the cost is the square of their number.
        longest = (max((e.turns for e in group.valid_episodes), key=len, default=[]) for group in groups)
        turns = (turns[len(turns) // 2] for turns in longest if len(turns) > 1)
        metrics |= {f"later_turns/{name}": v for name, v in _measure(turns, settings.num_samples, session).items()}
    return metrics


def _measure(turns: Iterable[Turn], most: int, session: Session) -> dict[str, float]:
    by_prompt: dict[bytes, list[Turn]] = {}
    for turn in turns:
        thought = session.proxy.train_ctx_manager.reasoning(turn)
        if any(thought.sampled):
            by_prompt.setdefault(turn.context.ids().tobytes(), []).append(Turn(turn.context, thought))
    prompts = list(by_prompt.values())[:most]
    if len(prompts) < 2:
        return {}
    each = min(most // len(prompts), *map(len, prompts))  # equally many, so that no prompt is the likelier beforehand
    replies = [turn.reply for own in prompts for turn in own[:each]]
    crossed = [Turn(own[0].context, reply) for reply, own in itertools.product(replies, prompts)]
    lengths = [turn.num_sampled for turn in crossed]
    logprobs = session.workers.score("actor", crossed)[0].split(lengths)
    summed = torch.stack([part.sum() for part in logprobs]).view(len(replies), len(prompts))
    own = torch.arange(len(prompts)).repeat_interleave(each)
    return {
        "mi": mutual_information(summed, own),
        "mi_per_token": mutual_information(summed / torch.tensor(lengths).view_as(summed), own),
        "retrieval_accuracy": retrieval_accuracy(summed, own),
        "prompts": len(prompts),
    }
