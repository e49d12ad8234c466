"""Composes configs with Hydra, for commands and for Python callers alike."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir, version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ragen.errors import ConfigError, suggest
from ragen.settings.dotted import map_leaves
from ragen.settings.given import task_settings
from ragen.settings.presets import CONFIG_DIR, PARTS_OF_BASE
from ragen.settings.schema import Config
from ragen.settings.schema.kinds import Section
from ragen.settings.secrets import escaped
from ragen.settings.stored import register_checkpoint_config, register_run_settings, run_of
from ragen.settings.task_tag import UserInput
from ragen.settings.validation import validate

_OWN_FILE = "ragen_own_file"
_PLAIN_OVERRIDE = re.compile(r"\+?(?!hydra[./])([A-Za-z_][\w.-]*=.*)", re.DOTALL)
_CHOICE = re.compile(r"(\+?)(?!hydra[./])([\w/-]+(?:@[\w.]+)?)=(?!\{).*", re.DOTALL)
_PLAIN_VALUES = {
    name
    for name, field in Config.model_fields.items()
    if name != "custom_envs" and not (isinstance(field.annotation, type) and issubclass(field.annotation, Section))
}
"""Keys such as `model_path`. They are common, and it would take a while to ask Hydra whether each is a group."""


def load_config(config_name: str = "base", overrides: Sequence[str] = ()) -> Config:
    """Compose a shipped preset, or the YAML file at a path, with overrides as on the command line.

    The result has been checked, and has each key as an attribute. A wrong key or value raises `ConfigError`.

    >>> load_config("tiny", ["trainer.seed=3"]).trainer.seed
    3
    """
    return load_with_task(config_name, overrides)


def load_with_task(config_name: str, overrides: Sequence[str], **given: Any) -> Config:
    """`load_config`, with the rows and the functions of a task as Python objects. See `task_settings`."""
    if isinstance(overrides, str | Mapping):
        raise ConfigError('Give the overrides as a list of strings, such as ["trainer.seed=1"].')
    with explained(), _own_hydra():
        folder, name = locate(str(config_name))
        with initialize_config_dir(str(folder), version_base="1.3"):
            composed = compose(name, for_hydra(overrides, name, folder))
        if any(value is not None for value in given.values()):
            task = task_settings(str(OmegaConf.select(composed, "trainer.local_log_dir")), **given)
            composed.task.update(map_leaves(task, lambda _, value: escaped(value) if isinstance(value, str) else value))
            overrides = [*overrides, *(f"task.{key}=given" for key in task)]
        return validate(composed, UserInput(overrides, own_file(str(config_name))))


def own_file(config_name: str, *folders: str | None) -> Path | None:
    """The user's file that `config_name` stands for, here or in one of `folders`. None for a preset or a run."""
    places = [Path(folder, config_name) for folder in filter(None, folders)]
    files = (file for place in places for file in (place, Path(f"{place}.yaml")))
    return next((file for file in (Path(config_name).expanduser(), *files) if _is_own_config(file)), None)


