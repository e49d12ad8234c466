"""Prefix trees: token sequences with their common prefixes stored, and so computed, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ragen.rollout import Ids, common_prefix


@dataclass(frozen=True)
class Tree:
    """A token trie laid out depth first. A node attends to itself and its ancestors.

    >>> tree, paths = build_tree([np.int32([7, 8, 9]), np.int32([7, 8, 5]), np.int32([7, 8])])
    >>> tree.tokens.tolist(), tree.positions.tolist(), [path.tolist() for path in paths]
    ([7, 8, 5, 9], [0, 1, 2, 2], [[0, 1, 3], [0, 1, 2], [0, 1]])
    """

    tokens: Ids
    positions: Ids
    branches: list[Ids]
    """The nodes from a root to each leaf, in order."""
    forks: list[int]
    """Where each branch leaves the one before it. Its nodes from there on are consecutive."""

    def __len__(self) -> int:
        return len(self.tokens)

    def tokens_computed(self, flat: bool) -> int:
        """In one pass. A model that runs flat computes a row for each branch, padded to the longest."""
        return len(self.branches) * max(map(len, self.branches)) if flat else len(self)

    def subtree_ends(self) -> Ids:
        """For each node, one past its last descendant: k is q or an ancestor of q exactly when k <= q < ends[k]."""
        ends = np.empty(len(self), dtype=np.int32)
        for branch in self.branches:
            ends[branch] = branch[-1] + 1
        return ends


def depth_first(sequences: Sequence[Ids]) -> tuple[list[int], list[int]]:
    """An order in which sequences with a common prefix are adjacent, and what each shares with the one before it."""
    order = sorted(range(len(sequences)), key=lambda index: sequences[index].tobytes())
    shared = [common_prefix(sequences[a], sequences[b]) for a, b in pairwise(order)]
    return order, [0, *shared][: len(order)]


def build_tree(sequences: Sequence[Ids]) -> tuple[Tree, list[Ids]]:
    """The tree of non-empty `sequences`, and the path of nodes that spells each of them."""
    tokens: list[Ids] = []
    branches: list[Ids] = []
    forks: list[int] = []
    path = np.empty(0, dtype=np.int32)
    paths = [path] * len(sequences)
    size = 0
    for index, shared in zip(*depth_first(sequences), strict=True):
        new = sequences[index][shared:]
        if len(new):
            extends_last_branch = bool(branches) and shared == len(path)
            path = np.concatenate([path[:shared], np.arange(size, size + len(new), dtype=np.int32)])
            size += len(new)
            tokens.append(new)
            if extends_last_branch:
                branches[-1] = path
            else:
                branches.append(path)
                forks.append(shared)
        paths[index] = path
    positions = [np.arange(fork, len(branch), dtype=np.int32) for fork, branch in zip(forks, branches, strict=True)]
    return Tree(np.concatenate(tokens), np.concatenate(positions), branches, forks), paths


def cut(sequences: Sequence[Ids], budget: int, flat: bool = False) -> list[list[int]]:
    """Divide sequences, by index, into trees of at most `budget` nodes, or as many as the longest sequence has.

    That one needs its memory anyway, and under a smaller limit each long turn would repeat its whole history.
    A cut repeats the prefix that it goes through, so it is made where least is shared, once a tree is half full.
    With `flat`, the budget counts the padded rows that a model without tree attention computes.
    """
    order, shared = depth_first(sequences)
    lengths = [len(sequences[index]) for index in order]
    budget = max([budget, *lengths])
    parts = []
    start = 0
    while start < len(order):
        size = longest = lengths[start]
        rows = 1
        end = best = start + 1
        while end < len(order):
            if size < budget / 2 or shared[end] <= shared[best]:
                best = end
            rows += shared[end] < lengths[end - 1]
            longest = max(longest, lengths[end])
            grown = rows * longest if flat else size + lengths[end] - shared[end]
            if grown > budget:
                end = best
                break
            size, end = grown, end + 1
        parts.append(order[start:end])
        start = end
    return parts
