"""Episodes as the pages show them: one with its boards, tokens and game, or a group side by side."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from ragen.env.registry import shipped_tags
from ragen.errors import DataError, RagenError
from ragen.images import FILE_NAME, BadImage, as_image
from ragen.settings.dotted import dotted
from ragen.tracking.reading import json_object
from ragen.web.boards import board_of, phase_of
from ragen.web.episodes import EpisodeHeader, StepEpisodes, StoredEpisode, header_of
from ragen.web.library import NotFound, ServedRun, stamp
from ragen.web.runs import config_of

_ABOUT_A_SEAT = {"seat", "player", "outcome"}


def replay(batch: StepEpisodes, line: int) -> dict[str, Any]:
    episode = batch.episode(line)
    shown = _with_boards(batch, line, episode)
    try:
        for turn, tokens in zip(shown["turns"], _reply_tokens(batch, line), strict=False):
            turn["tokens"] = tokens
    except (RagenError, OSError) as error:
        shown["no_tokens"] = str(error)
    headers = [(number, header) for number, header in batch.headers() if header]
    in_game = [(number, header) for number, header in headers if header.seat and header.game == episode.game]
    try:
        shown["saved_game"] = _saved_game(batch, episode.game) if episode.seat else None
    except (DataError, OSError) as error:
        shown |= {"saved_game": None, "no_game": str(error)}
    return shown | {
        "images": _images(batch, episode.images),
        "in_group": [number for number, header in headers if header.group == episode.group],
        "seats": [header.model_dump(include=_ABOUT_A_SEAT) | {"line": number} for number, header in in_game],
    }


def group(batch: StepEpisodes, wanted: int) -> dict[str, Any]:
    episodes, images, groups, advantages = [], list[str](), set(), dict[int, float]()
    damaged = 0
    with contextlib.suppress(RagenError, OSError):
        advantages = _mean_advantages(batch)
    for number, line in batch.lines():
        if header := EpisodeHeader.parse(header_of(line)):
            groups.add(header.group)
        if header is None or header.group == wanted:
            if episode := StoredEpisode.parse(line):
                episodes.append(_with_boards(batch, number, episode) | {"advantage": advantages.get(number)})
                images += episode.images
            else:
                damaged += 1
    if not episodes:
        cause = " It may be in the lines of the file that are damaged." if damaged else ""
        raise NotFound(f"Step {batch.step} has no group {wanted}.{cause}")
    return {"episodes": episodes, "groups": sorted(groups), "images": _images(batch, images), "damaged": damaged}


def _images(batch: StepEpisodes, names: Sequence[str]) -> dict[str, str]:
    """Data URLs by mark, which serve a report too. The page shows the mark of an image that is lost."""
    found = {}
    for name in filter(FILE_NAME.fullmatch, set(names)):
        with contextlib.suppress(NotFound, BadImage, OSError):
            image = as_image(batch.run.file(f"{batch.files.images}/{name}"))
            found[image.mark] = image.data_url()
    return found


def overview(batch: StepEpisodes) -> list[dict[str, Any]]:
    """Every episode of the step in brief, from which a page shows what the filter kept."""
    brief = {"tag", "group", "score", "kept", *_ABOUT_A_SEAT}
    return [header.model_dump(include=brief) | {"line": number} for number, header in batch.headers() if header]


def _with_boards(batch: StepEpisodes, line: int, episode: StoredEpisode) -> dict[str, Any]:
    shown, draw = episode.model_dump(exclude={"images"}) | batch.place(line), _board_reader(batch.run, episode)
    for turn in shown["turns"]:
        turn |= {"board": draw(turn["observation"]), "phase": phase_of(turn["observation"])}
    kind = {"is_task": episode.is_task, "is_evaluation": batch.is_evaluation}
    return shown | kind | {"run": batch.run.name, "last_board": draw(episode.last_observation)}


def _board_reader(run: ServedRun, episode: EpisodeHeader) -> Callable[[str], dict[str, Any] | None]:
    try:
        config = config_of(run)
    except NotFound:  # an older release's evaluation has none
        config = _shipped_environments()
    except (RagenError, OSError):
        config = {}
    entry = f"custom_envs.{episode.tag}."
    lookup = f"{entry}env_config.grid_lookup."
    symbols = {key.removeprefix(lookup): symbol for key, symbol in config.items() if key.startswith(lookup)}
    return functools.partial(board_of, str(config.get(f"{entry}env_type")), {"grid_lookup": symbols}, seat=episode.seat)


@functools.cache
def _shipped_environments() -> Mapping[str, Any]:
    return dict(dotted({"custom_envs": shipped_tags()}))


def _saved_game(batch: StepEpisodes, number: int | None) -> dict[str, Any] | None:
    """None for a game that cannot save itself, or that ended in an error."""
    with contextlib.suppress(NotFound), batch.run.file(batch.files.games).open("rb") as file:
        has_damage = False
        for line in file:
            if f'"game": {number}'.encode() in line or not line.rstrip().endswith(b"}"):
                if (game := json_object(line)) and game.get("game") == number:
                    return game
                has_damage |= game is None and line.startswith(b"{")
        if has_damage:
            raise DataError(f"{batch.files.games} is damaged, so the game is shown as text.")
    return None


_UNFINISHED = "\ufffd"
_CONTEXT = 4
"""Tokens decoded before each one, on which its leading space can depend."""


def _reply_tokens(batch: StepEpisodes, line: int) -> list[list[dict[str, Any]]]:
    """For each turn, its tokens. A forced one has no log-prob, and an untrained one no advantage."""
    tokenizer, replies = _tokenizer_of(batch.run), []
    with _token_file(batch) as file:
        ends = file.get_tensor("reply_length").cumsum()
        for turn in _turns_of(file, line):
            columns = [_part(file, name, ends, turn) for name in ("reply_ids", "sampled", "logprobs", "advantages")]
            tokens = zip(_pieces(tokenizer, columns[0]), *columns[1:], strict=True)
            replies.append(
                [{"text": text, "logprob": p if sampled else None, "advantage": a} for text, sampled, p, a in tokens]
            )
    return replies


def prompt_text(batch: StepEpisodes, line: int, wanted: int) -> str:
    """The whole context of a turn, with its control tokens."""
    tokenizer, ids = _tokenizer_of(batch.run), list[int]()
    with _token_file(batch) as file:
        if not 0 <= wanted < len(turns := _turns_of(file, line)):
            raise NotFound(f"This episode has no turn {wanted + 1}.")
        shared = file.get_tensor("context_shared")
        ends = (file.get_tensor("context_length") - shared).cumsum()
        for turn in turns[: wanted + 1]:
            ids[shared[turn] :] = _part(file, "context_ids", ends, turn)
        return str(tokenizer.decode(ids, skip_special_tokens=False))


def _mean_advantages(batch: StepEpisodes) -> dict[int, float]:
    """By line, for the episodes that were trained on."""
    with _token_file(batch) as file:
        turns, values = file.get_tensor("turns"), file.get_tensor("advantages")
        lines = np.repeat(np.repeat(np.arange(len(turns)), turns), file.get_tensor("reply_length"))
        trained = np.isfinite(values)
        sums, counts = np.bincount(lines[trained], values[trained]), np.bincount(lines[trained])
        return {int(line): float(sums[line] / counts[line]) for line in counts.nonzero()[0]}


@contextmanager
def _token_file(batch: StepEpisodes) -> Iterator[Any]:
    name = batch.files.tokens
    try:
        with safe_open(batch.run.file(name), "numpy") as file:
            turns, lengths = file.get_tensor("turns"), file.get_tensor("reply_length")
            if len(turns) != sum(1 for _ in batch.lines()):
                raise ValueError("it has another number of episodes")
            if [turns.sum(), lengths.sum()] != [len(lengths), *file.get_slice("reply_ids").get_shape()]:
                raise ValueError("its lengths do not add up")
            yield file
    except (SafetensorError, ValueError, IndexError, TypeError, OverflowError) as error:
        raise DataError(f"{name} is damaged ({error}).") from None


def _turns_of(file: Any, line: int) -> range:
    counts = file.get_tensor("turns")
    return range(counts[:line].sum(), counts[: line + 1].sum())


def _part(file: Any, name: str, ends: np.ndarray, turn: int) -> list[Any]:
    """One turn's items of an array, in which `ends` says where each turn's end."""
    start, end = int(ends[turn - 1]) if turn else 0, int(ends[turn])
    return file.get_slice(name)[start:end].tolist() if end != start else []


def _pieces(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """A character that is spread over several tokens is shown on the last of them."""
    decode = functools.partial(tokenizer.decode, skip_special_tokens=False)
    pieces, shown = [], 0
    for end in range(1, len(ids) + 1):
        start = max(0, shown - _CONTEXT)
        piece = decode(ids[start:end])[len(decode(ids[start:shown])) :]
        is_whole = not piece.endswith(_UNFINISHED) or end == len(ids) or end - shown == _CONTEXT
        pieces.append(piece if is_whole else "")
        shown = end if is_whole else shown
    return pieces


def _tokenizer_of(run: ServedRun) -> Tokenizer:
    return _tokenizer(*stamp(run.tokenizer_file()))


@functools.lru_cache(1)  # a large vocabulary takes over 100 MB
def _tokenizer(file: Path, size: int, changed: float) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(file))
    except Exception as error:  # the tokenizers library raises no narrower type
        raise DataError(f"{file.name} is damaged ({error}). Copy it from a checkpoint's actor folder.") from None
