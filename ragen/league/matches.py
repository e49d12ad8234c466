"""Games outside training: the learner's matches against fixed opponents, and the rounds of a tournament."""

import itertools
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from ragen.env.multi_agent import RESULTS
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.games.players import Lineup, MatchSpec
from ragen.llm_agent.games.results import Game, scores_of, why_unfinished
from ragen.rollout import LEARNER
from ragen.seeds import derive_seed

log = logging.getLogger(__name__)

GAMES_AT_ONCE = 256
Seater = Callable[[int, Sequence[str]], Lineup]
"""From a game's number and the seats, who sits where."""


def play_match(proxy: LLMAgentProxy, tag: str, opponent: str, count: int) -> dict[str, float]:
    """The learner's results, in all and by seat. It takes the seats in turn, and `opponent` has all the others."""

    def seat_players(number: int, seats: Sequence[str]) -> Lineup:
        return dict.fromkeys(seats, opponent) | {seats[number % len(seats)]: LEARNER}

    games = list(_play(proxy, tag, count, seat_players))
    own = [(e.seating, e.metrics) for game in games if scores_of(game) for e in game if e.seating and not e.is_opponent]
    if len(own) < count:
        log.warning("Against %s: %s", opponent, why_unfinished(games))
    values: dict[str, list[float]] = {}
    for seating, metrics in own:
        values.setdefault("standing", []).append(seating.standing or 0.0)
        for result in RESULTS:
            for name in (result, f"{seating.seat}/{result}"):
                values.setdefault(name, []).append(metrics[result])
    return {"games": len(own)} | {name: fmean(each) for name, each in values.items()}


def play_round_robin(proxy: LLMAgentProxy, tag: str, players: Sequence[str], count: int) -> Iterator[Game]:
    """`count` games for each pair, who share the seats. Each task is played twice, with the seats exchanged."""
    for pair in itertools.combinations(players, 2):
        yield from _play(proxy, tag, count - count // 2, _sharing_seats(pair))
        yield from _play(proxy, tag, count // 2, _sharing_seats(pair[::-1]))


def _sharing_seats(pair: Sequence[str]) -> Seater:
    def seat_players(number: int, seats: Sequence[str]) -> Lineup:
        shuffled = random.Random(derive_seed("seats", number)).sample(seats, len(seats))
        return dict(zip(shuffled, itertools.cycle(pair)))

    return seat_players


def _play(proxy: LLMAgentProxy, tag: str, count: int, seat_players: Seater) -> Iterator[Game]:
    for first in range(0, count, GAMES_AT_ONCE):

        def matchmaker(fixture: MatchSpec, first: int = first) -> Lineup:
            return seat_players(first + fixture.group, fixture.seats)

        yield from proxy.play_games(tag, min(GAMES_AT_ONCE, count - first), matchmaker, proxy.config.seed.val + first)
