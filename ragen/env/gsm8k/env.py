"""The GSM8K environment. Its rules are those of `MathEnv`."""

from dataclasses import dataclass

from ragen.env.math.env import MathEnv, MathEnvConfig
from ragen.env.math.problems import WHOLE_TEMPLATES


@dataclass(kw_only=True)
class GSM8KEnvConfig(MathEnvConfig):
    """GSM8K has no settings beyond those that the math environments share."""


class GSM8KEnv(MathEnv):
    name = "GSM8K"
    templates = WHOLE_TEMPLATES

    def __init__(self, config: GSM8KEnvConfig | None = None) -> None:
        super().__init__(config or GSM8KEnvConfig())


if __name__ == "__main__":
    from ragen.env.play import play

    play("GSM8K")
