"""Words the errors that trackers show and send, with none of the environment's keys in them."""

import os
import re

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
MAX_CAUSE_CHARS = 400
MIN_KEY_CHARS = 8
"""A shorter value is a setting, such as TOKENIZERS_PARALLELISM=false."""


def cause_of(error: BaseException) -> str:
    """One short line."""
    return " ".join(without_keys(f"{type(error).__name__}: {error}").split())[:MAX_CAUSE_CHARS].rstrip(".")


def without_keys(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value.strip()) >= MIN_KEY_CHARS:
            text = text.replace(value.strip(), f"${name}")
    return text
