"""A key-value cache that is itself a prefix tree: one slot for each distinct (prefix, token).

Whatever two sequences have in common is computed and stored once, be it a group's prompt, an episode's earlier turns,
or the first words of two replies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ragen.engine.sequence import Sequence
from ragen.errors import ConfigError
from ragen.model.blocks import Array, Blocks, ranges
from ragen.model.networks import Policy
from ragen.model.transfer import upload
from ragen.rollout import Ids, as_ids

_ROOT = -1
HIDDEN = "hidden"


@dataclass(slots=True, eq=False)
class Path:
    """The slots of a running sequence. The rest of the array is the room reserved for its reply."""

    slots: Ids
    length: int = 0
    uploaded: int = 0
    """On a GPU, how many of the slots the device has been sent."""

    @property
    def last(self) -> int:
        return int(self.slots[self.length - 1]) if self.length else _ROOT


class Work(NamedTuple):
    """Tokens that have slots, but have not been through the model."""

    path: Path
    slots: Ids
    """The path as far as the last of the tokens."""
    tokens: list[int]


class PrefixCache:
    def __init__(
        self, policy: Policy, capacity_bytes: float, tokens_per_pass: int, make_room: Callable[[], None]
    ) -> None:
        """`make_room` is called when `nbytes` has risen, before the memory is taken."""
        self._policy = policy
        self._tokens_per_pass = tokens_per_pass
        self._make_room = make_room
        self.tokens_computed = 0
        self.clear()
        self._size = 1
        with torch.inference_mode():  # one token shows what a slot costs, whatever the architecture
            path = Path(as_ids([self._allocate()]), 1)
            self._compute([Work(path, path.slots, [0])])
        self._slot_bytes = sum(store[0].nbytes for store in self._stores.values())
        self.capacity = int(capacity_bytes // self._slot_bytes)
        self.tokens_computed = 0
        self.clear()

    @property
    def nbytes(self) -> int:
        return self._size * self._slot_bytes

    def clear(self) -> None:
        self._children: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._stores: dict[object, Tensor] = {}  # each layer's keys and values, and the last hidden state, by slot
        self._running: dict[Sequence, Path] = {}
        self._queued: list[Work] = []
        self._free: list[int] = []
        self._slots_made = 0
        self._size = 0  # of each store, in slots
        self._reserved = 0
        self._has_garbage = False

    def admit(self, sequence: Sequence) -> bool:
        """Take `sequence` in if there is room for it to finish, so that none is ever thrown out halfway."""
        tokens = sequence.request.context.tolist()
        longest = len(tokens) + sequence.request.sampling.max_tokens
        if longest > self.capacity:
            raise ConfigError(
                f"The key-value cache holds {self.capacity} tokens, but one turn needs {longest}. "
                "Raise actor_rollout_ref.rollout.kv_cache_gb."
            )
        if longest > self._room() and longest - self._count_cached(tokens) > self._room():
            self._evict()
            if longest - self._count_cached(tokens) > self._room():
                return False
        self._running[sequence] = Path(np.empty(longest, dtype=np.int32))
        self._reserved += longest
        self._extend(self._running[sequence], tokens)
        return True

    def hidden_states(self, sequences: list[Sequence]) -> Tensor:
        """The state after each sequence's last token. All the tokens it gained, forced ones too, take one pass."""
        self._flush()  # new prompts go separately: long and short queries are best served by different blocks
        paths = [self._catch_up(sequence) for sequence in sequences]
        self._flush()
        return self._stores[HIDDEN][self._policy.tensor([path.last for path in paths])]

    def release(self, sequence: Sequence) -> None:
        """Its tokens stay, for the episode's next turn, until their room is needed."""
        path = self._running.pop(sequence)
        self._reserved -= len(path.slots) - path.length
        self._has_garbage = True

    def _room(self) -> int:
        return self.capacity - len(self._children) - self._reserved

    def _cached(self, slot: int, tokens: list[int]) -> list[int]:
        """The slots of as many of `tokens` as already follow `slot`."""
        slots = []
        for token in tokens:
            if (slot := self._children.get((slot, token), _ROOT)) == _ROOT:
                break
            slots.append(slot)
        return slots

    def _count_cached(self, tokens: list[int]) -> int:
        return len(self._cached(_ROOT, tokens))

    def _catch_up(self, sequence: Sequence) -> Path:
        """Its path, extended by the tokens that it has gained."""
        path = self._running[sequence]
        if gained := sequence.reply.tokens[path.length - len(sequence.request.context) :]:
            self._extend(path, gained)
        return path

    def _extend(self, path: Path, tokens: list[int]) -> None:
        slots = [path.last]
        slots += self._cached(slots[0], tokens)
        new = tokens[len(slots) - 1 :]
        for token in new:
            slot = self._children[slots[-1], token] = self._allocate()
            slots.append(slot)
        path.slots[path.length : path.length + len(tokens)] = slots[1:]
        path.length += len(tokens)
        self._reserved -= len(tokens)
        if new:
            self._queued.append(Work(path, path.slots[: path.length], new))

    def _allocate(self) -> int:
        if self._free:
            return self._free.pop()
        self._slots_made += 1
        return self._slots_made - 1

    def _evict(self) -> None:
        """Forget every token that no running sequence uses."""
        if not self._has_garbage:
            return
        used = np.zeros(self._slots_made, dtype=bool)
        for path in self._running.values():
            used[path.slots[: path.length]] = True
        self._children = {edge: slot for edge, slot in self._children.items() if used[slot]}
        self._free = np.flatnonzero(~used).tolist()
        self._has_garbage = False

    def _flush(self) -> None:
        """Compute the queued tokens in order, in passes of bounded size. A token's ancestors are queued before it."""
        batch: list[Work] = []
        room = self._tokens_per_pass
        for path, slots, tokens in self._queued:
            while tokens:
                now, tokens = tokens[:room], tokens[room:]
                batch.append(Work(path, slots[: len(slots) - len(tokens)], now))
                room -= len(now)
                if room == 0:
                    self._compute(batch)
                    batch, room = [], self._tokens_per_pass
        if batch:
            self._compute(batch)
        self._queued = []

    def _compute(self, batch: list[Work]) -> None:
        if self._size < self._slots_made:
            self._size = min(2 * self._slots_made, self.capacity)
            self._make_room()
        self._run(batch)

    def _run(self, batch: list[Work]) -> None:
        batch = sorted(batch, key=lambda work: work.slots.tobytes())
        paths = [work.slots for work in batch]
        starts = [len(work.slots) - len(work.tokens) for work in batch]
        blocks = Blocks(paths, starts, self._policy.device)
        slots = np.concatenate([path[start:] for path, start in zip(paths, starts, strict=True)])
        tokens = self._policy.tensor([token for work in batch for token in work.tokens])
        self._pass(tokens, blocks.positions, slots, blocks.attend)

    def _pass(self, tokens: Tensor, positions: Array, slots: Ids, attention: Callable[..., Tensor]) -> None:
        """Run the model and store what it computes in `slots`. Any tokens beyond those are padding."""
        index, count = self._policy.tensor(slots), len(slots)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            keys = self._write((layer, "key"), index, key[:count])
            return attention(query, keys, self._write((layer, "value"), index, value[:count]), scale)

        self._write(HIDDEN, index, self._policy.run(tokens, positions, attend)[:count])
        self.tokens_computed += count

    def _write(self, name: object, slots: Tensor, states: Tensor) -> Tensor:
        """Put `states` in a store, which grows if it must, and return the whole store."""
        store = self._stores.get(name, states[:0])
        if len(store) < self._size:
            grown = states.new_empty((self._size, *states.shape[1:]))
            grown[: len(store)] = store
            store = self._stores[name] = grown
        return store.index_copy_(0, slots, states)


