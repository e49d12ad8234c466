"""A run that is stopped and started again equals one that never stopped, bit for bit."""

import json
import shutil
import signal

import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import load_file

import ragen
from ragen.errors import ConfigError, DataError, RagenError
from ragen.settings.stored import checkpoints_in
from ragen.tracking.run_folder import RunFolder
from tests.shortcuts import run_forked
from tests.support import PPO, read_lines, results_of, small_config
from tests.trainer.faults import CRASH

RAY = "trainer.launcher=ray"


def train(folder, *overrides):
    return ragen.train("tiny", [*PPO, f"trainer.local_log_dir={folder}", *overrides]).run_dir


def arguments(folder, *overrides):
    return ["--config-name", "tiny", *PPO, f"trainer.local_log_dir={folder}", *overrides]


def signalled(folder, name, function, call):
    return run_forked("tests.trainer.faults", name, function, call, *arguments(folder))


def saved_steps(run):
    return [int(checkpoint.name.rpartition("_")[2]) for checkpoint in checkpoints_in(run)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    return train(tmp_path_factory.mktemp("halfway"), "trainer.total_training_steps=3")


@pytest.fixture
def stopped(halfway, tmp_path):
    return shutil.copytree(halfway, tmp_path / "run")


def test_a_killed_runs_partial_files_are_removed_and_the_live_engines_are_not(tmp_path):
    run = RunFolder(ragen.load_config("tiny", [*PPO, f"trainer.local_log_dir={tmp_path}"]))
    (run.path / ".vllm-killed.partial").mkdir(parents=True)
    with run.claimed():
        (run.path / ".vllm-live.partial").mkdir()
        run.begin()
    assert [path.name for path in run.path.glob(".vllm-*")] == [".vllm-live.partial"]


@pytest.mark.large
def test_sigkill_at_any_moment_loses_nothing(unbroken, tmp_path):
    run, save_learner = tmp_path / "run", "ragen.workers.fsdp_workers.save_learner"
    for function, call, saved, half_written in [
        ("ragen.workers.fsdp_workers:Learner.step", 6, [], False),  # inside the actor's first update
        ("ragen.workers.group:WorkerGroup.publish_weights", 3, [2], False),  # updated, but not logged
        (save_learner, 2, [2], True),  # the actor is on disk, and the critic is not
        ("ragen.tracking.atomic_writes.flush", 3, [2], False),  # later steps are being set aside
        ("ragen.tracking.run_folder.flush", 1, [2], True),  # all is written and logged, but not yet renamed
        ("ragen.tracking.run_folder.write_atomically", 1, [2], False),  # they are set aside, but still in the metrics
        ("ragen.tracking.run_folder.write_digests", 2, [2], True),  # only the actor has its digests
        ("ragen.tracking.run_folder.remove_folder", 1, [2, 4], False),  # the old checkpoint is still there
        ("ragen.llm_agent.ctx_manager:ContextManager.get_env_inputs", 60, [2, 4], False),  # inside a rollout
    ]:
        assert signalled(tmp_path, "SIGKILL", function, call).returncode == -signal.SIGKILL
        assert (saved_steps(run), any(run.glob(".global_step_*"))) == (saved, half_written), function
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 6, "actor/entr')
    assert results_of(train(tmp_path)) == results_of(unbroken)
    assert {path.name for path in run.iterdir()} == {"abandoned", *(path.name for path in unbroken.iterdir())}
    assert [start["step"] for start in json.loads((run / "run.json").read_text())["resumes"]] == [2, 2, 2, 2, 4, 4]


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "function", "call", "step"),
    [
        ("SIGTERM", "ragen.workers.fsdp_workers:Learner.step", 18, 3),  # an update is finished first
        ("SIGINT", "ragen.workers.fsdp_workers:Worker.free_cache", 3, 1),  # a rollout is dropped
    ],
)
def test_sigint_and_sigterm_save_the_last_whole_step(unbroken, tmp_path, name, function, call, step):
    result = signalled(tmp_path, name, function, call)
    assert (result.returncode, saved_steps(tmp_path / "run")) == (128 + getattr(signal, name), [step])
    assert f"Stopped after step {step}" in result.stderr and "Traceback" not in result.stderr
    assert results_of(train(tmp_path)) == results_of(unbroken)


