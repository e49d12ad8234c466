"""The settings of Countdown."""

from dataclasses import dataclass
from pathlib import Path

from ragen.env.checks import require
from ragen.errors import ConfigError

DEFAULT_MAX_INSTANCES = 20_000


@dataclass
class CountdownEnvConfig:
    data_path: str | Path | None = None
    """A table with the columns `nums` and `target`. With none, puzzles are generated."""
    train_path: str | Path | None = None
    """Another name for `data_path`."""
    max_instances: int = DEFAULT_MAX_INSTANCES
    """How many rows of the table to read, counted before unsolvable ones are dropped."""

    def __post_init__(self) -> None:
        if self.data_path is None:
            self.data_path = self.train_path
        elif self.train_path is not None and Path(self.train_path) != Path(self.data_path):
            raise ConfigError(
                f"env_config.data_path is '{self.data_path}' and its alias train_path is '{self.train_path}'. "
                "Give only one of them."
            )
        require(self.data_path != "", "data_path", self.data_path, "the path of a file, or null for generated puzzles")
        require(self.max_instances >= 1, "max_instances", self.max_instances, "1 or more")
        if self.data_path is None and self.max_instances != DEFAULT_MAX_INSTANCES:
            raise ConfigError(
                "env_config.max_instances limits the rows read from a file, but these puzzles are generated. "
                "Set env_config.data_path, or remove max_instances."
            )
