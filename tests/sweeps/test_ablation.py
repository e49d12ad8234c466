import pytest

import ragen
from ragen.errors import RagenError
from ragen.settings.schema import Config
from ragen.sweeps.ablation import read_ablation
from ragen.sweeps.sweep import progress_of
from tests.support import ROOT
from tests.sweeps.made_up import config_of, write_run

STUDY = r"""
base: own.yaml
seeds: [3]
overrides:
  algorithm: grpo
  trainer: {test_freq: 7, save_freq: 7}
runs:
  plain:
  1e-4: {actor_rollout_ref.actor.optim.lr: 1e-4, trainer.test_freq: 8}
  dapo: [algorithm=dapo]
  wordy:
    base: tiny
    overrides:
      ctx_manager.prompts.system: "It's a=b, [c]\n\"ü\" \\"
      trainer.project_name: "true"
      trainer.max_actor_ckpt_to_keep: null
      es_manager.val: {env_groups: "${trainer.seed}", env_configs.tags: [Bandit, FrozenLake]}
      es_manager.curriculum.stages: []
"""


def configs_of(file, *overrides):
    return read_ablation(file).configs(file.parent, overrides)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_have_a_byte_order_mark(tmp_path, encoding):
    (file := tmp_path / "study.yaml").write_text(STUDY, encoding="utf-8")
    plain = read_ablation(file)
    file.write_text(STUDY, encoding=encoding)
    assert read_ablation(file) == plain


def test_a_run_is_its_base_then_the_shared_overrides_then_its_own_then_the_typed_ones(tmp_path):
    (tmp_path / "own.yaml").write_text("defaults: [tiny, _self_]\nppo_mini_batch_size: 5")
    (tmp_path / "study.yaml").write_text(STUDY, encoding="utf-8")
    plain, slow, dapo, wordy = configs_of(tmp_path / "study.yaml", "trainer.save_freq=9").values()
    assert (plain.trainer.experiment_name, plain.trainer.seed) == ("study/plain/seed-3", 3)
    assert [(c.trainer.test_freq, c.trainer.save_freq) for c in (plain, slow)] == [(7, 9), (8, 9)]
    assert slow.actor_rollout_ref.actor.optim.lr == 1e-4
    assert [c.actor_rollout_ref.actor.clip_ratio_high for c in (plain, dapo)] == [0.2, 0.28]
    assert (plain.ppo_mini_batch_size, wordy.ppo_mini_batch_size) == (5, 128)
    assert wordy.ctx_manager.prompts.system == 'It\'s a=b, [c]\n"ü" \\'
    assert (wordy.trainer.project_name, wordy.trainer.max_actor_ckpt_to_keep) == ("true", None)
    assert (wordy.es_manager.val.env_groups, wordy.es_manager.val.env_configs.tags) == (3, ["Bandit", "FrozenLake"])


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/ablations/*.yaml")), ids=lambda file: file.name)
def test_the_examples_load(file):
    one_seed = read_ablation(file).model_copy(update={"seeds": [0]})
    assert {type(config) for config in one_seed.configs(file.parent).values()} == {Config}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not an ablation"),
        ("runs: {a: [", "not valid YAML"),
        ("runs:\n  a: {}\n  a: {}", "duplicate key a"),
        ("runs: {a: {}, A: {}}", "comes twice"),
        ("runs: {}", "runs is empty"),
        ("runs: [a, b]", "with no dash"),
        ("runs: {off: {}}", "Put quotes around the name"),
        ("runs: {../a: {}}", "is to be a folder's"),
        (f"runs: {{{'é' * 101}: {{}}}}", "may have 200 bytes"),
        ("runs: {a: {trainer: {seed: 1}}}", "List the seeds under seeds"),
        ("runs: {a: {description: b, lora.rank: 8}}", "go under overrides"),
        ("runs: {a: lora.rank=8}", "Write overrides as"),
        ("runs: {a: {}}\nseed: [1]", "Did you mean 'seeds'"),
        ("runs: {a: {}}\nseeds: 3", "should be a list"),
        ("runs: {a: {}}\nseeds: [1, 1]", "comes twice"),
        ("runs: {a: {}}\nbase: tny", "Did you mean 'tiny'"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(RagenError, match=message):
        ragen.sweep(tmp_path / "study.yaml")


def study(folder, **runs):
    shared = {"trainer": {"local_log_dir": str(folder), "total_training_steps": 2}}
    return {"name": "study", "base": "tiny", "seeds": [1], "overrides": shared, "runs": runs}


def test_a_dry_run_finds_every_bad_job_and_writes_nothing(tmp_path):
    bad = {"key": ["trainer.tset_freq=1"], "env": ["custom_envs.FrozenLake.env_config.size=one"]}
    result = ragen.sweep(study(tmp_path, good=[], **bad), dry_run=True)
    assert result.failed.keys() == {"key/seed-1", "env/seed-1"} and "size is 'one'" in result.failed["env/seed-1"]
    assert result.ran == [] and not list(tmp_path.iterdir())


@pytest.mark.large
def test_a_finished_run_is_skipped_unless_the_file_has_changed_it(tmp_path):
    for name in ("same", "edited"):
        write_run(tmp_path, f"study/{name}/seed-1", 1, [0, 0, 0.5])
    before = (tmp_path / "study/edited/seed-1/config.yaml").read_bytes()
    ablation = study(tmp_path, same=[], edited=["agent_proxy.max_turn=4"], later=[])
    result = ragen.sweep(ablation, runs=["same", "edited/seed-1"])
    assert (result.skipped, result.ran, list(result.failed)) == (["same/seed-1"], [], ["edited/seed-1"])
    assert "agent_proxy.max_turn was 10, and is now 4" in result.failed["edited/seed-1"]
    assert [row.group for row in result.comparison.rows] == ["same"]
    assert (tmp_path / "study/edited/seed-1/config.yaml").read_bytes() == before
    with pytest.raises(RagenError, match="Did you mean 'later'"):
        ragen.sweep(ablation, runs=["latr"])


@pytest.mark.large
def test_a_job_that_exits_early_with_no_error_has_failed(tmp_path):
    (tmp_path / "quits.py").write_text(
        "import os\nfrom ragen.env.frozen_lake.env import FrozenLakeEnv\n"
        "class Quits(FrozenLakeEnv):\n    def __init__(self, config):\n        os._exit(0)"
    )
    result = ragen.sweep(study(tmp_path, quits={"custom_envs.FrozenLake.env_type": f"{tmp_path}/quits.py:Quits"}))
    assert "before its last step" in result.failed["quits/seed-1"] and result.comparison is None


def test_the_folder_alone_says_how_far_a_job_is(tmp_path):
    def progress(*overrides):
        return progress_of(config_of(tmp_path, "run", 1, *overrides))

    assert progress().description == "to run"
    run = write_run(tmp_path, "run", 1, [0, 0, 0.5])
    (run / "global_step_1/state").mkdir(parents=True)
    (run / "global_step_1/state/trainer.json").touch()
    assert progress().description == "to resume from step 1"  # it was killed between its last line and its last save
    (run / "global_step_1").rename(run / "global_step_2")
    assert progress("trainer.launcher=inline").description == "finished at step 2"
    assert "but with trainer.max_lag=0" in progress("trainer.max_lag=1").description
    assert progress("trainer.total_training_steps=3").description == "to resume from step 2"
    with pytest.raises(RagenError, match="total_training_steps is now 1"):
        progress("trainer.total_training_steps=1")
