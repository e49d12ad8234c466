import pytest

from ragen.algo.rewards import credit_rewards
from ragen.trainer.rollout_filter import filter_groups
from tests.support import made_up_group, small_config

ROLLOUT = "actor_rollout_ref.rollout.rollout_filter"
REWARDS = [[0, 0.1], [0, 10], [20, 20], [1, 3]]
ENTROPIES = [[5, 5], [0, 1], [1, 4], [0.1, 0.1]]


def run(ratio, metric="reward_variance", kind="largest", method="identity", rewards=REWARDS):
    config = small_config(
        f"{ROLLOUT}_ratio={ratio}",
        f"{ROLLOUT}_metric={metric}",
        f"{ROLLOUT}_type={kind}",
        f"agent_proxy.reward_normalization.method={method}",
    )
    groups = [made_up_group(*scores, number=number) for number, scores in enumerate(rewards)]
    credit_rewards(groups, config.agent_proxy.reward_normalization, per_turn=False)
    kept, metrics = filter_groups(groups, config, (lambda _: ENTROPIES) if "entropy" in metric else None)
    return [group.id for group in kept], metrics


@pytest.mark.parametrize(
    ("metric", "largest", "smallest"),
    [
        ("reward", [1, 2], [0, 3]),
        ("reward_variance", [1, 3], [0, 2]),
        ("entropy", [0, 2], [1, 3]),
        ("entropy_variance", [1, 2], [0, 3]),
    ],
)
def test_the_four_metrics(metric, largest, smallest):
    assert (run(0.5, metric)[0], run(0.5, metric, "smallest")[0]) == (largest, smallest)


@pytest.mark.parametrize("method", ["identity", "mean", "mean_std", "asym_clip"])
def test_groups_are_ranked_on_raw_returns(method):
    assert run(0.25, method=method)[0] == [1]


@pytest.mark.parametrize(("ratio", "count"), [(0.01, 1), (0.74, 2), (1, 4)])
def test_the_count_rounds_down_to_at_least_one(ratio, count):
    assert len(run(ratio)[0]) == count


def test_ties_and_groups_of_one_keep_the_earliest():
    assert run(0.5, rewards=[[3], [1], [4], [2]])[0] == [0, 1]


def test_statistics_cover_all_groups_and_the_chosen():
    metrics = run(0.25)[1]
    assert metrics["rollout/in_group_std"] == pytest.approx((0.1 + 10 + 0 + 2) / 2**0.5 / 4)
    assert (metrics["rollout/chosen_in_group_max"], metrics["rollout/chosen_in_group_reward_mean"]) == (10, 5)
