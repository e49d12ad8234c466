"""Packs turns into prefix trees, one for each pass of a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from ragen.model.tree import Tree, build_tree, cut
from ragen.rollout import Allowed, Ids, Turn, as_ids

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
