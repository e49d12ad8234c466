"""Rejection sampling: the best training episodes of an earlier run, as the very tokens that it sampled."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ragen.errors import DataError
from ragen.llm_agent.parsers import ANSWER
from ragen.rollout import THINK, Episode
from ragen.settings.schema.algorithm import SftConfig
from ragen.tracking.episodes import read_episodes
from ragen.trainer.sft.choosing import best_of, is_good

if TYPE_CHECKING:
    from ragen.llm_agent.ctx_manager import ContextManager

log = logging.getLogger(__name__)


def best_episodes(run: Path, config: SftConfig) -> list[Episode]:
    """Validation episodes are never read."""
    files = sorted(run.glob("episodes/train_step_*.jsonl"), key=lambda file: (len(file.name), file.name))
    if not files:
        raise DataError(f"{run} has no episodes/train_step_N.jsonl. Set sft.source to the folder of a training run.")
    good = ((episode for episode in read_episodes(file) if _is_usable(episode, config)) for file in files)
    tasks = (task for step in good for _, task in itertools.groupby(step, key=lambda episode: episode.group))
    return best_of(tasks, lambda episode: episode.num_sampled, config, run)


def check_suit_the_model(episodes: Sequence[Episode], contexts: "ContextManager", run: Path) -> None:
    for turn in (turn for episode in episodes[:100] for turn in episode.turns):
        text = contexts.chat.decode(contexts.body(turn.reply))
        if turn.text not in (text, THINK + text, ANSWER + text):
            raise DataError(f"The tokens of {run} are another tokenizer's. Set model_path to a model of its family.")
    limit = contexts.config.actor_rollout_ref.rollout.max_model_len
    if (longest := max(len(t.context) + len(t.reply.tokens) for e in episodes for t in e.turns)) > limit:
        raise DataError(
            f"A turn of {run} takes {longest} tokens, and this run's contexts end at {limit}. Raise "
            "actor_rollout_ref.rollout.max_model_len, if the model has that many positions."
        )
    log.info("Imitating %d episodes from %s.", len(episodes), run)


def _is_usable(episode: Episode, config: SftConfig) -> bool:
    if episode.outcome == "error" or episode.is_opponent or not episode.num_sampled:
        return False
    return is_good(episode.score, episode.outcome == "success", config)
