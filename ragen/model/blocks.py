"""Attention over a tree in small dense blocks, so that its cost follows the tree's depth and not its size.

In depth-first order, consecutive queries have nearly the same ancestors. Each block of queries gathers the keys that
any of them sees, and SDPA runs on all blocks at once under a mask. The trainer and the engine both use this.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from ragen.rollout import Ids, common_prefix

Array = npt.NDArray[np.int64]

BLOCK_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
GATHER_COST = 12
"""Gathering a key takes about as long as this many queries take to attend to it."""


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
        keys = self.keys_per_block()
        return len(keys) * int(keys.max()) * (GATHER_COST + self.size)


class Blocks:
    """A plan for the queries at `path[start:]` of each path. Paths hold indices of keys, and come depth first."""

    def __init__(self, paths: Sequence[Ids], starts: Sequence[int], device: torch.device) -> None:
        lengths = np.array([len(path) for path in paths])
        counts = lengths - starts
        query_path, query_position = np.repeat(np.arange(len(paths)), counts), _ranges(np.array(starts), counts)
        shared = np.array([0, *(common_prefix(a, b) for a, b in pairwise(paths))])
        runs = min((_find_runs(query_path, query_position, shared, size) for size in BLOCK_SIZES), key=_Runs.cost)

        table = np.full((len(paths), lengths.max() + 1), -1, dtype=np.int32)  # the last column matches no key
        for row, path in zip(table, paths, strict=True):
            row[: len(path)] = path
        per_block = runs.keys_per_block()
        cell = np.repeat(runs.block, runs.num_keys), _ranges(np.zeros_like(per_block), per_block)
        key_position = np.full((len(per_block), per_block.max()), lengths.max())
        key_position[cell] = _ranges(runs.first_key, runs.num_keys)
        keys = np.full(key_position.shape, paths[0][0])
        keys[cell] = table[np.repeat(runs.path, runs.num_keys), key_position[cell]]

        def by_block(values: Array) -> Tensor:
            padded = np.pad(values, (0, -len(values) % runs.size), mode="edge")
            return torch.as_tensor(padded, device=device).view(-1, runs.size, 1)

        self.positions = query_position
        self.keys = torch.as_tensor(keys, device=device)  # [block, key]
        at = torch.as_tensor(key_position, device=device)[:, None]
        on_path = torch.as_tensor(table, device=device)[by_block(query_path), at] == self.keys[:, None]
        self.visible = on_path & (at <= by_block(query_position))  # [block, query, key]
        self._bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """All tensors are [token, head, dim]. Keys and values are indexed as in the paths."""
        blocks, size, width = self.visible.shape
        count, heads, _ = query.shape
        kv_heads = key.shape[1]
        repeats = heads // kv_heads
        if self._bias is None:  # made once, and shared by every layer's backward pass
            bias = torch.zeros_like(self.visible, dtype=query.dtype).masked_fill_(~self.visible, -torch.inf)
            self._bias = bias.repeat(1, repeats, 1)[:, None]
        if blocks * size > count:
            query = pad(query, (0, 0, 0, 0, 0, blocks * size - count))
        # The query heads that share a key head become more queries, so keys are never repeated.
        query = query.reshape(blocks, size, heads, -1).transpose(1, 2).reshape(blocks, kv_heads, repeats * size, -1)
        key, value = (
            states.index_select(0, self.keys.view(-1)).view(blocks, width, kv_heads, -1).transpose(1, 2)
            for states in (key, value)
        )
        output = scaled_dot_product_attention(query, key, value, self._bias, scale=scale)
        output = output.unflatten(2, (repeats, size)).permute(0, 3, 1, 2, 4)
        return output.reshape(blocks * size, heads, -1)[:count]


def _find_runs(query_path: Array, query_position: Array, shared: Array, size: int) -> _Runs:
    opens = np.diff(query_path, prepend=-1) != 0
    opens[::size] = True
    first = np.flatnonzero(opens)
    last = np.append(first[1:], len(query_path)) - 1
    path = query_path[first]
    # What a path shares with the one before it is in the block already, unless the block starts here.
    first_key = np.where(first % size == 0, 0, shared[path])
    return _Runs(size, first // size, path, first_key, np.maximum(query_position[last] + 1 - first_key, 0))


def _ranges(starts: Array, counts: Array) -> Array:
    """`arange(start, start + count)` for each pair, joined."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
