import json
import random
from collections import Counter

import pytest
from diplomacy import Game
from diplomacy.utils.export import from_saved_game_format, is_valid_saved_game

from ragen.env.diplomacy import DiplomacyEnv, DiplomacyEnvConfig
from ragen.env.diplomacy.board import POWERS
from ragen.errors import ConfigError


def make(**settings):
    return DiplomacyEnv(DiplomacyEnvConfig(**settings))


def replies(env, rng):
    """Four DumbBots, as they dislodge, and three players that draw from their forms."""
    bot = env.bots["dumbbot"]
    seats = env.active_seats()
    return {seat: bot(env, seat, rng) if seat in POWERS[::2] else env.reply_form(seat).sample(rng) for seat in seats}


def everything_seen(env):
    return env.active_seats(), [env.render(seat) for seat in POWERS], env.saved_game(), env.standings()


@pytest.mark.large
@pytest.mark.parametrize("seed", [0, 2])
def test_a_chain_of_forks_plays_as_one_engine_that_keeps_its_history(seed):
    env, game, rng, kinds = make(horizon=8), Game(), random.Random(seed), set()
    while env.active_seats():
        kinds.add(env.board.kind)
        possible = game.get_all_possible_orders()
        for seat in env.active_seats():
            for place in game.get_orderable_locations(seat):
                listed = set(env.board.legal_orders[seat][place])
                assert listed <= set(possible[place])
                assert all(order == "WAIVE" or order[:-3] in listed for order in set(possible[place]) - listed)
        env = env.fork()
        env.step(replies(env, rng))
        for seat, orders in env.played[-1].orders.items():
            assert orders.is_valid
            game.set_orders(seat, list(orders.accepted))
        assert game.error == []
        game.process()
        assert env.board.phase == game.get_current_phase()
        for seat, power in game.powers.items():
            assert env.board.units[seat] == tuple(sorted(power.units))
            assert env.board.centres[seat] == tuple(sorted(power.centers))
            assert env.board.dislodged[seat] == tuple(sorted(power.retreats))
    assert kinds == {"M", "R", "A"}

    saved = json.loads(json.dumps(env.saved_game()))
    assert is_valid_saved_game(saved)
    assert len(saved["phases"]) == len(game.get_phase_history()) + 1
    assert from_saved_game_format(saved).get_hash() == game.get_hash()


def test_a_fork_leaves_its_parent_alone(retreating):
    before = everything_seen(retreating)
    fork = retreating.fork()
    fork.step({"GERMANY": "A BUR R MUN"})
    fork.saved_game()["phases"][0]["state"]["units"].clear()
    assert everything_seen(retreating) == before

    retreating.step({"GERMANY": "A BUR D"})
    assert (fork.board.units["GERMANY"], retreating.board.units["GERMANY"]) == (("A MUN",), ())
    assert [phase["name"] for phase in fork.saved_game()["phases"]][:2] == ["F1903M", "F1903R"]


def test_a_forked_retreat_avoids_the_attackers_origin_and_a_standoff(retreating):
    fork = retreating.fork()
    assert fork.active_seats() == ["GERMANY"]
    places = ("BEL", "MAR", "MUN", "RUH")
    assert fork.board.legal_orders["GERMANY"] == {"BUR": ("A BUR D", *(f"A BUR R {place}" for place in places))}


def test_a_unit_with_no_retreat_order_is_saved_as_disbanded(retreating):
    assert retreating.step({})["GERMANY"].info["missing_orders"] == 1
    assert retreating.saved_game()["phases"][1]["results"] == {"A BUR": ["disband"]}


def test_a_retreat_to_a_coast_takes_the_province_from_its_last_holder(game_at):
    units = {"FRANCE": "F MAO", "ENGLAND": "F ENG, F IRI", "ITALY": "A SPA"}
    env = game_at("S1903M", units, {"FRANCE": "BRE", "ENGLAND": "LON EDI", "ITALY": "ROM"})
    env.step({"ENGLAND": "F ENG - MAO; F IRI S F ENG - MAO", "ITALY": "A SPA - MAR"})
    env.step({"FRANCE": "F MAO R SPA/NC"})
    assert [power for power in POWERS if "SPA" in env.board.territory[power]] == ["FRANCE"]


def test_a_convoy_carries_an_army(game_at):
    env = game_at("S1902M", {"ENGLAND": "A LON, F NTH"}, {"ENGLAND": "LON EDI"})
    assert env.step({"ENGLAND": "A LON - NWY; F NTH C A LON - NWY"})["ENGLAND"].info["action_is_valid"]
    assert env.board.units["ENGLAND"] == ("A NWY", "F NTH")


def test_a_finished_game_stays_as_it_is():
    env = make(horizon=1)
    env.step({})
    assert all(step.done for step in env.step({}).values())
    before = everything_seen(env)
    assert env.step({"FRANCE": "A PAR - BUR"}) == {}
    assert everything_seen(env) == before
    assert env.active_seats() == []


