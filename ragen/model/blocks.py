"""Attention over a tree in small dense blocks, so that its cost follows the tree's depth and not its size.

In depth-first order, consecutive queries have nearly the same ancestors. Each block of queries gathers the keys that
any of them sees, and SDPA runs under a mask on each band of blocks with about equally many keys. The trainer and the
engine both use this.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ragen.model.transfer import upload
from ragen.rollout import Ids, common_prefix

Array = npt.NDArray[np.int64]

BLOCK_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# Costs are in the time that one query takes to attend to one key.
GATHER_COST = 8
BAND_COST = 2**14


class _Runs(NamedTuple):
    """The stretches of one path within one block, and the keys that each adds to its block."""

    size: int
    block: Array
    path: Array
    first_key: Array
    num_keys: Array

    def keys_per_block(self) -> Array:
        return np.bincount(self.block, self.num_keys).astype(np.int64)

    def cost(self) -> int:
        return int(self.num_keys.sum()) * (GATHER_COST + self.size)


@dataclass
class Band:
    keys: Tensor  # [block, key]
    visible: Tensor  # [block, query, key]
    _bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """`query` has only this band's tokens."""
        blocks, size, width = self.visible.shape
        heads, kv_heads = query.shape[1], key.shape[1]
        repeats = heads // kv_heads
        if self._bias is None:  # made once, and shared by every layer's backward pass
            bias = torch.zeros_like(self.visible, dtype=query.dtype).masked_fill_(~self.visible, -torch.inf)
            self._bias = bias.repeat(1, repeats, 1)[:, None]
        # The query heads that share a key head become more queries, so keys are never repeated.
        query = query.reshape(blocks, size, heads, -1).transpose(1, 2).reshape(blocks, kv_heads, repeats * size, -1)
        key, value = (
            states.index_select(0, self.keys.view(-1)).view(blocks, width, kv_heads, -1).transpose(1, 2)
            for states in (key, value)
        )
        output = scaled_dot_product_attention(query, key, value, self._bias, scale=scale)
        return output.unflatten(2, (repeats, size)).permute(0, 3, 1, 2, 4).reshape(blocks * size, heads, -1)


class Blocks:
    """A plan for the queries at `path[start:]` of each path. Paths hold indices of keys, and come depth first."""

    def __init__(self, paths: Sequence[Ids], starts: Sequence[int], device: torch.device) -> None:
        lengths = np.array([len(path) for path in paths])
        counts = lengths - starts
        query_path, query_position = np.repeat(np.arange(len(paths)), counts), ranges(np.array(starts), counts)
        shared = np.array([0, *(common_prefix(a, b) for a, b in pairwise(paths))])
        runs = min((_find_runs(query_path, query_position, shared, size) for size in BLOCK_SIZES), key=_Runs.cost)

        table = np.full((len(paths), lengths.max() + 1), -1, dtype=np.int32)  # the last column matches no key
        for row, path in zip(table, paths, strict=True):
            row[: len(path)] = path
        widths = runs.keys_per_block()
        cell = np.repeat(runs.block, runs.num_keys), ranges(np.zeros_like(widths), widths)
        key_position = np.full((len(widths), widths.max()), lengths.max())
        key_position[cell] = ranges(runs.first_key, runs.num_keys)
        keys = np.full(key_position.shape, paths[0][0])
        keys[cell] = table[np.repeat(runs.path, runs.num_keys), key_position[cell]]

        def tensor(values: Array) -> Tensor:
            return upload(values, device)

        def band(blocks: Array) -> Band:
            own, cells = queries[blocks], (blocks, slice(widths[blocks].max()))
            at, its_keys = tensor(key_position[cells])[:, None], tensor(keys[cells])
            on_path = tensor(table)[tensor(query_path[own])[..., None], at] == its_keys[:, None]
            return Band(its_keys, on_path & (at <= tensor(query_position[own])[..., None]))

        # The last block is filled up with its last query.
        queries = np.arange(len(widths) * runs.size).clip(max=len(query_path) - 1).reshape(-1, runs.size)
        bands = _bands(np.argsort(-widths, kind="stable"), widths * (GATHER_COST + runs.size))
        self.positions = query_position
        self.bands = [band(blocks) for blocks in bands]
        self._counts = [len(blocks) * runs.size for blocks in bands]
        order = queries[np.concatenate(bands)].ravel()
        self._order, self._back = tensor(order), tensor(np.unique(order, return_index=True)[1])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """All tensors are [token, head, dim]. Keys and values are indexed as in the paths."""
        parts = query.index_select(0, self._order).split(self._counts)
        outputs = [band.attend(part, key, value, scale) for band, part in zip(self.bands, parts, strict=True)]
        return torch.cat(outputs).index_select(0, self._back)


def _find_runs(query_path: Array, query_position: Array, shared: Array, size: int) -> _Runs:
    opens = np.diff(query_path, prepend=-1) != 0
    opens[::size] = True
    first = np.flatnonzero(opens)
    last = np.append(first[1:], len(query_path)) - 1
    path = query_path[first]
    # What a path shares with the one before it is in the block already, unless the block starts here.
    first_key = np.where(first % size == 0, 0, shared[path])
    return _Runs(size, first // size, path, first_key, np.maximum(query_position[last] + 1 - first_key, 0))


def _bands(blocks: Array, costs: Array) -> list[Array]:
    """Divide `blocks`, which come costliest first, for as long as that saves more padding than a band costs."""
    savings = (costs[blocks[0]] - costs[blocks]) * np.arange(len(blocks), 0, -1)
    if savings[cut := savings.argmax()] <= BAND_COST:
        return [blocks]
    return _bands(blocks[:cut], costs) + _bands(blocks[cut:], costs)


def ranges(starts: Array, counts: Array) -> Array:
    """`arange(start, start + count)` for each pair, joined."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
