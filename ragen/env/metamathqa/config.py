"""The settings of MetaMathQA."""

from dataclasses import dataclass
from pathlib import Path

from ragen.env.math.config import MathEnvConfig


@dataclass(kw_only=True)
class MetaMathQAEnvConfig(MathEnvConfig):
    dataset_path: str | Path | None = None
    """Another name for `data_path`, which also takes a bare name on the hub: meta-math/MetaMathQA."""

    def __post_init__(self) -> None:
        self.adopt("dataset_path", hub_name=True)
        super().__post_init__()
