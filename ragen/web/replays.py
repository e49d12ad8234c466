"""Episodes as the pages show them: one with its boards, tokens and game, or a group side by side."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from ragen.errors import RagenError
from ragen.tracking.reading import json_object
from ragen.web.boards import board_of, phase_of
from ragen.web.episodes import Batch, Head, StoredEpisode, head_of
from ragen.web.library import NotFound, Run
from ragen.web.runs import config_of
from ragen.web.tokens import mean_advantages, reply_tokens

_ABOUT_A_SEAT = {"seat", "player", "outcome"}


def replay(batch: Batch, line: int) -> dict[str, Any]:
    episode = batch.episode(line)
    shown = _with_boards(batch, line, episode)
    try:
        for turn, tokens in zip(shown["turns"], reply_tokens(batch, line), strict=False):
            turn["tokens"] = tokens
    except (RagenError, OSError) as error:
        shown["no_tokens"] = str(error)
    heads = [(number, head) for number, head in batch.heads() if head]
    at_table = [(number, head) for number, head in heads if head.seat and head.game == episode.game]
    return shown | {
        "in_group": [number for number, head in heads if head.group == episode.group],
        "seats": [head.model_dump(include=_ABOUT_A_SEAT) | {"line": number} for number, head in at_table],
        "saved_game": _saved_game(batch, episode.game) if episode.seat else None,
    }


def group(batch: Batch, wanted: int) -> dict[str, Any]:
    episodes, groups, advantages = [], set(), dict[int, float]()
    with contextlib.suppress(RagenError, OSError):
        advantages = mean_advantages(batch)
    for number, line in batch.lines():
        if head := Head.parse(head_of(line)):
            groups.add(head.group)
            if head.group == wanted and (episode := StoredEpisode.parse(line)):
                episodes.append(_with_boards(batch, number, episode) | {"advantage": advantages.get(number)})
    if not episodes:
        raise NotFound(f"Step {batch.step} has no group {wanted}.")
    return {"episodes": episodes, "groups": sorted(groups)}


def overview(batch: Batch) -> list[dict[str, Any]]:
    """Every episode of the step in brief, from which a page shows what the filter kept."""
    brief = {"tag", "group", "score", "kept", *_ABOUT_A_SEAT}
    return [head.model_dump(include=brief) | {"line": number} for number, head in batch.heads() if head]


def _with_boards(batch: Batch, line: int, episode: StoredEpisode) -> dict[str, Any]:
    shown, draw = episode.model_dump() | batch.place(line), _board_reader(batch.run, episode)
    for turn in shown["turns"]:
        turn |= {"board": draw(turn["observation"]), "phase": phase_of(turn["observation"])}
    return shown | {"last_board": draw(episode.last_observation)}


def _board_reader(run: Run, episode: Head) -> Callable[[str], dict[str, Any] | None]:
    try:
        config = config_of(run)
    except (RagenError, OSError):
        config = {}
    entry = f"custom_envs.{episode.tag}."
    lookup = f"{entry}env_config.grid_lookup."
    symbols = {key.removeprefix(lookup): symbol for key, symbol in config.items() if key.startswith(lookup)}
    return functools.partial(board_of, str(config.get(f"{entry}env_type")), {"grid_lookup": symbols}, seat=episode.seat)


def _saved_game(batch: Batch, number: int | None) -> dict[str, Any] | None:
    with contextlib.suppress(NotFound, OSError), batch.run.file(f"games/{batch.stem}.jsonl").open("rb") as file:
        games = (json_object(line) for line in file if f'"game": {number}'.encode() in line)
        return next((game for game in games if game and game.get("game") == number), None)
    return None
