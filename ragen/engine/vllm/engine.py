"""The driver's side of vLLM: makes a reply out of spans, under the very rules that the built-in engine follows.

An unconstrained reply is one span. In a constrained one, the thinking is a span, each choice is a span of one token
with its allowed ids, and forced tokens simply join the next prompt. So vLLM needs no grammar and no plug-in, and the
trainer knows each allowed set because it made it.
"""

import contextlib
import secrets
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ragen.engine import sequence
from ragen.engine.interface import Request, Sampling
from ragen.engine.vllm.spans import Adapter, Drawn, Span, lists_support, span_parameters
from ragen.errors import ConfigError, suggest
from ragen.rollout import Allowed, Reply, as_ids
from ragen.seeds import derive_seed

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Sample = Callable[[Span], Awaitable[list[Drawn]]]


class Weights(NamedTuple):
    """What a reply is sampled from."""

    version: int
    cache_salt: str
    adapter: Adapter | None

    @classmethod
    def new(cls, version: int = 0, adapter: Adapter | None = None) -> "Weights":
        """With a salt that no other weights have had, so that no cache outlives its weights."""
        return cls(version, secrets.token_hex(8), adapter)


class VllmEngine:
    def __init__(self, replicas: Sequence[Sample], tokenizer: "PreTrainedTokenizerBase") -> None:
        self.policy = Weights.new()
        """A reply keeps the weights that it began with, even if this changes meanwhile."""
        self.others: dict[str, Weights] = {}
        """What `Request.adapter` can name."""
        self._replicas = replicas
        self._stop_strings = sequence.StopStrings(tokenizer)
        self._replies_with: Counter[Adapter | None] = Counter()
        self._lock = threading.Lock()  # adapters are retired from another thread

    def join(self, episodes: int) -> None:
        """vLLM batches whatever has arrived."""

    def leave(self) -> None:
        pass

    def is_using(self, adapter: Adapter) -> bool:
        with self._lock:
            return adapter in self._replies_with or adapter in [w.adapter for w in (self.policy, *self.others.values())]

    async def generate(self, request: Request) -> Reply:
        sample = self._replicas[request.group % len(self._replicas)]
        with self._holding(request.adapter) as weights:
            reply = sequence.Sequence(request, self._stop_strings, weights.version)
            while not reply.done:
                allowed, length = reply.allowed(), len(reply.reply.tokens)
                for number, drawn in enumerate(await sample(_next_span(reply, weights))):
                    if reply.done or len(reply.reply.tokens) > length + number or reply.allowed() is not allowed:
                        break  # the rule has changed, so the rest was drawn under the wrong one
                    reply.append(drawn.token, *_as_sampled(drawn, request.sampling, allowed))
            return reply.reply

    @contextlib.contextmanager
    def _holding(self, name: str | None) -> Iterator[Weights]:
        if name is not None and name not in self.others:
            raise ConfigError(f"No adapter named '{name}' is loaded. {suggest(name, self.others)}")
        with self._lock:
            weights = self.policy if name is None else self.others[name]
            self._replies_with[weights.adapter] += 1
        try:
            yield weights
        finally:
            with self._lock:
                self._replies_with -= Counter([weights.adapter])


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
