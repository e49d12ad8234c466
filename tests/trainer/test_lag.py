"""Whole runs with `trainer.max_lag`."""

import signal
import time

import pytest

from ragen.engine.decoder import Decoder
from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.settings.stored import checkpoints_in
from ragen.trainer.rl_step import RLStep
from tests.shortcuts import run_forked
from tests.support import SMALL_RUN, read_lines
from tests.trainer.faults import CRASH

LAG = "trainer.max_lag=2"
BANDIT = "es_manager={train: {env_configs: {tags: [Bandit]}}, val: {env_configs: {tags: [Bandit]}}}"
"""Each of its groups plays the next seed, whatever is held out."""


def episodes(run, step, split="train"):
    return read_lines(run / "episodes" / f"{split}_step_{step}.jsonl")


def versions(run, step, split="train"):
    return {turn["policy_version"] for episode in episodes(run, step, split) for turn in episode["turns"]}


def seeds(run, steps):
    return [episode["seed"] for step in range(1, steps + 1) for episode in episodes(run, step)[::4]]


@pytest.fixture
def slow_learner(monkeypatch):
    """Every batch in flight is done before an update begins, so the lag is as large as it may be."""
    proxies, play_ahead, learn = [], LLMAgentProxy.play_ahead, RLStep.reward

    def noting(proxy, through):
        proxies.append(proxy)
        play_ahead(proxy, through)

    def waiting(*arguments):
        while proxies and not all(flight.played.done() for flight in proxies[-1]._pipeline._pending):
            time.sleep(0.01)
        return learn(*arguments)

    monkeypatch.setattr(LLMAgentProxy, "play_ahead", noting)
    monkeypatch.setattr(RLStep, "reward", waiting)


def test_a_slow_learner_holds_rollouts_back_to_the_lag(train, slow_learner, monkeypatch):
    drawn, draw = [], EnvStateManager.next_tasks
    monkeypatch.setattr(
        EnvStateManager, "next_tasks", lambda *a, **named: drawn.append(named.get("step")) or draw(*a, **named)
    )
    result, lines = train(LAG, BANDIT, "trainer={total_training_steps: 6, test_freq: 2, val_before_train: false}")
    run = result.run_dir
    assert [versions(run, step) for step in range(1, 7)] == [{0}, {0}, {0}, {1}, {2}, {3}]
    assert [line["rollout/lag_max"] for line in lines] == [line["rollout/lag_mean"] for line in lines]
    assert [line["rollout/lag_max"] for line in lines] == [0, 1, 2, 2, 2, 2]
    assert [versions(run, step, "val") for step in (2, 4, 6)] == [{2}, {4}, {6}]
    assert list(filter(None, drawn)) == [1, 2, 3, 4, 5, 6]
    # The weights have moved since these turns, and yet the gap stays that of rounding.
    assert all(abs(line["actor/tis_weight"] - 1) > 1e-5 and "timing_s/probe" in line for line in lines[1:])
    assert all(line["rollout/logprob_gap_max"] < 1e-4 for line in lines)


def test_an_engine_that_misses_its_updates_stops_the_run_and_would_show_in_the_gap(train, slow_learner, monkeypatch):
    start = Decoder.__init__

    def with_weights_of_its_own(decoder, policy, *arguments):
        start(decoder, policy, *arguments)
        copies = {name: weight.clone() for name, weight in policy.model.state_dict().items()}
        reset = decoder.reset
        decoder.reset = lambda version: (policy.model.load_state_dict(copies), reset(version))

    monkeypatch.setattr(Decoder, "__init__", with_weights_of_its_own)
    with pytest.raises(RagenError, match="did not take version 1"):
        train(LAG, BANDIT, "trainer.experiment_name=stopped")
    monkeypatch.setattr("ragen.workers.publisher.Publisher.check_decoder", lambda *_: None)
    _, lines = train(LAG, BANDIT, "trainer={test_freq: 0, val_before_train: false}")
    assert lines[0]["rollout/logprob_gap_max"] < 1e-4 and lines[1]["rollout/logprob_gap_max"] > 1e-2


def test_resuming_replays_the_batches_in_flight_under_any_lag(train):
    for lag, steps in [(2, 3), (0, 4), (3, 7)]:
        result, lines = train(BANDIT, f"trainer={{max_lag: {lag}, total_training_steps: {steps}, experiment_name: a}}")
    assert [line["step"] for line in lines] == list(range(8))
    assert seeds(result.run_dir, 7) == list(range(10000, 10028)) and versions(result.run_dir, 5) == {4}


@pytest.mark.parametrize(
    ("override", "message"),
    [("trainer.deterministic=true", "cannot be deterministic"), ("sft.source=solver", "nothing to overlap")],
)
def test_what_cannot_go_with_lag_is_refused(train, override, message):
    with pytest.raises(ConfigError, match=message):
        train(LAG, override)


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "function", "call", "step"),
    [
        ("SIGTERM", "ragen.workers.fsdp_workers:Learner.step", 2, 2),  # an update is finished first
        ("SIGINT", "ragen.llm_agent.pipeline:Pipeline.take", 4, 3),  # the wait for a batch is not
    ],
)
def test_a_signal_saves_the_last_whole_step_and_no_task_is_lost(train, tmp_path, name, function, call, step):
    settings = LAG, BANDIT, "trainer={total_training_steps: 6, experiment_name: run}"
    arguments = "--config-name", "tiny", *SMALL_RUN, f"trainer.local_log_dir={tmp_path}", *settings
    result = run_forked("tests.trainer.faults", name, function, call, *arguments)
    assert result.returncode == 128 + getattr(signal, name) and "Traceback" not in result.stderr, result.stderr
    assert checkpoints_in(tmp_path / "run") == [tmp_path / "run" / f"global_step_{step}"]
    assert seeds(train(*settings)[0].run_dir, 6) == list(range(10000, 10024))


@pytest.mark.large
def test_a_dead_worker_restarts_a_run_with_lag_and_actors(train, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ragen.llm_agent.scores.RANDOM_EPISODES", 1)
    fault = f"{{fault: SIGKILL, after: '{tmp_path}/run/global_step_2', once: '{tmp_path}/happened'}}"
    settings = "trainer={launcher: ray, total_training_steps: 5, save_freq: 2, experiment_name: run}"
    result, lines = train(LAG, BANDIT, CRASH, f"algorithm.options={fault}", settings, "custom_envs.Bandit.actors=1")
    assert "Restarting (1 of 3)" in capsys.readouterr().err
    assert [line["step"] for line in lines] == list(range(6)) and seeds(result.run_dir, 5) == list(range(10000, 10020))
    assert all(line["train/errors"] == 0 and line["rollout/logprob_gap_max"] < 1e-3 for line in lines[1:])
