"""Lists what programs may rely on. `python -m tests.promises.surface` adds what is new to `surface.txt`."""

import dataclasses
import importlib
import inspect
import re
import tempfile
from pathlib import Path

import ragen
from ragen.cli import build_parser
from ragen.env import REGISTERED_ENV_CONFIGS, REGISTERED_ENVS
from ragen.env.registry import shipped_tags
from ragen.settings import original_keys
from ragen.settings.presets import CONFIG_DIR
from ragen.settings.schema.agent import TagConfig
from ragen.settings.validation import schema_keys
from ragen.web.app import create_app
from ragen.web.library import Library

PINNED = Path(__file__).with_name("surface.txt")
NAMES = {
    "ragen": " ".join(ragen.__all__),
    "ragen.algo.batch": "Batch",
    "ragen.algo.losses": "Targets",
    "ragen.engine.api.engine": "ApiEngine",
    "ragen.engine.interface": "Message Request Sampling",
    "ragen.env": "make",
    "ragen.env.base": "BaseEnv BaseDiscreteActionEnv BaseLanguageBasedEnv",
    "ragen.env.data": "Column DatasetConfig TaskPool once_per_process",
    "ragen.env.multi_agent": "BaseMultiAgentEnv SeatStep",
    "ragen.env.sandbox": "Limits Sandbox run_python",
    "ragen.errors": "RagenError ConfigError DataError",
    "ragen.llm_agent.agent_proxy": "LLMAgentProxy",
    "ragen.llm_agent.ctx_manager": "ContextManager",
    "ragen.llm_agent.custom_reward": "RewardItem",
    "ragen.llm_agent.es_manager": "EnvStateManager",
    "ragen.llm_agent.parsers": "Reading",
    "ragen.rollout": "Context Reply Turn Episode Group as_ids",
    "ragen.trainer.agent_trainer": "RayAgentTrainer TrainResult",
}


def surface():
    return {*_python(), *_settings(), *_commands(), *_routes()}


def pinned():
    """By what each line is about, its parameters."""
    return dict(map(split, PINNED.read_text().splitlines()))


def split(line):
    name, _, parameters = line.partition("(")
    return name, [parameter for parameter in parameters.removesuffix(")").split("; ") if parameter]


def still_takes(old, new):
    """Whether every call with the `old` parameters means the same with the `new`."""
    (old_places, old_names), (new_places, new_names) = _by_kind(old), _by_kind(new)
    added = [*new_places[len(old_places) :], *(name for name in new_names if name not in old_names)]
    keeps_all = new_places[: len(old_places)] == old_places and set(old_names) <= set(new_names)
    return keeps_all and all("=" in parameter or "*" in parameter for parameter in added)


def _by_kind(parameters):
    star = parameters.index("*") if "*" in parameters else len(parameters)
    return parameters[:star], parameters[star + 1 :]


def _python():
    for module, names in NAMES.items():
        for name in names.split():
            yield from _members(f"{module}.{name}", getattr(importlib.import_module(module), name))
    for kind in REGISTERED_ENVS:
        for found in (REGISTERED_ENVS[kind], REGISTERED_ENV_CONFIGS[kind]):
            package = found.__module__.rpartition(".")[0]
            yield f"python {package}.{getattr(importlib.import_module(package), found.__name__).__name__}"


def _members(name, value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    yield f"python {name}{'' if is_error else _parameters(value)}"
    for member, found in vars(value).items() if inspect.isclass(value) else ():
        if not member.startswith("_") and (inspect.isfunction(found) or isinstance(found, property)):
            yield f"python {name}.{member}{_parameters(found) if callable(found) else ''}"


def _parameters(function):
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(str(parameter.replace(annotation=parameter.empty)))
    return f"({'; '.join(word for word in words if word != 'self')})"


def _settings():
    yield from (f"key {key}" for key in (*dict(schema_keys()), *original_keys.ALIASES, *original_keys.FIXED))
    yield from (f"key custom_envs.TAG.{key}" for key, _ in schema_keys(TagConfig))
    for kind in REGISTERED_ENV_CONFIGS:
        yield from (f"env_config {kind} {field.name}" for field in dataclasses.fields(REGISTERED_ENV_CONFIGS[kind]))
    yield from (f"tag {tag}" for tag in shipped_tags())
    yield from (f"preset {file.relative_to(CONFIG_DIR).with_suffix('')}" for file in CONFIG_DIR.rglob("*.yaml"))


def _commands():
    for command, parser in build_parser()[1].parsers.items():
        yield f"command {command}"
        flags = set(re.findall(r"^  (?:-\w+, )?(--[\w-]+)", parser.format_help(), re.MULTILINE)) - {"--help"}
        yield from (f"flag {command} {flag}" for flag in flags)


def _routes():
    with tempfile.TemporaryDirectory() as folder:
        paths = create_app(Library(Path(folder))).openapi()["paths"]
    for path, methods in paths.items():
        for method, route in methods.items():
            taken = sorted(p["name"] + "=" * (not p["required"]) for p in route.get("parameters", ()))
            yield f"route {method.upper()} {path}({'; '.join(['*', *taken] if taken else [])})"


def breaks():
    now = dict(map(split, surface()))
    return [name for name, old in pinned().items() if name not in now or not still_takes(old, now[name])]


if __name__ == "__main__":
    if PINNED.exists() and (broken := breaks()):
        raise SystemExit("Programs rely on these, so restore them first:\n" + "\n".join(broken))
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
