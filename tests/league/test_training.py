"""A league in real runs of the tiny model."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import ragen
from ragen.errors import ConfigError, Interrupted
from ragen.league.folder import LeagueFolder
from ragen.league.training import LeagueTraining, check_league
from tests.shortcuts import run_forked
from tests.support import SMALL_RUN, read_lines, results_of

LEAGUE = [
    *SMALL_RUN,
    "trainer={experiment_name: run, total_training_steps: 5, save_freq: 2, test_freq: -1, val_before_train: false}",
    "trainer.max_actor_ckpt_to_keep=2",
    "actor_rollout_ref.model.override_config.num_hidden_layers=1",
    "agent_proxy.max_turn=5",
    "es_manager.train={group_size: 2, env_configs: {tags: [TicTacToeDuel]}}",
    "ppo_mini_batch_size=8",
    "league={enable: true, admit_every: 2, max_checkpoints: 1, matches: {every: 3, games: 4}}",
    "league.shares={self_play: 0.15, checkpoints: 0.6, fixed: 0.25}",
]


def train(folder, *overrides):
    return ragen.train("tiny", [*LEAGUE, f"trainer.local_log_dir={folder}", *overrides]).run_dir


def weights_on_disk(run):
    return sorted(path.name for path in (run / "league").iterdir() if path.is_dir())


def opponents_at(run, step):
    return {line["policy"] for line in read_lines(run / f"episodes/train_step_{step}.jsonl")} - {"learner"}


def everything_in(run):
    return results_of(run), (run / "league/registry.json").read_text(), weights_on_disk(run)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def with_adapters(tmp_path_factory):
    return train(tmp_path_factory.mktemp("lora"), "lora.rank=4", "trainer.total_training_steps=2")


def test_checkpoints_join_play_and_retire(unbroken):
    league = ragen.league_table(unbroken)
    assert list(league.members) == ["learner", "bot:random", "step_1", "step_2", "step_4", "step_5"]
    assert list(league.paths()) == weights_on_disk(unbroken) == ["step_4", "step_5"]
    met = [opponents_at(unbroken, step) - {"bot:random"} for step in range(1, 6)]
    assert met == [set(), {"step_1"}, {"step_2"}, {"step_2"}, {"step_4"}]
    own, saved = (load_file(unbroken / at / "model.safetensors") for at in ("league/step_4", "global_step_4/actor"))
    assert all(torch.equal(own[name], saved[name]) for name in saved)


def test_the_metrics_and_the_registry_tell_of_the_games_that_were_played(unbroken):
    lines, league = read_lines(unbroken / "metrics.jsonl"), ragen.league_table(unbroken)
    others = [e for step in range(1, 6) for e in read_lines(unbroken / f"episodes/train_step_{step}.jsonl")]
    others = [episode for episode in others if episode["policy"] != "learner"]
    assert sum(line["league/rated_games"] for line in lines) == league.members["learner"].games == len(others)
    assert league.results_of("learner").losses == sum(episode["metrics"]["win"] for episode in others)
    assert sum(8 * line["league/share/fixed"] for line in lines) == league.members["bot:random"].games
    assert lines[-1]["league/elo"] == league.members["learner"].elo != 1000
    matches = [line for line in lines if "matches/bot:random/games" in line]
    assert [line["step"] for line in matches] == [3, 5]
    of = {key.removeprefix("matches/bot:random/"): value for key, value in matches[0].items()}
    assert (of["games"], of["win"] + of["draw"] + of["loss"]) == (4, 1)
    assert of["win"] == (of["X/win"] + of["O/win"]) / 2


@pytest.mark.large
def test_a_run_that_dies_after_an_admission_resumes_to_the_same_league(unbroken, tmp_path, monkeypatch):
    """Step 4 has retired step_2, which the checkpoint of step 2 needs. The folder also moves meanwhile."""
    finish_step = LeagueTraining.finish_step

    def dying(self, is_last, metrics):
        finish_step(self, is_last, metrics)
        if "step_4" in ragen.league_table(tmp_path / "first/run").members:
            raise Interrupted(2)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(LeagueTraining, "finish_step", dying)
        patch.setattr("ragen.trainer.agent_trainer.TrainingLoop._save_on_the_way_out", lambda self: None)
        train(tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "moved")
    assert everything_in(train(tmp_path / "moved")) == everything_in(unbroken)


@pytest.mark.large
def test_sigkill_in_an_admission_and_an_early_end_change_nothing(unbroken, tmp_path):
    train(tmp_path, "trainer.total_training_steps=3")
    assert "step_3" in weights_on_disk(tmp_path / "run")
    arguments = ["--config-name", "tiny", *LEAGUE, f"trainer.local_log_dir={tmp_path}"]
    killed = run_forked("tests.trainer.faults", "SIGKILL", "ragen.league.training.admit", 1, *arguments)
    assert killed.returncode == -9
    assert everything_in(train(tmp_path)) == everything_in(unbroken)


def test_a_branch_takes_the_league_of_its_checkpoint(unbroken, tmp_path):
    branch = train(tmp_path, f"trainer.resume_from_path={unbroken / 'global_step_4'}")
    assert ragen.league_table(branch) == ragen.league_table(unbroken)
    assert weights_on_disk(branch) == ["step_4", "step_5"]


def test_a_branch_from_a_lone_checkpoint_retires_those_it_lacks(unbroken, tmp_path, capsys):
    lone = shutil.copytree(unbroken / "global_step_4", tmp_path / "global_step_4")
    league = ragen.league_table(train(tmp_path, f"trainer.resume_from_path={lone}"))
    assert list(league.paths()) == ["step_5"]
    assert "step_4 retires" in capsys.readouterr().err


def test_a_run_inherits_the_best_checkpoint_of_another(unbroken, tmp_path):
    run = train(tmp_path, f"league.inherit={unbroken}", "trainer.total_training_steps=1")
    before, league = ragen.league_table(unbroken), ragen.league_table(run)
    best = max(before.paths(), key=lambda name: before.members[name].rating)
    assert weights_on_disk(run) == [f"run.{best}", "step_1"]
    assert f"run.{best}" in opponents_at(run, 1)
    assert league.members[f"run.{best}"].sigma < before.members[best].sigma


def test_with_lag_a_retired_checkpoint_finishes_its_games(tmp_path):
    run = train(tmp_path, "trainer.max_lag=2", "league.admit_every=1", "trainer.save_freq=-1")
    assert all(line["league/unfinished_games"] == 0 for line in read_lines(run / "metrics.jsonl"))
    assert sum(member.games for member in ragen.league_table(run).members.values() if member.is_retired) > 0


@pytest.mark.large
def test_adapters_play_in_training_and_in_a_tournament_that_changes_nothing(with_adapters):
    run = with_adapters
    assert [file.name for file in (run / "league/step_2").glob("*.safetensors")] == ["adapter_model.safetensors"]
    before = {file: file.read_bytes() for file in (run / "league").glob("*.*")}
    result = ragen.tournament(2, run, players=["step_2", "base", "bot:minimax"])
    assert [member.games for member in result.members.values()] == [4, 4, 4]
    assert (result.members["step_2"].step, result.results_of("bot:minimax").losses) == (2, 0)
    assert {file: file.read_bytes() for file in (run / "league").glob("*.*")} == before
    with pytest.raises(ConfigError, match="keeps no weights for step_1"):
        ragen.tournament(2, run, players=["step_1", "base"])


def test_no_weights_are_removed_under_a_tournament(tmp_path):
    folder = LeagueFolder(tmp_path)
    folder.add_weights("step_1", lambda to: (to / "weights").touch())
    (folder.path / ".reader-killed.lock").touch()
    with LeagueFolder(tmp_path).reading():
        folder.remove_unneeded([])
        assert weights_on_disk(tmp_path) == ["step_1"]
    folder.remove_unneeded([])
    assert weights_on_disk(tmp_path) == []


def test_a_resumed_run_keeps_its_league_but_may_change_its_matches(unbroken):
    with pytest.raises(ConfigError, match=r"league\.admit_every was 2"):
        train(unbroken.parent, "league.admit_every=3")
    assert train(unbroken.parent, "league.matches.games=8") == unbroken


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"es_manager": {"train": {"env_configs": {"tags": ["Bandit"]}}}}, "needs a game"),
        ({"es_manager": {"train": {"env_configs": {"tags": ["TicTacToeDuel", "TicTacToeSelfPlay"]}}}}, "league.tag"),
        ({"league": {"tag": "TicTacToeDual"}}, "Did you mean 'TicTacToeDuel'"),
        ({"league": {"players": ["bot:minimux"]}}, "Did you mean 'minimax'"),
        ({"league": {"players": ["base", "base"]}}, "twice"),
        ({"league": {"matches": {"opponents": ["learner"]}}}, "league.matches.opponents names learner"),
        ({"league": {"shares": {"self_play": 0, "checkpoints": 0, "fixed": 0}}}, "all 0"),
        ({"league": {"inherit": "nowhere"}}, "league.inherit: nowhere is not a run folder"),
        ({"custom_envs": {"TicTacToeDuel": {"seats": {"X": "learner", "O": "base"}}}}, "no seat to fill"),
        ({"sft": {"source": "solver"}}, "no effect"),
    ],
)
def test_mistakes_are_named_before_a_model_loads(config, changes, message):
    with pytest.raises(ConfigError, match=message):
        check_league(config.with_changes(changes))


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return ragen.load_config("tiny", [*LEAGUE, f"trainer.local_log_dir={tmp_path_factory.mktemp('empty')}"])


@pytest.mark.parametrize(("name", "last"), [("unbroken", "step_5"), ("with_adapters", "step_2")])
def test_a_leagues_checkpoint_is_evaluated_as_the_runs_own_is(request, tmp_path, name, last):
    run = request.getfixturevalue(name)
    member, own = (ragen.evaluate(str(path), [f"output.dir={tmp_path}"]) for path in (run / "league" / last, run))
    assert member | {"timing_s/testing": 0} == own | {"timing_s/testing": 0}
