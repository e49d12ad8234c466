"""Words the errors that trackers show and send, with no credentials in them."""

from ragen.credentials import redact

MAX_CAUSE_CHARS = 400


def cause_of(error: BaseException) -> str:
    """One short line."""
    return " ".join(redact(f"{type(error).__name__}: {error}").split())[:MAX_CAUSE_CHARS].rstrip(".")
