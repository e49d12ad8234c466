"""LaTRO's rewards and gradient, against the paper's formulas in plain PyTorch."""

import pytest
import torch
from pytest import approx

from tests.research.scripted_learning import ids, learn_from, logprob

PAPER = (
    "rewards.weights={env: 0, latro: 1}",
    "algorithm.adv_estimator=rloo",
    "actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum",
)
THOUGHTS = ["hm", "let me see", "on and on"]
RATIONALES = ["hm</think>", "let me see</think>", "on and on"]
"""The third never closes."""


def ponder(state):
    rationale = RATIONALES[state.episode.id]
    return rationale + "<answer>stop</answer>" * rationale.endswith(">")


def terms(step, turn, thought, rationale, gold):
    """log p(y | x, z), log p(z | x) and log p0(z | x)."""
    x = turn.context.ids().tolist()
    answer = logprob(step.actor, x + ids(f"{thought}</think>"), ids(f"<answer>{gold}</answer>"))
    return answer, logprob(step.actor, x, ids(rationale)), logprob(step.reference, x, ids(rationale))


def assert_gradient_is_that_of(loss, step):
    loss.backward()
    expected = {name: weight.grad for name, weight in step.actor.named_parameters() if weight.requires_grad}
    assert max(gradient.abs().max() for gradient in expected.values()) > 0.1
    torch.testing.assert_close(step.gradients, expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("beta", "w", "more"),
    [
        (0.05, 1, "micro_token_budget=8192"),
        (0.5, 0.3, "micro_token_budget=1"),
        (0.5, 0, "micro_token_budget=8192"),
        (0, 1, "actor_rollout_ref.actor.use_ref=false"),
        (0.5, 1, "lora.rank=4"),
    ],
)
def test_the_rewards_and_the_gradient_are_the_papers(beta, w, more):
    latro = f"rewards.latro={{kl_coef: {beta}, answer_loss_coef: {w}, unfinished_penalty: 2}}"
    step = learn_from(ponder, *PAPER, latro, more, "agent_proxy.max_turn=1")
    rows = [terms(step, e.turns[0], THOUGHTS[e.id], RATIONALES[e.id], "g0") for e in step.episodes]
    answer, own, reference = map(torch.stack, zip(*rows, strict=True))
    rewards = (answer - beta * (own - reference) - torch.tensor([0, 0, 2])).detach()
    assert [episode.score for episode in step.episodes] == approx(rewards.tolist(), abs=1e-4)
    assert step.metrics["train/Quiz/latro/unfinished"] == approx(1 / 3)
    advantages = rewards - (rewards.sum() - rewards) / 2
    assert step.advantages[0] == approx([float(advantages[0])] * 3 + [0] * 6, abs=1e-3)
    assert step.metrics.get("actor/answer_loss") == (approx(-answer.mean().item() / 4, abs=1e-4) if w else None)
    assert_gradient_is_that_of((-advantages * own - w * answer).mean(), step)


def test_in_a_mix_over_several_turns_the_supervised_term_follows_the_reward():
    """The third episode loses its way, so its second turn has no gold answer."""
    actions = [["stop"], ["go", "stop"], ["lost", "stop"]]

    def reply(state):
        return (
            f"{RATIONALES[state.episode.id % 2]}<answer>{actions[state.episode.id][len(state.episode.turns)]}</answer>"
        )

    step = learn_from(reply, "rewards.weights={style: 2, env: 0, latro: 0.5}", "algorithm.adv_estimator=dr_grpo")
    answers, rewards, replies = [], [], []
    for episode, solved in zip(step.episodes, (1, 2, 1), strict=True):
        texts = THOUGHTS[episode.id % 2], RATIONALES[episode.id % 2]
        rows = [terms(step, turn, *texts, f"g{n}") for n, turn in enumerate(episode.turns[:solved])]
        answers.append(sum(answer for answer, _, _ in rows) / solved)
        latro = sum(answer - 0.05 * (own - reference) for answer, own, reference in rows) / solved
        rewards.append(2 * 0.5 * len(episode.turns) + 0.5 * latro.item())
        replies.append(sum(logprob(step.actor, t.context.ids().tolist(), t.reply.tokens) for t in episode.turns))
    assert [episode.score for episode in step.episodes] == approx(rewards, abs=1e-4)
    advantages, tokens = torch.tensor(rewards) - sum(rewards) / 3, sum(e.num_sampled for e in step.episodes)
    assert_gradient_is_that_of((-advantages * torch.stack(replies) - 0.5 * torch.stack(answers)).sum() / tokens, step)


def test_an_episode_with_no_gold_answer_is_not_the_best_of_its_group():
    def reply(state):
        state.env.actions += ["lost"] * (state.episode.id == 2)
        return f"{RATIONALES[state.episode.id % 2]}<answer>stop</answer>"

    first, second, lost = learn_from(reply, *PAPER).episodes
    assert lost.score == min(first.score, second.score) < max(first.score, second.score) < 0


def test_a_batch_with_no_gold_answer_says_so(capsys):
    def reply(state):
        state.env.actions.append("lost")
        return "</think><answer>stop</answer>"

    step = learn_from(reply, *PAPER)
    assert "latro scored no turn of Quiz in this step, because solve() gave no plan" in "".join(capsys.readouterr())
    assert step.metrics["actor/grad_norm"] == 0