def _is_own_config(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml") and file.is_file() and file.resolve().parent != CONFIG_DIR


def locate(config_name: str) -> tuple[Path, str]:
    """The folder and name of a config given as a preset's name, a YAML file, or a run or checkpoint folder."""
    path = Path(config_name).expanduser()
    if path.name == "config.yaml" and (path.parent / "run.json").is_file():
        return CONFIG_DIR, register_run_settings(path.parent.resolve())
    if path.suffix == ".yaml" and path.is_file():
        return path.resolve().parent, path.name
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        with explained():  # Hydra itself opens only files that end in .yaml
            ConfigStore.instance().store(_OWN_FILE, OmegaConf.load(path))
        return path.resolve().parent, _OWN_FILE
    if path.suffix == ".yaml" and len(path.parts) > 1:
        raise ConfigError(f"There is no file {path.absolute()}. Give the path of a YAML file, or a preset's name.")
    if run_of(path) is not None and (path.is_dir() or len(path.parts) > 1):
        return CONFIG_DIR, register_checkpoint_config(path)
    return CONFIG_DIR, config_name


def for_hydra(overrides: Sequence[str], config_name: str, folder: Path, other_folder: str | None = None) -> list[str]:
    """Let `key=value` through Hydra whether or not the key exists, and `group=option` whether or not a default does.

    The schema gives a better message for a misspelt key, and new tags and `env_config` keys need no `+`.
    """
    overrides = [step for typed in overrides for step in _replacing(typed)]
    written = [f"++{match[1]}" if (match := _PLAIN_OVERRIDE.fullmatch(typed)) else typed for typed in overrides]
    matches = {at: _CHOICE.fullmatch(typed) for at, typed in enumerate(overrides)}
    choices = {at: match for at, match in matches.items() if match and match[2] not in _PLAIN_VALUES}
    if not choices:
        return written
    version.setbase("1.3")
    search_path = create_config_search_path(str(folder))
    if other_folder is not None:
        search_path.append("command-line", f"file://{Path(other_folder).absolute()}")
    loader = ConfigLoaderImpl(search_path)
    settled = [typed for typed in overrides if typed.lstrip("+").startswith("hydra.searchpath=")]
    # A group that is added can bring defaults of its own, so those go first, and `algorithm` last.
    for at, choice in sorted(choices.items(), key=lambda item: (item[1][2] == "algorithm", not item[1][1])):
        bare = choice[0].removeprefix("+")
        [parsed], one = OverridesParser.create(loader).parse_overrides([bare]), bare
        if parsed.is_sweep_override():  # any one of its values will do
            one = f"{choice[2]}={next(parsed.sweep_string_iterator(), '[]') if parsed.is_choice_sweep() else '[]'}"
        prefix = _prefix_needed(loader, config_name, settled, one) or choice[1]
        written[at] = prefix + bare
        settled.append(prefix + one)
    return written


def _replacing(override: str) -> list[str]:
    """Hydra would merge a mapping into the reward or the schema that is there, or refuse to put it over a list."""
    match = re.match(r"\+*(task\.(?:reward|response_format))=[\[{]", override)
    return [f"{match[1]}=null", override] if match else [override]


def _prefix_needed(loader: ConfigLoaderImpl, config_name: str, settled: list[str], override: str) -> str:
    """`++` for a setting, `+` for a config group that no defaults list has, and none for a group that one has."""
    try:
        found = loader.compute_defaults_list(config_name, [*settled, override], RunMode.MULTIRUN)
    except HydraException as error:  # composing will report any other mistake
        return "+" * (f"override '{override.partition('=')[0]}'. No match in the defaults list" in str(error))
    except ValueError:
        raise ConfigError(f"{override} should name a config of that group. Put quotes around a number.") from None
    return "++" * any(setting.input_line == override for setting in found.config_overrides)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn the errors of composing into `ConfigError`."""
    try:
        yield
    except MissingConfigException as error:
        raise ConfigError(_about_missing(error.missing_cfg_file or "", error.options)) from None
    except OverrideParseException as error:
        raise ConfigError(_about_unreadable(error.override.lstrip("+"))) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
        raise ConfigError(f"{error}{cause}".replace("++", "")) from None


def _about_missing(name: str, options: Sequence[str] | None) -> str:
    """The message for a config that does not exist. `options` are those of its config group, if it has one."""
    if name.startswith("hydra/launcher/"):
        return f"There is no {name}. To run a sweep's jobs at once, on Ray, add --parallel N."
    if name.startswith("hydra/sweeper/"):
        return f"There is no {name}. Install its plug-in, such as hydra-optuna-sweeper, beside RAGEN."
    group, _, name = name.rpartition("/") if options or name.startswith("algorithm/") else ("", "", name)
    if "/" in name:
        return f"{name} is neither a run folder, a checkpoint nor a config. Check the path."
    known = set(options or {path.stem for path in (CONFIG_DIR / group).glob("*.yaml")} - PARTS_OF_BASE)
    known |= set() if group else {path.name for path in Path().glob("*.yaml")}
    return f"There is no {group or 'config'} '{name}'. {suggest(name, known)}"


def _about_unreadable(override: str) -> str:
    if "=" not in override and override.endswith(".yaml"):
        return f"To use that file, write --config-name {override}"
    if "=" not in override and os.path.lexists(override):
        return (
            f"{override} is a path, where key=value should be. A command takes one run or checkpoint, as its first "
            "argument; `ragen compare` takes several."
        )
    return (
        f"Cannot read the override {override!r}. Write key=value, with quotes around a list or a value with special "
        "characters: key='[a,b]' or key='\"a=b\"'."
    )


@contextlib.contextmanager
def _own_hydra() -> Iterator[None]:
    """Set aside the Hydra of a caller that is itself a Hydra application."""
    shared = GlobalHydra.instance()
    theirs, shared.hydra = shared.hydra, None
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = theirs


class ShippedConfigs(SearchPathPlugin):
    """Lets a config in any folder start from `defaults: [base, _self_]`."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("ragen", f"file://{CONFIG_DIR}")


def _timestamp() -> str:
    """The time, and a suffix that keeps apart the runs started within one second."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


Plugins.instance().register(ShippedConfigs)
OmegaConf.register_new_resolver("mul", lambda a, b: a * b, replace=True)
OmegaConf.register_new_resolver("int_div", lambda a, b: int(a // b), replace=True)
OmegaConf.register_new_resolver("not", lambda value: not value, replace=True)
OmegaConf.register_new_resolver("timestamp", _timestamp, replace=True, use_cache=True)
