"""Sorts runs into groups that differ only in their seeds, and finds a short label for each group."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from ragen.settings.sweeps import short_name
from ragen.sweeps.records import Record

MAX_KEYS_IN_LABEL = 3
MAX_VALUE_IN_LABEL = 40
Group = list[Record]


def group_runs(runs: Sequence[Record]) -> dict[str, Group]:
    """Groups by their labels, in the order of their first runs."""
    groups = []
    for alike in _split(runs, lambda run: json.dumps(run.settings, sort_keys=True)):
        repeats_a_seed = len({run.seed for run in alike}) < len(alike)
        groups += _split(alike, _without_seed) if repeats_a_seed else [alike]
    keys = differing_keys(groups)
    labels = [_label(group, keys) for group in groups]
    for fallback in (_without_seed, lambda run: str(run.path)):
        counts = Counter(labels)
        labels = [fallback(group[0]) if counts[own] > 1 else own for own, group in zip(labels, groups, strict=True)]
    return dict(zip(labels, groups, strict=True))


def differing_keys(groups: Sequence[Group]) -> list[str]:
    """Without the keys that only repeat another's values, as the actor's path repeats `model_path`."""
    settings = [group[0].settings for group in groups]
    found: dict[str, str] = {}
    for key in dict.fromkeys(key for own in settings for key in own):
        values = [own.get(key) for own in settings]
        follows_tag = key.startswith("custom_envs.") and not all(_has_tag(own, key) for own in settings)
        if any(value != values[0] for value in values) and not follows_tag:
            found.setdefault(key if any(isinstance(value, bool) for value in values) else repr(values), key)
    return list(found.values())


def _has_tag(settings: dict[str, Any], key: str) -> bool:
    return f"custom_envs.{key.split('.')[1]}.env_type" in settings


def _label(group: Group, keys: Sequence[str]) -> str:
    names = {_without_seed(run) for run in group}
    name = _without_seed(group[0]).rpartition("/")[2]
    is_named = len(names) == 1 and all(run.name.endswith(f"/seed-{run.seed}") for run in group)
    if is_named or not 0 < len(keys) <= MAX_KEYS_IN_LABEL:
        return name if len(names) == 1 else f"{name}, ..."
    settings = group[0].settings
    return " ".join(f"{_short(key, settings, keys)}={_shown(settings.get(key))}" for key in keys)


def _short(key: str, settings: dict[str, Any], keys: Sequence[str]) -> str:
    """`lr` alone would not say whose."""
    return short_name(key, {*settings, *keys})


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
    text = " ".join(text.split())
    return text if len(text) <= MAX_VALUE_IN_LABEL else f"...{text[-MAX_VALUE_IN_LABEL:]}"


def _without_seed(run: Record) -> str:
    """The run's name, such as `sweep/adv_estimator-gae` for `sweep/adv_estimator-gae_seed-1`."""
    seed = rf"(?:trainer\.)?seed-?{run.seed}(?!\d)"
    return re.sub(rf"(?<=/){seed}_|[/_-]{seed}", "", run.name)


def _split(runs: Iterable[Record], key: Callable[[Record], Hashable]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())
