"""Where requests go and with which key, and the checks of those settings. No SDK is imported.

A provider's key goes to another address only if the user says so.
"""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ragen.errors import ConfigError
from ragen.settings.schema import Config
from ragen.settings.schema.api import ApiConfig, ServerConfig

KEY = "actor_rollout_ref.rollout.api"
MAX_MESSAGE = 400


class _Provider(NamedTuple):
    url: str
    key_variable: str
    url_variable: str | None = None
    """With this, other programs send the provider's requests and key elsewhere."""


PROVIDERS = {
    "openai": _Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": _Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "together": _Provider("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "deepseek": _Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str
    model: str
    max_concurrency: int
    key_variable: str | None = None
    key: str | None = field(default=None, repr=False)
    setting: str = KEY
    """The config key that describes it, for messages."""

    @property
    def is_providers_own(self) -> bool:
        return self.url == PROVIDERS[self.provider].url

    def quote(self, text: str) -> str:
        """A server's words on one short line, without the key, which some repeat whole and some partly starred."""
        text = text.replace(self.key, "[key]") if self.key else text
        words = ("[key]" if "***" in word else word for word in text.split())
        return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "", " ".join(words))[:MAX_MESSAGE]


def api_of(config: Config) -> ApiConfig:
    """The policy's API settings, with the model named."""
    api = config.actor_rollout_ref.rollout.api
    return api.with_changes({"model": api.model or config.actor_rollout_ref.model.path})


def endpoints_of(api: ApiConfig, setting: str = KEY) -> list[Endpoint]:
    if api.servers and api.base_url:
        raise ConfigError(f"{KEY}.base_url and {KEY}.servers are both set. List every address in servers.")
    return [_endpoint(server, api, setting) for server in api.servers or [ServerConfig(base_url=api.base_url)]]


def _endpoint(server: ServerConfig, api: ApiConfig, setting: str) -> Endpoint:
    name = server.provider or api.provider
    provider, model = PROVIDERS[name], server.model or api.model
    if model is None:
        raise ConfigError(f"No model is named. Set {KEY}.model.")
    # A variable that was named for the pool's provider was not named for another.
    variable = server.api_key_env or (api.api_key_env if name == api.provider else None)
    elsewhere = os.environ.get(provider.url_variable or "", "").rstrip("/") not in ("", provider.url)
    if server.base_url is None and elsewhere:
        raise ConfigError(
            f"{provider.url_variable} is set, but RAGEN sends requests only where its config says. To use that server, "
            f"set {setting}.base_url and {setting}.api_key_env. To use {name}'s own, unset it."
        )
    url = server.base_url or provider.url
    variable = variable or (provider.key_variable if url == provider.url else None)
    max_concurrency = server.max_concurrency or api.max_concurrency
    return Endpoint(
        name, url, model, max_concurrency, variable, _read_key(variable, url, setting) if variable else None, setting
    )


def _read_key(variable: str, url: str, setting: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ConfigError(
            f"{variable} is not set. Export the key for {url} in it, or name another variable in {setting}.api_key_env."
        )
    if not re.fullmatch(r"[!-~]+", key):  # the HTTP library would refuse it, and print it
        raise ConfigError(f"{variable} holds a space or a character that no key has. Copy the key again.")
    return key


_NAME = "actor_rollout_ref.rollout.name"


def check_api(config: Config, training: bool) -> None:
    """Refuse the settings that do not suit an API model, before any request is made."""
    rollout = config.actor_rollout_ref.rollout
    if rollout.name != "api":
        if rollout.api.model or rollout.api.base_url or rollout.api.servers:
            raise ConfigError(f"{KEY} names a model or a server, but {_NAME} is {rollout.name}. Set {_NAME}=api.")
        return
    if training:
        raise ConfigError(
            "An API model cannot be trained: it gives no token ids and takes no weights. Use it with `ragen eval`, "
            "or with `ragen process` to write data for fine-tuning. "
            f"To train against a vLLM server, set {_NAME}=vllm_server."
        )
    needs_tokens = {
        "agent_proxy.constrain_actions=false": config.agent_proxy.constrain_actions,
        "actor_rollout_ref.rollout.ignore_eos=false": rollout.ignore_eos,
        "actor_rollout_ref.model.custom_chat_template=null": config.actor_rollout_ref.model.custom_chat_template,
    }
    if fixes := [fix for fix, is_set in needs_tokens.items() if is_set]:
        raise ConfigError(
            f"An API gives no control over a model's tokens. Set {' '.join(fixes)}, or load the model here with "
            f"{_NAME}=auto."
        )
    endpoints_of(api_of(config))
