import math

import pytest
import torch

from ragen.algo.kl import KlController, estimate_kl
from ragen.algo.losses import Targets, actor_loss, critic_loss, token_weights
from tests.support import small_config

ACTOR = "actor_rollout_ref.actor"
CONFIG = small_config()


def policy_loss(name, ratios, advantages, *overrides, turn=None, sampler=-2.0):
    """Each token's loss and gradient, where the old log-probs are all -2."""
    logprobs = (torch.tensor(ratios).log() - 2).requires_grad_()
    ones, advantages = torch.ones(len(ratios)), torch.tensor(advantages, dtype=torch.float)
    turn = torch.arange(len(ratios)) if turn is None else torch.tensor(turn)
    targets = Targets(ones, advantages, ones, turn, ones * torch.tensor(sampler), old_logprobs=-2 * ones)
    config = small_config(f"algorithm.policy_loss={name}", *overrides)
    loss, stats = actor_loss(config, (logprobs, 0 * ones), targets)
    loss.sum().backward()
    return pytest.approx(loss.tolist(), abs=1e-4), pytest.approx(logprobs.grad.tolist(), abs=1e-4), stats


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1.0, 2, -2.0, -2.0),
        (1.25, 2, -2.5, -2.5),  # a symmetric 0.2 would have clipped this
        (1.5, 2, -2.56, 0),
        (0.5, 2, -1.0, -1.0),
        (0.75, -2, 1.6, 0),
        (2.0, -2, 4.0, 4.0),
        (5.0, -2, 6.0, 0),  # the dual clip
    ],
)
def test_asymmetric_and_dual_clipping(ratio, advantage, loss, gradient):
    value, slope, stats = policy_loss("ppo", [ratio], [advantage])
    assert (value, slope) == ([loss], [gradient])
    assert bool(stats["pg_clipfrac"] | stats["pg_clipfrac_lower"]) == (gradient == 0)


def test_gspo_clips_a_turn_as_a_whole():
    # The geometric means are 1.2, which is within the bounds, and 2, which is not. PPO would treat each token apart.
    loss, gradient, _ = policy_loss("gspo", [0.48, 3.0, 1.0, 4.0], [2, 2, 2, 2], turn=[5, 5, 9, 9])
    assert (loss, gradient) == ([-2.4, -2.4, -2.56, -2.56], [-2.4, -2.4, 0, 0])


def test_cispo_clips_the_weight_but_keeps_every_gradient():
    loss, gradient, stats = policy_loss("cispo", [1.0, math.e, 1 / math.e], [2, 2, -1])
    assert (loss, gradient) == ([4, 2.56, -2.4], [-2, -2.56, 0.8])
    assert stats["pg_clipfrac"].tolist() == [False, True, True]
    assert policy_loss("cispo", [0.1], [1], f"{ACTOR}.clip_ratio_low=1")[1] == [-0.1]


def test_reinforce_weighs_a_turn_by_the_product_of_its_ratios():
    loss, gradient, _ = policy_loss("reinforce", [1.0, 2.0, 3.0], [3, -1, -1], turn=[0, 1, 1])
    assert (loss, gradient) == ([6, 6 * (math.log(2) - 2), 6 * (math.log(3) - 2)], [-3, 6, 6])


def test_sft_imitates_what_has_a_positive_advantage():
    assert policy_loss("sft", [1.0, 1.0, 1.0], [7, 0, -1])[:2] == ([2, 0, 0], [-1, 0, 0])


def test_truncated_importance_sampling_weighs_by_trainer_over_sampler():
    sampler = [-2 + math.log(2), -2, -2 - math.log(5)]
    assert policy_loss("ppo", [1.0] * 3, [1] * 3, f"{ACTOR}.tis_imp_ratio_cap=2", sampler=sampler)[1] == [-0.5, -1, -2]
    assert policy_loss("ppo", [1.0] * 3, [1] * 3, sampler=sampler)[1] == [-1, -1, -1]


