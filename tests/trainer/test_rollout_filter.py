import pytest

from ragen.algo.rewards import assign_rewards
from ragen.trainer.rollout_filter import advantage_scales, filter_groups
from tests.support import made_up_group, made_up_turn, small_config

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
    assign_rewards(groups, config.agent_proxy.reward_normalization, per_turn=False)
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


def choose(scores, settings):
    """The groups kept when group i has the mean return scores[i]."""
    overrides = [f"{ROLLOUT}_{setting}" for setting in f"metric=reward {settings}".split()]
    config = small_config(*overrides, f"es_manager.train.env_groups={len(scores)}")
    groups = [made_up_group(score, score, number=number) for number, score in enumerate(scores)]
    return [group.id for group in filter_groups(groups, config, None)[0]]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ("value=0.9", [1, 3, 6]),  # 5 + 3 + 1 is the first sum past 0.9 x 9.5 - 0.01
        ("value=0.9 selection_eps=0.6", [1, 6]),
        ("value=0.9 top_p_prob_mode=softmax", [1, 6]),  # e^5 is 0.84 of the mass, and with e^3 0.95
        ("value=0.7 top_p_prob_mode=softmax type=smallest", [0, 2, 5, 7]),  # 4 of 5.03
        ("value=1", list(range(8))),
        ("value=1 include_zero=false", [1, 3, 4, 6]),
        ("value=0.5 strategy=min_p", [1, 6]),
        ("value=0.5 strategy=min_p type=smallest include_zero=false", [3, 4]),
        ("value=0.4 strategy=top_k", [1, 3, 6]),
        ("value=5 strategy=top_k_abs", [0, 1, 3, 4, 6]),
        ("value=5 strategy=top_k_abs include_zero=false", [1, 3, 4, 6]),
    ],
)
def test_the_strategies(settings, kept):
    assert choose([0, 3, 0, 1, 0.5, 0, 5, 0], settings) == kept


def test_a_batch_with_no_signal_can_keep_nothing():
    assert choose([0, 0], "value=0.9") == choose([0, 0], "include_zero=false") == []


def test_min_p_keeps_the_best_even_if_it_is_negative():
    assert choose([-3, -1], "value=0.5 strategy=min_p") == [1]


def test_groups_can_be_ranked_by_length_or_by_total_return():
    groups = [made_up_group([made_up_turn(9, reward=2)]), made_up_group(1.5, 1.5, number=1)]
    for metric, kept in {"length": 0, "reward": 0, "reward_sum": 1}.items():
        config = small_config(f"{ROLLOUT}_ratio=0.25", f"{ROLLOUT}_metric={metric}")
        assert [group.id for group in filter_groups(groups, config, None)[0]] == [kept]


@pytest.mark.parametrize(
    ("override", "scales"),
    [
        ("actor_rollout_ref.actor.filter_loss_scaling=none", [1, 1]),
        ("actor_rollout_ref.actor.filter_loss_scaling=linear", [0.25, 0.25]),
        ("actor_rollout_ref.actor.filter_loss_scaling=sqrt", [0.5, 0.5]),
        ("algorithm.soft_advantage_reweight=true", [0.2, 1]),
    ],
)
def test_advantages_can_be_scaled_by_what_was_kept(override, scales):
    kept = [made_up_group(0, 1), made_up_group(0, 5, number=1)]
    assert advantage_scales(kept, 8, small_config(override)) == pytest.approx(scales)
