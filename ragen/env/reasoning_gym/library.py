"""Generates and scores with reasoning-gym. This runs in a helper process, which fixes the hash seed."""

import base64
import dataclasses
import json
import math
import pickle
from typing import Any

from ragen.env.extras import import_extra
from ragen.env.reasoning_gym.guards import is_admissible, own_score
from ragen.errors import ConfigError, suggest
from ragen.seeds import seeded_globals

_EXAMPLES = ("example_answer", "example_correct_answer", "possible_answer")
"""Where tasks with many right answers keep one."""


class Generator:
    def __init__(self, task: str, settings: dict[str, Any]) -> None:
        self._library = import_extra("reasoning_gym", "reasoning")
        self._task, self._settings = task, settings
        tasks = self._library.factory.DATASETS
        if task not in tasks:
            raise ConfigError(f"env_config.task is '{task}', which reasoning-gym does not have. {suggest(task, tasks)}")
        known = {field.name for field in dataclasses.fields(tasks[task][1])} - {"seed", "size"}
        for name in sorted(settings.keys() - known):
            advice = suggest(name, known) if known else "It has none."
            raise ConfigError(f"env_config.settings.{name} is not a setting of {task}. {advice}")
        try:
            self._scorer = self._dataset(seed=0)
        except Exception as error:  # it checks its settings with `assert`
            raise ConfigError(f"{task} refuses env_config.settings {settings}: {error}") from None

    def generate(self, seed: int) -> tuple[str, str | None, str]:
        """The question, an answer that wins, and the library's entry as text that only `score` opens."""
        with seeded_globals(seed):  # pool_matrix draws from NumPy's
            entry = self._dataset(seed)[0]
        reference = _reference(entry)
        if reference is not None and not is_admissible(self._task, reference, reference):
            reference = None  # an integral that SymPy has left unsolved
        return entry["question"], reference, base64.b64encode(pickle.dumps(entry)).decode()

    def score(self, answer: str, packed_entry: str) -> float | None:
        """From 0 to 1, or None where the answer cannot be scored."""
        entry = pickle.loads(base64.b64decode(packed_entry))
        if not is_admissible(self._task, answer, _reference(entry)):
            return None
        try:
            score = own_score(self._task, answer, entry)
            score = float(self._scorer.score_answer(answer, entry)) if score is None else score
        except Exception:  # several scorers raise on what they cannot parse
            return None
        return min(max(score, 0.0), 1.0) if math.isfinite(score) else None

    def _dataset(self, seed: int) -> Any:
        """One for each task: some generators make all of their `size` at once, and some remember earlier tasks."""
        return self._library.create_dataset(self._task, **self._settings, seed=seed, size=1)


def _reference(entry: dict[str, Any]) -> str | None:
    answers = [entry["answer"], *map(entry["metadata"].get, _EXAMPLES)]
    answer = next((answer for answer in answers if answer is not None), None)
    return None if answer is None else answer.strip() if isinstance(answer, str) else json.dumps(answer)
