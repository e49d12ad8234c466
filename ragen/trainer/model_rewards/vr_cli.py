"""VR-CLI (arXiv:2503.22828): a reply earns by making what really followed likelier to a frozen model."""

import functools
from collections.abc import Sequence

from ragen.algo.likelihood_rewards import perplexity_gain, vr_cli_reward
from ragen.engine.interface import Message
from ragen.errors import ConfigError
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.rollout import Turn
from ragen.trainer.model_rewards.likelihoods import Sample, Verdict, continuation, summed_logprobs, within
from ragen.workers.group import WorkerGroup

_REPLY, _TARGET = -1, -2  # no tokenizer has these ids
_MOST_CHARACTERS_PER_TOKEN = 32


class VrCli:
    """What followed is the user's next message: once after the reply, and once after an empty reply."""

    def __init__(self, contexts: ContextManager, workers: WorkerGroup) -> None:
        self._contexts = contexts
        self._workers = workers
        self._config = contexts.config.rewards.vr_cli
        self._limit = contexts.config.actor_rollout_ref.rollout.max_model_len

    def __call__(self, samples: Sequence[Sample]) -> list[Verdict | None]:
        pairs = [self._pair(sample) for sample in samples]
        sums = iter(summed_logprobs(self._workers, "ref", [turn for pair in pairs for turn in pair]))
        return [self._verdict(next(sums), next(sums), pair[0].num_sampled) if pair else None for pair in pairs]

    def _verdict(self, with_reply: float, without_reply: float, tokens: int) -> Verdict:
        gain = perplexity_gain(with_reply, without_reply, tokens)
        return Verdict(vr_cli_reward(gain, self._config), {"improvement": gain})

    def _pair(self, sample: Sample) -> list[Turn]:
        """The target with the reply and without it. Empty where nothing followed."""
        if not (target := self._target(sample.played.followed)):
            return []
        context, contexts = sample.turn.context.ids(), self._contexts
        prefill = contexts.chat.encode(contexts.format_of(sample.tag).prefill).tolist()
        # A tag that is opened and never closed would make the empty reply an easy one to beat.
        bare = context[: -len(prefill)] if prefill and context[-len(prefill) :].tolist() == prefill else context
        with_reply = continuation([context, contexts.body(sample.turn.reply), self._bridge], target)
        return within(self._limit, with_reply, continuation([bare, self._bridge], target))

    def _target(self, followed: str) -> list[int]:
        chat, most = self._contexts.chat, self._config.max_target_tokens
        text = followed[: most * _MOST_CHARACTERS_PER_TOKEN]
        return chat.encode(chat.plain(text))[:most].tolist() if text.strip() else []

    @functools.cached_property
    def _bridge(self) -> list[int]:
        """What the template writes between a reply and the user's next words, then the lead-in."""
        chat = self._contexts.chat
        messages = Message("user", "a"), Message("assistant", "b", (_REPLY,)), Message("user", "c", (_TARGET,))
        ids = chat.prompt(messages, "").tolist()
        if _REPLY not in ids or _TARGET not in ids:
            raise ConfigError(
                "vr_cli shows the model a reply and what followed it, but the chat template rewrites or drops "
                "earlier messages. Set actor_rollout_ref.model.custom_chat_template to one that keeps them."
            )
        return ids[ids.index(_REPLY) + 1 : ids.index(_TARGET)] + chat.encode(chat.plain(self._config.lead_in)).tolist()
