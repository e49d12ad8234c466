"""LaTRO (arXiv:2411.04282): a rationale earns the log-prob that the policy then gives to the gold answer."""

import bisect
from collections.abc import Sequence

from ragen.algo.likelihood_rewards import latro_reward
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.rollout import END_THINK, Turn
from ragen.trainer.model_rewards.likelihoods import (
    Sample,
    Verdict,
    continuation,
    summed_logprobs,
    unrestricted,
    within,
)
from ragen.workers.group import WorkerGroup


class Latro:
    def __init__(self, contexts: ContextManager, workers: WorkerGroup) -> None:
        self._contexts = contexts
        self._workers = workers
        self._config = contexts.config.rewards.latro
        self._limit = contexts.config.actor_rollout_ref.rollout.max_model_len

    def __call__(self, samples: Sequence[Sample]) -> list[Verdict | None]:
        solved = [sample for sample in samples if sample.played.gold]
        answers = [self._gold_answer(sample) for sample in solved]
        rationales = [self.rationale(sample.turn) for sample in solved]
        for_kl = rationales if self._config.kl_coef else []
        logprobs = summed_logprobs(self._workers, "actor", [*answers, *for_kl])  # in one tree, as they share the most
        reference = summed_logprobs(self._workers, "ref", for_kl)
        ratios = [own - ref for own, ref in zip(logprobs[len(answers) :], reference, strict=True)]
        verdicts = map(self._verdict, answers, rationales, logprobs, ratios or [0.0] * len(solved))
        return [next(verdicts) if sample.played.gold else None for sample in samples]

    def rationale(self, turn: Turn) -> Turn:
        """The turn up to the end of its thinking. The closing tag is part of it: when to stop is the model's choice."""
        tokens, decode = turn.reply.tokens, self._contexts.chat.decode
        length = bisect.bisect_left(range(len(tokens)), True, key=lambda count: END_THINK in decode(tokens[:count]))
        return unrestricted(turn, length)

    def _gold_answer(self, sample: Sample) -> Turn:
        """As much of the solver's plan as one reply may hold, after the reply's thinking, which is closed for it."""
        contexts, turn = self._contexts, sample.turn
        actions = sample.played.gold[: contexts.format_of(sample.tag).max_actions]
        closing = contexts.chat.encode(END_THINK)
        answer = contexts.write_answer(actions, sample.tag)[len(closing) :][: self._limit - 1]
        return within(
            self._limit, continuation([turn.context.ids(), contexts.reasoning(turn).tokens, closing], answer)
        )[0]

    def _verdict(self, answer: Turn, rationale: Turn, logprob: float, log_ratio: float) -> Verdict:
        reply = rationale.reply
        finished = END_THINK in self._contexts.chat.decode(reply.tokens) and reply.sampled[-1]
        details = {"answer_logprob": logprob, "unfinished": float(not finished)}
        details |= {"kl": log_ratio} if self._config.kl_coef else {}
        return Verdict(latro_reward(logprob, log_ratio, finished, self._config), details, answer)
