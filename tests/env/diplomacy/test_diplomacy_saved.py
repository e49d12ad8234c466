import json
import re

import pytest
from diplomacy import Game
from diplomacy.utils.export import is_valid_saved_game, to_saved_game_format

from ragen.env.diplomacy import DiplomacyEnv, DiplomacyEnvConfig
from ragen.env.diplomacy.board import CENTRES, POWERS
from ragen.errors import DataError


def load(path, phase=None):
    return DiplomacyEnv(DiplomacyEnvConfig(scenario="saved", data_path=str(path), start_phase=phase))


def engine_game(*french_orders, **options):
    game = Game(**options)
    for order in french_orders:
        game.set_orders("FRANCE", [order])
        game.process()
    return game


def test_a_game_starts_from_the_last_phase_or_a_named_one(tmp_path):
    path = tmp_path / "game.json"
    to_saved_game_format(engine_game("A PAR - PIC", "A PIC - BEL"), str(path))
    assert (load(path).board.phase, load(path).active_seats()) == ("W1901A", ["FRANCE"])
    env = load(path, "F1901M")
    assert env.board.units["FRANCE"] == ("A MAR", "A PIC", "F BRE")
    env.step({"FRANCE": "A PIC - BUR"})
    assert is_valid_saved_game(env.saved_game())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_retreat_keeps_its_choices(tmp_path, retreating, encoding):
    path = tmp_path / "game.json"
    path.write_text(json.dumps(retreating.saved_game(), indent=2), encoding, newline="\r\n")
    assert load(path).board.legal_orders == retreating.board.legal_orders


def test_the_seed_picks_among_the_games_of_a_folder_that_have_the_phase(tmp_path, caplog):
    to_saved_game_format(engine_game("A PAR - BUR"), str(tmp_path / "b.jsonl"))
    to_saved_game_format(engine_game(), str(tmp_path / "b.jsonl"))
    to_saved_game_format(engine_game("A PAR - GAS"), str(tmp_path / "b.jsonl"))
    to_saved_game_format(engine_game("A PAR - PIC"), str(tmp_path / "a.json"))
    (tmp_path / "notes.txt").write_text("not a game")
    env, armies = load(tmp_path, "F1901M"), []
    for seed in range(4):
        env.reset(seed)
        armies += set(env.board.units["FRANCE"]) - {"A MAR", "F BRE"}
    assert armies == ["A PIC", "A BUR", "A GAS", "A PIC"]
    assert "1 of the 4 games" in caplog.text


def test_every_power_meets_each_of_seven_positions(tmp_path):
    for order in ("PAR - BUR", "PAR - GAS", "PAR - PIC", "MAR - SPA", "MAR - PIE", "MAR - GAS", "MAR - BUR"):
        to_saved_game_format(engine_game(f"A {order}"), str(tmp_path / "games.jsonl"))
    env, met = load(tmp_path, "F1901M"), set()
    for seed in range(100, 100 + 49):
        env.reset(seed)
        met.add((seed % 7, env.board.units["FRANCE"]))
    assert len(met) == 49


def test_a_phase_with_no_choice_is_passed_over(tmp_path):
    path = tmp_path / "game.json"
    to_saved_game_format(engine_game("A PAR H", rules=["DONT_SKIP_PHASES"]), str(path))
    assert load(path, "S1901R").board.phase == "F1901M"


def test_a_missing_file_game_or_phase_is_named(tmp_path):
    with pytest.raises(DataError, match="There is no file"):
        load(tmp_path / "game.json")
    with pytest.raises(DataError, match="has no saved games"):
        load(tmp_path)
    to_saved_game_format(Game(), str(tmp_path / "game.json"))
    with pytest.raises(DataError, match="has the phase F1905M"):
        load(tmp_path, "F1905M")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"phases": [', "line 1"),
        ("7", "not a saved game"),
        ('{"phases": []}', "no phase to play"),
        ('{"phases": [{"name": "S1901M"}]}', "phase 1 is incomplete"),
        ('{"phases": [{"name": "Spring", "state": {}}]}', "'Spring' is not a phase"),
        ('{"map": "ancmed", "phases": []}', "the map is 'ancmed'"),
        ('{"rules": ["BUILD_ANY"], "phases": []}', "BUILD_ANY is not played"),
    ],
)
def test_a_broken_game_is_explained(tmp_path, text, message):
    (tmp_path / "game.json").write_text(text)
    with pytest.raises(DataError, match=rf"game\.json.*{message}"):
        load(tmp_path / "game.json")


@pytest.mark.parametrize(
    ("phase", "key", "change", "message"),
    [
        ("S1901M", "units", {"FRANCE": ["F PAR"]}, "FRANCE's 'units' has 'F PAR'"),
        ("S1901M", "units", {"FRANCE": [["A PAR"]]}, "FRANCE's 'units' has ['A PAR']"),
        ("S1901M", "units", {"FRANCE": ["A MUN"]}, "MUN holds two units"),
        ("S1901M", "units", {"FRANCE": ["*A PAR"]}, "no retreat phase"),
        ("S1901R", "units", {"FRANCE": ["*A PAR"]}, "must list where FRANCE's A PAR may go"),
        ("S1901M", "units", {"SPAIN": []}, "one list for each of AUSTRIA"),
        ("S1901M", "centers", {"FRANCE": ["BUR"]}, "FRANCE's 'centers' has 'BUR'"),
        ("S1901M", "centers", {"FRANCE": ["MUN"]}, "MUN is owned twice"),
        ("S1901M", "centers", {power: [] for power in POWERS} | {"ITALY": CENTRES[:18]}, "won or empty"),
        ("S1901M", "influence", {"FRANCE": None}, "'influence' must have one list"),
    ],
)
def test_an_impossible_position_is_explained(tmp_path, phase, key, change, message):
    game = to_saved_game_format(Game())
    game["phases"][0]["name"] = phase
    game["phases"][0]["state"][key] |= change
    (tmp_path / "game.json").write_text(json.dumps(game))
    with pytest.raises(DataError, match=f"phase {phase}: .*{re.escape(message)}"):
        load(tmp_path / "game.json")
