"""The original's way to choose an API model: `model_config.model_name` picks an entry of `model_info`."""

from collections.abc import Collection
from typing import Any

from ragen.errors import ConfigError, suggest
from ragen.settings.schema.api import KEY_ADVICE

_ROLLOUT = "actor_rollout_ref.rollout"
_API = f"{_ROLLOUT}.api"
_DEFAULT_PROVIDER = "openai"
_ENTRY_KEYS = {"provider_name": "provider", "model_name": "model", "base_url": "base_url", "api_key_env": "api_key_env"}
_SAMPLING_KEYS = {
    **{name: (name, f"val_kwargs.{name}") for name in ("temperature", "top_p", "top_k")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), ("response_length",)),
}


def take_api_keys(raw: dict[str, Any]) -> dict[str, Any]:
    """Remove `model_config` and `model_info` from `raw`, and return what they set, under our dotted keys."""
    choice = _section(raw.pop("model_config", None), "model_config", ("model_name", "max_concurrency"))
    listed = _section(raw.pop("model_info", None), "model_info")
    entries = {name: _settings_of(name, entry) for name, entry in listed.items()}
    if not choice and not entries:
        return {}
    if (engine := _get(raw, f"{_ROLLOUT}.name")) not in (None, "auto", "api"):
        raise ConfigError(f"model_config and model_info are for API models, but {_ROLLOUT}.name is {engine}.")
    changes: dict[str, Any] = {f"{_ROLLOUT}.name": "api"}
    if "max_concurrency" in choice:
        changes[f"{_API}.max_concurrency"] = choice["max_concurrency"]
    if _get(raw, f"{_API}.model") is not None:
        if "model_name" in choice:
            raise ConfigError(f"model_config.model_name and {_API}.model both choose the model. Drop one.")
        return changes
    name = str(choice.get("model_name", _get(raw, "actor_rollout_ref.model.path")))
    if "model_name" in choice and name not in entries:
        raise ConfigError(
            f"model_config.model_name is '{name}', which model_info lacks. {suggest(name, entries) if entries else ''} "
            f"Any other model needs no entry: set {_API}.model, and {_API}.provider or {_API}.base_url."
        )
    settings = entries.get(name, {})
    for theirs, ours in _ENTRY_KEYS.items():  # or else a user who named one server would pay another
        key = f"{_API}.{ours}"
        if key in settings and _get(raw, key) not in (None, _DEFAULT_PROVIDER, settings[key]):
            raise ConfigError(f"{key} differs from model_info.{name}.{theirs}. Name your model in {_API}.model.")
    return changes | settings


def _settings_of(name: str, value: Any) -> dict[str, Any]:
    key = f"model_info.{name}"
    entry = _section(value, key, (*_ENTRY_KEYS, "generation_kwargs", "api_key"))
    if "api_key" in entry:
        raise ConfigError(f"{key}.api_key is not used. {KEY_ADVICE}")
    settings: dict[str, Any] = {f"{_API}.model": name}
    settings |= {f"{_API}.{ours}": entry[theirs] for theirs, ours in _ENTRY_KEYS.items() if theirs in entry}
    for field, setting in _section(entry.get("generation_kwargs"), f"{key}.generation_kwargs").items():
        settings |= {f"{_ROLLOUT}.{ours}": setting for ours in _SAMPLING_KEYS.get(field, (f"api.options.{field}",))}
    return settings


def _section(value: Any, key: str, known: Collection[str] | None = None) -> dict[str, Any]:
    """The keys of a section that are not null."""
    if not isinstance(value, dict | None):
        raise ConfigError(f"{key} is a section. Set one of the keys inside it.")
    section = {str(name): item for name, item in (value or {}).items() if item is not None}
    for name in section:
        if known is not None and name not in known:
            raise ConfigError(f"Unknown key {key}.{name}. {suggest(name, known)}")
    return section


def _get(section: Any, key: str) -> Any:
    for name in key.split("."):
        section = section.get(name) if isinstance(section, dict) else None
    return section
