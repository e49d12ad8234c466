"""Best-of-N: try each sampled reply on a fork of the environment, and play the one that earns most."""

from collections.abc import Sequence

from ragen.llm_agent.env_state import EnvState
from ragen.rollout import Turn


def choose_best(agents: Sequence[EnvState], sampled: Sequence[Sequence[Turn]]) -> list[Turn]:
    """One turn for each of the agents that move at once. Each tries its replies against the others' first.

    Among equals the first is played, so where a step tells nothing apart, play is that of the policy itself.
    """
    firsts = [(agent, turns[0]) for agent, turns in zip(agents, sampled, strict=True)]
    return [_best(agent, turns, firsts) for agent, turns in zip(agents, sampled, strict=True)]


def _best(agent: EnvState, turns: Sequence[Turn], others: Sequence[tuple[EnvState, Turn]]) -> Turn:
    if len(turns) == 1:
        return turns[0]
    tried = [agent.try_out(turn, others) for turn in turns]
    best = max(range(len(turns)), key=lambda number: tried[number].turn.reward + tried[number].turn.penalty)
    turns[best].candidates = [tried.pop(best), *tried]
    return turns[best]
