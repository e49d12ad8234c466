import json

import pytest

from ragen.llm_agent.curriculum import Curriculum
from ragen.llm_agent.es_manager import EnvStateManager
from tests.llm_agent.scripted import counter_config
from tests.support import made_up_group, small_config


def group_with(wins, number=0, tag="Test"):
    group = made_up_group(0, 0, 0, 0, number=number, tag=tag)
    for episode in group.episodes[:wins]:
        episode.outcome = "success"
    return group


@pytest.mark.parametrize(
    ("stages", "wins", "expected"),
    [
        ("{tags: [Bandit], until_step: 2}, {tags: [Countdown], until_step: 3}", [0] * 5, "BBCFF"),
        ("{tags: [Bandit], until_success: 0.75}", [4, 1, 3, 3, 0], "BBBBF"),  # one good step is not enough
        ("{tags: [Bandit], until_success: 0.5}, {tags: [Countdown], until_success: 0.5}", [4] * 5, "BBCCF"),
        ("{tags: [Bandit], until_success: 0.9, until_step: 3}", [0] * 5, "BBBFF"),
    ],
)
def test_a_stage_ends_at_its_step_or_its_success(stages, wins, expected):
    config = small_config(f"es_manager.curriculum={{window: 2, stages: [{stages}]}}").es_manager
    played, state = "", Curriculum(config).state()
    for step, count in enumerate(wins, 1):
        curriculum = Curriculum(config)  # anew each step, to show that its state is all that it needs
        curriculum.restore(json.loads(json.dumps(state)))
        played += curriculum.group_tags()[0][0]
        curriculum.observe(step, [group_with(count)], {})
        state = curriculum.state()
    assert played == expected


def test_a_new_stage_gets_its_own_environments():
    stage = "{tags: [Bandit, FrozenLake], n_groups: [3, 1], until_step: 1}"
    manager = EnvStateManager(small_config(f"es_manager.curriculum.stages=[{stage}]"))
    assert [type(state.env).__name__ for state in manager.reset()[::4]] == ["BanditEnv"] * 3 + ["FrozenLakeEnv"]
    manager.curriculum.observe(1, [group_with(0)], {})
    assert {type(state.env).__name__ for state in manager.reset()} == {"FrozenLakeEnv"}


def test_a_solved_task_is_drawn_again_only_when_no_other_is_left():
    manager = EnvStateManager(counter_config("es_manager.curriculum.retire_at=0.75", env="Keyed"))

    def draw(step, wins):
        [state] = manager.reset()
        manager.curriculum.observe(step, [group_with(wins)], manager.task_keys)
        return state.env.task

    tasks = {draw(step, wins=2) for step in range(40)}
    drawn = [draw(step, wins=3) for step in range(len(tasks) + 1)]
    assert sorted(drawn[:-1]) == sorted(tasks) and drawn[-1] in tasks
