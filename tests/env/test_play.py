import io
import subprocess
import sys
from pathlib import Path

import pytest

from ragen.env import REGISTERED_ENVS, make
from ragen.env.play import play
from ragen.errors import ConfigError, RagenError


class Echo:
    """Has nothing but `reset`, `step` and `render`."""

    def __init__(self, config):
        self.config = config

    def reset(self, seed=None):
        self.heard = f"nothing in task {seed}"

    def step(self, action):
        self.heard = repr(action)
        return self.render(), 0.5, action == "win", {"success": action == "win"}

    def render(self):
        return f"Heard {self.heard}"


@pytest.fixture
def session(monkeypatch, capsys):
    monkeypatch.setitem(REGISTERED_ENVS, "echo", Echo)

    def run(lines, tag="Echo", **entry):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        play(tag, seed=7, entries={"Echo": {"env_type": "echo", **entry}} if tag == "Echo" else None)
        return capsys.readouterr().out

    return run


def test_it_opens_with_instruction_legend_board_and_actions(session):
    output = session([], "FrozenLake")
    for part in ("Cross the frozen lake", "O hole", make("FrozenLake").reset(7), "Left (1), Down (2)", "left: 10"):
        assert part in output


def test_following_the_hint_wins(session):
    hint = session(["hint"], "Countdown").split("Hint: ")[1].splitlines()[0]
    assert "Success. Total reward: 1." in session([hint], "Countdown")


def test_an_action_is_given_by_name_or_id(session):
    output = session(["2", "oFf"], env_config={"action_lookup": {0: "Off", 2: "On"}})
    assert output.index("Heard 2") < output.index("Heard 0")


def test_a_mistyped_action_costs_nothing(session):
    output = session(["Lefft", "", "9"], "FrozenLake")
    assert "Did you mean 'Left'?" in output and "'9' is not an action" in output
    assert "Reward" not in output


def test_a_bare_plug_in_is_playable(session):
    output = session(["hint", "12", "win"])
    assert "no solver" in output and "Heard '12'" in output and "Success. Total reward: 1." in output


def test_the_episode_ends_when_its_actions_are_spent(session):
    output = session(["a", "b", "win"], max_actions_per_traj=2)
    assert "Out of actions. Total reward: 1." in output and "Heard 'win'" not in output


def test_reset_repeats_the_task_and_next_moves_on(session):
    output = session(["a", "reset", "win", "next"], max_actions_per_traj=1)
    assert output.count("nothing in task 7") == 2 and "nothing in task 8" in output
    assert "Success. Total reward: 0.5." in output


def test_quit_stops_reading(session):
    assert "Heard 'a'" not in session(["QUIT", "a"])


def test_an_action_named_like_a_command_is_played(session):
    assert "Heard 1" in session(["next"], env_config={"action_lookup": {1: "Next"}})


def test_ctrl_c_closes_the_environment_and_exits_cleanly(session, monkeypatch):
    def interrupt(prompt):
        raise KeyboardInterrupt

    monkeypatch.setattr("builtins.input", interrupt)
    monkeypatch.setattr(Echo, "close", lambda self: print("closed"), raising=False)
    assert session([]).endswith("closed\n")


def test_an_unknown_tag_offers_the_nearest():
    with pytest.raises(ConfigError, match="Did you mean 'Bandit'"):
        play("Bandid")


@pytest.mark.parametrize("name", ["bandit", "countdown", "frozen_lake", "sokoban"])
def test_each_environment_plays_as_a_module_with_no_warning(name):
    command = [sys.executable, "-X", "utf8", "-m", f"ragen.env.{name}.env"]
    result = subprocess.run(command, input=b"hint\n", capture_output=True, cwd=Path(__file__).parents[2], check=True)
    assert b"Hint: " in result.stdout and result.stderr == b""


def test_a_game_is_played_from_the_learners_seat_in_replies_of_several_lines(session):
    game = {"env_type": "tests.llm_agent.games:SealedBids", "env_config": {"rounds": 1}, "opponents": ["bot:one"]}
    output = session(["<say>hello</say>", "<bid>3</bid>"], seats={"c": "learner"}, **game)
    assert "Your seat is c." in output and "Standings: a -1, b -1, c 2" in output and "Success" in output
    with pytest.raises(ConfigError, match="no seat of this game"):
        session([], seats={"x": "learner"}, **game)


@pytest.mark.parametrize("method", ["__init__", "reset", "step", "render"])
@pytest.mark.parametrize("fault", [KeyError, EOFError, SystemExit])
def test_an_environment_that_raises_is_reported_in_one_line(session, monkeypatch, method, fault):
    def broken(*_, **__):
        raise fault(3)

    monkeypatch.setattr(Echo, method, broken)
    with pytest.raises(RagenError, match=rf"^Echo (could not|failed on seed 7).*: {fault.__name__}: 3 \(test_play.py:"):
        session(["hello"])


def test_a_bot_that_raises_is_reported_with_no_traceback(tmp_path):
    (tmp_path / "duel.py").write_text(
        "from ragen.env.tic_tac_toe_duel.env import TicTacToeDuelEnv\n"
        "class Duel(TicTacToeDuelEnv):\n"
        "    bots = {'broken': lambda game, seat, rng: 1 / 0}\n"
    )
    tag = "custom_envs.TicTacToeDuel={env_type: 'duel.py:Duel', opponents: ['bot:broken']}"
    command = [sys.executable, "-m", "ragen.cli", "play", "TicTacToeDuel", tag, "--seed", "1"]
    said = subprocess.run(command, input="B2\n", capture_output=True, text=True, cwd=tmp_path, timeout=120)
    cause = "ZeroDivisionError: division by zero (duel.py:3)"
    assert (said.returncode, said.stderr) == (1, f"error: TicTacToeDuel or one of its bots failed on seed 1: {cause}\n")
