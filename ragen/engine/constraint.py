"""Constraints on replies, as automata over token ids."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ragen.env.forms import FreeText, Lines, OneOf, Part, Repeat
from ragen.rollout import Allowed, as_ids

Tokens = Sequence[int]
Encode = Callable[[str], Tokens]


@dataclass(frozen=True, slots=True)
class FreeSpan:
    """Free text before a state. That state's edges force the text that ends it, for when it runs out of room."""

    until: str
    then: int
    """The state to go on from, once the model has written `until` itself."""
    max_tokens: int | None
    reserve: int
    """The most tokens that the rest of the reply can need."""


@dataclass(frozen=True, slots=True, eq=False)
class Constraint:
    """An acyclic automaton that starts at state 0. A state with one edge forces its token; one with none is the end."""

    edges: list[dict[int, int]]
    choices: list[Allowed | None]
    """The tokens that leave each state with more than one edge."""
    longest: int
    """The most tokens on any way through, free text aside."""
    free: dict[int, FreeSpan]


def compile_form(parts: Sequence[Part], encode: Encode, encode_option: Encode | None = None) -> Constraint:
    """The automaton of a form's parts. Each string, option and line is encoded by itself.

    >>> compile_form([OneOf(("ab", "ac")), "."], str.encode).edges
    [{97: 1}, {98: 2, 99: 2}, {46: 3}, {}]
    """
    builder = _Builder(encode, encode_option or encode)
    return builder.finish(builder.sequence(parts, then=0))


class _Builder:
    """Works from the end, which is state 0: each method returns a state from which its part leads to `then`."""

    def __init__(self, encode: Encode, encode_option: Encode) -> None:
        self._encode, self._encode_option = encode, encode_option
        self._edges: list[dict[int, int]] = [{}]
        self._longest = [0]
        self._free: dict[int, FreeSpan] = {}
        self._unions: dict[tuple[int, ...], int] = {}

    def sequence(self, parts: Sequence[Part], then: int) -> int:
        for part in reversed(parts):
            then = self._part(part, then)
        return then

    def finish(self, start: int) -> Constraint:
        """Keep the states that can be reached, and number them from the start."""
        reached, numbers = [start], {start: 0}
        for state in reached:
            for following in self._edges[state].values():
                if following not in numbers:
                    numbers[following] = len(reached)
                    reached.append(following)
        edges = [{token: numbers[following] for token, following in self._edges[state].items()} for state in reached]
        allowed = functools.cache(lambda tokens: Allowed(as_ids(tokens)))
        choices = [allowed(tuple(sorted(edge))) if len(edge) > 1 else None for edge in edges]
        free = {numbers[state]: replace(span, then=numbers[span.then]) for state, span in self._free.items()}
        return Constraint(edges, choices, self._longest[start], free)

    def _part(self, part: Part, then: int) -> int:
        match part:
            case FreeText():
                state = self._chain(self._encode(part.until), then)
                self._free[state] = FreeSpan(part.until, then, part.max_tokens, self._longest[state])
                return state
            case OneOf():
                return self._one_of(part.options, then)
            case Lines():
                return self._lines(part, then)
            case Repeat():
                state = then
                for _ in range(part.most - part.least):
                    state = self._union([self.sequence(part.parts, state), then])
                return self.sequence(part.parts * part.least, state)
        return self._chain(self._encode(part), then)

    def _one_of(self, options: Iterable[str], then: int) -> int:
        return self._union([self._chain(self._encode_option(option), then) for option in options])

    def _lines(self, lines: Lines, then: int) -> int:
        @functools.cache
        def rest(slot: int, count: int) -> int:
            if count == 0:
                return then
            taken = self._one_of(lines.slots[slot], self._chain(self._encode("\n"), rest(slot + 1, count - 1)))
            return self._union([taken, rest(slot + 1, count)]) if len(lines.slots) - slot > count else taken

        return rest(0, lines.count)

    def _chain(self, tokens: Tokens, then: int) -> int:
        for token in reversed(tokens):
            then = self._add({token: then})
        return then

    def _union(self, states: Iterable[int]) -> int:
        """A state that accepts whatever any of `states` does."""
        key = tuple(sorted(set(states)))
        if len(key) == 1:
            return key[0]
        if key not in self._unions:
            if not key or any(state in self._free for state in key):
                raise ValueError("Each choice in a form needs options, which must differ before any free text begins.")
            by_token: dict[int, list[int]] = {}
            for state in key:
                for token, following in self._edges[state].items():
                    by_token.setdefault(token, []).append(following)
            self._unions[key] = self._add({token: self._union(states) for token, states in by_token.items()})
        return self._unions[key]

    def _add(self, edges: dict[int, int]) -> int:
        self._edges.append(edges)
        self._longest.append(1 + max(self._longest[following] for following in edges.values()))
        return len(self._edges) - 1
