"""Time of a fork in Diplomacy, and a digest of seeded bot games: `python -m benchmarks.diplomacy [--games 100]`.

The line of results is the same under every PYTHONHASHSEED.
"""

import argparse
import hashlib
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

from ragen.env.diplomacy import DiplomacyEnv, DiplomacyEnvConfig
from ragen.env.diplomacy.board import (
    ADJUSTMENTS,
    BUILD,
    DISBAND,
    MOVE,
    MOVEMENT,
    POWERS,
    RETREAT,
    RETREATS,
    DiplomacyBoard,
    Order,
)

KINDS = {MOVEMENT: "movement", RETREATS: "retreats", ADJUSTMENTS: "adjustments"}
EVENTS = ("retreats", "builds", "disbands", "convoys", "coast_moves")
SILENT = "silent"
"""A player that never orders, so that the engine's own choice of what to disband is in the digest too."""


def play(env: DiplomacyEnv, seed: int, players: dict[str, str]) -> Iterator[Any]:
    """Play the game of `seed`, and after each phase yield what its seats were paid and told."""
    env.reset(seed)
    rng = random.Random(seed)
    while seats := env.active_seats():
        yield env.step({seat: env.bots[players[seat]](env, seat, rng) for seat in seats if players[seat] != SILENT})


def mixed_players(seed: int) -> dict[str, str]:
    """Only random players order convoys, and only DumbBots dislodge often, so those two are drawn more."""
    names = [*DiplomacyEnv.bots, SILENT, "random", "random", "random", "dumbbot"]
    rng = random.Random(f"players {seed}")
    return {power: rng.choice(names) for power in POWERS}


def events(board: DiplomacyBoard) -> Iterator[str]:
    """One name for each order of interest that was carried out in the phase before `board`."""
    for power in POWERS:
        for text, notes in board.last_orders(power).items():
            order = Order.parse(text)
            if notes and order.kind != DISBAND:
                continue
            if name := {RETREAT: "retreats", BUILD: "builds", DISBAND: "disbands"}.get(order.kind):
                yield name
            if order.by_convoy:
                yield "convoys"
            if order.kind == MOVE and "/" in text.split()[-1]:
                yield "coast_moves"


def digest_games(games: int, horizon: int) -> dict[str, Any]:
    """A hash of every reward, observation, form and saved game, and how often the rarer rules came up."""
    env = DiplomacyEnv(DiplomacyEnvConfig(horizon=horizon, scenario="warmup"))
    digest, counts = hashlib.sha256(), Counter[str]()
    for seed in range(games):
        for steps in play(env, seed, mixed_players(seed)):
            prompts = [(env.render(seat), env.reply_form(seat)) for seat in env.active_seats()]
            digest.update(repr((steps, prompts)).encode())
            counts.update(["phases", *events(env.board)])
        digest.update(json.dumps(env.saved_game()).encode())
    return {"games": games, "digest": digest.hexdigest()[:16]} | {name: counts[name] for name in ("phases", *EVENTS)}


def fork_times(games: int = 5, horizon: int = 20) -> dict[str, list[float]]:
    """Milliseconds by kind of phase, at every phase of some long games."""
    env, times = DiplomacyEnv(DiplomacyEnvConfig(horizon=horizon)), defaultdict(list)
    for seed in range(games):
        for _ in play(env, seed, mixed_players(seed)):
            start = time.perf_counter()
            env.fork()
            elapsed = time.perf_counter() - start
            if not env.is_over:
                times[KINDS[env.board.kind]].append(1000 * elapsed)
    return times


def centres_against_random(bot: str, games: int, horizon: int) -> float:
    """The mean centres of `bot` among six random players. It plays each power in turn."""
    env, total = DiplomacyEnv(DiplomacyEnvConfig(horizon=horizon)), 0.0
    for seed in range(games):
        seat = POWERS[seed % len(POWERS)]
        list(play(env, seed, dict.fromkeys(POWERS, "random") | {seat: bot}))
        total += env.standings()[seat]
    return total / games


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, help="print the digest of this many games, instead of timing forks")
    parser.add_argument("--horizon", type=int, default=4, help="years in each of those games")
    parser.add_argument("--bots", action="store_true", help="play each bot against random players, 70 games by default")
    args = parser.parse_args()
    if args.bots:
        for bot in DiplomacyEnv.bots:
            print(f"{bot:<12} {centres_against_random(bot, args.games or 70, args.horizon):4.1f} centres")
    elif args.games:
        print(json.dumps(digest_games(args.games, args.horizon)))
    else:
        for kind, times in sorted(fork_times().items()):
            print(f"fork in {kind:<12} median {median(times):.3f} ms, max {max(times):.3f} ms, {len(times)} phases")


if __name__ == "__main__":
    main()
