"""The MetaMathQA environment. Its rules are those of `MathEnv`."""

from dataclasses import dataclass
from pathlib import Path

from ragen.env.math.env import MathEnv, MathEnvConfig
from ragen.env.math.problems import FRACTION_TEMPLATES, WHOLE_TEMPLATES


@dataclass(kw_only=True)
class MetaMathQAEnvConfig(MathEnvConfig):
    dataset_path: str | Path | None = None
    """Another name for `data_path`, which also takes a bare name on the hub: meta-math/MetaMathQA."""

    def __post_init__(self) -> None:
        self.adopt("dataset_path", hub_name=True)
        super().__post_init__()


class MetaMathQAEnv(MathEnv):
    name = "MetaMathQA"
    templates = WHOLE_TEMPLATES + FRACTION_TEMPLATES

    def __init__(self, config: MetaMathQAEnvConfig | None = None) -> None:
        super().__init__(config or MetaMathQAEnvConfig())


if __name__ == "__main__":
    from ragen.env.play import play

    play("MetamathQA")
