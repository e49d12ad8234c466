import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.diplomacy import EVENTS, centres_against_random
from ragen.env.diplomacy import DiplomacyEnv, DiplomacyEnvConfig
from ragen.env.diplomacy.board import DiplomacyBoard, Order
from ragen.env.diplomacy.bots import STRATEGIES
from ragen.env.diplomacy.replies import read_orders

OPENING = DiplomacyBoard.opening()


def choices(name, board, power):
    """Every order that the bot gives in 30 tries."""
    return {order for seed in range(30) for order in STRATEGIES[name](board, power, random.Random(seed))}


def test_every_bot_gives_all_its_orders_legally_in_every_kind_of_phase():
    env, rng, met = DiplomacyEnv(DiplomacyEnvConfig(horizon=6)), random.Random(0), set()
    assert list(env.bots) == ["random", "chaos", "defensive", "territorial", "coordinated", "dumbbot"]
    while seats := env.active_seats():
        for seat in seats:
            for bot in env.bots.values():
                orders = read_orders(env.board, seat, bot(env, seat, rng))
                assert orders.is_valid
                met.update(Order.parse(order).kind for order in orders.accepted)
        env.step({seat: env.bots["dumbbot"](env, seat, rng) for seat in seats})
    assert met == set("H-SCRBD")


def test_chaos_moves_and_takes_no_support_of_a_move_for_one():
    assert {Order.parse(order).kind for order in choices("chaos", OPENING, "FRANCE")} == {"-"}


def test_defensive_supports_its_own_units_in_place():
    assert choices("defensive", OPENING, "FRANCE") == {"A MAR H", "A PAR S F BRE", "F BRE H"}


def test_territorial_goes_for_neutral_centres_and_stays_to_take_them(game_at):
    board = game_at("F1901M", {"FRANCE": "A SPA, A PIC, F MAO"}, {"FRANCE": "BRE MAR PAR"}).board
    at_sea = {"F MAO - POR", "F MAO - SPA/NC", "F MAO - SPA/SC"}
    assert choices("territorial", board, "FRANCE") == {"A SPA H", "A PIC - BEL"} | at_sea


def test_coordinated_supports_one_attack(game_at):
    board = game_at("S1902M", {"FRANCE": "A BUR, A PIC, F POR"}, {"FRANCE": "BRE MAR PAR POR"}).board
    plans = {frozenset(STRATEGIES["coordinated"](board, "FRANCE", random.Random(seed))) for seed in range(20)}
    assert plans == {
        frozenset({"A BUR - BEL", "A PIC S A BUR - BEL", "F POR H"}),
        frozenset({"A PIC - BEL", "A BUR S A PIC - BEL", "F POR H"}),
    }


def test_dumbbot_never_sends_two_units_to_one_province():
    for power in OPENING.powers_to_order():
        for seed in range(5):
            orders = map(Order.parse, STRATEGIES["dumbbot"](OPENING, power, random.Random(seed)))
            ends = [order.destination if order.kind == "-" else order.unit[2:5] for order in orders]
            assert len(set(ends)) == len(ends)


def test_dumbbot_beats_random_players():
    assert centres_against_random("dumbbot", games=7, horizon=3) > centres_against_random("random", 7, 3) + 3


@pytest.mark.large
@pytest.mark.parametrize(("games", "horizon"), [(4, 4), (20, 2)])
def test_bot_games_do_not_depend_on_the_hash_seed(games, horizon):
    command = [sys.executable, "-m", "benchmarks.diplomacy", f"--games={games}", f"--horizon={horizon}"]
    first, second = (
        json.loads(
            subprocess.check_output(command, cwd=Path(__file__).parents[3], env=os.environ | {"PYTHONHASHSEED": seed})
        )
        for seed in ("1", "2")
    )
    assert first == second
    assert all(first[event] > 0 for event in EVENTS)
