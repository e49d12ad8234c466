"""Sorts runs into groups that differ only in their seeds, and finds a short label for each group."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from ragen.settings.sweeps import short_name
from ragen.sweeps.records import Record

MAX_LABEL = 64
Group = list[Record]


def group_runs(runs: Sequence[Record]) -> dict[str, Group]:
    """Groups by their labels, in the order of their first runs."""
    groups = []
    for alike in _split(runs, _experiment_of):
        repeats_a_seed = len({run.seed for run in alike}) < len(alike)
        groups += _split(alike, _without_seed) if repeats_a_seed else [alike]
    keys = differing_keys(groups)
    by_keys = [_by_keys(group, keys) for group in groups]
    keys_will_do = bool(keys) and max(map(len, by_keys)) <= MAX_LABEL
    labels = [
        own if keys_will_do and not _is_named(group) else _name(group)
        for own, group in zip(by_keys, groups, strict=True)
    ]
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


def _experiment_of(run: Record) -> Hashable:
    """A key that is null counts as absent, as it is in a run from before the key existed."""
    settings = {key: value for key, value in run.settings.items() if value is not None}
    return json.dumps(settings, sort_keys=True), run.digests


def _has_tag(settings: dict[str, Any], key: str) -> bool:
    return f"custom_envs.{key.split('.')[1]}.env_type" in settings


def _is_named(group: Group) -> bool:
    """Whether its runs are the seeds of one of an ablation's."""
    return len(set(map(_without_seed, group))) == 1 and all(run.name.endswith(f"/seed-{run.seed}") for run in group)


def _name(group: Group) -> str:
    return _without_seed(group[0]).rpartition("/")[2] + ", ..." * (len(set(map(_without_seed, group))) > 1)


def _by_keys(group: Group, keys: Sequence[str]) -> str:
    settings = group[0].settings
    known = {*settings, *keys}  # all of them, because `lr` alone would not say whose
    return " ".join(f"{short_name(key, known)}={_shown(settings.get(key))}" for key in keys)


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
    return " ".join(text.split())


def _without_seed(run: Record) -> str:
    """The run's name, such as `sweep/adv_estimator-gae` for `sweep/adv_estimator-gae_seed-1`."""
    seed = rf"(?:trainer\.)?seed-?{run.seed}(?!\d)"
    return re.sub(rf"(?<=/){seed}_|[/_-]{seed}", "", run.name)


def _split(runs: Iterable[Record], key: Callable[[Record], Hashable]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())
