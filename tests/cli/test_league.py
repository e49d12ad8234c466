import json
from typing import ClassVar

import pytest

import ragen
from ragen.cli import run_command
from ragen.errors import RagenError
from ragen.league.registry import Results
from tests.support import run_python

BOTS = ["--tag", "TicTacToeDuel", "--players", "bot:random", "bot:minimax"]
HEAVY = "import sys, ragen.cli; ragen.cli.main(); print('loaded:', *{'torch', 'ray', 'transformers'} & {*sys.modules})"


class FirstSeatWins:
    seats = ("a", "b", "c")
    bots: ClassVar = {"other": lambda game, seat, rng: "pass"}

    def __init__(self, config):
        pass

    def reset(self, seed=None):
        pass

    def active_seats(self):
        return []

    def render(self, seat):
        return ""

    def legal_actions(self, seat):
        return ["pass"]

    def standings(self):
        return {"a": 1, "b": 0, "c": 0}

    def step(self, actions):
        return {}


@pytest.mark.large
def test_bots_play_and_their_table_prints_with_no_heavy_library(tmp_path):
    file = tmp_path / "league/registry.json"
    played = run_python("-c", HEAVY, "league", "--tournament", 20, "--json", file, *BOTS, "seed.val=5")
    printed = run_python("-c", HEAVY, "league", tmp_path)
    assert played.stdout.splitlines()[-4:] == printed.stdout.splitlines()[-4:], played.stderr + printed.stderr
    *_, first, second, loaded = printed.stdout.splitlines()
    assert (first.split()[1], first.split()[-1], second.split()[1]) == ("bot:minimax", "0", "bot:random")
    assert loaded == "loaded:"
    assert json.loads(file.read_text())["members"]["bot:random"]["games"] == 20


def test_a_tournament_cancels_the_advantage_of_a_seat():
    overrides = [f"custom_envs.Unfair.env_type={__name__}:FirstSeatWins"]
    result = ragen.tournament(10, tag="Unfair", players=["bot:random", "bot:other"], overrides=overrides)
    assert result.results_of("bot:other") == Results(wins=5, losses=5)
    assert result.members["bot:other"].elo == pytest.approx(1000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give its run folder"),
        (["nowhere"], "not a run folder"),
        (BOTS, "add --tournament"),
        (["--tournament", "2"], "--tag and --players"),
        (["--tournament", "0", *BOTS], "1 or more"),
        (["--tournament", "2", *BOTS[:-1]], "two or more players"),
        (["--tournament", "2", *BOTS, "--tag", "Bandit"], "one seat"),
        (["--tournament", "2", *BOTS, "--json", "."], "cannot write"),
        (["--tournament", "2", *BOTS, "agent_proxy.max_turn=1"], "2 of 2 games did not reach their end"),
        (["run", "--tournament", "2", "--config-name", "tiny"], "its own config"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(RagenError, match=message):
        run_command(["league", *arguments])


def test_json_never_replaces_a_runs_registry(tmp_path):
    (tmp_path / "league").mkdir()
    for name in ("run.json", "league/registry.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(RagenError, match="would overwrite"):
        run_command(["league", "--tournament", "2", *BOTS, "--json", str(tmp_path / "league/registry.json")])
