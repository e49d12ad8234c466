"""The settings that all dataset environments share, and the rows that they lead to."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ragen.env.checks import require
from ragen.env.data import limits
from ragen.env.data.counting import quick_row_count
from ragen.env.data.locations import hub_files, is_on_hub, local_files
from ragen.env.data.rows import Column, MissingColumn, Row
from ragen.env.data.tables import TABLE_SUFFIXES, read_table
from ragen.errors import ConfigError, DataError, suggest


@dataclass(frozen=True)
class Dataset:
    """Where tasks come from. It is hashable, so that a loader can be cached by it."""

    location: str
    renamed: tuple[tuple[str, str], ...] = ()
    split: str = "train"
    cache_dir: str | None = None
    max_rows: int | None = None

    def __str__(self) -> str:
        return self.location

    def files(self, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> list[Path]:
        """The dataset's files on this machine. In a folder or a repository, `suffixes` tells data from the rest."""
        if is_on_hub(self.location):
            return hub_files(self.location, suffixes, self.split, self.cache_dir)
        return local_files(self.location, suffixes, self.split)

    def rows(self, *columns: Column) -> Iterator[Row]:
        """The rows of all the files, up to `max_rows`, with cells under our names for the columns."""
        wanted, files = self._with_users_names(columns), self.files()
        if self.max_rows is None and sum(map(quick_row_count, files)) > limits.MAX_ROWS:
            raise limits.too_many_rows(self)
        rows = (row for file in files for row in read_table(file, wanted))
        try:
            for count, row in enumerate(itertools.islice(rows, self.max_rows)):
                if count == limits.MAX_ROWS:
                    raise limits.too_many_rows(self)
                yield row
        except MissingColumn as error:
            raise DataError(f"{error} Or set env_config.columns.{error.column.name} to its name.") from None

    def _with_users_names(self, columns: tuple[Column, ...]) -> list[Column]:
        renamed, ours = dict(self.renamed), [column.name for column in columns]
        for name in renamed.keys() - set(ours):
            raise ConfigError(
                f"env_config.columns.{name} is not a column that this environment reads. {suggest(name, ours)} "
                "Write that name as the key, and your file's as the value."
            )
        return [column._replace(renamed=renamed.get(column.name)) for column in columns]


@dataclass(kw_only=True)
class DatasetConfig:
    data_path: str | Path | None = None
    """A file, a pattern, a folder, or `hf://datasets/OWNER/NAME[/PATH]`. With none, tasks are generated."""
    columns: dict[str, str] = field(default_factory=dict)
    """The file's name for each column that it names differently: `{question: Aufgabe}`."""
    split: str = "train"
    """Which files of a folder or a repository to read."""
    cache_dir: str | Path | None = None
    """Where downloads are kept. By default, in the Hugging Face cache."""
    max_instances: int | None = None
    """Read no more than so many rows."""

    def __post_init__(self) -> None:
        require(self.data_path != "", "data_path", self.data_path, "a path, or null for generated tasks")
        most = limits.MAX_ROWS
        fits = self.max_instances is None or 1 <= self.max_instances <= most
        require(fits, "max_instances", self.max_instances, f"from 1 to {most:,}, or null")
        if self.data_path is None:
            self.refuse_without_data("columns", "split", "cache_dir", "max_instances")

    def source(self) -> Dataset | None:
        """None where tasks are generated."""
        if self.data_path is None:
            return None
        location = str(self.data_path)
        cache_dir = None if self.cache_dir is None else _absolute(self.cache_dir)
        renamed = tuple(sorted(self.columns.items()))
        place = location if is_on_hub(location) else _absolute(location)
        return Dataset(place, renamed, self.split, cache_dir, self.max_instances)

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
        for key in filter(self._is_set, keys):
            raise ConfigError(
                f"env_config.{key} applies to a dataset, but these tasks are generated. "
                f"Set env_config.data_path, or remove {key}."
            )

    def _is_set(self, key: str) -> bool:
        default = next(field.default for field in dataclasses.fields(self) if field.name == key)
        return getattr(self, key) not in (default, {})


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())
