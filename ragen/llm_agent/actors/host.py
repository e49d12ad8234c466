"""What runs in an actor: `EnvHost` holds some of a tag's environments, and a `CodeBundle` brings it their class.

The actor's node may have neither the driver's working folder nor its files. Ray's `runtime_env` uploads local files
only when Ray starts, and whole folders; a bundle has just the modules that the driver has imported.
"""

import contextlib
import os
import pickle
import socket
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ragen.env.registry import env_factory
from ragen.errors import ConfigError, DataError, RagenError, describe_fault
from ragen.llm_agent.env_calls import ActionResult
from ragen.settings.schema.agent import TagConfig


@dataclass
class CodeBundle:
    """All that an actor needs to build a tag's environments. `pack` makes it in the driver."""

    tag: str
    entry: TagConfig
    working_folder: Path
    root: Path | None = None
    """The folder that the user's code is imported from."""
    sources: dict[Path, bytes] = field(default_factory=dict)
    """The modules under `root` that the driver has imported, by relative path."""
    factory: bytes | None = None
    """For a class that no path leads to: one that was registered by name, or defined in a script or a notebook."""

    def open(self) -> Callable[[], Any]:
        """In the actor: the function that builds an environment."""
        with contextlib.suppress(OSError):  # relative paths then mean what they mean to the driver
            os.chdir(self.working_folder)
        try:
            return pickle.loads(self.factory) if self.factory else env_factory(self._unpack(), self.entry.env_config)
        except Exception as error:
            raise ConfigError(
                f"custom_envs.{self.tag} cannot be loaded in its actor on {socket.gethostname()}: {error} "
                "Every node needs the packages that it imports, and its data at the same path."
            ) from error

    def _unpack(self) -> str:
        """The `env_type` on this node. The node's own files are used only if they equal the driver's."""
        source, _, name = self.entry.env_type.rpartition(":")
        if (root := self.root) is None:
            return self.entry.env_type
        if not all(_holds(root / path, text) for path, text in self.sources.items()):
            root = Path(tempfile.mkdtemp(prefix="ragen-env-"))
            for path, text in self.sources.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_bytes(text)
        sys.path.insert(0 if root != self.root else len(sys.path), str(root))
        return f"{root / Path(source).name}:{name}" if source.endswith(".py") else self.entry.env_type


def pack(tag: str, entry: TagConfig) -> CodeBundle:
    factory = env_factory(entry.env_type, entry.env_config)  # imports the class, and whatever it imports
    source, _, name = entry.env_type.rpartition(":")
    if source in ("", "__main__"):
        from ray import cloudpickle

        return CodeBundle(tag, entry, Path.cwd(), factory=cloudpickle.dumps(factory))
    if source.endswith(".py"):
        file = Path(source).expanduser().resolve()
        root, entry = file.parent, entry.with_changes({"env_type": f"{file}:{name}"})
    else:
        file = Path(sys.modules[source].__file__ or "").resolve()
        root = file.parents[source.count(".") + (file.name == "__init__.py")]
    sources = _imported_under(root)
    return CodeBundle(tag, entry, Path.cwd(), root if sources else None, sources)


def _imported_under(root: Path) -> dict[Path, bytes]:
    """Without installed packages and RAGEN itself, which every node has."""
    installed = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]
    sources = {}
    for module in list(sys.modules.values()):
        name = getattr(module, "__dict__", {}).get("__file__")  # a lazy module would import on a plain getattr
        if isinstance(name, str) and name.endswith(".py") and "-packages" not in name:
            file = Path(name).resolve()
            if file.is_relative_to(root) and file.is_file() and not any(map(file.is_relative_to, installed)):
                sources[file.relative_to(root)] = file.read_bytes()
    return sources


def _holds(file: Path, text: bytes) -> bool:
    try:
        return file.read_bytes() == text
    except OSError:
        return False


class EnvFault(Exception):
    """An environment in an actor has failed. The text is the episode's `error`."""


class EnvHost:
    def __init__(self) -> None:
        self._envs: dict[int, Any] = {}

    def call(self, request: bytes) -> bytes:
        """The result or the exception, pickled. An exception is rebuilt as ours, since a user's may not travel."""
        try:
            method, *arguments = pickle.loads(request)
            return pickle.dumps(getattr(self, method)(*arguments))
        except RagenError as error:
            kind = next(kind for kind in (ConfigError, DataError, RagenError) if isinstance(error, kind))
            return pickle.dumps(kind(str(error)))
        except (Exception, SystemExit) as error:
            return pickle.dumps(EnvFault(describe_fault(error)))

    def ping(self) -> None:
        """Answered once Ray has found this actor a place."""

    def load(self, bundle: CodeBundle) -> None:
        self._factory = bundle.open()

    def build(self, number: int) -> bool:
        """Returns whether the environment has `sample_action`."""
        env = self._envs[number] = self._factory()
        return hasattr(env, "sample_action")

    def apply(self, number: int, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        result = function(self._envs[number], *arguments)
        for item in result.values() if isinstance(result, dict) else [result]:  # a game has one for each seat
            if isinstance(item, ActionResult):
                item.info = {key: _ValueOrText(value) for key, value in item.info.items()}
        return result

    def close(self, number: int) -> None:
        env = self._envs.pop(number)
        if hasattr(env, "close"):
            env.close()


class _ValueOrText:
    """Arrives as the value, or as its text if it cannot be pickled here or rebuilt there. `info` may hold anything."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _rebuild, (pickle.dumps(self._value), str(self._value))
        except Exception:
            return str, (str(self._value),)


def _rebuild(pickled: bytes, text: str) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return text
