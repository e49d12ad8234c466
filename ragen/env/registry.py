"""Builds environments from their tags, their registered types, or a user's class.

An environment is imported only when it is used, so nobody waits for, or has to install, the libraries of the others.
"""

import copy
import dataclasses
import functools
import inspect
import pkgutil
import typing
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import pydantic
import yaml

from ragen.env.multi_agent import is_game
from ragen.errors import ConfigError, suggest
from ragen.plugins import check_callable, load_object
from ragen.settings.presets import CONFIG_DIR, find_tag


def export_lazily(package: str, name: str) -> Callable[[str], Any]:
    """A `__getattr__` with which `package` offers the class `name` and its config from its `env.py`.

    With a plain import, `python -m ragen.env.NAME.env` would find its module already loaded, which makes Python warn.
    """

    def get_attribute(attribute: str) -> Any:
        if attribute not in (name, f"{name}Config"):
            raise AttributeError(f"module {package!r} has no attribute {attribute!r}")
        return pkgutil.resolve_name(f"{package}.env:{attribute}")

    return get_attribute


class LazyClasses(MutableMapping[str, type]):
    """Classes by name. Those given as "module:Class" are imported when first looked up."""

    def __init__(self, references: dict[str, str]) -> None:
        self._entries: dict[str, str | type] = dict(references)

    def __getitem__(self, name: str) -> type:
        entry = self._entries[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry

    def __setitem__(self, name: str, value: type) -> None:
        self._entries[name] = value

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries  # the inherited test would import the class

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


_BUILT_IN = {
    "bandit": "ragen.env.bandit:BanditEnv",
    "code_exec": "ragen.env.code_exec:CodeExecEnv",
    "countdown": "ragen.env.countdown:CountdownEnv",
    "diplomacy": "ragen.env.diplomacy:DiplomacyEnv",
    "diplomacy_press": "ragen.env.diplomacy.press:DiplomacyPressEnv",
    "frozen_lake": "ragen.env.frozen_lake:FrozenLakeEnv",
    "gsm8k": "ragen.env.gsm8k:GSM8KEnv",
    "gymnasium": "ragen.env.gymnasium:GymnasiumEnv",
    "lean": "ragen.env.lean:LeanEnv",
    "metamathqa": "ragen.env.metamathqa:MetaMathQAEnv",
    "openenv": "ragen.env.openenv:OpenEnv",
    "reasoning_gym": "ragen.env.reasoning_gym:ReasoningGymEnv",
    "sokoban": "ragen.env.sokoban:SokobanEnv",
    "spatial": "ragen.env.spatial:SpatialEnv",
    "sudoku": "ragen.env.sudoku:SudokuEnv",
    "task": "ragen.env.task:TaskEnv",
    "textarena": "ragen.env.textarena:TextArenaEnv",
    "textarena_multiplayer": "ragen.env.textarena.env:TextArenaMultiplayerEnv",
    "tic_tac_toe": "ragen.env.tic_tac_toe:TicTacToeEnv",
    "tic_tac_toe_duel": "ragen.env.tic_tac_toe_duel:TicTacToeDuelEnv",
    "webshop": "ragen.env.webshop:WebShopEnv",
}
REGISTERED_ENVS = LazyClasses(_BUILT_IN)
REGISTERED_ENV_CONFIGS = LazyClasses({env_type: f"{reference}Config" for env_type, reference in _BUILT_IN.items()})


class PlainConfig(dict[str, Any]):
    """The config of a class that declares no dataclass: read it as `config.size` or as `config["size"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"env_config has no '{name}'") from None


@functools.cache
def shipped_tags() -> dict[str, dict[str, Any]]:
    """The entries of `envs.yaml`, by tag."""
    return yaml.safe_load((CONFIG_DIR / "envs.yaml").read_text(encoding="utf-8"))["custom_envs"]


def make(tag: str, **env_config: Any) -> Any:
    """Build the environment of a shipped tag. Keywords change its settings: `make("SimpleSokoban", num_boxes=2)`."""
    entry = find_tag(tag, shipped_tags())
    return env_factory(entry["env_type"], {**(entry.get("env_config") or {}), **env_config})()


def env_factory(env_type: str, env_config: Mapping[str, Any] | None) -> Callable[[], Any]:
    """Check `env_config` once, and return a function that builds instances, each with its own config."""
    env_class, config_class = class_of(env_type), _config_class_of(env_type)
    needed = ["reset", "step", "render", *(["active_seats", "standings"] if is_game(env_class) else [])]
    missing = [name for name in needed if not _implements(env_class, name)]
    if missing:
        raise ConfigError(f"{env_type} is not an environment: give it these methods: {', '.join(missing)}.")
    check_callable(env_class, f"The constructor of {env_type}", "config")
    arguments = _checked_arguments(config_class, dict(env_config or {}))
    config_class(**copy.deepcopy(arguments))  # runs its range checks now, not when the first episode starts
    return lambda: env_class(config_class(**copy.deepcopy(arguments)))


def config_of(env_type: str, env_config: Mapping[str, Any] | None) -> Any:
    """The config that an instance would get, without building one."""
    config_class = _config_class_of(env_type)
    return config_class(**copy.deepcopy(_checked_arguments(config_class, dict(env_config or {}))))


def class_of(env_type: str) -> Any:
    if ":" in env_type:
        return load_object(env_type)
    if env_type not in REGISTERED_ENVS:
        raise ConfigError(
            f"Unknown env_type '{env_type}'. {suggest(env_type, REGISTERED_ENVS)} "
            "For your own class, write path/to/file.py:Class or module:Class."
        )
    return REGISTERED_ENVS[env_type]


def _implements(env_class: type, name: str) -> bool:
    method = getattr(env_class, name, None)
    return callable(method) and not getattr(method, "__isabstractmethod__", False)


def _config_class_of(env_type: str) -> type:
    return REGISTERED_ENV_CONFIGS.get(env_type) or _declared_config_class(class_of(env_type))


def _declared_config_class(env_class: type) -> type:
    """The dataclass that annotates the constructor's argument, or else `<Class>Config` in the same module."""
    try:
        hints = list(typing.get_type_hints(inspect.getattr_static(env_class, "__init__")).values())
    except (NameError, TypeError):
        hints = []
    candidates = [option for hint in hints[:1] for option in typing.get_args(hint) or [hint]]
    for ancestor in getattr(env_class, "__mro__", ()):
        candidates.append(getattr(inspect.getmodule(ancestor), f"{ancestor.__name__}Config", None))
    return next((c for c in candidates if isinstance(c, type) and dataclasses.is_dataclass(c)), PlainConfig)


def _checked_arguments(config_class: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """`arguments`, converted to the types that the dataclass declares."""
    if not dataclasses.is_dataclass(config_class):
        return arguments
    fields = {field.name: field for field in dataclasses.fields(config_class) if field.init}
    hints = typing.get_type_hints(config_class)
    for name, value in arguments.items():
        if name not in fields:
            raise ConfigError(f"env_config.{name} is not a setting of {config_class.__name__}. {suggest(name, fields)}")
        if value is None and fields[name].default is None:
            continue
        try:
            arguments[name] = pydantic.TypeAdapter(hints[name]).validate_python(value)
        except pydantic.PydanticSchemaGenerationError:
            continue  # a type of the user's own, which only they can check
        except pydantic.ValidationError as error:
            raise ConfigError(f"env_config.{name} is {value!r}. {error.errors()[0]['msg']}.") from None
    for name, field in fields.items():
        if name not in arguments and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"env_config.{name} is missing, and {config_class.__name__} has no default for it.")
    return arguments
