"""A user's own Hydra config groups."""

import pytest
import yaml

from ragen import load_config
from ragen.errors import ConfigError
from ragen.sweeps.ablation import ablation_of
from tests.manual.commands import ragen

FILES = {
    "mine": "defaults: [tiny, {env: a}, {algorithm: grpo}, _self_]",
    "plain": "defaults: [tiny, _self_]",
    "open": "defaults: [tiny, {env: '???'}, _self_]",
    "env/a": "agent_proxy: {max_turn: 3}\nseed: {val: 1}",
    "env/b": "agent_proxy: {max_turn: 4}",
    "experiment/x": "trainer: {seed: 9}",
    "experiment/y": "defaults: [{/algorithm: gspo}, _self_]\ntrainer: {seed: 8}",
    "trainer/short": "trainer: {total_training_steps: 5}",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "conf" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "conf" / f"{name}.yaml").write_text(f"# @package _global_\n{text}")
    return tmp_path / "conf"


def load(folder, name, overrides):
    return load_config(str(folder / f"{name}.yaml"), overrides.split())


def test_a_choice_replaces_the_default_and_a_plus_adds_one(folder):
    config = load(folder, "mine", "env=b +experiment=x algorithm=dapo trainer=short trainer={test_freq:7}")
    assert (config.agent_proxy.max_turn, config.seed.val, config.trainer.seed) == (4, 123, 9)
    assert config.actor_rollout_ref.actor.clip_ratio_high == 0.28
    assert (config.trainer.total_training_steps, config.trainer.test_freq) == (5, 7)
    assert load(folder, "open", "env=b").agent_proxy.max_turn == 4


def test_an_algorithm_replaces_the_one_that_an_experiment_brings(folder):
    config = load(folder, "plain", "algorithm=cispo +experiment=y")
    assert (config.algorithm.policy_loss, config.trainer.seed) == ("cispo", 8)


def test_the_command_finds_groups_beside_the_config_and_in_other_folders(folder):
    for where in (
        ["--config-name", folder / "mine.yaml"],
        ["--config-dir", folder, "--config-name", "mine"],
        ["--config-path", folder, "--config-name", "mine"],
        ["--config-name", "tiny", f"hydra.searchpath=[file://{folder}]"],
    ):
        config = yaml.safe_load(ragen("train", *where, "env=b", "+experiment=x", "algorithm=dapo", "--cfg", "job"))
        assert (config["agent_proxy"]["max_turn"], config["trainer"]["seed"]) == (4, 9)
        assert config["actor_rollout_ref"]["actor"]["clip_ratio_high"] == 0.28


def test_an_ablations_run_chooses_again(folder):
    runs = {"a": {}, "b": {"+experiment": "y", "env": "b"}}
    ablation = ablation_of({"name": "n", "base": "plain.yaml", "overrides": ["+experiment=x"], "runs": runs}, "")
    first, second = ablation.configs(folder).values()
    assert [(c.algorithm.policy_loss, c.agent_proxy.max_turn) for c in (first, second)] == [("ppo", 10), ("gspo", 4)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env=c", "There is no env 'c'. Choose from: a, b."),
        ("+experiment=xx", "There is no experiment 'xx'. Did you mean 'x'?"),
        ("env=3", "should name a config of that group"),
        ("evn=b", "Unknown key evn"),
    ],
)
def test_a_mistake_is_named(folder, override, message):
    with pytest.raises(ConfigError) as error:
        load(folder, "mine", override)
    assert message in str(error.value)
