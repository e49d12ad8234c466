"""Plans with the transition table that Gymnasium's toy-text environments publish as `P`."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

Table = Mapping[int, Mapping[int, Sequence[tuple[float, int, float, bool]]]]
"""By state and action, each outcome's probability, next state and reward, and whether it terminates."""
Outcome = tuple[int, int, float, int | None]
"""A state, an action, a probability, and the next state, which is None for a win. Losses are left out."""

DISCOUNT = 0.99
"""Makes the quicker of two equally sure wins the better."""
MAX_SWEEPS = 2000


def plan(table: Table, start: int, is_win: Callable[[float, bool], bool]) -> list[int] | None:
    """The actions of a best policy if each has its best outcome. Without chance, that is a shortest win."""
    policy = _policy(
        tuple(
            (state, action, chance, None if ends else after)
            for state, options in table.items()
            for action, outcomes in options.items()
            for chance, after, reward, ends in outcomes
            if chance > 0 and (not ends or is_win(reward, ends))
        )
    )
    actions: list[int] = []
    state: int | None = start
    while state in policy:  # each step leads to a higher value, so this ends
        action, state = policy[state]
        actions.append(action)
    return actions if state is None else None


@functools.lru_cache(16)
def _policy(outcomes: tuple[Outcome, ...]) -> dict[int | None, tuple[int, int | None]]:
    """By value iteration, the best action and its best outcome in each state that can still win."""
    if not outcomes:
        return {}
    states = list(dict.fromkeys([None, *(end for state, _, _, after in outcomes for end in (state, after))]))
    moves = list(dict.fromkeys(outcome[:2] for outcome in outcomes))
    state_at, move_at = ({item: at for at, item in enumerate(items)} for items in (states, moves))
    rows = [(move_at[state, action], chance, state_at[after]) for state, action, chance, after in outcomes]
    move_of, chances, leads_to = map(np.array, zip(*rows, strict=True))
    state_of = np.array([state_at[state] for state, _ in moves])

    values = np.zeros(len(states))
    values[0] = 1
    for _ in range(MAX_SWEEPS):
        previous, worth = values.copy(), DISCOUNT * np.bincount(move_of, chances * values[leads_to])
        np.maximum.at(values, state_of, worth)
        if np.allclose(values, previous, rtol=1e-9, atol=0):
            break

    worst_first = np.lexsort((values[leads_to], worth[move_of]))  # so that each state keeps its best
    hopeful = (outcomes[at] for at in worst_first if worth[move_of[at]] > 0)
    return {state: (action, after) for state, action, _, after in hopeful}
