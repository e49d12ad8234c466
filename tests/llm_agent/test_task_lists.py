"""Which tasks training and validation draw."""

import json
from collections import Counter as Tally
from dataclasses import dataclass

import pytest

from ragen import load_config
from ragen.env.data import Column, DatasetConfig, TaskPool, once_per_process
from ragen.env.holdout import split_of
from ragen.errors import ConfigError
from ragen.llm_agent import es_manager
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.scores import by_task, random_success
from tests.env.data.test_validation_data import write
from tests.llm_agent.scripted import Counter, Keyed, counter_config, play
from tests.support import small_config


@dataclass(kw_only=True)
class QuizConfig(DatasetConfig):
    pass


@once_per_process
def load(dataset):
    return TaskPool([row.text("question") for row in dataset.rows(Column("question"))], str, str(dataset))


class Quiz(Counter):
    """As the manual has it, and with no `task_key()`."""

    def __init__(self, config: QuizConfig):
        super().__init__(config)

    def reset(self, seed=None, mode=None):
        self.question = load(self.config.source()).pick(seed, mode)

    def step(self, action):
        return "", 1, True, {"success": True}

    def render(self):
        return self.question


class QuizWithoutMode(Quiz):
    def reset(self, seed=None):
        super().reset(seed)

    def task_key(self):
        return self.question


class FailsOnSome(Keyed):
    def reset(self, seed=None, mode=None):
        super().reset(seed)
        if seed % 5 < 2:
            raise OSError("the simulator broke")


def rows(path, numbers):
    path.write_text("".join(json.dumps({"question": f"q{number}"}) + "\n" for number in numbers))
    return path


def on(env, *overrides, groups=1, **data):
    settings = [f"custom_envs.Test.env_config.{key}={value}" for key, value in data.items()]
    return counter_config(f"custom_envs.Test.env_type={__name__}:{env}", *settings, *overrides, groups=groups)


def shown(manager, batches=1, tag="Test"):
    return [s.views[0].observation for _ in range(batches) for s in manager.reset() if s.episode.tag == tag]


def side(mode, count):
    return [f"q{number}" for number in range(count) if split_of(f"q{number}") == mode]


