"""From an environment's settings to its rows.

`DatasetConfig` has the settings that all dataset environments share. Its `source()` is a `Dataset`, which finds the
files and yields their rows. `once_per_process` caches what an environment builds from those rows.
"""

import dataclasses
import functools
import glob
import itertools
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, ParamSpec, TypeVar

from pydantic import Field

from ragen.env.config import EnvConfig, require
from ragen.env.data import limits
from ragen.env.data.locations import FileFilter, hub_files, is_on_hub, local_files
from ragen.env.data.rows import Column, MissingColumn, Row
from ragen.env.data.tables import TABLE_SUFFIXES, read_table
from ragen.errors import ConfigError, DataError, suggest


@dataclass(frozen=True)
class Dataset:
    """Where an environment's tasks come from: a file, a pattern, a folder or a repository, and how to read it.

    It holds no data. `rows(*columns)` streams the rows, and `files()` lists the files. It is hashable, so that a loader
    can be cached by it.
    """

    location: str
    renamed: tuple[tuple[str, str], ...] = ()
    split: str | None = "train"
    """None takes the one split that is not for training."""
    cache_dir: str | None = None
    max_rows: int | None = None
    suffixes: tuple[str, ...] = TABLE_SUFFIXES
    """In a folder or a repository, these tell data from the rest."""
    validation: "Dataset | None" = None
    """The validation data that goes with it. `once_per_process` hands a loader one of the two at a time."""
    key_prefix: str = ""
    """What the keys that name it start with: `val_` for validation data."""

    def __str__(self) -> str:
        return self.location

    def files(self, suffixes: tuple[str, ...] | None = None) -> list[Path]:
        """The dataset's files on this machine."""
        if self.validation:
            raise ConfigError(
                "env_config.val_data_path needs the environment to read its dataset in a function that has "
                "@once_per_process and returns a TaskPool. Add that, or remove val_data_path."
            )
        wanted = FileFilter(suffixes or self.suffixes, self.split, f"env_config.{self.key_prefix}split")
        if is_on_hub(self.location):
            return hub_files(self.location, wanted, self.cache_dir)
        return local_files(self.location, wanted)

    def rows_read(self) -> int | None:
        """How many rows this process has read from it, including those that its environment could not use."""
        return _rows_read.get(self)

    def rows(self, *columns: Column) -> Iterator[Row]:
        """The rows of all the files, up to `max_rows`, with cells under our names for the columns."""
        wanted, files = self._with_users_names(columns), self.files()
        count, advice = 0, "Give a part of it." if self.key_prefix else "Set env_config.max_instances."
        rows = itertools.islice((row for file in files for row in read_table(file, wanted)), self.max_rows)
        try:
            for row in limits.within_row_limit(rows, self, advice):
                count += 1
                yield row
        except MissingColumn as error:
            key = f"env_config.{self.key_prefix}columns.{error.column.name}"
            raise DataError(f"{error} Or set {key} to its name.") from None
        _rows_read[self] = count

    def _with_users_names(self, columns: tuple[Column, ...]) -> list[Column]:
        renamed, ours = dict(self.renamed), [column.name for column in columns]
        for name in renamed.keys() - set(ours):
            raise ConfigError(
                f"env_config.columns.{name} is not a column that this environment reads. {suggest(name, ours)} "
                "Write that name as the key, and your file's as the value."
            )
        return [column._replace(renamed=renamed.get(column.name)) for column in columns]


_rows_read: dict[Dataset, int] = {}


