"""Watches for the Echo Trap: a policy that repeats one way of acting until its groups have nothing left to teach.

Each sign compares the mean of the latest steps with the highest such mean so far. Entropy and spread also fall when a
task is being mastered, so the early sign needs a success rate that is low and not rising.
"""

import logging
import math
from collections.abc import Iterator, Mapping
from statistics import fmean, median, stdev
from typing import Any

log = logging.getLogger(__name__)

_SERIES = {
    "spread": "rollout/in_group_std",
    "entropy": "actor/entropy",
    "reward": "train/episode_score",
    "success": "train/success",
    "gradient": "actor/grad_norm",
    "information": "collapse/mi",
}
_STATE = ("series", "peaks", "starts", "warned_at")
_ADVICE = (
    "Try a lower actor_rollout_ref.actor.optim.lr, a higher actor_rollout_ref.actor.entropy_coeff, or "
    "algorithm=starpo_s, which trains only on groups whose returns differ. To try it from an earlier checkpoint, "
    "set trainer.resume_from_path."
)
FALLEN = 1 / 3
MASTERED = 0.6
SPIKE = 5.0
MIN_INFORMATION = 0.3
"""In nats. Below this, the estimate from a few dozen replies falls by two thirds through noise alone."""


class CollapseWatch:
    def __init__(self, window: int) -> None:
        self._window = window
        self._series: dict[str, list[float]] = {name: [] for name in _SERIES}  # the last two windows
        self._peaks: dict[str, float] = {}
        self._starts: dict[str, float] = {}
        self._warned_at: dict[str, int] = {}

    def observe(self, step: int, metrics: Mapping[str, float]) -> dict[str, float]:
        """Take in a step's metrics, and warn of each sign that has newly appeared."""
        for name, key in _SERIES.items():
            if math.isfinite(value := metrics.get(key, math.nan)):
                self._series[name] = [*self._series[name], value][-2 * self._span(name) :]
                # A collapse can be over within the first window, so what falls in one counts from the first step.
                if name in ("spread", "entropy") or len(self._series[name]) >= self._span(name):
                    self._peaks[name] = max(self._peaks.get(name, -math.inf), self._now(name))
                    self._starts.setdefault(name, self._now(name))
        signs = dict(self._signs())
        for kind, seen in signs.items():
            if step - self._warned_at.get(kind, -math.inf) > 3 * self._window:
                log.warning("Step %d: this run is entering the Echo Trap. %s %s", step, seen, _ADVICE)
            self._warned_at[kind] = step
        return {"warning": float(bool(signs))} | {f"warning/{kind}": 1.0 for kind in signs}

    def state(self) -> dict[str, Any]:
        return {name: dict(getattr(self, f"_{name}")) for name in _STATE}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._series, self._peaks, self._starts, self._warned_at = (dict(state[name]) for name in _STATE)

    def _signs(self) -> Iterator[tuple[str, str]]:
        rewards, window = self._series["reward"], self._window
        if len(rewards) < 2 * window:
            return
        gain = fmean(rewards[window:]) - fmean(rewards[:window])
        noise = math.hypot(stdev(rewards[window:]), stdev(rewards[:window])) / math.sqrt(window)
        stuck = self._now("success") < MASTERED and gain <= 2 * noise
        if stuck and self._has_fallen("spread") and self._has_fallen("entropy"):
            spread, entropy = self._fall("spread"), self._fall("entropy")
            yield "sameness", f"Its episodes have become alike: the spread of returns {spread}, and entropy {entropy}."
        if stuck and self._has_fallen("information") and self._peaks["information"] > MIN_INFORMATION:
            yield (
                "template",
                f"Its replies no longer depend on the prompt: mutual information {self._fall('information')}.",
            )
        gradients = self._series["gradient"]
        lost_half_its_progress = self._now("reward") < (self._starts["reward"] + self._peaks["reward"]) / 2
        if len(gradients) == 2 * window and gain < -3 * noise and lost_half_its_progress:
            usual, highest = median(gradients[:window]), max(gradients[window:])
            if highest > SPIKE * usual:
                yield (
                    "crash",
                    f"Reward {self._fall('reward')}, and the gradient's norm leapt from {usual:.2g} to {highest:.2g}.",
                )

    def _span(self, name: str) -> int:
        return 2 if name == "information" else self._window  # it is measured only now and then

    def _now(self, name: str) -> float:
        return fmean(self._series[name][-self._span(name) :])

    def _has_fallen(self, name: str) -> bool:
        return name in self._peaks and self._now(name) < FALLEN * self._peaks[name]

    def _fall(self, name: str) -> str:
        return f"fell from {self._peaks[name]:.2g} to {self._now(name):.2g}"