def test_more_steps_continue_a_finished_run(unbroken, stopped):
    assert results_of(train(stopped.parent)) == results_of(unbroken)
    stamp = (stopped / "run.json").read_text()
    assert results_of(train(stopped.parent)) == results_of(unbroken) and (stopped / "run.json").read_text() == stamp


@pytest.mark.large
@pytest.mark.parametrize("overrides", ["lora.rank=4", "sft.source=solver es_manager.curriculum.stages=[]"])
def test_lora_and_supervised_runs_resume_too(tmp_path, overrides):
    train(tmp_path / "broken", *overrides.split(), "trainer.total_training_steps=3")
    broken, whole = (results_of(train(tmp_path / name, *overrides.split())) for name in ("broken", "whole"))
    assert broken == whole


@pytest.mark.large
def test_task_seeds_go_on_where_they_stopped(tmp_path):
    plain = "es_manager.curriculum={stages: [], retire_at: null}", "es_manager.train.env_configs.tags=[Bandit]"
    for steps in (3, 4):
        run = train(tmp_path, *plain, "es_manager.train.env_groups=8", f"trainer.total_training_steps={steps}")
    assert read_lines(run / "episodes" / "train_step_4.jsonl")[0]["seed"] == 10024


@pytest.mark.large
def test_the_number_of_ranks_can_change_both_ways(unbroken, stopped):
    train(stopped.parent, RAY, "trainer.n_gpus_per_node=2", "trainer.total_training_steps=5", "trainer.test_freq=0")
    train(stopped.parent)
    for name in ("episodes/train_step_6.jsonl", "episodes/val_step_6.jsonl"):
        assert read_lines(stopped / name) == read_lines(unbroken / name)
    for name in ("actor/model.safetensors", "state/actor/00000.safetensors", "state/critic/00000.safetensors"):
        ours, theirs = (load_file(run / "global_step_6" / name) for run in (stopped, unbroken))
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_a_branch_goes_on_from_another_runs_checkpoint(unbroken, halfway, tmp_path):
    before = results_of(halfway)
    metrics, files = results_of(train(tmp_path, f"trainer.resume_from_path={halfway}/global_step_3"))
    assert metrics == results_of(unbroken)[0][4:] and files.items() < results_of(unbroken)[1].items()
    assert results_of(halfway) == before


def test_a_branch_can_gain_a_critic_but_not_an_adapter(tmp_path):
    source = train(tmp_path / "plain", "algorithm.adv_estimator=grpo", "trainer.total_training_steps=1")
    branch = f"trainer.resume_from_path={source}/global_step_1", "trainer.total_training_steps=2"
    [line] = read_lines(train(tmp_path / "critic", *branch) / "metrics.jsonl")
    assert (line["step"], line["critic/values/max"]) == (2, 0)
    with pytest.raises(ConfigError, match=f"uses LoRA.*model_path={source}/global_step_1/actor"):
        train(tmp_path / "lora", *branch, "lora.rank=4")
    with pytest.raises(ConfigError, match=f"such as {source}/global_step_1"):
        train(tmp_path / "vague", f"trainer.resume_from_path={source}")


@pytest.mark.large
@pytest.mark.parametrize("rank", [0, 4])
def test_a_run_outlives_the_checkpoint_that_it_started_from(stopped, tmp_path, rank):
    settings = f"model_path={stopped}/global_step_3/actor", f"lora.rank={rank}", "trainer.total_training_steps=2"
    whole = train(tmp_path / "whole", *settings)
    train(tmp_path / "broken", *settings, "trainer.total_training_steps=1", "trainer.test_freq=0")
    shutil.rmtree(stopped)
    broken = train(tmp_path / "broken", *settings)
    assert results_of(broken) == results_of(whole)
    metrics = ragen.evaluate(str(broken.rename(tmp_path / "moved")), [f"output.dir={tmp_path}"])
    assert metrics["val-env/episode_score"] == results_of(whole)[0][-1]["val-env/episode_score"]


