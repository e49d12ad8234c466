"""The settings of Countdown."""

from dataclasses import dataclass
from pathlib import Path

from ragen.env.data import DatasetConfig


@dataclass(kw_only=True)
class CountdownEnvConfig(DatasetConfig):
    """A dataset has the columns `nums` and `target`."""

    train_path: str | Path | None = None
    """Another name for `data_path`."""
    max_instances: int | None = 20_000
    """Counted before unsolvable rows are dropped."""

    def __post_init__(self) -> None:
        self.adopt("train_path")
        super().__post_init__()
