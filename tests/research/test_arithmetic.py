"""The arithmetic of rewards from a model, their mix and the auxiliary SFT loss, against values worked out by hand."""

import math

import pytest
import torch
from pytest import approx

from ragen.algo.auxiliary_sft import append_sft_tokens, separate_means, with_sft_loss
from ragen.algo.losses import Targets
from ragen.algo.rewards import mix_rewards
from ragen.research.latro import latro_reward
from ragen.research.self_likelihood import min_max_scale
from ragen.research.vr_cli import perplexity_gain, vr_cli_reward
from ragen.rollout import Candidate
from tests.support import made_up_group, made_up_turn, small_config

REWARDS = small_config().rewards


def test_the_gain_is_the_share_of_perplexity_that_the_reply_takes_away():
    with_reply, without = math.log(1 / 2 * 1 / 8), math.log(1 / 5 * 1 / 5)  # perplexities of 4 and 5
    assert perplexity_gain(with_reply, without, 2) == approx(20)
    assert perplexity_gain(without, with_reply, 2) == approx(-25)
    assert -math.inf < perplexity_gain(-1e9, 0, 1) < 0


@pytest.mark.parametrize(
    ("gain", "reward"),
    [(-25, 0), (0.049, 0), (0.05, 0.5), (0.99, 0.5), (1, 0.9), (1.99, 0.9), (2, 1), (100, 1), (math.nan, 0)],
)
def test_vr_cli_pays_by_thresholds_in_percent(gain, reward):
    assert vr_cli_reward(gain, REWARDS.vr_cli) == reward


def test_latro_pays_the_answers_logprob_less_the_rationales_drift():
    strict = REWARDS.latro.with_changes({"unfinished_penalty": 2.0})
    assert latro_reward(-1.5, -10 - -14, True, strict) == approx(-1.7)
    assert latro_reward(-1.5, -10 - -14, False, strict) == approx(-3.7)
    assert latro_reward(-1.5, -14 - -10, False, REWARDS.latro) == approx(-1.3)


def test_likelihoods_are_scaled_between_the_least_and_the_most():
    assert min_max_scale([-9, -1, -7]) == [0, 1, 0.25]
    assert min_max_scale([-3]) == [0.5] and min_max_scale([-3, -3 + 1e-9]) == [0.5, 0.5]


def test_the_mix_is_a_weighted_sum_that_reaches_candidates_and_can_be_redone():
    played, tried = made_up_turn(reward=10), made_up_turn(reward=4)
    played.reward_parts, tried.reward_parts = {"outcome": 0.8, "negotiation": 0.5, "board": 7}, {"outcome": 0.2}
    played.candidates = [Candidate(tried, (), False)]
    episodes = made_up_group([played]).episodes
    mix_rewards(episodes, {"outcome": 0.5, "negotiation": 0.2})
    assert (played.reward, tried.reward) == approx((0.5, 0.1))
    played.reward_parts["vr_cli"] = 0.9
    mix_rewards(episodes, {"vr_cli": 0.3, "outcome": 0.5, "negotiation": 0.2, "env": -0.01})
    assert (played.reward, tried.reward) == approx((0.27 + 0.4 + 0.1 - 0.1, 0.1 - 0.04))


def test_taught_tokens_get_cross_entropy_and_stay_out_of_the_policys_loss_and_statistics():
    def policy_loss(output, targets):
        return -targets.advantages * output[0], {"entropy": output[1]}

    halves, advantages = torch.full((2,), 0.5), torch.tensor([3.0, -1.0])
    targets = append_sft_tokens(Targets(halves, advantages, halves, torch.zeros(2), halves), torch.tensor([0.25]))
    losses, stats = with_sft_loss(
        policy_loss, (torch.tensor([-1.0, -2.0, -4.0]), torch.tensor([1.0, 2.0, 9.0])), targets
    )
    assert losses.tolist() == [3, -2, 4] and targets.weights.tolist() == [0.5, 0.5, 0.25]
    means = {name: float(values @ targets.weights / 1.25) for name, values in stats.items()}
    assert separate_means(means, targets) == approx({"entropy": 1.5, "answer_loss": 4})
