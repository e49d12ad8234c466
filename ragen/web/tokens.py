"""An episode's tokens, as text with their log-probs and advantages."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from ragen.errors import DataError
from ragen.web.episodes import Batch
from ragen.web.library import NotFound, Run

_UNFINISHED = "\ufffd"
_CONTEXT = 4
"""Tokens decoded before each one, on which its leading space can depend."""


def reply_tokens(batch: Batch, line: int) -> list[list[dict[str, Any]]]:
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


def prompt_text(batch: Batch, line: int, wanted: int) -> str:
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


def mean_advantages(batch: Batch) -> dict[int, float]:
    """By line, for the episodes that were trained on."""
    with _token_file(batch) as file:
        turns, values = file.get_tensor("turns"), file.get_tensor("advantages")
        lines = np.repeat(np.repeat(np.arange(len(turns)), turns), file.get_tensor("reply_length"))
        trained = np.isfinite(values)
        sums, counts = np.bincount(lines[trained], values[trained]), np.bincount(lines[trained])
        return {int(line): float(sums[line] / counts[line]) for line in counts.nonzero()[0]}


@contextmanager
def _token_file(batch: Batch) -> Iterator[Any]:
    name = f"episodes/{batch.stem}.safetensors"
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


def _tokenizer_of(run: Run) -> Tokenizer:
    file = run.file("tokenizer.json")
    return _tokenizer(file, file.stat().st_mtime)


@functools.lru_cache(1)  # a large vocabulary takes over 100 MB
def _tokenizer(file: Path, changed: float) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(file))
    except Exception as error:  # the tokenizers library raises no narrower type
        raise DataError(f"tokenizer.json is damaged ({error}). Copy it from a checkpoint's actor folder.") from None
