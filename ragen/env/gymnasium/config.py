"""The settings of the Gymnasium adapter."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ragen.env.checks import require
from ragen.env.gymnasium.ansi import STYLES
from ragen.errors import ConfigError, suggest

ObservationFormat = Literal["auto", "value", "ansi"]
SuccessRule = Literal["positive_reward", "terminated", "return", "info"]


@dataclass
class GymnasiumEnvConfig:
    id: str = "Taxi-v4"
    """A registered id, or `module:Id` or `path/to/file.py:Id` to first import what registers it."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments of `gymnasium.make`."""
    action_lookup: dict[int, str] | None = None
    """A name for each action of a Discrete space. By default, its number."""
    observation_format: ObservationFormat = "auto"
    """`auto` takes the `ansi` rendering, if there is one, where the value would be a single number."""
    color_vocab: dict[str, str] = field(default_factory=dict)
    """What the colours of the rendering stand for: `{magenta: destination}`."""
    success: SuccessRule = "positive_reward"
    """Which ends of an episode are wins. The default is termination on a reward above 0."""
    min_return: float | None = None
    """For the rule `return`: the least sum of rewards that wins."""
    info_key: str | None = None
    """For the rule `info`: the entry of the last `info` that is true on a win."""
    invalid_action_reward: float = 0.0
    """Paid for an action outside the space, which the environment never sees."""

    def __post_init__(self) -> None:
        for key, options in (("observation_format", get_args(ObservationFormat)), ("success", get_args(SuccessRule))):
            require(getattr(self, key) in options, key, getattr(self, key), f"one of {', '.join(options)}")
        for rule, key in (("return", "min_return"), ("info", "info_key")):
            value = getattr(self, key)
            require((self.success == rule) == (value is not None), key, value, f"set if, and only if, success={rule}")
        mode = self.kwargs.get("render_mode")
        require(mode is None, "kwargs.render_mode", mode, "left out. Set observation_format instead")
        names = list((self.action_lookup or {}).values())
        distinct = {name.casefold() for name in names if name and name == name.strip()}
        require(
            len(distinct) == len(names), "action_lookup", self.action_lookup, "different names, with no space around"
        )
        for style in sorted(self.color_vocab.keys() - STYLES):
            raise ConfigError(f"env_config.color_vocab.{style} is not a colour. {suggest(style, STYLES)}")

    def is_win(self, reward: float, terminated: bool) -> bool:
        """Whether a step wins by one of the rules that need nothing but that step."""
        return terminated and (self.success == "terminated" or (self.success == "positive_reward" and reward > 0))
