"""The built-in engine's decoding loop, with continuous batching. It serves one set of weights."""

from collections import deque
from collections.abc import Callable, Mapping

import torch
from transformers import PreTrainedTokenizerBase

from ragen.engine.flat_cache import FlatCache
from ragen.engine.gpu_cache import GpuCache
from ragen.engine.interface import Request
from ragen.engine.prefix_cache import PrefixCache
from ragen.engine.sampler import NextTokens, sample_next
from ragen.engine.sequence import Sequence, StopStrings
from ragen.model.networks import Policy
from ragen.rollout import Reply


class Decoder:
    """Samples from one policy. Each step admits waiting requests to the cache, and adds a token to every reply."""

    def __init__(
        self,
        policy: Policy,
        tokenizer: PreTrainedTokenizerBase,
        cache_bytes: float = 4e9,
        tokens_per_pass: int = 8192,
        max_sequences: int = 256,
        make_room: Callable[[], None] = lambda: None,
        gpu_path: bool | None = None,
    ) -> None:
        """`gpu_path` decodes in the way that suits a GPU, and is the default on one. It needs Triton."""
        self.policy = policy
        self.policy_version = 0
        self.cache: FlatCache | PrefixCache
        if policy.flat_reason:
            self.cache = FlatCache(policy)
        else:
            gpu_path = policy.device.type == "cuda" if gpu_path is None else gpu_path
            self.cache = (GpuCache if gpu_path else PrefixCache)(policy, cache_bytes, tokens_per_pass, make_room)
        self._stop_strings = StopStrings(tokenizer)
        self._max_sequences = max_sequences
        self._waiting: deque[tuple[int, Sequence]] = deque()
        self._running: dict[int, Sequence] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._running)

    @torch.inference_mode()
    def generate(self, requests: Mapping[int, Request], drain: bool = True) -> dict[int, Reply]:
        """Add `requests`, and return finished replies under their keys: all, or without `drain` the first to finish."""
        finished = {}
        for key, request in requests.items():
            sequence = Sequence(request, self._stop_strings, self.policy_version)
            if sequence.done:  # its constraint left no choice
                finished[key] = sequence.reply
            else:
                self._waiting.append((key, sequence))
        while self.is_busy and (drain or not finished):
            finished |= self._step()
        return finished

    def reset(self, policy_version: int) -> None:
        """Drop the cache and anything unfinished. Call it whenever the weights change."""
        self.policy_version = policy_version
        self.cache.clear()
        self._waiting.clear()
        self._running.clear()

    def _step(self) -> dict[int, Reply]:
        while self._waiting and len(self._running) < self._max_sequences and self.cache.admit(self._waiting[0][1]):
            key, sequence = self._waiting.popleft()
            self._running[key] = sequence
        sequences = list(self._running.values())
        if isinstance(self.cache, GpuCache):
            self._decode_ahead(self.cache, sequences)
        else:
            sample_next(sequences, self.policy.logits(self.cache.hidden_states(sequences)))
        finished = {key: sequence.reply for key, sequence in self._running.items() if sequence.done}
        for key in finished:
            self.cache.release(self._running.pop(key))
        return finished

    def _decode_ahead(self, cache: GpuCache, running: list[Sequence]) -> None:
        """Start the pass over the drawn tokens before reading them, so that reading them never idles the device.

        Nothing is guessed: the host has seen each token, and so knows what may follow it, before the next draw.
        """
        sequences = cache.ready(running)
        if not sequences:
            cache.advance([], None)
            return
        logits = self.policy.logits(cache.last_states(sequences))[: len(sequences)]
        sampled = NextTokens(sequences, logits, gpu_path=True)
        cache.advance(sequences, sampled.tokens)
        sampled.append()
        cache.adopt(sequences)