@pytest.mark.parametrize(("phase", "last_year"), [("S1905M", 1906), ("F1905M", 1906), ("W1905A", 1907)])
def test_the_horizon_counts_autumns_from_the_start(game_at, phase, last_year):
    env = game_at(phase, {"FRANCE": "A PAR"}, {"FRANCE": "PAR BRE"}, horizon=2)
    while env.active_seats():
        env.step({})
    assert [played.before.phase[0] for played in env.played].count("F") == 2
    assert env.played[-1].before.phase == f"W{last_year}A"


def test_some_seeds_get_the_long_horizon():
    env, years = make(long_horizon_probability=0.2), Counter()
    for seed in range(500):
        env.reset(seed)
        years[env.last_year] += 1
    assert set(years) == {1904, 1906}
    assert 70 < years[1906] < 130


def test_the_seed_fixes_a_warm_up_of_up_to_so_many_phases():
    env, other = make(scenario="warmup", max_warmup_phases=2), make(scenario="warmup", max_warmup_phases=2)
    lengths = set()
    for seed in range(12):
        env.reset(seed)
        lengths.add(len(env.saved_game()["phases"]) - 1)
    other.reset(11)
    assert lengths == {0, 1, 2}
    assert everything_seen(env) == everything_seen(other)


def test_the_warm_up_can_always_be_skipped():
    env = make(scenario="warmup", no_warmup_probability=1)
    for seed in range(10):
        env.reset(seed)
        assert env.board.phase == "S1901M"


def test_the_json_observation_is_the_seats_own():
    env = make()
    env.step({"FRANCE": "A PAR - BUR; A MAR - MOS", "GERMANY": "A MUN - BUR"})
    seen = json.loads(env.render("FRANCE"))
    assert list(seen) == ["meta", "board_state", "valid_moves"]
    assert seen["meta"] == {
        "power": "FRANCE",
        "phase": "F1901M",
        "last_year": 1904,
        "task": "Order 3 units.",
        "rejected_orders": ["A MAR - MOS"],
    }
    assert seen["board_state"]["you"] == {"units": ["A MAR", "A PAR", "F BRE"], "centres": ["BRE", "MAR", "PAR"]}
    assert seen["board_state"]["last_orders"]["GERMANY"] == ["A MUN - BUR (bounce)"]
    assert list(seen["valid_moves"]) == ["BRE", "MAR", "PAR"]
    assert "A MAR - MOS" not in env.render("GERMANY")


def test_the_compact_observation_recalls_the_autumn_after_a_winter(game_at):
    units, centres = {"FRANCE": "A PAR, A MAR", "GERMANY": "A MUN"}, {"FRANCE": "PAR MAR", "GERMANY": "MUN"}
    env = game_at("F1901M", units, centres, observation="compact")
    env.step({"FRANCE": "A PAR - BUR; A MAR - SPA", "GERMANY": "A MUN - BUR"})
    assert env.render("FRANCE").endswith("Your units: A PAR, A SPA\nBuild 1 unit, or WAIVE.\nA MAR B, F MAR B")
    env.step({"FRANCE": "F PAR B"})
    lines = env.render("FRANCE").splitlines()
    assert lines[:3] == [
        "You are FRANCE, spring 1902 (last year 1904).",
        "Your centres: MAR PAR SPA",
        "Germany (1): A MUN",
    ]
    assert lines[4:] == [
        "Failed: A PAR - BUR (bounce)",
        "Rejected: F PAR B",
        "Order 2 units.",
        "A PAR: BRE BUR GAS PIC",
        "A SPA: GAS MAR POR",
    ]


def test_a_seat_learns_what_the_others_did_and_its_errors_are_counted():
    env = make()
    steps = env.step({"FRANCE": "A PAR - BUR; A PAR H; nonsense", "GERMANY": "A MUN - BUR; F KIE - DEN; A BER H"})
    info = steps["FRANCE"].info
    assert info["followed"] == "GERMANY: A BER H, A MUN - BUR (bounce), F KIE - DEN"
    assert (info["illegal_orders"], info["duplicate_orders"], info["missing_orders"]) == (1, 1, 2)
    assert (info["action_is_valid"], steps["GERMANY"].info["action_is_valid"]) == (False, True)
    env.step({"FRANCE": "A PAR - ROM"})
    assert env.episode_metrics("FRANCE") == {
        "centres": 3,
        "centres_gained": 0,
        "rank": 3,
        "survived": 1,
        "solo_win": 0,
        "total_illegal_orders": 2,
        "total_duplicate_orders": 1,
        "total_missing_orders": 5,
    }
    assert env.standings() == dict.fromkeys(POWERS, 3) | {"GERMANY": 4, "RUSSIA": 4}


@pytest.mark.parametrize(
    "settings",
    [
        {"horizon": 0},
        {"long_horizon": 100},
        {"long_horizon_probability": 1.5},
        {"scenario": "historical"},
        {"max_warmup_phases": -1},
        {"data_path": "games"},
        {"data_path": None, "scenario": "saved"},
        {"start_phase": "W1901M", "scenario": "saved", "data_path": "games"},
        {"observation": "map"},
        {"analysis_tokens": -1},
        {"gap_weight": float("nan")},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ConfigError, match=f"env_config.{next(iter(settings))} is"):
        DiplomacyEnvConfig(**settings)
