"""Episodes on disk: text as JSON lines, and tokens in a safetensors file beside them."""

import dataclasses
import itertools
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ragen.errors import DataError
from ragen.images import as_image
from ragen.rollout import Context, Episode, Group, Reply, Seating, TextCompletion, ToolCall, Turn
from ragen.tracking.atomic_writes import write_atomically

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

IMAGES = "images"
"""Beside the files of episodes, the folder that holds each of their images once."""


def write_episodes(path: Path, groups: Sequence[Group], kept: Collection[int] | None = None) -> None:
    """One line for each episode. `kept` holds the ids of the episodes that were trained on; None outside training."""
    lines = [to_json(_record(episode, kept)) + "\n" for episode in _all_episodes(groups)]
    for image in {image for episode in _all_episodes(groups) for image in episode.images.values()}:
        if not (file := path.parent / IMAGES / image.file_name).is_file():
            write_atomically(file, image.data)
    write_atomically(path, "".join(lines).encode())


def write_tokens(path: Path, groups: Sequence[Group], advantages: Mapping[int, Sequence[float]]) -> None:
    """The turns' tokens, in the order of the lines. `advantages` has one value per sampled token, by episode id."""
    episodes = _all_episodes(groups)
    turns = [turn for episode in episodes for turn in episode.turns]
    sampled = np.array([flag for turn in turns for flag in turn.reply.sampled], dtype=bool)
    per_token = np.full(len(sampled), np.nan, dtype=np.float32)
    per_token[sampled] = [
        value for episode in episodes for value in advantages.get(episode.id) or [math.nan] * episode.num_sampled
    ]
    arrays = {
        "turns": np.array([len(episode.turns) for episode in episodes], dtype=np.int32),
        "context_shared": np.array([turn.context.shared for turn in turns], dtype=np.int32),
        "context_length": np.array([len(turn.context) for turn in turns], dtype=np.int32),
        "context_ids": np.concatenate([np.empty(0, np.int32), *(turn.context.tail for turn in turns)]),
        "reply_length": np.array([len(turn.reply.tokens) for turn in turns], dtype=np.int32),
        "reply_ids": np.array([token for turn in turns for token in turn.reply.tokens], dtype=np.int32),
        "logprobs": np.array([value for turn in turns for value in turn.reply.logprobs], dtype=np.float32),
        "sampled": sampled,
        "advantages": per_token,
    }
    write_atomically(path, save(arrays))


def write_tokenizer(path: Path, tokenizer: "PreTrainedTokenizerBase | None") -> None:
    """So that the stored tokens can be read without the model. One written in Python has no such file."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        write_atomically(path, backend.to_str().encode())


def write_games(path: Path, groups: Sequence[Group]) -> None:
    """One line for each game that its environment can save, in the order of their numbers. With none, no file."""
    seatings = (episode.seating for episode in _all_episodes(groups) if episode.seating)
    games = {seating.game: seating.saved_game for seating in seatings if seating.saved_game is not None}
    if games:
        numbered = (saved | {"game": n} if isinstance(saved, dict) else saved for n, saved in sorted(games.items()))
        write_atomically(path, "".join(to_json(saved) + "\n" for saved in numbered).encode())


def _all_episodes(groups: Sequence[Group]) -> list[Episode]:
    return [episode for group in groups for episode in (*group.episodes, *group.opponents)]


def read_episodes(path: Path) -> list[Episode]:
    """The episodes of a file, with their tokens. The sets that the tokens were drawn from are not stored."""
    try:
        records = [json.loads(line) for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
        arrays = load_file(path.with_suffix(".safetensors"))
        if [len(record["turns"]) for record in records] != arrays["turns"].tolist():
            raise ValueError("its lines do not match its tokens")
        turns = _read_turns([turn for record in records for turn in record["turns"]], arrays)
        return [_episode(record, list(itertools.islice(turns, len(record["turns"]))), path) for record in records]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{path} or the .safetensors file beside it is damaged ({type(error).__name__}: {error}). "
            "Restore both, or remove both."
        ) from None


def _read_turns(records: list[dict[str, Any]], arrays: Mapping[str, np.ndarray]) -> Iterator[Turn]:
    tails = np.split(arrays["context_ids"], (arrays["context_length"] - arrays["context_shared"]).cumsum()[:-1])
    ends = arrays["reply_length"].cumsum()[:-1]
    replies = (np.split(arrays[name], ends) for name in ("reply_ids", "logprobs", "sampled"))
    context = None
    for record, tail, shared, *columns in zip(records, tails, arrays["context_shared"].tolist(), *replies, strict=True):
        context = Context(tail.copy(), shared, context if shared else None)
        reply = Reply(finish_reason=record["finish_reason"], policy_version=record["policy_version"])
        for token, logprob, sampled in zip(*(column.tolist() for column in columns), strict=True):
            reply.append(token, logprob, sampled=sampled)
        texts = record["observation"], record["reply"], record["actions"]
        calls = [ToolCall(**call) for call in record.get("tool_calls", ())]
        prompt = {name: record[name] for name in ("parent", "messages") if name in record}
        yield Turn(context, reply, *texts, record["reward"], tool_calls=calls, info=record["info"], **prompt)


def _episode(record: dict[str, Any], turns: list[Turn], path: Path) -> Episode:
    fields = {name: record[name] for name in ("id", "tag", "seed", "group", "outcome", "error", "metrics", "policy")}
    fields["last_observation"] = record.get("last_observation", "")
    images = [as_image(path.parent / IMAGES / Path(name).name) for name in record.get("images", ())]
    fields["images"] = {image.mark: image for image in images}
    if turns:
        turns[-1].penalty = record["penalty"]
    seating = record["seat"] and Seating(record["game"], record["seat"], record["player"], record["standing"])
    return Episode(**fields, turns=turns, custom_score=record["score"], seating=seating)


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
        **_seating(episode),
        "policy": episode.policy,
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
                "tool_calls": [dataclasses.asdict(call) for call in turn.tool_calls],
                "reward": turn.reward,
                "info": turn.info,
                "finish_reason": turn.reply.finish_reason,
                "policy_version": turn.reply.policy_version,
                **_from_api(turn.reply.written),
                **_extras(turn),
            }
            for turn in episode.turns
        ],
        "last_observation": episode.last_observation,
        **({"images": [image.file_name for image in episode.images.values()]} if episode.images else {}),
    }


def _seating(episode: Episode) -> dict[str, Any]:
    if (seating := episode.seating) is None:
        return {"game": episode.id, "seat": None}  # with one seat, each episode is a game of its own
    return {"game": seating.game, "seat": seating.seat, "player": seating.player, "standing": seating.standing}


def _extras(turn: Turn) -> dict[str, Any]:
    """The fields that are stored only when they are not empty."""
    candidates = [
        {"reply": tried.text, "actions": tried.actions, "reward": tried.reward, "credit": tried.train_reward}
        for tried in (candidate.turn for candidate in turn.candidates)
    ]
    extras: dict[str, Any] = {"notes": turn.notes, "reward_parts": turn.reward_parts, "candidates": candidates}
    extras |= {"messages": turn.messages, "parent": turn.parent}
    return {name: value for name, value in extras.items() if value or value == 0}


def _from_api(written: TextCompletion | None) -> dict[str, Any]:
    """All that an API's server reported about a reply. Such a turn has no tokens to store."""
    return {} if written is None else {"api": dataclasses.asdict(written)}
