"""Which rows of a dataset a run trains and validates on, and in what order.

An environment turns a seed into a row of its `TaskPool`. This module finds out which seeds stand for which rows, so
that it can shuffle them and can keep what training has seen out of validation:

    val_data_path   is validated on whole, and training leaves out every task that is in it
    data_path       is validated on the tasks that training does not have. That is the held-out fifth of the file
                    that is trained on, and all of any other file
"""

import contextlib
import functools
import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ragen.env.base import Mode
from ragen.env.data import Dataset, DatasetConfig
from ragen.env.data.locations import is_on_hub
from ragen.env.data.pool import Hashes, Pick, recording_picks
from ragen.env.holdout import ONE_IN, key_hash
from ragen.env.registry import config_of, env_factory
from ragen.errors import ConfigError, DataError, RagenError
from ragen.llm_agent.env_calls import reset_env
from ragen.llm_agent.time_limit import TimedOut, call_within
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config

log = logging.getLogger(__name__)

_TRIAL_SEED = 7919
_NO_HASHES: Hashes = np.empty(0, np.int64)


class TaskList(NamedTuple):
    seeds: npt.NDArray[np.int64]
    hashes: Hashes
    """Of each task's key."""
    period: int
    """Seeds that differ by this stand for the same task."""

    def where(self, keep: npt.NDArray[np.bool_]) -> "TaskList":
        return TaskList(self.seeds[keep], self.hashes[keep], self.period)

    def without(self, hashes: Hashes) -> "TaskList":
        return self.where(~np.isin(self.hashes, hashes))

    def shuffled(self, seed: int) -> list[int]:
        """Places in the list. The order of the tasks depends on their content, and not on how the file is sorted."""
        places: list[int] = np.argsort(self.hashes, kind="stable").tolist()
        random.Random(seed).shuffle(places)
        return places


@dataclass
class HeldOut:
    """What a tag is validated on."""

    mode: Mode | None = "val"
    """For `reset`. None takes the tasks of both sides."""
    tasks: TaskList | None = None
    """None where the environment has no list of them."""
    source: Dataset | str | None = None
    """None where they are generated."""
    left_out: int = 0
    """The source's other tasks, which are training's."""
    trained: Hashes = field(default_factory=lambda: _NO_HASHES)
    """Tasks of a `val_data_path` that the model was trained on, because its run had other validation data."""

    def candidates(self, seed: int) -> Iterator[tuple[int, int]]:
        """The seed and the hash of every task. A validation that plays only some takes the first."""
        assert self.tasks is not None
        for place in self.tasks.shuffled(derive_seed("validation", seed)):
            yield int(self.tasks.seeds[place]), int(self.tasks.hashes[place])


