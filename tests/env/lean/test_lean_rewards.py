"""The rules of an episode, against a pretend Lean."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ragen.env import make
from ragen.env.lean import LeanEnvConfig
from ragen.env.lean.checker import CachedChecker
from ragen.env.lean.protocol import EXHAUSTED, LeanOutage, LeanVerdict, ProofRequest
from ragen.env.lean.tasks import generate_theorem
from ragen.errors import ConfigError, RagenError
from tests.llm_agent.scripted import counter_config, play

pytestmark = pytest.mark.usefixtures("pretend_lean")


def rewards(env, tactics):
    env.reset(0)
    return [env.step(tactic)[1] for tactic in tactics]


def episode_of(tactics, *overrides):
    config = counter_config(
        "custom_envs.Test.env_type=lean", "agent_proxy.enable_think=false", "agent_proxy.max_turn=9", *overrides
    )
    groups, _ = play(lambda state: f"{tactics[len(state.episode.turns)]}</answer>", config)
    return groups[0].episodes[0]


def test_each_reward_key_has_its_effect():
    settings = {"step_penalty": -1, "valid_step_reward": 0.5, "invalid_step_reward": -2, "timeout_penalty": -4}
    env = make("Lean", **settings, max_steps=4, success_reward=100, max_steps_penalty=-8)
    assert rewards(env, ["intro", "bad", "slow", "done", "done"]) == [-0.5, -3, -7, 99.5, 0]
    assert rewards(env, ["intro", "skip", "skip", "skip", "done"]) == [-0.5, -0.5, -0.5, -8.5, 0]
    assert env.solve() is None


def test_padding_never_pays_and_any_proof_beats_any_failure():
    env = make("Lean")
    paddings = [list(some) for n in range(4) for some in itertools.product(["intro", "skip", "bad", "slow"], repeat=n)]
    paddings += [["skip"] * 99, ["slow"] * 99]
    finished = [sum(rewards(env, [*padding, "done"])) for padding in paddings]
    assert finished[0] == pytest.approx(9.99)
    assert max(finished[1:]) < finished[0]
    assert max(sum(rewards(env, padding)) for padding in paddings) == 0 < min(finished)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"valid_step_reward": 1, "step_penalty": -0.1}, "padding a proof would pay"),
        ({"invalid_step_reward": -1}, "giving up could pay"),
        ({"max_steps": 250}, "giving up could pay"),
        ({"timeout_penalty": 1}, "less than or equal to 0"),
        ({"step_penalty": float("nan")}, "a finite number"),
        ({"max_heartbeats": 0}, "greater than 0"),
        ({"max_retries": 1}, "only to a Kimina server"),
        ({"server_url": "http://localhost:1", "sandbox": "unsafe_none"}, "only to a local Lean"),
        ({"server_url": "localhost:1"}, "an address such as"),
        ({"server_url": "http://localhost:1", "http_timeout": 30}, "look like an outage"),
        ({"dataset_split": "test"}, "applies to a dataset"),
    ],
)
def test_settings_that_would_mislead_are_refused(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        make("Lean", **settings)


def test_the_originals_dataset_keys_are_aliases():
    dataset = LeanEnvConfig(dataset_name_or_path="owner/proofs", dataset_split="test").source()
    assert (dataset.location, dataset.split) == ("hf://datasets/owner/proofs", "test")


@pytest.mark.parametrize("junk", ["", " \n", "\0", "\ud800", "9" * 100_000, None, 7, b"done"], ids=type)
def test_junk_is_rejected_without_asking_lean(junk, pretend_lean):
    env = make("Lean")
    env.reset(0)
    observation, reward, done, info = env.step(junk)
    assert (reward, done, any(info.values())) == (-0.02, False, False)
    assert len(observation.encode()) < 1000
    assert [request.tactics for request in pretend_lean.requests] == [()]


def test_only_accepted_tactics_join_the_proof(pretend_lean):
    env = make("Lean", message_truncate_limit=5)
    env.reset(0)
    infos = [env.step(tactic)[3] for tactic in ("intro", "bad", "skip")]
    flags = [(info["action_is_valid"], info["action_is_effective"]) for info in infos]
    assert flags == [(True, True), (False, False), (True, False)]
    assert pretend_lean.requests[-1].tactics == ("intro", "skip")
    assert env.render().endswith("Proof so far:\nintro\nskip\nRejected:\n> bad\nno no [...]\nGoals:\n⊢ goal 1")


def test_an_observation_stays_small_whatever_was_written(env_for):
    env = env_for(f"def long := {'1 + ' * 5000}1\ntheorem t : {'1 + ' * 5000}1 > 0 := sorry")
    rewards(env, ["x" * 4000] * 50 + ["bad"] * 40)
    assert len(env.render()) < 4000


def test_an_outage_is_an_error_and_not_a_wrong_tactic(pretend_lean):
    env = make("Lean")
    before = env.reset(0)
    for _ in range(2):
        with pytest.raises(LeanOutage):
            env.step("outage")
    assert env.render() == before
    assert len(pretend_lean.requests) == 3
    with pytest.raises(RagenError, match=r"1 of 1 episodes failed.*Lean is gone"):
        episode_of(["intro", "outage"])


def test_turns_that_leave_the_context_window_keep_their_rewards():
    episode = episode_of(["bad", "intro", "intro", "intro", "done"], "agent_proxy.max_context_window=2")
    assert episode.outcome == "success"
    assert [turn.reward for turn in episode.turns] == pytest.approx([-0.02, -0.01, -0.01, -0.01, 9.99])


def test_a_group_asks_lean_once_for_each_check(pretend_lean, monkeypatch):
    everyone, judge = threading.Barrier(16), pretend_lean.judge
    monkeypatch.setattr(pretend_lean, "judge", lambda request: time.sleep(0.05) or judge(request))

    def one_episode(_):
        env = make("Lean")
        everyone.wait(60)
        return rewards(env, ["intro", "done"])

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(one_episode, range(16))) == [[-0.01, 9.99]] * 16
    assert len(pretend_lean.requests) == 3


def test_the_least_recent_verdict_is_forgotten(pretend_lean, monkeypatch):
    monkeypatch.setattr("ragen.env.lean.checker.CACHE_SIZE", 2)
    checker = CachedChecker(pretend_lean)
    for tactic in "abacab":
        assert checker.check(ProofRequest(generate_theorem(0), (tactic,), 1)) == LeanVerdict("open", "⊢ goal 1")
    assert "".join(request.tactics[0] for request in pretend_lean.requests) == "abcb"


def test_running_out_of_time_before_any_tactic_is_an_outage(pretend_lean, monkeypatch):
    monkeypatch.setattr(pretend_lean, "judge", lambda request: EXHAUSTED)
    with pytest.raises(LeanOutage, match="on the statement"):
        make("Lean").reset(0)


def test_generated_theorems_are_many_and_held_out():
    env, keys = make("Lean"), {"train": set(), "val": set()}
    for mode, seed in itertools.product(keys, [*range(300), -5, 2**70]):
        env.reset(seed, mode)
        keys[mode].add(env.task_key())
    assert keys["train"].isdisjoint(keys["val"])
    assert min(map(len, keys.values())) > 280
