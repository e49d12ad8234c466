"""The settings that the math environments share."""

from dataclasses import dataclass
from typing import Literal

from ragen.env.checks import require
from ragen.env.data import DatasetConfig

DecimalMark = Literal[".", ","]


@dataclass(kw_only=True)
class MathEnvConfig(DatasetConfig):
    """A dataset has the columns `question` and `answer`, and may have `original_question`."""

    decimal_mark: DecimalMark | None = None
    """What the file's answers put before decimals. With none it is a point, and answers like 1,5 are refused."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.decimal_mark in (".", ",", None), "decimal_mark", self.decimal_mark, "'.', ',' or null")
        if self.data_path is None:
            self.refuse_without_data("decimal_mark")
