"""Divides a config into what others may read and what only its owner may, and puts the two together again.

In the public part, what came from an environment variable is `${oc.env:NAME}`, and a credential that was written out
is `${secret:}`. Like all stored configs, it is in OmegaConf's syntax.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ragen.credentials import SHOWN, is_credential, remember, replace_credentials
from ragen.settings.dotted import Key, leaves, map_leaves, own_part
from ragen.settings.schema import Config

SECRETS_FILE = "secrets.json"
HIDDEN = "${secret:}"
_VARIABLE = re.compile(r"(?<!\\)(?:\\\\)*\$\{oc\.env:([^}]+)\}")
_MARKED = re.compile(r"\0([^\0]+)\0")


def escaped(text: str) -> str:
    """Escape `${`, so that OmegaConf does not take the text for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def variables_in(composed: DictConfig) -> dict[Key, tuple[str, str]]:
    """The settings to store as `${oc.env:NAME}` in place of their values. For each: its value, and its stored form.

    The config is resolved a second time, with each variable giving its name. That finds them through links, too.
    """
    written = OmegaConf.to_container(composed)
    if "oc.env:" not in str(written):
        return {}
    named = OmegaConf.create(
        map_leaves(written, lambda _, v: v.replace("oc.env:", "name_of_variable:") if isinstance(v, str) else v)
    )
    found = {}
    for key, marked in _marked_texts(named, ()):
        names = _MARKED.findall(marked)
        if own_part(key) or any(is_credential(name, os.environ[name]) for name in names):
            stored = re.sub(rf"(\\*){_MARKED.pattern}", r"\1\1${oc.env:\2}", escaped(marked))
            found[key] = _MARKED.sub(lambda match: os.environ[match[1]], marked), stored
    return found


def public_part(config: Config) -> dict[str, Any]:
    return hidden(_whole(config))


def private_part(config: Config) -> dict[str, dict[str, Any]]:
    """`values` has each setting that is hidden. `digests` tells whether a variable that is no credential changes."""
    values, digests = {}, {}
    for key, value in leaves(_whole(config)):
        if hidden_value(key, value) != value:
            values[".".join(key)] = value
        for name in _VARIABLE.findall(value) if key in config.variables else ():
            content = os.environ.get(name, "")
            if not _is_credential_at(key, content) and not is_credential(name, content):
                digests[name] = hashlib.sha256(os.fsencode(content)).hexdigest()
    return {"values": values, "digests": digests}


def hidden(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config without its credentials. One of format 1 may still hold some."""
    return map_leaves(stored, hidden_value)


def revealed(stored: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the `values` of `secrets.json`. A setting that they lack stays hidden, and fails if it is resolved."""
    return map_leaves(stored, lambda key, value: values.get(".".join(key), value) if HIDDEN in str(value) else value)


def comparable(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config with its variables filled in and its credentials masked, so that it always resolves."""

    def plain(key: Key, value: Any) -> Any:
        if isinstance(value, str):
            value = _VARIABLE.sub(lambda match: escaped(os.environ.get(match[1], f"${match[1]}")), value)
        value = hidden_value(key, value)
        return value.replace(HIDDEN, SHOWN) if isinstance(value, str) else value

    return map_leaves(stored, plain)


def hidden_argument(argument: str) -> str:
    """A word of a command line, which keeps only its key if its value may hold a credential."""
    key, _, value = argument.partition("=")
    pairs = [(name, value) for name in key.split(".")[-2:]] + re.findall(r"([\w-]+)['\"]?\s*:(?=\s*([^,}]*))", value)
    is_named = any(is_credential(name, own.strip("'\" ")) for name, own in pairs)
    return f"{key}=..." if is_named or replace_credentials(value, lambda _: "") != value else argument


def keep_out_of_messages(config: Config) -> None:
    names = [name for _, stored in config.variables.values() for name in _VARIABLE.findall(stored)]
    shown = {os.environ.get(name, ""): f"${name}" for name in names}
    for key, value in leaves(config.model_dump()):
        if _is_credential_at(key, value):
            shown.setdefault(str(value), SHOWN)
        elif isinstance(value, str):
            replace_credentials(value, lambda found: shown.setdefault(found, SHOWN))
    remember(shown)


def _whole(config: Config) -> dict[str, Any]:
    def as_stored(key: Key, value: Any) -> Any:
        if key in config.variables and value == config.variables[key][0]:
            return config.variables[key][1]
        return escaped(value) if isinstance(value, str) else value

    return map_leaves(config.model_dump(), as_stored)


def hidden_value(key: Key, value: Any) -> Any:
    if _is_credential_at(key, value) and not _VARIABLE.search(str(value)):
        return HIDDEN
    if isinstance(value, str):
        return replace_credentials(value, lambda found: found if _VARIABLE.search(found) else HIDDEN)
    return value


def _is_credential_at(key: Key, value: Any) -> bool:
    """RAGEN's own keys hold none. Of numbers, only a password is one: `per_token: 1` is a price."""
    if type(value) is int:
        return any(name.lower().endswith("password") for name in own_part(key))
    return isinstance(value, str) and any(is_credential(name, value) for name in own_part(key))


def _marked_texts(node: DictConfig | ListConfig, key: Key) -> Iterator[tuple[Key, str]]:
    name: Any
    for name in node if isinstance(node, DictConfig) else range(len(node)):
        with contextlib.suppress(OmegaConfBaseException):  # as where a number is decoded from the variable
            child = node[name]
            if isinstance(child, DictConfig | ListConfig):
                yield from _marked_texts(child, (*key, str(name)))
            elif isinstance(child, str) and _MARKED.search(child):
                yield (*key, str(name)), child


def _name_of_variable(name: str, default: Any = None) -> Any:
    return f"\0{name}\0" if name in os.environ else default


def _missing_secret() -> None:
    raise LookupError(SECRETS_FILE)


OmegaConf.register_new_resolver("name_of_variable", _name_of_variable, replace=True)
OmegaConf.register_new_resolver("secret", _missing_secret, replace=True)
