"""A tool and a parser of your own. own_tool.yaml names them."""

import re


def convert(amount: float, unit: str, to: str) -> float:
    """Convert an amount between the units second, minute, hour, day and week."""
    seconds = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
    return amount * seconds[unit] / seconds[to]  # a KeyError goes back to the model as text


def after_hashes(text: str) -> str | None:
    """The line that follows the last ####, as in GSM8K's own solutions. None is a failure."""
    found = re.findall(r"####(.*)", text)
    return found[-1] if found else None
