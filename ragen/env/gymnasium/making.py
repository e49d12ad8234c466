"""Makes a Gymnasium environment, and finds out once how it is best observed and held out."""

import logging
from typing import Any, NamedTuple

import gymnasium

from ragen.env.checks import require
from ragen.env.gymnasium.config import GymnasiumEnvConfig
from ragen.env.gymnasium.spaces import Actions, has_text_form, write_value
from ragen.env.holdout import split_of
from ragen.errors import ConfigError
from ragen.plugins import load_object

logger = logging.getLogger(__name__)

TRIAL_SEEDS = 64
MIN_STARTS = 20
"""With fewer first observations, holding some out would hide a part of the game from training."""


class Traits(NamedTuple):
    uses_ansi: bool
    has_many_starts: bool


_traits: dict[str, Traits] = {}


def make(config: GymnasiumEnvConfig, ansi: bool) -> gymnasium.Env:
    source, _, name = config.id.rpartition(":")
    if source:
        load_object(f"{source}:__name__")  # imports it as any plugin is: from the working folder too, or from a file
    options: dict[str, Any] = {"disable_env_checker": True, **config.kwargs}
    if ansi:
        options["render_mode"] = "ansi"
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
        raise ConfigError(
            f"Gymnasium cannot make '{config.id}'. Check env_config.id and env_config.kwargs: {error}"
        ) from None


def read(env: gymnasium.Env, value: Any) -> str:
    """What the environment shows, with any colour codes still in it."""
    if env.render_mode != "ansi":
        return write_value(value)
    rendering: Any = env.render()
    return rendering if isinstance(rendering, str) else rendering.getvalue()


def traits_of(config: GymnasiumEnvConfig) -> Traits:
    """Threads that race here only do the same work twice."""
    if (key := repr(config)) not in _traits:
        with make(config, ansi=False) as env:
            Actions(env.action_space, config.action_lookup)  # refuses a space before anything is run
            ansi = _uses_ansi(env, config)
        with make(config, ansi) as env:
            starts = {read(env, env.reset(seed=seed)[0]) for seed in range(TRIAL_SEEDS)}
        _traits[key] = Traits(ansi, len(starts) >= MIN_STARTS and len(set(map(split_of, starts))) == 2)
        if not _traits[key].has_many_starts:
            logger.info("%s has few different starts, so its validation tasks are held out by seed only.", config.id)
    return _traits[key]


def _uses_ansi(env: gymnasium.Env, config: GymnasiumEnvConfig) -> bool:
    space, offered = env.observation_space, "ansi" in env.metadata.get("render_modes", ())
    if config.observation_format == "ansi" and not offered and has_text_form(space):
        raise ConfigError(f"{config.id} has no ansi rendering. Set env_config.observation_format to value.")
    is_number = isinstance(space, gymnasium.spaces.Discrete)
    if offered and (config.observation_format == "ansi" or (config.observation_format == "auto" and is_number)):
        return True
    require(not config.color_vocab, "color_vocab", config.color_vocab, "empty unless the ansi rendering is shown")
    if not has_text_form(space):
        fix = "Set env_config.observation_format to ansi" if offered else "Register it with a wrapper that has one"
        raise ConfigError(
            f"The observation space of {config.id} is {space}, but only Discrete, Text, MultiDiscrete and MultiBinary "
            f"spaces, and a Tuple or Dict of them, can be shown as text. {fix}."
        )
    return False