@pytest.mark.parametrize("env", ["Quiz", "QuizWithoutMode"])
@pytest.mark.parametrize("mix", ["[Test]", "[Bandit,Test]"])
def test_each_epoch_has_every_training_row_once_in_a_new_order(tmp_path, env, mix):
    def stream(*overrides):
        config = on(env, f"es_manager.train.env_configs.tags={mix}", *overrides, groups=6, data_path=file)
        return shown(EnvStateManager(config), batches=60)

    file, training = rows(tmp_path / "a.jsonl", range(100)), side("train", 100)
    drawn, size = stream(), len(training)
    first, second = drawn[:size], drawn[size : 2 * size]
    assert sorted(first) == sorted(second) == sorted(training) and training != first != second
    assert {int(question[1:]) // 25 for question in first[:20]} == {0, 1, 2, 3}  # as if sorted by four topics
    assert stream() == drawn != stream("trainer.seed=1")


def test_a_resumed_run_goes_on_within_its_epoch(tmp_path):
    config = on("Quiz", groups=7, data_path=rows(tmp_path / "a.jsonl", range(30)))
    straight, resumed = shown(EnvStateManager(config), batches=9), EnvStateManager(config)
    resumed.tasks_drawn = 5 * 7
    assert shown(resumed, batches=4) == straight[5 * 7 :]


@pytest.mark.parametrize("env", ["Quiz", "QuizWithoutMode"])
@pytest.mark.parametrize("groups", ["all", 1000])
def test_validation_in_training_plays_each_held_out_row_once(tmp_path, env, groups):
    config = on(env, f"es_manager.val.env_groups={groups}", data_path=rows(tmp_path / "a.jsonl", [*range(100)] * 2))
    assert sorted(shown(EnvStateManager(config, "val"))) == sorted(side("val", 100))


def test_a_partial_validation_is_a_sample_that_ignores_the_order_of_the_file(tmp_path):
    def sample(name, numbers, *overrides):
        file = rows(tmp_path / name, numbers)
        return shown(EnvStateManager(on("Quiz", "es_manager.val.env_groups=20", *overrides, val_data_path=file), "val"))

    chosen = sample("a.jsonl", range(400))
    assert len(set(chosen)) == 20 and {int(question[1:]) // 100 for question in chosen} == {0, 1, 2, 3}
    assert sample("b.jsonl", range(399, -1, -1)) == chosen != sample("a.jsonl", range(400), "seed.val=124")
    more = sample("a.jsonl", range(400), "trainer.validation_steps=2")
    assert more[:20] == chosen and len(set(more)) == 40


@pytest.mark.parametrize(("key", "validated", "trained"), [("val_data_path", 20, 0), ("data_path", 20, 10)])
def test_no_row_is_both_trained_and_validated_on_under_two_tags(tmp_path, key, validated, trained):
    other = rows(tmp_path / "b.jsonl", range(40, 60))
    tag = f"custom_envs.Other={{env_type: '{__name__}:Quiz', env_config: {{{key}: '{other}'}}}}"
    val = "es_manager.val={env_groups: all, env_configs: {tags: [Other]}}"
    config = on("Quiz", tag, val, groups=50, data_path=rows(tmp_path / "a.jsonl", range(50)))
    in_training, in_validation = set(shown(EnvStateManager(config))), shown(EnvStateManager(config, "val"), tag="Other")
    left_out = set(side("train", 50)) & {f"q{number}" for number in range(50 - trained, 50)}
    assert not in_training & set(in_validation) and len(in_validation) == validated - len(left_out)


def test_validation_data_needs_a_reset_that_passes_its_mode_on(tmp_path):
    with pytest.raises(ConfigError, match=r"needs reset\(seed, mode\)"):
        EnvStateManager(on("QuizWithoutMode", val_data_path=rows(tmp_path / "a.jsonl", range(9))), "val").reset()


@pytest.mark.parametrize("tag", ["SimpleSokoban", "WebShop", "Countdown"])
def test_a_shipped_environment_shares_out_its_whole_file(tmp_path, tag):
    split = f"{{env_groups: 30, group_size: 1, env_configs: {{tags: [{tag}]}}}}"
    data = f"custom_envs.{tag}.env_config.data_path={write(tmp_path / 'a.jsonl', tag, range(30))}"
    config = small_config(f"es_manager.train={split}", f"es_manager.val={split}", data)
    train, val = (
        [s.env.task_key().partition(":")[0] for s in EnvStateManager(config, m).reset()] for m in ("train", "val")
    )
    assert 0 < len(val) < 15 and len({*val, *train[: 30 - len(val)]}) == 30


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("groups", ["all", 100])
def test_an_environment_with_few_tasks_has_each_validated_once(groups, threads):
    settings = f"es_manager.val.env_groups={groups}", f"custom_envs.Test.parallel_friendly={threads}"
    manager = EnvStateManager(counter_config(*settings, "es_manager.val.group_size=2", env="Keyed"), "val")
    held_out = [task for task in range(40) if split_of(str(task)) == "val"]
    assert Tally(state.env.task for state in manager.reset()) == dict.fromkeys(held_out, 2)
    manager.close()


def test_generated_tasks_do_not_repeat():
    assert len(set(shown(EnvStateManager(load_config("tiny"), "val"), tag="FrozenLake"))) == 256
    bandit = EnvStateManager(load_config("_1_bandit"), "val")
    assert Tally(task.tag for task in bandit.next_tasks()) == {"Bandit": 24, "BanditTest": 16}


def test_a_task_that_cannot_start_still_counts():
    groups, _ = play("a</answer>", on("FailsOnSome", "es_manager.val.env_groups=20"), val=True)
    assert Tally(group.episodes[0].outcome for group in groups) == {"error": 8, "success": 12}


def test_all_needs_a_number_for_a_tag_that_never_runs_out(tmp_path):
    settings = "es_manager.val={env_groups: all, env_configs: {tags: [Test, TicTacToeDuel]}}"
    file = rows(tmp_path / "a.jsonl", range(9))
    with pytest.raises(ConfigError, match="TicTacToeDuel keeps making new ones"):
        EnvStateManager(on("Quiz", settings, val_data_path=file), "val").next_tasks()
    config = on("Quiz", settings, "es_manager.val.env_configs.n_groups=[1,4]", val_data_path=file)
    assert Tally(task.tag for task in EnvStateManager(config, "val").next_tasks()) == {"Test": 9, "TicTacToeDuel": 4}


def test_all_keeps_to_the_limit_on_a_batch(tmp_path):
    config = on(
        "Quiz",
        "es_manager.val={env_groups: all, group_size: 200000}",
        val_data_path=rows(tmp_path / "a.jsonl", range(9)),
    )
    with pytest.raises(ConfigError, match="makes 1,800,000 episodes"):
        EnvStateManager(config, "val").next_tasks()
    with pytest.raises(ConfigError, match=r"env_groups cannot be 'every'\. Give a number from 1 to 1,000,000, or all"):
        small_config("es_manager.val.env_groups=every")


def test_a_validation_in_parts_equals_one_played_at_once(monkeypatch):
    def played():
        groups, _ = play(lambda state: f"{state.views[-1].legal_actions[0]}</answer>", config, val=True)
        episodes = [(e.id, e.group, e.seed, e.outcome, e.seating, len(e.turns)) for g in groups for e in g.episodes]
        return groups, episodes

    mix = "{env_groups: 10, group_size: 2, env_configs: {tags: [FrozenLake, TicTacToeSelfPlay]}}"
    config = small_config(f"es_manager.val={mix}", "agent_proxy={constrain_actions: false, max_turn: 5}")
    groups, at_once = played()
    assert [len(task.episodes) for task in by_task(groups, 10)] == [2] * 5 + [4] * 5  # two seats are one task
    monkeypatch.setattr(es_manager, "MAX_AT_ONCE", 6)
    assert played()[1] == at_once
    manager = EnvStateManager(config, "val")
    assert "FrozenLake" in random_success(manager) and len(manager.instances) <= 6 and len(manager.task_keys) == 5
