"""Prefix trees: token sequences with their common prefixes stored, and so computed, once.

`pack_turns` is the way in. It divides turns among trees that each fit one pass of a model, and wraps each `Tree` in a
`Pack`, which says where in it the sampled tokens are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import numpy.typing as npt

from ragen.rollout import Allowed, Ids, Turn, as_ids, common_prefix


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


Indices = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Pack:
    """A tree, and where its turns' sampled tokens read their log-probs and values.

    The tree shares computation, not losses: every (turn, sampled token) is an entry of its own, which reads from its
    parent node. Entries with the same node and the same sampling share a row of logits.
    """

    tree: Tree
    nodes: Indices
    temperatures: npt.NDArray[np.float32]
    allowed: list[Allowed | None]
    """These three have one item for each row."""
    rows: Indices
    targets: Indices
    places: Indices
    """These three have one item for each entry. `places` index the sampled tokens of all the turns, in order."""

    @classmethod
    def empty(cls) -> "Pack":
        """A pass with no entries, for a rank that has run out of work while others have not."""
        tree, _ = build_tree([as_ids([0])])
        none = np.empty(0, dtype=np.int64)
        return cls(tree, np.zeros(1, dtype=np.int64), np.ones(1, dtype=np.float32), [None], none, none, none)


def model_input(turn: Turn) -> Ids:
    """The tokens that predict a turn's sampled tokens: its context, and its reply up to the last of them."""
    sampled = turn.reply.sampled
    last = len(sampled) - 1 - sampled[::-1].index(True)
    return np.concatenate([turn.context.ids(), as_ids(turn.reply.tokens[:last])])


def pack_turns(turns: Sequence[Turn], budget: int, ranks: int = 1, flat: bool = False) -> list[list[Pack]]:
    """For each rank, equally many packs, cut to `budget` tokens. Turns with no sampled token are left out."""
    offsets = np.cumsum([0, *(turn.num_sampled for turn in turns)]).tolist()
    trained = [index for index in range(len(turns)) if offsets[index + 1] > offsets[index]]
    inputs = [model_input(turns[index]) for index in trained]
    parts = cut(inputs, budget, flat)
    while len(parts) < ranks and any(len(part) > 1 for part in parts):  # an idle rank is worse than a repeated prefix
        largest = parts.pop(max(range(len(parts)), key=lambda index: len(parts[index])))
        parts += [largest[: len(largest) // 2], largest[len(largest) // 2 :]]
    packs = [
        _pack([turns[trained[i]] for i in part], [inputs[i] for i in part], [offsets[trained[i]] for i in part])
        for part in parts
    ]
    # Ranks synchronise at every pass, so the packs that run side by side should be of like size.
    packs.sort(key=lambda pack: -len(pack.tree))
    packs += [Pack.empty()] * (-len(packs) % ranks)
    return [packs[rank::ranks] for rank in range(ranks)]


def _pack(turns: list[Turn], inputs: list[Ids], offsets: list[int]) -> Pack:
    tree, paths = build_tree(inputs)
    row_of: dict[tuple[int, float, Allowed | None], int] = {}
    rows: list[int] = []
    targets: list[int] = []
    places: list[int] = []
    for turn, path, offset in zip(turns, paths, offsets, strict=True):
        reply = turn.reply
        parents = path[len(turn.context) - 1 :].tolist()
        chosen = [index for index, sampled in enumerate(reply.sampled) if sampled]
        rows += [row_of.setdefault((parents[i], reply.temperature, reply.allowed[i]), len(row_of)) for i in chosen]
        targets += [reply.tokens[i] for i in chosen]
        places += range(offset, offset + len(chosen))
    nodes, temperatures, allowed = zip(*row_of, strict=True)
    return Pack(
        tree,
        nodes=np.array(nodes, dtype=np.int64),
        temperatures=np.array(temperatures, dtype=np.float32),
        allowed=list(allowed),
        rows=np.array(rows, dtype=np.int64),
        targets=np.array(targets, dtype=np.int64),
        places=np.array(places, dtype=np.int64),
    )
