"""The settings of Countdown."""

from dataclasses import dataclass
from pathlib import Path

from ragen.env.data import DatasetConfig


@dataclass(kw_only=True)
class CountdownEnvConfig(DatasetConfig):
    """A dataset has the columns `nums` and `target`."""

    train_path: str | Path | None = None
    """Another name for `data_path`."""
    signed_sums_only: bool = False
    """Keep only the rows that + and - alone can solve, as the original RAGEN does. `max_instances` counts all rows."""

    def __post_init__(self) -> None:
        self.adopt("train_path")
        super().__post_init__()
        if self.data_path is None:
            self.refuse_without_data("signed_sums_only")
