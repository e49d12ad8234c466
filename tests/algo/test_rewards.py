import pytest

from ragen.algo.rewards import assign_rewards, normalize
from ragen.settings.schema.agent import RewardNormalizationConfig
from tests.support import made_up_group, made_up_turn


def train_rewards(groups, grouping="state", method="mean", per_turn=False):
    assign_rewards(groups, RewardNormalizationConfig(grouping=grouping, method=method), per_turn)
    return [turn.train_reward for group in groups for episode in group.valid_episodes for turn in episode.turns]


@pytest.mark.parametrize(
    ("scores", "method", "expected"),
    [
        ([1, 0, 0, 0], "identity", [1, 0, 0, 0]),
        ([1, 0, 0, 0], "mean", [0.75, -0.25, -0.25, -0.25]),
        ([1, 0, 0, 0], "mean_std", [1.5, -0.5, -0.5, -0.5]),
        ([1] + [0] * 15, "mean_std", [3.75] + [-0.25] * 15),
        ([1] + [0] * 15, "asym_clip", [3] + [-0.25] * 15),
        ([0] + [1] * 15, "asym_clip", [-1] + [0.25] * 15),
        ([0.1] * 3, "mean_std", [0, 0, 0]),
        ([7], "mean_std", [7]),
    ],
)
def test_normalisation(scores, method, expected):
    assert normalize(scores, method)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("grouping", "expected"),
    [("state", [-1, 1, -1, 1, -1, 1]), ("inductive", [-3, -1, 1, 3, -1, 1]), ("batch", [-5, -3, -1, 1, 3, 5])],
)
def test_grouping_chooses_the_baseline(grouping, expected):
    groups = [made_up_group(0, 2), made_up_group(4, 6, number=1), made_up_group(8, 10, number=2, tag="Other")]
    assert train_rewards(groups, grouping) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("method", "expected"), [("mean", [0.667, -0.333, -0.333]), ("mean_std", [1.155, -0.577, -0.577])]
)
def test_a_failed_episode_stays_out_of_the_baseline(method, expected):
    group = made_up_group(1, 1, 0, 0)
    group.episodes[1].outcome = "error"
    assert train_rewards([group], method=method) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("per_turn", "expected"), [(False, [0, 0.9]), (True, [-0.1, 1])])
def test_the_format_penalty_counts_wherever_rewards_are_placed(per_turn, expected):
    group = made_up_group([made_up_turn(penalty=-0.1), made_up_turn(reward=1)])
    assert train_rewards([group], method="identity", per_turn=per_turn) == pytest.approx(expected)


def test_a_custom_score_is_paid_whole_at_the_end():
    group = made_up_group([made_up_turn(reward=1), made_up_turn(reward=2)])
    group.episodes[0].custom_score = 7
    assert train_rewards([group], method="identity", per_turn=True) == [0, 7]


def test_turn_scores_add_up_to_the_normalised_return():
    group = made_up_group([made_up_turn(reward=0.5), made_up_turn(reward=0.5)], 0, 0, 0)
    assert train_rewards([group], method="mean_std", per_turn=True) == pytest.approx(
        [1, 0.5, -0.5, -0.5, -0.5], abs=1e-4
    )