class TaskLists:
    """The lists of a config's tags. Each is made when it is first needed, so only files that matter are read."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._listed = functools.cache(functools.partial(_list_tasks, config))
        self._training = functools.cache(self._find_training)
        self._orders: dict[str, tuple[int, list[int]]] = {}  # by tag, an epoch and its order

    def training_seed(self, tag: str, number: int, stream: int) -> int | None:
        """The seed of a tag's `number`th task, if it has a list. Every epoch has each task once, in a new order."""
        if (tasks := self._training(tag)) is None:
            return None
        epoch, place = divmod(number, len(tasks.seeds))
        shuffle = derive_seed("epoch", stream, tag, epoch)
        if self._orders.get(tag, (None,))[0] != shuffle:
            self._orders[tag] = shuffle, tasks.shuffled(shuffle)
        # Whatever else an environment derives from the seed also changes with the epoch. Seeds stay within 32 bits.
        return shuffle % (2**32 // tasks.period) * tasks.period + int(tasks.seeds[self._orders[tag][1][place]])

    def held_out(self, tag: str, training: Callable[[], Hashes | None]) -> HeldOut:
        """`training` gives the tasks from files that the model is or was trained on, as `trained_hashes` does."""
        settings = _settings(self.config, tag)
        if _has_validation_data(settings):
            tasks, trained = self._listed(tag, "val"), training()
            seen = _NO_HASHES if tasks is None or trained is None else np.intersect1d(tasks.hashes, trained)
            return HeldOut("val", tasks, _source(settings), trained=seen)
        if not _has_data(settings):
            return HeldOut("val", self._listed(tag, "val"))
        whole, trained = self._listed(tag, None), training()
        if whole is None or (trained is not None and not len(trained)):  # only the hash can keep the sides apart
            return HeldOut(None if trained is None else "val", None, _source(settings))
        rest = whole if trained is None else whole.without(trained)
        if not len(rest.seeds):
            raise DataError(
                f"custom_envs.{tag}: every task of {_source(settings)} is in the training data, so none is left to "
                "validate on. Name other tasks as env_config.val_data_path, which is always scored whole."
            )
        held_out = HeldOut(None, rest, _source(settings), len(whole.seeds) - len(rest.seeds))
        if held_out.left_out:
            with contextlib.suppress(RagenError):  # a few tasks may all be on one side
                own = self._listed(tag, "val")
                if own is not None and np.array_equal(own.hashes, rest.hashes):
                    held_out.mode, held_out.tasks = "val", own
        return held_out

    def tags_with_data(self) -> list[str]:
        """Of the training tags, those that read their tasks from files."""
        return [tag for tag in self.config.es_manager.train_tags() if _has_data(_settings(self.config, tag))]

    def trained_hashes(self, tags: Sequence[str] | None = None) -> Hashes | None:
        """The training tasks of those tags, or of all that read files. None if there is no such tag."""
        tags = self.tags_with_data() if tags is None else tags
        return _joined(map(self._training, tags)) if tags else None

    def _find_training(self, tag: str) -> TaskList | None:
        if (tasks := self._listed(tag, "train")) is None:
            return None
        others = dict.fromkeys(self.config.es_manager.val.group_tags())
        named = [other for other in others if _has_validation_data(_settings(self.config, other))]
        kept = tasks.without(_joined(self._listed(other, "val") for other in named))
        if not len(kept.seeds):
            raise DataError(f"Every task of {tag} is in the validation data of {', '.join(named)}. Give it others.")
        if shared := len(tasks.seeds) - len(kept.seeds):
            log.warning(
                "%d tasks of %s are in another tag's validation data, so training leaves them out.", shared, tag
            )
        return kept


def describe(held_out: HeldOut, played: int, repeats: int, trained: int, is_all: bool) -> str:
    """Which tasks a score is about. `repeats` were skipped as copies, and the model had seen `trained` of them."""
    source, tasks = held_out.source, held_out.tasks
    if tasks is None:
        share = "all the " * is_all + f"{played:,} different tasks" + " that were found" * is_all
        return f"{share} in {_name(source)}." if source else f"{share}."
    count = len(tasks.seeds)
    read = (source.rows_read() or 0) if isinstance(source, Dataset) else 0
    has_unusable = read > count + held_out.left_out
    kind = "held-out " if held_out.left_out or not source else "usable " * has_unusable
    text = f"all {count:,}" if is_all else f"a random {played:,} of the {count:,}"
    text += f" {kind}rows of {_name(source)}" if source else f" {kind}tasks"
    text += f", which has {read:,}." if has_unusable else "."
    if held_out.left_out:
        text += f" The training data holds the other {held_out.left_out:,}."
    if repeats and is_all:
        text += f" Without repeats, they are {played:,} tasks."
    if trained:
        text += f" The run's training data holds {trained:,} of them."
    return text + " es_manager.val.env_groups=all plays every one." * (not is_all)


def data_of(config: Config, tag: str) -> dict[str, str]:
    """The keys that say which files a tag reads, with aliases resolved. Empty where it reads none."""
    settings = _settings(config, tag)
    if not (_has_data(settings) or _has_validation_data(settings)):
        return {}
    return {
        key: str(value) for key in ("data_path", "split", "val_data_path") if (value := getattr(settings, key, None))
    }


def _list_tasks(config: Config, tag: str, mode: Mode | None) -> TaskList | None:
    """The tasks that `reset` picks among in this mode. None unless it hands its seed to a `TaskPool`."""
    entry, settings = config.custom_envs[tag], _settings(config, tag)
    if not (isinstance(settings, DatasetConfig) or _has_data(settings) or _has_validation_data(settings)):
        return None
    with seeded_globals(0):  # a resumed run asks at another step, and must draw the same numbers there
        env, picks, keys = env_factory(entry.env_type, entry.env_config)(), list[Pick](), list[str]()
        for call in (lambda: _trial_reset(env, mode, picks, keys), getattr(env, "close", list)):
            try:
                call_within(entry.timeout_s, call)
            except RagenError:
                raise
            except (Exception, TimedOut):  # that is one task's fault, and its episodes will report it
                continue
    pick = next((pick for pick in picks if pick.seed == _TRIAL_SEED and pick.mode in (mode, None)), None)
    if pick is None:
        return None
    tasks = TaskList(np.arange(len(pick.hashes)), pick.hashes, len(pick.hashes))
    if pick.mode == mode:
        return tasks
    if _has_validation_data(settings):
        raise ConfigError(
            f"custom_envs.{tag}: env_config.val_data_path needs reset(seed, mode) to call pick(seed, mode). "
            "Pass the mode on, or remove val_data_path."
        )
    # It picks among all its tasks, and the hash of a task's key then tells its side.
    side = tasks.where((tasks.hashes % ONE_IN == 0) == (mode == "val"))
    return side if len(side.seeds) and all(key_hash(key) in tasks.hashes for key in keys) else None


def _trial_reset(env: Any, mode: Mode | None, picks: list[Pick], keys: list[str]) -> None:
    with recording_picks(picks):
        reset_env(env, _TRIAL_SEED, mode)
    if hasattr(env, "task_key"):
        keys.append(str(env.task_key()))


def _settings(config: Config, tag: str) -> Any:
    return config_of(config.custom_envs[tag].env_type, config.custom_envs[tag].env_config)


def _has_data(settings: Any) -> bool:
    """Other environments have a `data_path` too, but only those that know `val_data_path` read tasks from it."""
    return hasattr(settings, "val_data_path") and bool(getattr(settings, "data_path", None))


def _has_validation_data(settings: Any) -> bool:
    has_split = isinstance(settings, DatasetConfig) and settings.val_split
    return bool(has_split or getattr(settings, "val_data_path", None))


def _source(settings: Any) -> Dataset | str:
    return (
        settings.datasets()[-1]
        if isinstance(settings, DatasetConfig)
        else str(settings.val_data_path or settings.data_path)
    )


def _name(source: Dataset | str | None) -> str:
    if not isinstance(source, Dataset):
        return str(source)
    has_splits = Path(source.location).is_dir() or is_on_hub(source.location)
    names = [file.name for file in source.files()] if has_splits else []
    notes = names if len(names) <= 2 else [names[0], f"{len(names) - 1:,} more files"]
    notes += [f"read up to row {source.max_rows:,}"] if source.max_rows else []
    return f"{source} ({', '.join(notes)})" if notes else str(source)


def _joined(lists: Iterable[TaskList | None]) -> Hashes:
    return np.concatenate([_NO_HASHES, *(tasks.hashes for tasks in lists if tasks is not None)])
