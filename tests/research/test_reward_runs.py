"""Rewards from a model and their mix, through the real commands."""

import math

import pytest
from pytest import approx

import ragen
from ragen.algo.registry import uses_reference
from ragen.errors import ConfigError
from ragen.runtime import session
from tests.research.scripted_learning import SETTINGS
from tests.support import SMALL_RUN, read_lines, small_config

SHORT = (
    "es_manager={train: {env_groups: 2, group_size: 2}, val: {env_groups: 2}}",
    "actor_rollout_ref.model.override_config.num_hidden_layers=1",
    "trainer.val_before_train=false",
    "rewards.vr_cli.max_target_tokens=16",
)
THINKING = "agent_proxy.enable_think=true", "actor_rollout_ref.rollout.response_length=12"
WEIGHTS = {"env": 1.0, "vr_cli": 0.3, "self_likelihood": 0.2}
QUIZ = *SETTINGS, "es_manager.val.env_configs.tags=[Quiz]", "agent_proxy={constrain_actions: true, enable_think: false}"
ONE_ACTION = "custom_envs.Quiz.env_config.action_lookup={1: go}"


@pytest.fixture(autouse=True)
def no_random_baseline(monkeypatch):
    monkeypatch.setattr(session, "_random_baseline", lambda *_: {})


@pytest.mark.large
@pytest.mark.parametrize(
    ("tag", "latro", "more"),
    [
        ("FrozenLake", 0.1, ("algorithm.adv_estimator=gae", "ppo_mini_batch_size=2", "micro_batch_size_per_gpu=1")),
        ("FrozenLake", 0.1, ("agent_proxy.best_of_n.n=2", "lora.rank=4")),
        ("TicTacToeDuel", 0, ("lora.rank=4", "trainer.max_lag=1")),
        ("TicTacToeSelfPlay", 0, ("agent_proxy.best_of_n.n=2",)),
    ],
)
def test_a_run_trains_on_the_mix_and_saves_its_parts(train, tag, latro, more):
    weights = WEIGHTS | ({"latro": latro} if latro else {})
    settings = [f"rewards.weights.{name}={weight}" for name, weight in weights.items()]
    tags = [f"es_manager.{split}.env_configs.tags=[{tag}]" for split in ("train", "val")]
    result, lines = train(*SHORT, *THINKING, *settings, *tags, *more, "actor_rollout_ref.rollout.temperature=0.8")
    line, folder = lines[-1], result.run_dir / "episodes"
    assert line["train/episode_score"] == approx(sum(w * line[f"train/{tag}/reward/{n}"] for n, w in weights.items()))
    assert line["rollout/logprob_gap_max"] < 1e-3 and 0 < line["actor/grad_norm"] < math.inf
    assert ("actor/answer_loss" in line) == bool(latro) and line["timing_s/model_rewards"] > 0
    for episode in read_lines(folder / "train_step_2.jsonl"):
        if episode.get("player", "learner") == "learner":
            assert 0 <= episode["metrics"]["reward/vr_cli"] <= 1 + 1e-9
            for turn in episode["turns"]:
                assert turn["reward"] == approx(sum(weights[n] * part for n, part in turn["reward_parts"].items()))
        else:
            assert not any("reward_parts" in turn for turn in episode["turns"])
    assert line[f"val-env/{tag}/episode_reward"] == line[f"val-env/{tag}/reward/env"]
    assert f"val-env/{tag}/reward/vr_cli" not in line


def test_the_supervised_term_teaches_the_gold_answer(train):
    settings = "rewards.weights={env: 0, latro: 1}", "agent_proxy.max_turn=1", "actor_rollout_ref.actor.optim.lr=1e-2"
    steps = "trainer={total_training_steps: 12, test_freq: 0, save_freq: 0}", "algorithm.adv_estimator=rloo"
    runs = [train(*SHORT, *THINKING, *settings, *steps, f"rewards.latro.answer_loss_coef={w}")[1] for w in (1, 0)]
    taught, untaught = (lines[-1]["train/FrozenLake/latro/answer_logprob"] for lines in runs)
    assert taught > untaught + 10


