"""Constraints on replies, as automata over token ids."""

from collections.abc import Sequence
from dataclasses import dataclass

from ragen.rollout import Allowed, as_ids

Tokens = Sequence[int]


@dataclass(frozen=True, slots=True)
class Thinking:
    """Free text before the constrained part of a reply."""

    until: str
    """The text that ends it."""
    then: int
    """The state to go on from after that text. State 0 forces the text first, for thinking that runs out of room."""


@dataclass(frozen=True, slots=True, eq=False)
class Constraint:
    """An acyclic automaton that starts at state 0. A state with one edge forces its token; one with none is the end."""

    edges: list[dict[int, int]]
    choices: list[Allowed | None]
    """The tokens that leave each state with more than one edge."""
    longest: int
    """The most tokens on any way through."""
    thinking: Thinking | None = None


def action_constraint(
    actions: Sequence[Sequence[Tokens]],
    separator: Tokens,
    closing: Tokens,
    opening: Tokens = (),
    thinking: tuple[str, Tokens] | None = None,
) -> Constraint:
    """`opening`, then one or more actions with `separator` between them, then `closing`.

    `actions[n]` spells the choices for the n-th action. `thinking` gives the text that ends free thinking, and its ids.

    >>> action_constraint([[[1, 2], [1, 3]]], separator=[8], closing=[9]).edges
    [{1: 1}, {2: 2, 3: 4}, {9: 3}, {}, {9: 5}, {}]
    """
    edges: list[dict[int, int]] = [{}]

    def walk(state: int, tokens: Tokens) -> int:
        for token in tokens:
            if token not in edges[state]:
                edges[state][token] = len(edges)
                edges.append({})
            state = edges[state][token]
        return state

    end_text, end_ids = thinking or ("", ())
    after_thinking = walk(0, end_ids)
    root = walk(after_thinking, opening)
    longest = len(end_ids) + len(opening) + len(closing) + len(separator) * (len(actions) - 1)
    for count, choices in enumerate(actions, 1):
        longest += max(map(len, choices))
        ends = [walk(root, spelling) for spelling in choices]
        for end in ends:
            walk(end, closing)
        if count < len(actions):  # every action leads to the same trie for the next, so the size stays linear
            root = len(edges)
            edges.append({})
            for end in ends:
                edges[walk(end, separator[:-1])].setdefault(separator[-1], root)
    allowed = [Allowed(as_ids(sorted(edge))) if len(edge) > 1 else None for edge in edges]
    return Constraint(edges, allowed, longest, Thinking(end_text, after_thinking) if thinking else None)
