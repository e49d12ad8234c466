"""Range checks for the config dataclasses of environments."""

from ragen.errors import ConfigError


def require(holds: bool, key: str, value: object, rule: str) -> None:
    """Refuse `value` unless the condition holds. `rule` completes the sentence "it must be ..."."""
    if not holds:
        raise ConfigError(f"env_config.{key} is {value!r}, but it must be {rule}.")


def require_probability(key: str, value: float) -> None:
    require(0 <= value <= 1, key, value, "a probability, from 0 to 1")
