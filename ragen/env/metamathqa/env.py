"""The MetaMathQA environment."""

from ragen.env.math.env import MathEnv
from ragen.env.math.generator import FRACTION_TEMPLATES, WHOLE_TEMPLATES
from ragen.env.metamathqa.config import MetaMathQAEnvConfig


class MetaMathQAEnv(MathEnv):
    name = "MetaMathQA"
    templates = WHOLE_TEMPLATES + FRACTION_TEMPLATES

    def __init__(self, config: MetaMathQAEnvConfig | None = None) -> None:
        super().__init__(config or MetaMathQAEnvConfig())


if __name__ == "__main__":
    from ragen.env.play import play

    play("MetamathQA")
