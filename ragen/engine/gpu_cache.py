"""The prefix cache on a GPU, where the host must stay ahead of the device.

A token that has just been drawn goes through the model before the host knows which it is. It gets a slot of its own,
and enters the tree when it has been read back. The device keeps each running sequence's slots in a table, so a step
sends only what is new, however long the contexts are.
"""

import numpy as np
import torch
from torch import Tensor

from ragen.engine.prefix_cache import HIDDEN, Path, PrefixCache, Work
from ragen.engine.sequence import Sequence
from ragen.model.blocks import Array, ranges
from ragen.model.transfer import upload


class GpuCache(PrefixCache):
    """A step calls `ready`, `last_states`, `advance` and `adopt`, in that order. None of them waits for the device."""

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