def test_default_weights_leave_the_turns_as_they_are(train):
    result, [line] = train(*SHORT, "trainer.total_training_steps=1")
    assert not [name for name in line if "FrozenLake/reward/" in name or "model_rewards" in name]
    assert "reward_parts" not in (result.run_dir / "episodes" / "train_step_1.jsonl").read_text()


@pytest.mark.parametrize(
    ("weights", "reward", "said"),
    [
        ("{env: 0.1, style: 2}", 0.1 * 1 + 2 * 1.5, None),
        ("{style: 2, vr_cli: 1}", 2 * 1.5, "Only training computes vr_cli, so the rewards of Quiz leave it out"),
        ("{latro: 1}", 1, "Only training computes latro"),
        ("{env: 1, stile: 2}", 1, "reward_weights.stile has no effect so far: no turn of Quiz has that part. Did you"),
        ("{env: 1, vrcli: 2}", 1, "Did you mean 'vr_cli'?"),
    ],
)
def test_evaluation_mixes_the_environments_parts_and_names_the_rest(tmp_path, capsys, weights, reward, said):
    own = f"custom_envs.Quiz.reward_weights={weights}"
    metrics = ragen.evaluate("tiny", [*SMALL_RUN, *SHORT, *QUIZ, ONE_ACTION, own, f"output.dir={tmp_path}"])
    assert metrics["val-env/Quiz/episode_reward"] == approx(reward)
    assert (metrics["val-env/Quiz/reward/env"], metrics["val-env/Quiz/reward/style"]) == (1, 1.5)
    output = " ".join("".join(capsys.readouterr()).split())
    assert said in output if said else "Only training" not in output and "no effect" not in output


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("rewards.weights.env=0", "rewards.weights gives no part a weight"),
        ("rewards.weights.env=2 custom_reward_function.path=score.py", "replaces the score"),
        ("rewards.weights.vr_cli=1 actor_rollout_ref.actor.use_ref=false", "vr_cli needs the reference model"),
        ("rewards.weights.vr_cli=1 rewards.vr_cli.levels=[1]", "3 thresholds and 1 levels"),
        ("rewards.weights.vr_cli=1 rewards.vr_cli.thresholds=[1,1,2]", "larger than the one before"),
        ("rewards.weights.vr_cli=1 rewards.vr_cli.max_target_tokens=3590", "leave no room for a prompt"),
        ("rewards.weights.latro=-1", "would unlearn the gold answers"),
        ("rewards.weights.latro=1", "Set agent_proxy.enable_think=true"),
        ("rewards.weights.latro=1 agent_proxy.enable_think=true agent_proxy.parsers=[xml]", "with 'think'"),
        ("rewards.weights.latro=1 es_manager.train.env_configs.tags=[TicTacToeDuel]", r"solve\(\) method"),
        (
            "rewards.weights.latro=1 agent_proxy={enable_think:true,constrain_actions:false,parsers:[think]}",
            "rewards.weights.latro writes answers",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_a_model_loads(train, monkeypatch, overrides, message):
    monkeypatch.setattr("ragen.workers.group.start_workers", None)
    with pytest.raises(ConfigError, match=message):
        train(*overrides.split())


@pytest.mark.parametrize(
    ("overrides", "needed"),
    [
        ("rewards.weights.vr_cli=1", True),
        ("custom_envs.FrozenLake.reward_weights={latro:1}", True),
        ("rewards.weights.latro=1 rewards.latro.kl_coef=0", False),
        ("rewards.weights.self_likelihood=1", False),
        ("custom_envs.Bandit.reward_weights={vr_cli:1}", False),
        ("rewards.weights.vr_cli=1 sft.source=solver", False),
    ],
)
def test_the_reference_exists_only_for_a_reward_that_uses_it(overrides, needed):
    assert uses_reference(small_config(*overrides.split())) == needed
