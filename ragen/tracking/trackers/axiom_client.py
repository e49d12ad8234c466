"""Axiom events.

Each metric is an event with a `name` and a `value`, because a dataset may have only 256 fields on the free plan, and a
few tags' metrics would use them up.
"""

import functools
import itertools
import json
import math
import os
import re
from collections import deque
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import axiom_py

from ragen.tracking.trackers.client import Generation, RunStatus, TrackerClient, cause_of

BATCH = 5_000
"""Axiom takes up to 10,000 events in a request."""
MAX_UNSENT = 100_000
"""While Axiom is down, events older than these are dropped."""
_HEADLINES = {
    "training_step": {"reward": "train/episode_score", "success": "train/success", "seconds": "timing_s/step"},
    "evaluation_complete": {
        "reward": "val-env/episode_score",
        "success": "val-env/success",
        "seconds": "timing_s/testing",
    },
}
_FINAL_EVENTS = {"finished": "training_complete", "interrupted": "training_interrupted", "failed": "training_error"}
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class AxiomClient(TrackerClient):
    def open(self) -> None:
        self._dataset = os.environ.get("AXIOM_DATASET") or self.run.project
        self._unsent: deque[dict[str, Any]] = deque(maxlen=MAX_UNSENT)
        self._step = 0
        self._is_down = False
        self._axiom = None
        if token := os.environ.get("AXIOM_TOKEN", "").strip():
            self._axiom = _connect(token, self.run.answer_timeout_s)
            self.notify(f"sending events to the dataset {self._dataset}, with run_id {self.run.id}")
        else:
            self.notify("there is no login, so no events are sent. Set AXIOM_TOKEN.", warning=True)

    def begin(self, step: int) -> None:
        self._step = step
        self._add("training_start", config=json.dumps(self.run.config))

    def log(self, step: int, metrics: dict[str, float], generations: list[Generation]) -> None:
        self._step = step
        values = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        for event, fields in _HEADLINES.items():
            if fields["seconds"] in values:
                self._add(event, **{field: values.get(name) for field, name in fields.items()})
        for name, value in values.items():
            self._add("metric", name=name, value=value)
        if len(self._unsent) >= BATCH and not self._is_down:  # it is catching up with a long queue
            self.flush()

    def saved(self, step: int, checkpoint: str) -> None:
        self._add("checkpoint_saved", step=step, checkpoint=checkpoint)

    def flush(self) -> None:
        try:
            while self._axiom and self._unsent:
                self._send_oldest(self._axiom)
            self._is_down = False
        except (axiom_py.AxiomError, OSError) as error:
            self._is_down = True
            if getattr(error, "status", None) in _REFUSALS:
                self._axiom = None
                advice = self._advice(str(error))
                self.notify(
                    f"its server refuses events ({cause_of(error)}), so no more are sent. {advice}", warning=True
                )
            else:
                self.notify(f"its server is not taking events ({cause_of(error)}). It keeps trying.", warning=True)

    def close(self, status: RunStatus, error: str | None) -> None:
        self._add(_FINAL_EVENTS[status], **({"error": error} if error else {}))
        self.flush()

    def _advice(self, refusal: str) -> str:
        if region := re.search(r"dataset region: cloud\.([\w-]+\.\w+)", refusal):
            return f"The dataset is in another region. Set AXIOM_EDGE={region[1]}.edge.axiom.co."
        return (
            f"Check AXIOM_TOKEN, and that the dataset {self._dataset} exists; AXIOM_DATASET names another. "
            "One outside the US needs AXIOM_EDGE."
        )

    def _add(self, event: str, **fields: Any) -> None:
        run = {"service": "ragen", "project": self.run.project, "run": self.run.name, "run_id": self.run.id}
        self._unsent.append(
            {"_time": datetime.now(UTC).isoformat(), "event": event, **run, "step": self._step} | fields
        )

    def _send_oldest(self, axiom: Any) -> None:
        batch = list(itertools.islice(self._unsent, BATCH))
        result = axiom.ingest_events(self._dataset, batch)
        for _ in batch:
            self._unsent.popleft()
        if result.failed:
            reason = "".join(f": {failure.error}" for failure in result.failures[:1])
            self.notify(f"its server rejected {result.failed} events{reason}.", warning=True)


def _connect(token: str, timeout_s: float) -> Any:
    """The client has no timeout, and sleeps 12 s between its retries. Here the next step retries anyway."""
    # Unlike Axiom's other clients, this one does not read the variables that name a dataset's region.
    axiom = axiom_py.Client(token, edge=os.environ.get("AXIOM_EDGE"), edge_url=os.environ.get("AXIOM_EDGE_URL"))
    axiom.session.request = functools.partial(axiom.session.request, timeout=timeout_s)
    for adapter in axiom.session.adapters.values():
        adapter.max_retries = adapter.max_retries.new(total=1, backoff_factor=0, respect_retry_after_header=False)
    return axiom
