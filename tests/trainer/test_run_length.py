"""Schedules in a run, epochs, the best checkpoint, and patience."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import ragen
from ragen.errors import ConfigError
from ragen.runtime.session import Session
from ragen.settings.stored import checkpoints_in
from ragen.sweeps.sweep import progress_of
from ragen.tracking.run_folder import best_record
from ragen.trainer.epochs import with_steps_of_epochs
from ragen.web.library import Library
from ragen.web.runs import details, summary
from tests.manual.commands import ragen as command
from tests.support import PPO, SMALL_RUN, results_of, small_config

OPTIM = "actor_rollout_ref.actor.optim"
BEST = "trainer={experiment_name: run, total_training_steps: 6, test_freq: 1, best_metric: success}"
SCORES = [0.9, 0.2, 0.5, 0.4, 0.5, 0.3, 0.6]


@pytest.fixture
def scripted(monkeypatch):
    """Validation at step n has a success of SCORES[n]."""
    real = Session.validate

    def validate(session):
        groups, metrics = real(session)
        return groups, metrics | {"val-env/success": SCORES[session.proxy.step]}

    monkeypatch.setattr(Session, "validate", validate)


@pytest.fixture
def rows(tmp_path):
    """Settings for ten training rows, four of which a step takes."""
    for name, numbers in {"rows": range(10), "held": range(10, 12)}.items():
        lines = (json.dumps({"prompt": f"Say {number}", "answer": "a"}) for number in numbers)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    return f"task={{data: '{tmp_path}/rows.jsonl', val_data: '{tmp_path}/held.jsonl', reward: exact}}"


def weights_of(actor):
    return load_file(actor / "model.safetensors")


def test_the_optimiser_takes_the_scheduled_rate(train):
    once = "trainer.total_training_steps=1"
    warming, [_, line] = train(once, f"{OPTIM}={{lr: 0.004, lr_warmup_steps: 4}}")
    constant, _ = train(once, f"{OPTIM}.lr=0.001")
    assert line["actor/lr"] == 0.001
    torch.testing.assert_close(weights_of(warming.checkpoint), weights_of(constant.checkpoint), atol=0, rtol=0)


def test_schedules_and_the_best_checkpoint_resume_bit_for_bit(train, tmp_path):
    settings = [*PPO, f"{OPTIM}={{lr_warmup_steps: 3, warmup_style: cosine}}", "critic.optim.warmup_style=linear"]
    settings += ["trainer={max_actor_ckpt_to_keep: null, best_metric: episode_score}"]
    result, lines = train(*settings)
    assert [line["actor/lr"] * 1e3 for line in lines[1:]] == pytest.approx([1 / 3, 2 / 3, 1, 1, 0.75, 0.25])
    assert [line["critic/lr"] * 6e3 for line in lines[1:]] == pytest.approx([6, 5, 4, 3, 2, 1])
    whole, best = results_of(result.run_dir), best_record(result.run_dir / "best")
    for later in checkpoints_in(result.run_dir)[1:]:
        shutil.rmtree(later)
    train(*settings)
    assert (results_of(result.run_dir), best_record(result.run_dir / "best")) == (whole, best)
    assert best_record(result.run_dir / "abandoned/1/best") == best


def test_a_longer_run_warns_that_its_rate_jumps(train, capsys):
    for steps in (1, 2):
        train(f"{OPTIM}.warmup_style=linear", f"trainer={{experiment_name: run, total_training_steps: {steps}}}")
        assert ("jumps to the curve" in "".join(capsys.readouterr())) == (steps == 2)


@pytest.mark.parametrize(("mode", "step"), [("max", 2), ("min", 1)])
def test_the_best_checkpoint_outlives_pruning_and_serves_as_any_other(train, scripted, tmp_path, mode, step):
    result, _ = train(BEST, f"trainer={{total_training_steps: 5, best_mode: {mode}}}")
    then, _ = train(f"trainer.total_training_steps={step}")
    assert [checkpoint.name for checkpoint in checkpoints_in(result.run_dir)] == ["global_step_5"]
    assert result.best == result.run_dir / "best/actor" and result.metrics["best/step"] == step
    ragen.export(result.run_dir / "best", tmp_path / "exported")
    for actor in (result.best, tmp_path / "exported"):
        torch.testing.assert_close(weights_of(actor), weights_of(then.checkpoint), atol=0, rtol=0)


def test_the_best_checkpoint_evaluates_to_its_score(train, tmp_path):
    result, _ = train(BEST, "trainer={total_training_steps: 3, best_metric: val-env/episode_score}")
    scores = ragen.evaluate(str(result.run_dir / "best"), [f"output.dir={tmp_path}/eval"])
    assert scores["val-env/episode_score"] == result.metrics["best/value"]


def test_the_console_and_the_viewer_point_to_the_best_checkpoint(scripted, tmp_path):
    said = command("train", "--config-name", "tiny", *SMALL_RUN, BEST, f"trainer.local_log_dir={tmp_path}")
    assert said.split()[-2:] == ["eval", str(tmp_path / "run" / "best" / "actor")]
    assert details(Library(tmp_path).run("run"))["best_step"] == 6


def test_patience_ends_a_run_until_it_is_raised(train, scripted, tmp_path):
    for _ in range(2):
        result, lines = train(BEST, "trainer.patience=2")
        assert lines[-1]["step"] == 4 and result.checkpoint.parent.name == "global_step_4"
    assert progress_of(small_config(BEST, "trainer.patience=2", f"trainer.local_log_dir={tmp_path}")).is_finished
    assert summary(Library(tmp_path).runs()[0])["status"] == "finished"
    _, lines = train(BEST, "trainer.patience=4")
    assert [line["best/step"] for line in lines[1:]] == [1, 2, 2, 2, 2, 6]


def test_a_run_that_was_killed_before_it_named_its_best_does_so_on_the_next_start(train, scripted):
    result, _ = train(BEST, "trainer.total_training_steps=2")
    shutil.rmtree(result.run_dir / "best")
    assert train(BEST, "trainer.total_training_steps=2")[0].best.is_dir()


def test_a_branch_has_a_best_of_its_own(train, scripted):
    first, _ = train(BEST, "trainer.total_training_steps=3")
    branch = f"trainer={{experiment_name: branch, total_training_steps: 3, resume_from_path: '{first.best.parent}'}}"
    assert train(BEST, branch)[0].metrics["best/value"] == 0.4


def test_another_metric_may_not_replace_the_best(train, scripted):
    train(BEST, "trainer.total_training_steps=1")
    with pytest.raises(ConfigError, match="would be replaced"):
        train(BEST, "trainer.best_metric=episode_score")


def test_a_misspelt_metric_loses_no_step(train, tmp_path):
    late = "trainer={val_before_train: false, test_freq: 2, total_training_steps: 3}"
    with pytest.raises(ConfigError, match="Did you mean 'success'"):
        train(BEST, late, "trainer.best_metric=sucess")
    assert [checkpoint.name for checkpoint in checkpoints_in(tmp_path / "run")] == ["global_step_2"]
    assert train(BEST, late)[0].metrics["best/step"] == 3


@pytest.mark.parametrize(("epochs", "steps"), [(1, 3), (2, 5), (0.4, 1), (1.2, 3)])
def test_epochs_come_to_whole_steps(rows, epochs, steps):
    config = with_steps_of_epochs(small_config(rows, f"trainer.total_epochs={epochs}"))
    assert config.trainer.total_training_steps == steps


def test_a_run_in_epochs_ends_with_its_data_and_can_go_on(train, rows, tmp_path):
    settings = rows, f"trainer={{experiment_name: run, local_log_dir: '{tmp_path}'}}"
    assert train(*settings, "trainer.total_epochs=1")[1][-1]["step"] == 3
    assert progress_of(small_config(*settings, "trainer.total_epochs=1")).is_finished
    _, lines = train(*settings, "trainer.total_epochs=2")
    assert [line["train/epoch"] for line in lines[1:]] == [0.4, 0.8, 1.2, 1.6, 2.0]


def test_refills_count_towards_epochs(train, rows):
    _, lines = train(rows, "trainer.total_epochs=2", "algorithm=dapo", "algorithm.filter_groups.max_num_gen_batches=3")
    assert [line["train/epoch"] for line in lines[1:]] == [1.2, 2.4] and "val-env/success" in lines[-1]


def test_epochs_of_demonstrations(train, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    (file := tmp_path / "chats.jsonl").write_text(f"{json.dumps(chat)}\n" * 20)
    _, lines = train(f"sft.source={file}", "trainer.total_epochs=2")
    assert [line["train/epoch"] for line in lines[1:]] == [0.8, 1.6, 2.4]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.total_epochs=1", "there is none in FrozenLake"),
        ("trainer.patience=2", "Set trainer.best_metric"),
        ("trainer.best_metric=success trainer.test_freq=0", "Set trainer.test_freq"),
        (f"{OPTIM}.min_lr_ratio=0.1", "no effect on a constant rate"),
        ("algorithm=dapo algorithm.overlong_buffer.len=33", "cannot be longer"),
    ],
)
def test_settings_with_no_effect_are_refused(train, overrides, message):
    with pytest.raises(ConfigError, match=message):
        train(*overrides.split())