@dataclass(kw_only=True)
class DatasetConfig(EnvConfig):
    """The settings that every dataset environment has. An environment's own config is a subclass of it."""

    suffixes: ClassVar[tuple[str, ...]] = TABLE_SUFFIXES
    """How the names of the environment's data files end."""

    data_path: str | Path | None = None
    """A file, a pattern, a folder, or `hf://datasets/OWNER/NAME[/PATH]`. With none, tasks are generated."""
    columns: dict[str, str] = field(default_factory=dict)
    """The file's name for each column that it names differently: `{question: Aufgabe}`."""
    split: str = "train"
    """Which files of a folder or a repository to read."""
    cache_dir: str | Path | None = None
    """Where downloads are kept. By default, in the Hugging Face cache."""
    max_instances: Annotated[int | None, Field(ge=1, le=limits.MAX_ROWS)] = None
    """Read no more than so many rows of `data_path`."""
    val_data_path: str | Path | None = None
    """Validate on all of this, and train on all of `data_path` that is not in it."""
    val_split: str | None = None
    """Which of its files to read. Without `val_data_path`, validate on this split of `data_path`."""
    val_columns: dict[str, str] | None = None
    """`columns` for the validation data, where they differ."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data_path != "", "data_path", self.data_path, "a path, or null for generated tasks")
        require(self.val_data_path != "", "val_data_path", self.val_data_path, "a path, or null")
        if self.val_data_path is None and self.val_split is None:
            require(self.val_columns is None, "val_columns", self.val_columns, "null, as there is no val_data_path")
        if self.data_path is None:
            self.refuse_without_data("columns", "split", "cache_dir", "max_instances", "val_split")
            rule = "null, as val_data_path is read whole. To play fewer tasks, set es_manager.val.env_groups"
            require(self.max_instances is None, "max_instances", self.max_instances, rule)

    def datasets(self) -> list[Dataset]:
        """All that the config names: the training data, then the validation data. Either may be absent."""
        found = []
        if self.data_path is not None:
            found.append(self._dataset(self.data_path, self.columns, self.split, max_rows=self.max_instances))
        if path := self.val_data_path or (self.val_split and self.data_path):
            split = self.val_split or (self.split if self.data_path is None and self._is_set("split") else None)
            columns = self.columns if self.val_columns is None else self.val_columns
            found.append(self._dataset(path, columns, split, key_prefix="val_"))
        return found

    def source(self) -> Dataset | None:
        """What to give the environment's loader. None where all tasks are generated."""
        if not (found := self.datasets()):
            return None
        return dataclasses.replace(found[0], validation=found[-1]) if found[-1].key_prefix else found[0]

    def adopt(self, alias: str, key: str = "data_path", hub_name: bool = False) -> None:
        """Let the original RAGEN's key `alias` set `key`. With `hub_name`, it may hold a bare OWNER/NAME."""
        if (value := getattr(self, alias)) is None:
            return
        is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(value)) and not str(value).lower().endswith(TABLE_SUFFIXES)
        if hub_name and is_name and not Path(value).exists():
            value = f"hf://datasets/{value}"
        if self._is_set(key) and str(getattr(self, key)) != str(value):
            raise ConfigError(
                f"env_config.{key} is '{getattr(self, key)}' and its alias {alias} is '{value}'. Give only one of them."
            )
        setattr(self, key, value)

    def refuse_without_data(self, *keys: str) -> None:
        """Refuse any of `keys` that is set. Call it when `data_path` is null; with `val_data_path`, it allows them."""
        for key in filter(self._is_set, keys if self.val_data_path is None else ()):
            raise ConfigError(
                f"env_config.{key} applies to a dataset, but these tasks are generated. "
                f"Set env_config.data_path, or remove {key}."
            )

    def _dataset(self, path: str | Path, columns: dict[str, str], split: str | None, **more: Any) -> Dataset:
        location = str(path)
        cache_dir = None if self.cache_dir is None else _absolute(self.cache_dir)
        place = location if is_on_hub(location) else _absolute(location)
        return Dataset(place, tuple(sorted(columns.items())), split, cache_dir, suffixes=self.suffixes, **more)

    def _is_set(self, key: str) -> bool:
        default = next(field.default for field in dataclasses.fields(self) if field.name == key)
        return getattr(self, key) not in (default, {})


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())


Arguments = ParamSpec("Arguments")
Loaded = TypeVar("Loaded")

_loaded: list[tuple[str, object, Any]] = []
"""For each dataset that was read: where it is, the state of its files then, and the cache that holds it."""


def once_per_process(load: Callable[Arguments, Loaded]) -> Callable[Arguments, Loaded]:
    """Decorate a function that loads a dataset, so that all the instances of an environment share one copy.

    It is like `functools.cache`, but threads that ask at the same time wait for one load. The function reads one
    dataset. Given one that has validation data beside it, it is called for each of the two, and the pools that it
    returns are joined.
    """
    lock = threading.RLock()

    def load_both(*arguments: Any, **keywords: Any) -> Any:
        datasets = [argument for argument in (*arguments, *keywords.values()) if isinstance(argument, Dataset)]
        if (both := next((dataset for dataset in datasets if dataset.validation), None)) is None:
            _loaded.extend((dataset.location, _stamp(dataset.location), cached) for dataset in datasets)
            return load(*arguments, **keywords)
        training, validation = (
            cached(
                *(part if a is both else a for a in arguments),
                **{k: part if a is both else a for k, a in keywords.items()},
            )
            for part in (dataclasses.replace(both, validation=None), both.validation)
        )
        if not hasattr(training, "validated_on"):
            raise ConfigError(f"env_config.val_data_path needs {load.__name__}() to return a TaskPool. Change either.")
        return training.validated_on(validation)

    cached: Callable[..., Any] = functools.cache(load_both)

    @functools.wraps(load)
    def locked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Loaded:
        with lock:
            return cached(*arguments, **keywords)

    return locked


def forget_edited_datasets() -> None:
    """Drop the cached loads whose files have changed, as a notebook may edit a file between two runs."""
    stale = {cache for location, stamp, cache in _loaded if _stamp(location) != stamp}
    for cache in stale:
        cache.cache_clear()
    _loaded[:] = [entry for entry in _loaded if entry[2] not in stale]


def _stamp(location: str) -> list[tuple[Path, int, int]]:
    path = Path(location)
    matches = [path] if path.exists() else map(Path, glob.iglob(location, recursive=True))  # noqa: PTH207 - absolute
    found = path.rglob("*") if path.is_dir() else matches
    return sorted((file, file.stat().st_size, file.stat().st_mtime_ns) for file in found if file.is_file())
