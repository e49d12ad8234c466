import math

import pytest
import torch

from ragen.algo.kl import KlController, estimate_kl
from ragen.algo.losses import Targets, actor_loss, critic_loss, ppo_clip, token_weights
from tests.support import small_config

CONFIG = small_config()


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
    logprob = torch.tensor([math.log(ratio) - 2], requires_grad=True)
    value, stats = ppo_clip(logprob, torch.tensor([-2.0]), torch.tensor([advantage]), CONFIG.actor_rollout_ref.actor)
    value.backward()
    assert (value.item(), logprob.grad.item()) == pytest.approx((loss, gradient))
    assert bool(stats["pg_clipfrac"] | stats["pg_clipfrac_lower"]) == (gradient == 0)


def test_the_actor_loss_adds_the_entropy_bonus_and_the_kl():
    changes = {"entropy_coeff": 0.1, "use_kl_loss": True, "kl_loss_coef": 0.5}
    actor = CONFIG.actor_rollout_ref.actor.model_copy(update=changes)
    one = torch.ones(1)
    loss, _ = actor_loss(actor, (-one, 3 * one), Targets(one, advantages=2 * one, returns=one, ref_logprobs=-1.4 * one))
    assert loss.item() == pytest.approx(-2 - 0.3 + 0.2)


def test_the_value_loss_is_clipped_around_the_old_value():
    values = torch.tensor([0.2, 0.9, -1.0], requires_grad=True)
    ones = torch.ones(3)
    loss, _ = critic_loss(CONFIG.critic, (values,), Targets(ones, ones, returns=ones, old_values=0 * ones))
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([0.32, 0.125, 2.0])
    assert values.grad.tolist() == pytest.approx([-0.8, 0, -2])


@pytest.mark.parametrize(
    ("mode", "expected"), [("token-mean", 1), ("seq-mean-token-mean", 2), ("seq-mean-token-sum", 2)]
)
def test_token_weights_average_over_the_whole_mini_batch(mode, expected):
    assert float(token_weights(torch.tensor([3, 7, 7, 7]), mode) @ torch.tensor([4.0, 0, 0, 0])) == expected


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
