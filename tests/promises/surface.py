"""Lists the functions of `ragen`, and the keys, tags, presets, flags and routes that programs may rely on.

`python -m tests.promises.surface` adds what is new to `surface.txt`. `test_documented.py` has the other Python names.
"""

import dataclasses
import inspect
import re
import tempfile
from pathlib import Path

import ragen
from ragen.cli import build_parser
from ragen.env import REGISTERED_ENV_CONFIGS
from ragen.env.registry import shipped_tags
from ragen.settings import original_keys
from ragen.settings.presets import CONFIG_DIR
from ragen.settings.schema.agent import TagConfig
from ragen.settings.validation import schema_keys
from ragen.web.app import create_app
from ragen.web.library import Library

PINNED = Path(__file__).with_name("surface.txt")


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
    return [f"python ragen.{name}{_parameters(getattr(ragen, name))}" for name in ragen.__all__]


def _parameters(function):
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(str(parameter.replace(annotation=parameter.empty)))
    return f"({'; '.join(words)})"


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