def test_a_run_that_failed_in_its_first_step_gives_way_to_the_corrected_one(tmp_path):
    with pytest.raises(RagenError, match="KeyError: 'after'"):
        train(tmp_path, CRASH)
    assert saved_steps(train(tmp_path, "trainer.total_training_steps=1")) == [1]


@pytest.mark.large
def test_only_a_number_that_is_asked_for_removes_checkpoints_that_were_kept(tmp_path, capsys):
    train(tmp_path, "trainer={total_training_steps: 2, save_freq: 1, max_actor_ckpt_to_keep: null}")
    assert saved_steps(train(tmp_path, "trainer.total_training_steps=3")) == [1, 2, 3]
    assert saved_steps(train(tmp_path, "trainer.total_training_steps=4")) == [1, 2, 3, 4]
    assert saved_steps(train(tmp_path, "trainer={total_training_steps: 5, max_actor_ckpt_to_keep: 2}")) == [4, 5]
    assert "The next save will remove 3 of" in capsys.readouterr().err
    assert saved_steps(train(tmp_path)) == [5, 6]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("actor_rollout_ref.actor.optim.lr=0.5", "actor_rollout_ref.actor.optim.lr was 0.001, and is now 0.5"),
        ("trainer.seed=1", "trainer.seed was 0, and is now 1"),
        ("custom_envs.FrozenLake.env_config.size=5", "env_config.size was unset, and is now 5"),
        ("trainer.resume_mode=disable", "holds a run"),
    ],
)
def test_a_folder_with_another_run_is_refused_and_left_alone(stopped, halfway, override, message):
    with pytest.raises(ConfigError, match=message):
        train(stopped.parent, override)
    assert results_of(stopped) == results_of(halfway)


@pytest.mark.large
def test_what_does_not_change_the_learning_may_differ(stopped):
    safe = "micro_token_budget=100", "trainer.logger=[]", "trainer.save_freq=1", "custom_envs.Countdown.max_tokens=7"
    assert saved_steps(train(stopped.parent, *safe, "trainer.max_actor_ckpt_to_keep=2")) == [5, 6]


def test_a_run_from_before_a_key_existed_resumes_if_the_key_has_its_default(stopped):
    stored = OmegaConf.load(stopped / "config.yaml")
    del stored.actor_rollout_ref.actor.clip_ratio_c, stored.agent_proxy.best_of_n
    del stored.critic.ppo_epochs  # by default the actor's, which this run has changed
    del stored.custom_envs.FrozenLake.max_tokens
    OmegaConf.save(stored, stopped / "config.yaml")
    with pytest.raises(ConfigError, match=r"settings:\n  \S+clip_ratio_c was 3.0, and is now 5.0\nTo continue"):
        train(stopped.parent, "actor_rollout_ref.actor.clip_ratio_c=5")
    assert saved_steps(train(stopped.parent, "trainer.total_training_steps=4")) == [4]


def test_a_folder_in_use_is_refused(stopped):
    with RunFolder(small_config(*PPO, f"trainer.local_log_dir={stopped.parent}")).claimed():
        result = run_forked("train", *arguments(stopped.parent))
    assert result.returncode == 1 and "in use by a live run" in result.stderr


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "config.yaml",
        "global_step_3/state/trainer.json",
        "global_step_3/state/critic/00000.safetensors",
        "global_step_3/actor/model.safetensors",
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_lost(stopped, name):
    file = stopped / name
    file.write_bytes(file.read_bytes()[:20])
    before = results_of(stopped)
    with pytest.raises((ConfigError, DataError), match=str(file.parent if "critic" in name else file)):
        train(stopped.parent)
    assert results_of(stopped) == before


def test_a_folder_from_a_newer_version_is_refused(stopped):
    (stopped / "run.json").write_text('{"format_version": 3}')
    with pytest.raises(DataError, match="newer RAGEN"):
        train(stopped.parent)
