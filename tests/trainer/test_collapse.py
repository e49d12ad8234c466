import itertools
import json
import math
import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from ragen.tracking.episodes import read_episodes
from ragen.trainer.monitors.collapse import CollapseMonitor
from tests.support import plain_logprobs

HEALTHY = {
    "rollout/in_group_std": 0.4,
    "actor/entropy": 1.2,
    "train/episode_score": 0.3,
    "train/success": 0.3,
    "actor/grad_norm": 1.0,
    "collapse/mi": 1.0,
}
ALIKE = {"rollout/in_group_std": 0.02, "actor/entropy": 0.05}


def history(changes, steps=30):
    """Twelve healthy steps, then `changes`, all with a little noise. Information is measured every other step."""
    rng = random.Random(0)
    for step in range(1, steps + 1):
        metrics = HEALTHY | (changes if step > 12 else {}) | ({"collapse/mi": math.nan} if step % 2 else {})
        yield step, {name: value * rng.uniform(0.9, 1.1) for name, value in metrics.items()}


def warned(watch, steps):
    return [step for step, metrics in steps if watch.observe(step, metrics)["warning"]]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (ALIKE, "episodes have become alike: the spread of returns fell from 0.4"),
        ({"collapse/mi": 0.01}, "no longer depend on the prompt"),
        ({"train/episode_score": 0.01, "actor/grad_norm": 20.0}, "gradient's norm leapt from"),
    ],
)
def test_each_sign_is_told_once_within_a_window_with_what_to_try(caplog, changes, said):
    assert 12 < warned(CollapseMonitor(5), history(changes))[0] <= 17
    [message] = caplog.messages
    assert "entering the Echo Trap" in message and said in message and "entropy_coeff" in message


@pytest.mark.parametrize(
    ("changes", "sign"),
    [
        (ALIKE, "sameness"),
        ({"collapse/mi": 0.01}, "template"),
        ({"train/episode_score": 0.01, "actor/grad_norm": 20.0}, "crash"),
    ],
)
def test_the_metrics_name_a_sign_only_on_the_steps_that_have_it(changes, sign):
    watch = CollapseMonitor(5)
    logged = [watch.observe(step, metrics) for step, metrics in history(changes)]
    quiet, alarmed = {"warning": 0.0}, {"warning": 1.0, f"warning/{sign}": 1.0}
    assert alarmed in logged and all(values in (quiet, alarmed) for values in logged)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        ALIKE | {"train/success": 0.9, "train/episode_score": 0.9, "collapse/mi": 0.01},  # the task is mastered
        {"actor/entropy": 0.05},
        {"actor/grad_norm": 20.0},
        {"actor/grad_norm": math.nan, "actor/entropy": math.nan},
    ],
)
def test_a_healthy_run_gets_no_warning(changes):
    assert warned(CollapseMonitor(5), history(changes)) == []


@pytest.mark.parametrize(("reward", "is_crash"), [(0.7, False), (0.4, True)])
def test_a_dip_is_a_crash_only_once_half_of_the_progress_is_lost(reward, is_crash):
    dip = {"train/episode_score": reward, "actor/grad_norm": 20.0}
    learnt = enumerate([HEALTHY] * 5 + [HEALTHY | {"train/episode_score": 0.9}] * 10 + [HEALTHY | dip] * 10)
    assert bool(warned(CollapseMonitor(5), learnt)) == is_crash


def test_the_watch_remembers_across_a_resume():
    steps, before, after = history(ALIKE), CollapseMonitor(5), CollapseMonitor(5)
    warned(before, itertools.islice(steps, 14))
    after.restore(json.loads(json.dumps(before.state())))
    assert warned(after, steps) == warned(CollapseMonitor(5), history(ALIKE)) != []


@pytest.mark.large
def test_a_run_with_too_high_a_learning_rate_is_warned(train, capsys):
    reckless = "actor_rollout_ref.actor={optim: {lr: 0.1}, entropy_coeff: 0}", "collapse_detection.window=5"
    _, lines = train(*reckless, "es_manager.train.env_groups=16", "trainer={total_training_steps: 14, test_freq: 0}")
    assert any(line.get("collapse/warning") for line in lines) and "Echo Trap" in capsys.readouterr().err
    assert any(line.get("collapse/warning/sameness") == 1 for line in lines)


def test_the_logged_information_is_that_of_ordinary_forward_passes(train):
    free = "agent_proxy.constrain_actions=false", "actor_rollout_ref.rollout.response_length=6"
    sharp = "actor_rollout_ref.model.override_config.initializer_range=0.1"
    saved = "trainer={save_freq: 1, max_actor_ckpt_to_keep: null}"
    result, lines = train(*free, sharp, saved, "collapse_detection={compute_freq: 2, multi_turn_enabled: true}")
    model = AutoModelForCausalLM.from_pretrained(result.run_dir / "global_step_1" / "actor")
    turns = [episode.turns[0] for episode in read_episodes(result.run_dir / "episodes" / "train_step_2.jsonl")]
    prompts = [turn.context.ids() for turn in turns[::4]]
    terms = []
    for number, turn in enumerate(turns):
        with torch.no_grad():
            likelihoods = [math.exp(plain_logprobs(model, prompt, turn.reply)[0].sum()) for prompt in prompts]
        terms.append(math.log(likelihoods[number // 4] / (sum(likelihoods) / 4)))
    assert "collapse/mi" not in lines[1] and lines[2]["collapse/prompts"] == 4
    assert 0.01 < lines[2]["collapse/mi"] == pytest.approx(sum(terms) / 16, abs=1e-5)
    assert lines[2]["collapse/later_turns/prompts"] == 4


def test_a_run_whose_filter_keeps_nothing_saves_and_stops(train, capsys):
    hopeless = (
        "custom_envs.FrozenLake={max_actions_per_traj: 1, env_config: {size: 12}}",
        "es_manager.train.env_groups=2",
    )
    strict = "actor_rollout_ref.rollout={rollout_filter_include_zero: false, rollout_filter_empty_stop_steps: 2}"
    result, lines = train(*hopeless, strict, "trainer.total_training_steps=9")
    assert [line["rollout/kept_groups"] for line in lines[1:]] == [0, 0]
    assert result.checkpoint.parent.name == "global_step_2" and "kept nothing for 2 steps" in capsys.readouterr().err
