"""Episodes on disk: text as JSON lines, and tokens in a safetensors file beside them."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from ragen.rollout import Episode, Group


def write_episodes(path: Path, groups: Sequence[Group], kept: Collection[int] | None = None) -> None:
    """One line for each episode. `kept` holds the ids of the episodes that were trained on; None outside training."""
    lines = [to_json(_record(episode, kept)) + "\n" for group in groups for episode in group.episodes]
    write_whole(path, "".join(lines).encode())


def write_tokens(path: Path, groups: Sequence[Group], advantages: Mapping[int, Sequence[float]]) -> None:
    """The turns' tokens, in the order of the lines. `advantages` has one value per sampled token, by episode id."""
    episodes = [episode for group in groups for episode in group.episodes]
    turns = [turn for episode in episodes for turn in episode.turns]
    sampled = np.array([flag for turn in turns for flag in turn.reply.sampled], dtype=bool)
    per_token = np.full(len(sampled), np.nan, dtype=np.float32)
    per_token[sampled] = [
        value
        for episode in episodes
        for value in advantages.get(episode.id) or [math.nan] * sum(turn.num_sampled for turn in episode.turns)
    ]
    arrays = {
        "turns": np.array([len(episode.turns) for episode in episodes], dtype=np.int32),
        "context_shared": np.array([turn.context.shared for turn in turns], dtype=np.int32),
        "context_length": np.array([len(turn.context) for turn in turns], dtype=np.int32),
        "context_ids": np.concatenate([turn.context.tail for turn in turns]),
        "reply_length": np.array([len(turn.reply.tokens) for turn in turns], dtype=np.int32),
        "reply_ids": np.array([token for turn in turns for token in turn.reply.tokens], dtype=np.int32),
        "logprobs": np.array([value for turn in turns for value in turn.reply.logprobs], dtype=np.float32),
        "sampled": sampled,
        "advantages": per_token,
    }
    write_whole(path, save(arrays))


def write_whole(path: Path, content: bytes) -> None:
    """A reader finds all of the file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def to_json(value: Any) -> str:
    """Strict JSON for any value: what is not finite becomes null, and what JSON has no type for becomes text."""
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def _record(episode: Episode, kept: Collection[int] | None) -> dict[str, Any]:
    return {
        "id": episode.id,
        "tag": episode.tag,
        "seed": episode.seed,
        "group": episode.group,
        "game": episode.id,  # with one seat, each episode is a game of its own
        "seat": None,
        "policy": "learner",
        "reward": episode.reward,
        "penalty": episode.penalty,
        "score": episode.score,
        "outcome": episode.outcome,
        "error": episode.error,
        "kept": None if kept is None else episode.id in kept,
        "metrics": episode.metrics,
        "turns": [
            {
                "observation": turn.observation,
                "reply": turn.text,
                "actions": turn.actions,
                "reward": turn.reward,
                "info": turn.info,
                "finish_reason": turn.reply.finish_reason,
                "policy_version": turn.reply.policy_version,
            }
            for turn in episode.turns
        ],
    }