class GpuCache(PrefixCache):
    """The prefix cache on a GPU, where the host must stay ahead of the device.

    A token that has just been drawn goes through the model before the host knows which it is. It gets a slot of its
    own, and enters the tree when it has been read back. The device keeps each running sequence's slots in a table, so a
    step sends only what is new, however long the contexts are.

    A step calls `ready`, `last_states`, `advance` and `adopt`, in that order. None of them waits for the device.
    """

    def clear(self) -> None:
        super().clear()
        self._table = torch.zeros((0, 0), dtype=torch.int32, device=self._policy.device)
        self._rows: dict[Path, int] = {}
        self._free_rows: list[int] = []
        self._sampled: Tensor | None = None

    def release(self, sequence: Sequence) -> None:
        if (row := self._rows.pop(self._running[sequence], None)) is not None:
            self._free_rows.append(row)
        super().release(sequence)

    def ready(self, sequences: list[Sequence]) -> list[Sequence]:
        """Those that can draw now. The others first need a pass over their prompt, or over tokens that were forced."""
        paths = [self._catch_up(sequence) for sequence in sequences]
        queued = {slot for work in self._queued for slot in work.slots[-len(work.tokens) :].tolist()}
        return [sequence for sequence, path in zip(sequences, paths, strict=True) if path.last not in queued]

    def last_states(self, sequences: list[Sequence]) -> Tensor:
        """The state after each sequence's last token, followed by rows of padding."""
        slots = [self._running[sequence].last for sequence in sequences]
        return self._stores[HIDDEN][self._policy.tensor(slots + slots[:1] * (padded_size(len(slots)) - len(slots)))]

    def advance(self, sequences: list[Sequence], sampled: Tensor | None) -> None:
        """Start one pass over all that is queued, and over the token that each of `sequences` has `sampled`."""
        for index, sequence in enumerate(sequences):
            path = self._running[sequence]
            path.slots[path.length] = self._allocate()
            self._queued.append(Work(path, path.slots[: path.length + 1], [~index]))  # a negative id stands for a draw
        self._sampled = sampled
        self._flush()

    def adopt(self, sequences: list[Sequence]) -> None:
        """Enter the drawn tokens in the tree, now that their sequences know them."""
        for sequence in sequences:
            path = self._running[sequence]
            token = sequence.reply.tokens[path.length - len(sequence.request.context)]
            own = int(path.slots[path.length])
            shared = self._children.setdefault((path.last, token), own)
            if shared != own:  # another sequence has been here
                self._free.append(own)
                path.slots[path.length], path.uploaded = shared, path.length
            path.length += 1
            self._reserved -= 1

    def _run(self, batch: list[Work]) -> None:
        from ragen.engine.slot_attention import SlotAttention  # Triton comes only with torch's CUDA builds

        ends, counts = np.array([(len(work.slots), len(work.tokens)) for work in batch]).T
        rows = self._update_table(batch, ends)
        plan = SlotAttention(self._table, rows, ends - counts, counts)
        tokens = [token for work in batch for token in work.tokens]
        padding = min(padded_size(len(tokens)), self._tokens_per_pass) - len(tokens)
        ids = self._policy.tensor(tokens + [0] * padding)
        if self._sampled is not None:
            ids = torch.where(ids < 0, self._sampled[(~ids).clamp(min=0)], ids)
        slots = np.concatenate([work.slots[-len(work.tokens) :] for work in batch])
        self._pass(ids, np.pad(ranges(ends - counts, counts), (0, padding)), slots, plan.attend)

    def _update_table(self, batch: list[Work], ends: Array) -> Array:
        """Send the slots that the table lacks, and return the row of each piece of work."""
        for work in batch:
            if work.path not in self._rows:
                self._rows[work.path] = self._free_rows.pop() if self._free_rows else len(self._rows)
        rows, starts = np.array([(self._rows[work.path], work.path.uploaded) for work in batch]).T
        height, width = self._table.shape
        if rows.max() >= height or ends.max() > width:
            grown = self._table.new_zeros(max(height, padded_size(rows.max() + 1)), max(width, padded_size(ends.max())))
            grown[:height, :width] = self._table
            self._table = grown
        cells = ranges(rows * self._table.shape[1] + starts, ends - starts)
        slots = np.concatenate([work.slots[work.path.uploaded :] for work in batch])
        self._table.view(-1).index_copy_(0, self._policy.tensor(cells), upload(slots, self._table.device))
        for work in batch:
            work.path.uploaded = len(work.slots)
        return rows


def padded_size(size: int) -> int:
    """A power of two from 16 to 512, or else a multiple of 512, so that the matrix products have few shapes."""
    return max(16, 1 << int(size - 1).bit_length()) if size <= 512 else -(-int(size) // 512) * 512
