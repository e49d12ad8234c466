"""The driver's side of vLLM: makes a reply out of spans, under the very rules that the built-in engine follows.

An unconstrained reply is one span. In a constrained one, the thinking is a span, each choice is a span of one token
with its allowed ids, and forced tokens simply join the next prompt. So vLLM needs no grammar and no plug-in, and the
trainer knows each allowed set because it made it.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from ragen.engine import sequence
from ragen.engine.interface import Request, Sampling
from ragen.engine.policy_registry import player_of
from ragen.engine.vllm.spans import Drawn, Span, lists_support, span_parameters
from ragen.engine.vllm.weights import LiveWeights, Weights
from ragen.rollout import Allowed, Reply, as_ids
from ragen.seeds import derive_seed

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Sample = Callable[[Span], Awaitable[list[Drawn]]]


class VllmEngine:
    def __init__(self, replicas: Sequence[Sample], weights: LiveWeights, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._replicas = replicas
        self._weights = weights
        self._stop_strings = sequence.StopStrings(tokenizer)

    def join(self, episodes: int) -> None:
        """vLLM batches whatever has arrived."""

    def leave(self) -> None:
        pass

    async def generate(self, request: Request) -> Reply:
        sample = self._replicas[request.group % len(self._replicas)]
        with self._weights.holding(player_of(request)) as weights:
            reply = sequence.Sequence(request, self._stop_strings, weights.version)
            while not reply.done:
                allowed, length = reply.allowed(), len(reply.reply.tokens)
                for number, drawn in enumerate(await sample(_next_span(reply, weights))):
                    if reply.done or len(reply.reply.tokens) > length + number or reply.allowed() is not allowed:
                        break  # the rule has changed, so the rest was drawn under the wrong one
                    reply.append(drawn.token, *_as_sampled(drawn, request.sampling, allowed))
            return reply.reply


def _next_span(reply: sequence.Sequence, weights: Weights) -> Span:
    request, tokens = reply.request, reply.reply.tokens
    most, stop_strings = reply.free_run()
    seed = derive_seed(request.seed, len(tokens))
    parameters = span_parameters(request.sampling, reply.allowed(), stop_strings, most, seed)
    return Span([*request.context.tolist(), *tokens], parameters, weights.cache_salt, weights.adapter)


def _as_sampled(drawn: Drawn, sampling: Sampling, allowed: Allowed | None) -> tuple[float, Allowed | None]:
    """A token's log-prob, and the set that it was drawn from."""
    if sampling.temperature == 0:
        return 0.0, Allowed(as_ids([drawn.token]))
    if not lists_support(sampling):
        return drawn.logprob, allowed
    banned = set(allowed.ids.tolist()) if allowed is not None and allowed.inverted else ()
    return drawn.logprob, Allowed(as_ids([token for token in drawn.support() if token not in banned]))
