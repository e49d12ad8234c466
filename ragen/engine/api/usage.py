"""Counts what an API was asked and gave, and says once what is missing from its replies."""

import dataclasses
import logging
import time
from collections import Counter

from ragen.rollout import Reply, TextCompletion, Usage

log = logging.getLogger(__name__)

PROGRESS_EVERY_S = 30
_COUNTS = ("replies", "retries", "failed_requests", "cut_off", "empty_replies", "refusals", "missing_usage")


class UsageCounter:
    def __init__(self, wants_logprobs: bool) -> None:
        self.counts = Counter[str]()
        self._wants_logprobs = wants_logprobs
        self._said: set[str] = set()
        self._shown_at = time.monotonic()

    def add(self, reply: Reply) -> None:
        written = reply.written
        assert written is not None
        cut_off, empty = reply.finish_reason == "length", not (written.text.strip() or written.tool_use)
        self.counts.update(replies=1, cut_off=cut_off, empty_replies=empty, refusals=written.refused)
        if written.usage is not None:
            self.counts.update(dataclasses.asdict(written.usage))
        else:
            self.counts["missing_usage"] += 1
            self.warn_once("usage", f"{written.model} gave a reply with no token counts, which the totals leave out.")
        if written.refused:
            cause = (written.refusal or "it gave no cause").rstrip(".")
            self.warn_once(
                "refusal",
                f"{written.model} refused a request ({cause}). Each such turn's cause is saved as api.refusal.",
            )
        if self._wants_logprobs and written.logprobs is None and written.text.strip():
            self.counts["missing_logprobs"] += 1
            self.warn_once("logprobs", f"{written.model} gives no log-probs. Such turns are saved with null for them.")
        if cut_off and empty:
            advice = "Raise actor_rollout_ref.rollout.response_length, which includes its reasoning."
            self.warn_once("length", f"{written.model} ran out of tokens before it wrote anything. {advice}")
        if time.monotonic() - self._shown_at > PROGRESS_EVERY_S:
            self._shown_at = time.monotonic()
            log.info("%s has given %d replies.", written.model, self.counts["replies"])

    def add_discarded(self, written: TextCompletion) -> None:
        """A reply that is asked for again has still been paid for."""
        self.counts["retries"] += 1
        self.counts.update(dataclasses.asdict(written.usage) if written.usage else {})

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s", message)

    def metrics(self) -> dict[str, float]:
        """Totals so far. Where no reply had token counts, there are none."""
        counted = self.counts["missing_usage"] < self.counts["replies"]
        tokens = [field.name for field in dataclasses.fields(Usage)] if counted else []
        names = [*_COUNTS, *tokens, *(["missing_logprobs"] if self._wants_logprobs else [])]
        return {f"api/{name}": int(self.counts[name]) for name in names}
