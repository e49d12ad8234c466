"""One request in progress: what may come next, and when it is done."""

import functools
import random
from typing import TYPE_CHECKING

from ragen.engine.interface import Request
from ragen.rollout import Allowed, Reply, as_ids

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class StopStrings:
    """Spots text in a stream of tokens, however the text was split among them."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._decode = functools.partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        self._text_of = functools.cache(lambda token: self._decode([token]))

    def just_completed(self, tokens: list[int], text: str) -> bool:
        if text[-1].isascii() and not text[-1].isspace() and text[-1] not in self._text_of(tokens[-1]):
            return False  # the usual case, settled without decoding
        return text in self._decode(tokens[-len(text.encode()) - 1 :])


class Sequence:
    def __init__(self, request: Request, stop_strings: StopStrings, policy_version: int) -> None:
        self.request = request
        self.reply = Reply(temperature=request.sampling.temperature or 1.0, policy_version=policy_version)
        self.random = random.Random(request.seed)
        self.done = False
        self._stop_strings = stop_strings
        self._state: int | None = None  # in the constraint; None while the text is free
        if request.constraint is not None and (request.constraint.thinking is None or self._out_of_thinking_room()):
            self._enter(0)

    def allowed(self) -> Allowed | None:
        """The tokens that may come next."""
        constraint = self.request.constraint
        if constraint is None:
            return None
        # An end token in the thinking would leave the reply without its answer.
        return _all_but(self.request.sampling.stop_ids) if self._state is None else constraint.choices[self._state]

    def free_run(self) -> tuple[int, tuple[str, ...]]:
        """For how many tokens `allowed` holds at most, and the strings that end that sooner."""
        constraint, sampling = self.request.constraint, self.request.sampling
        left = sampling.max_tokens - len(self.reply.tokens)
        if constraint is None:
            return left, sampling.stop_strings
        if self._state is None and constraint.thinking is not None:
            return left - constraint.longest, (constraint.thinking.until,)
        return 1, ()

    def append(self, token: int, logprob: float, allowed: Allowed | None) -> None:
        """Add a sampled token, and any tokens that it forces."""
        self.reply.append(token, logprob, allowed)
        constraint, sampling = self.request.constraint, self.request.sampling
        if constraint is None:
            if token in sampling.stop_ids or any(map(self._just_wrote, sampling.stop_strings)):
                self._stop()
            elif len(self.reply.tokens) == sampling.max_tokens:
                self.done = True
        elif self._state is not None:
            self._enter(constraint.edges[self._state][token])
        elif constraint.thinking is not None and self._just_wrote(constraint.thinking.until):
            self._enter(constraint.thinking.then)
        elif self._out_of_thinking_room():
            self._enter(0)

    def _enter(self, state: int) -> None:
        assert self.request.constraint is not None
        edges = self.request.constraint.edges
        while len(edges[state]) == 1:
            [(token, state)] = edges[state].items()
            self.reply.append(token, sampled=False)
        self._state = state
        if not edges[state]:
            self._stop()

    def _out_of_thinking_room(self) -> bool:
        assert self.request.constraint is not None
        return len(self.reply.tokens) + self.request.constraint.longest >= self.request.sampling.max_tokens

    def _just_wrote(self, text: str) -> bool:
        return self._stop_strings.just_completed(self.reply.tokens, text)

    def _stop(self) -> None:
        self.reply.finish_reason = "stop"
        self.done = True


@functools.cache
def _all_but(ids: tuple[int, ...]) -> Allowed:
    return Allowed(as_ids(ids), inverted=True)
