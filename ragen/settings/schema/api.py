"""The keys of models behind an HTTP API."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from ragen.settings.schema.kinds import Count, Natural, Positive, Section, Text

KEY_ADVICE = "Keys come from the environment: export one, and give the variable's name as api_key_env."
MAY_HOLD_A_KEY = ("api_key_env", "base_url", "servers")
"""A user may paste a key into these by mistake, so no message repeats their values."""
_SET_BY_RAGEN = ("model", "messages", "system", "stream", "n", "tools", "max_tokens", "max_completion_tokens")


def _address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not url.isprintable() or " " in url:
        raise ValueError("Write a whole address, such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(f"An address is printed, so it may hold no password or query. {KEY_ADVICE}")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("Give the name of an environment variable, in capitals, and not the key itself.")
    return name


def _options(options: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() & set(_SET_BY_RAGEN):
        if name == "tools" and options[name] is None:
            continue
        hint = " Set actor_rollout_ref.rollout.response_length." if name.startswith("max_") else ""
        raise ValueError(f"RAGEN decides '{name}' itself.{hint}")
    return options


Provider = Literal["openai", "anthropic", "together", "deepseek"]
Address = Annotated[str, AfterValidator(_address)]
Variable = Annotated[str, AfterValidator(_variable)]


class _Keyless(Section):
    @model_validator(mode="before")
    @classmethod
    def _refuse_key(cls, value: Any) -> Any:
        if isinstance(value, dict) and "api_key" in value:
            raise ValueError(f"It has an api_key. {KEY_ADVICE}")
        return value


class ServerConfig(_Keyless):
    """One of a pool. An address alone stands for `{base_url: ADDRESS}`, and what is left out is as in `ApiConfig`."""

    provider: Provider | None = None
    model: Text | None = None
    base_url: Address | None = None
    api_key_env: Variable | None = None
    max_concurrency: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, value: Any) -> Any:
        return {"base_url": value} if isinstance(value, str) else value


class ApiConfig(_Keyless):
    provider: Provider
    """Whose protocol, address and key variable to use. `openai` also serves any [compatible server](api-models.md)."""
    model: Text | None
    """The model's name on the server. Null is `model_path`."""
    base_url: Address | None
    """The server's address. Null is the provider's."""
    api_key_env: Variable | None
    """The environment variable that holds the key. Null is the provider's at its own address, and elsewhere no key."""
    max_concurrency: Count
    """The most concurrent requests to each server."""
    servers: list[ServerConfig]
    """A pool, in place of `base_url`: addresses, or mappings with any of the five keys above."""
    timeout_s: Positive
    """A request that takes longer is tried again."""
    max_retries: Natural
    """How often a failed request is retried, after which its episode ends as `error`."""
    outage_timeout_s: Positive
    """When no server can answer for this long, the episodes that wait end as `error`."""
    logprobs: bool
    """Ask for each token's log-prob, and save those that come with the episodes."""
    options: Annotated[dict[str, Any], AfterValidator(_options)]
    """Further fields of each request, such as `reasoning_effort`. A null leaves a field out."""
