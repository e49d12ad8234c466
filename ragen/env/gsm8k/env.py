"""The GSM8K environment."""

from ragen.env.gsm8k.config import GSM8KEnvConfig
from ragen.env.math.env import MathEnv
from ragen.env.math.generator import WHOLE_TEMPLATES


class GSM8KEnv(MathEnv):
    name = "GSM8K"
    templates = WHOLE_TEMPLATES

    def __init__(self, config: GSM8KEnvConfig | None = None) -> None:
        super().__init__(config or GSM8KEnvConfig())


if __name__ == "__main__":
    from ragen.env.play import play

    play("GSM8K")