def test_under_lag_the_clip_is_against_the_trainer_and_the_weight_against_the_sampler():
    # Trainer over sampler is 0.5, 1.5, 5 and 1.5. Against the sampler, the second ratio would be 1.65 and clipped.
    sampler = [-2 - math.log(weight) for weight in (0.5, 1.5, 5, 1.5)]
    settings = "trainer.max_lag=2", f"{ACTOR}.clip_ratio_high=0.2"
    loss, gradient, stats = policy_loss("ppo", [1.0, 1.1, 1.1, 1.5], [2, 1, -1, 1], *settings, sampler=sampler)
    assert loss == [-0.5 * 2, -1.5 * 1.1, 2 * 1.1, -1.5 * 1.2] and gradient == [-1, -1.65, 2.2, 0]
    assert stats["tis_clipfrac"].tolist() == [False, False, True, False]
    own_cap = policy_loss("ppo", [1.0] * 4, [1] * 4, *settings, f"{ACTOR}.tis_imp_ratio_cap=4", sampler=sampler)
    assert own_cap[1] == [-0.5, -1.5, -4, -1.5]


def test_the_weight_makes_a_stale_sample_give_the_present_policys_gradient():
    # The sampler chose between two actions at 3 to 1. The policy is now even, so d p(second) / d logit is 1/4.
    logit = torch.zeros((), requires_grad=True)
    logprobs = torch.stack([0 * logit, logit]).log_softmax(0)[[0, 0, 0, 1]]
    rewards, sampler = torch.tensor([0.0, 0, 0, 1]), torch.tensor([0.75, 0.75, 0.75, 0.25]).log()
    targets = Targets(torch.ones(4), rewards, rewards, torch.arange(4), sampler)
    loss, _ = actor_loss(small_config("trainer.max_lag=1"), (logprobs, torch.zeros(4)), targets)
    loss.mean().backward()
    assert float(logit.grad) == pytest.approx(-0.25)


def test_the_actor_loss_adds_the_entropy_bonus_and_the_kl():
    config = small_config(f"{ACTOR}={{entropy_coeff: 0.1, use_kl_loss: true, kl_loss_coef: 0.5}}")
    one = torch.ones(1)
    loss, _ = actor_loss(config, (-one, 3 * one), Targets(one, 2 * one, one, one, one, ref_logprobs=-1.4 * one))
    assert loss.item() == pytest.approx(-2 - 0.3 + 0.2)


def test_the_value_loss_is_clipped_around_the_old_value():
    values = torch.tensor([0.2, 0.9, -1.0], requires_grad=True)
    ones = torch.ones(3)
    loss, _ = critic_loss(CONFIG, (values,), Targets(*[ones] * 5, old_values=0 * ones))
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([0.32, 0.125, 2.0])
    assert values.grad.tolist() == pytest.approx([-0.8, 0, -2])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("token-mean", 16 / 6),
        ("seq-mean-token-mean", (4 + 0 + 6) / 3),
        ("seq-mean-token-sum", 16 / 3),
        ("seq-mean-token-sum-norm", 16 / 3 / 10),
        ("prompt-mean-token-mean", (1 + 6) / 2),
    ],
)
def test_token_weights_average_over_the_whole_mini_batch(mode, expected):
    episode, group = torch.tensor([3, 7, 7, 7, 8, 8]), torch.tensor([0, 0, 0, 0, 1, 1])
    weights = token_weights(episode, group, mode, response_length=10)
    assert float(weights @ torch.tensor([4.0, 0, 0, 0, 6, 6])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [("kl", [0.5, -1]), ("abs", [0.5, 1]), ("mse", [0.125, 0.5]), ("low_var_kl", [0.1065, 0.7183])],
)
def test_kl_estimators(estimator, expected):
    kl = estimate_kl(torch.tensor([-1.0, -2.0]), torch.tensor([-1.5, -1.0]), estimator)
    assert kl.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("kind", "kl", "expected"), [("fixed", 9, 1), ("adaptive", 9, 1.02), ("adaptive", 0.09, 0.99)])
def test_the_kl_controller(kind, kl, expected):
    controller = KlController(CONFIG.algorithm.kl_ctrl.model_copy(update={"type": kind, "kl_coef": 1.0}))
    controller.update(kl, episodes=1000)
    assert controller.coefficient == pytest.approx(expected)
