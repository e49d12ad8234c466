"""The forms that `trainer.ray_address` takes."""

import re

from ragen.errors import ConfigError

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""Set in a process that `ray job submit` has started."""


def split_address(address: str, source: str) -> tuple[str, int]:
    """The host and port of a Ray head. `source` is the key or variable that gave it."""
    if "://" in address:
        raise ConfigError(
            f"{source} is {address}, but a run must start on one of the cluster's nodes. Start it there, or with "
            "`ray job submit`, and give the head's HOST:PORT (usually the port 6379) or auto."
        )
    match = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):(\d{1,5})", address)
    if match is None or not 0 < int(match[3]) < 2**16:
        raise ConfigError(f"{source} is '{address}'. Write the head's HOST:PORT, such as 10.0.0.1:6379, or auto.")
    return match[1] or match[2], int(match[3])
