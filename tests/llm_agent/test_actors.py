"""Environments in real Ray actors, on one private cluster."""

import contextlib
import os
import signal

import psutil
import pytest

from ragen.check_env import check_env
from ragen.env.registry import REGISTERED_ENVS
from ragen.errors import ConfigError, DataError, RagenError
from ragen.llm_agent.actors import pool
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.scores import random_success
from ragen.trainer.sft.solver import Solver
from ragen.workers.cluster.cluster import Cluster
from ragen.workers.hardware import choose_hardware
from tests.llm_agent.games import game_config
from tests.llm_agent.scripted import TOKENIZER, ScriptedEngine, counter_config, play
from tests.llm_agent.simulators import Simulator
from tests.support import ROOT, is_alive

large = pytest.mark.large
TEST = "custom_envs.Test"


def hosted(*overrides, actors=1, size=4, env=f"{ROOT}/tests/llm_agent/simulators.py:Simulator"):
    where = f"{TEST}.env_type='{env}'", f"{TEST}.actors={actors}", "trainer.launcher=ray"
    return counter_config(*where, *overrides, groups=1, size=size)


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(Cluster(hosted(), choose_hardware(hosted(), training=False))):
        yield


def second_turn_of_episode_one(action):
    return lambda state: f"{action if (state.episode.id, len(state.episode.turns)) == (1, 1) else 'a'}</answer>"


def story(episode):
    turns = [(turn.context.ids().tolist(), turn.reward, turn.penalty, turn.info["path"]) for turn in episode.turns]
    return episode.seed, episode.outcome, episode.metrics, turns


def pids(episodes):
    return {int(turn.info["pid"]) for episode in episodes for turn in episode.turns if turn.info}


@large
def test_actors_play_the_same_games_with_bots_warm_up_and_best_of_n(cluster):
    def games(actors):
        settings = f"custom_envs.Game={{actors: {actors}, warm_up: [1, 3], opponents: ['bot:minimax']}}"
        best_of = "agent_proxy.best_of_n.n=2"
        config = game_config(settings, best_of, "trainer.launcher=ray", env="tic_tac_toe_duel", groups=2, size=2)
        groups, _ = play(lambda seat: f"{seat.views[-1].legal_actions[0]}</answer>", config)
        episodes = [episode for group in groups for episode in (*group.episodes, *group.opponents)]
        return [(e.seating, [(turn.actions, turn.reward, len(turn.candidates)) for turn in e.turns]) for e in episodes]

    here = games(actors=0)
    assert games(actors=2) == here and all(seating.standing is not None for seating, _ in here)


@large
def test_actors_play_the_same_episodes_with_every_optional_method(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("ragen.llm_agent.scores.RANDOM_EPISODES", 24)

    def everything(*overrides, actors):
        config = hosted("es_manager.train.env_groups=2", *overrides, actors=actors)
        engine = ScriptedEngine(lambda state: "ab"[state.episode.id % 2] + "</answer>", TOKENIZER)
        with contextlib.closing(LLMAgentProxy(config, engine, TOKENIZER)) as proxy:
            baseline, engine.manager = random_success(proxy.val_es_manager), proxy.train_es_manager
            played = [episode for _ in range(2) for group in proxy.rollout() for episode in group.episodes]
            keys = proxy.train_es_manager.task_keys
            proxy.train_es_manager.close()
            played += Solver(config, proxy).play(range(8))
        return (baseline, keys, list(map(story, played))), played

    here, _ = everything(actors=0)
    there, episodes = everything(f"{TEST}.env_config={{closed: '{tmp_path}'}}", actors=2)
    assert here == there and 0 < here[0]["Test"] < 1 and episodes[-1].outcome == "success"
    assert len(pids(episodes) - {os.getpid()}) == 2
    assert "lock object" in episodes[0].turns[0].info["lock"]  # it cannot be pickled, and arrives as text
    assert len(list(tmp_path.iterdir())) >= 8  # close() ran


@large
@pytest.mark.parametrize(
    ("action", "cause"),
    [("hang", "still running after 5 s (its actor was killed)"), ("crash", "its actor died")],
)
def test_a_hang_in_c_or_a_crash_costs_one_episode_of_those_in_its_actor(cluster, action, cause):
    [expected], _ = play("a</answer>", hosted(actors=0))
    [group], _ = play(second_turn_of_episode_one(action), hosted(f"{TEST}.timeout_s=5"))
    lost = group.episodes.pop(1)
    assert lost.outcome == "error" and cause in lost.error
    assert list(map(story, group.episodes)) == [story(expected.episodes[index]) for index in (0, 2, 3)]
    assert len(pids(group.episodes)) == 2
    with contextlib.suppress(psutil.NoSuchProcess):
        first = psutil.Process(*pids([lost]))
        psutil.wait_procs([first], timeout=30)
        assert not is_alive(first)


@large
def test_an_actor_that_dies_between_calls_costs_nothing_unless_its_episodes_cannot_be_replayed(cluster):
    def kill_once(state):
        if (state.episode.id, len(state.episode.turns)) == (0, 1):
            os.kill(*pids([state.episode]), signal.SIGKILL)
        return "a</answer>"

    [group], _ = play(kill_once, hosted())
    assert [episode.outcome for episode in group.episodes] == ["success"] * 4 and len(pids(group.episodes)) == 2
    with pytest.raises(RagenError, match="same seed and actions then led to another state"):
        play(kill_once, hosted(f"{TEST}.env_config={{unseeded: true}}"))


@large
def test_queueing_is_no_hang_and_an_exception_spares_the_actor(cluster):
    def script(state):
        return ("a" if state.episode.turns else "slow" if state.episode.id else "raise") + "</answer>"

    [group], _ = play(script, hosted(f"{TEST}.timeout_s=3", size=11))  # the last waits 3.6 s for its 0.4 s
    assert [episode.outcome for episode in group.episodes] == ["error"] + ["success"] * 10
    assert "OSError: the simulator broke (simulators.py:" in group.episodes[0].error and len(pids(group.episodes)) == 1


@large
def test_a_registered_class_gets_there_and_its_bad_data_stops_the_run(cluster, monkeypatch):
    class Local(Simulator):
        pass

    monkeypatch.setitem(REGISTERED_ENVS, "local", Local)
    with pytest.raises(DataError, match=r"levels\.txt is missing"):
        play(second_turn_of_episode_one("refuse"), hosted(env="local"))


def test_inline_is_refused():
    with pytest.raises(ConfigError, match=r"Test\.actors .*Set trainer\.launcher=ray"):
        EnvStateManager(hosted("trainer.launcher=inline"))


def test_ray_is_never_started_unasked(monkeypatch):
    monkeypatch.setattr(pool, "sys", type("sys", (), {"modules": {}}))
    with pytest.raises(RagenError, match="needs Ray, which is not running"):
        EnvStateManager(hosted()).reset()


def test_check_env_needs_no_actors():
    findings = dict(check_env(hosted("trainer.launcher=inline"), "Test", tasks=1))
    assert findings["solver"].status == findings["random"].status == "ok"
