"""Memory: the notes that one agent writes in one episode, and the search for those that matter now."""

import functools
import threading
from typing import Any

import numpy as np

from ragen.env.extras import import_extra
from ragen.errors import ConfigError
from ragen.model.source import fetch
from ragen.rollout import END_THINK, THINK
from ragen.settings.schema.agent import MemoryConfig

MEMORY, END_MEMORY = "<memory>", "</memory>"


def take_notes(reply: str, constrained: bool) -> tuple[str, list[str]]:
    """The reply without its notes, and the notes. A constrained reply has one, straight after any thinking.

    >>> take_notes("<memory>Left is a wall.</memory><answer>Up</answer>", constrained=False)
    ('<answer>Up</answer>', ['Left is a wall.'])
    """
    thinking, end, answer = reply.partition(END_THINK) if reply.startswith(THINK) else ("", "", reply)
    thinking, earlier = _cut_notes(thinking, most=0 if constrained else -1)
    answer, notes = _cut_notes(answer, most=1 if constrained else -1)
    return thinking + end + answer, earlier + notes


def _cut_notes(text: str, most: int) -> tuple[str, list[str]]:
    *closed, rest = text.split(END_MEMORY, most)
    pieces = [piece.partition(MEMORY) for piece in closed]
    kept = "".join(before if opened else before + END_MEMORY for before, opened, _ in pieces)
    return kept + rest, [note for _, opened, note in pieces if opened]


class Notebook:
    def __init__(self, config: MemoryConfig) -> None:
        self._config = config
        self._notes: list[str] = []
        self._index: Any = None  # of the first notes. Nothing is encoded until there are too many to show them all

    def __len__(self) -> int:
        return len(self._notes)

    def write(self, note: str) -> None:
        note = " ".join(note.split())[: self._config.note_chars]
        if note and note not in self._notes:
            self._notes.append(note)
        if len(self._notes) > self._config.capacity:
            del self._notes[0]
            if self._index is not None:
                self._index.remove_ids(np.array([0]))  # a flat index closes the gap

    def recall(self, query: str) -> tuple[str, ...]:
        """The notes nearest to `query` in meaning, in the order in which they were written."""
        if len(self._notes) <= self._config.top_k:
            return tuple(self._notes)
        encoder = load_encoder(self._config.encoder)
        if self._index is None:
            self._index = encoder.new_index()
        for note in self._notes[self._index.ntotal :]:
            self._index.add(encoder.encode(note))
        _, nearest = self._index.search(encoder.encode(query), self._config.top_k)
        return tuple(self._notes[number] for number in sorted(nearest[0]))


class Encoder:
    """The mean of a model's last states, at unit length. It runs on the driver's CPU."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModel, AutoTokenizer

        self._faiss, folder = import_extra("faiss", "memory"), fetch(name)
        try:
            self._tokenizer, self._model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise ConfigError(f"agent_proxy.memory.encoder is {name}, which does not load: {cause}") from None
        self._model.requires_grad_(False)
        self._lock = threading.Lock()  # a fast tokenizer cannot be set to truncate by two threads at once
        self.encode = functools.lru_cache(1024)(self._encode)

    def new_index(self) -> Any:
        return self._faiss.IndexFlatIP(self._model.config.hidden_size)

    def _encode(self, text: str) -> np.ndarray:
        """[1, width]. One text at a time, since padding would let other texts change its last digits."""
        with self._lock:
            inputs = self._tokenizer(text.encode(errors="replace").decode(), truncation=True, return_tensors="pt")
        mean = self._model(**inputs).last_hidden_state.float().mean(1).numpy()
        return mean / np.linalg.norm(mean)


load_encoder = functools.cache(Encoder)
