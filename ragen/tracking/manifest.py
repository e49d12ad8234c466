"""What a run folder says about its run: `run.json` and `config.yaml`."""

import contextlib
import importlib.metadata
import json
import platform
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from ragen.errors import DataError
from ragen.settings.schema import Config
from ragen.tracking.whole_files import write_whole

FORMAT_VERSION = 2
"""Format 1 is the special case in which each stored tensor has one part and no base is quantised."""
_PACKAGES = ("ragen", "torch", "transformers", "ray", "hydra-core", "gymnasium", "numpy", "peft")
_SECRET = re.compile(r"api_?key(?!_env$)|secret|password|(^|_)(auth|access|hf)_token$", re.IGNORECASE)


def write_manifest(run: Path, config: Config, resumed_at: int | None) -> None:
    """`run.json` goes last, because it is what makes a folder a run."""
    start = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": [_hide_in_argument(argument) for argument in sys.argv],
        "versions": {"python": platform.python_version(), **dict(_versions())},
    }
    manifest: dict[str, Any]
    if resumed_at is None:
        manifest = {"format_version": FORMAT_VERSION, "project": config.trainer.project_name, **start}
    else:
        manifest = read_manifest(run) | {"format_version": FORMAT_VERSION}
        manifest.setdefault("resumes", []).append({"step": resumed_at, **start})
    write_whole(run / "config.yaml", OmegaConf.to_yaml(as_stored(config)).encode())
    write_whole(run / "run.json", json.dumps(manifest, indent=2).encode())


def read_manifest(run: Path) -> dict[str, Any]:
    manifest = read_json(run / "run.json", "format_version")
    if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{run} has format {manifest['format_version']}, which is from a newer RAGEN. Upgrade to open it."
        )
    return manifest


def read_json(file: Path, *keys: str) -> dict[str, Any]:
    """A JSON object that has `keys`."""
    with _reading(file):
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict) or not content.keys() >= set(keys):
            raise ValueError(f"it should have {', '.join(keys)}")
        return content


def read_config(run: Path) -> dict[str, Any]:
    """The run's config, in the form that `as_stored` gives."""
    with _reading(run / "config.yaml"):
        content: Any = OmegaConf.to_container(OmegaConf.load(run / "config.yaml"))
        if "trainer" not in content:
            raise ValueError("it has no trainer section")
        return content


def as_stored(config: Config) -> dict[str, Any]:
    return _for_storage(config.model_dump())


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"{file} is missing or damaged ({cause}). Restore it, or start a new run.") from None


def _versions() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield package, importlib.metadata.version(package)


def _for_storage(value: Any) -> Any:
    """Without secrets, and with text that looks like an interpolation escaped, so that it loads as it was."""
    if isinstance(value, dict):
        return {k: _for_storage(v) for k, v in value.items() if not (isinstance(v, str) and _SECRET.search(str(k)))}
    if isinstance(value, list):
        return [_for_storage(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _hide_in_argument(argument: str) -> str:
    key, _, value = argument.partition("=")
    hidden = _SECRET.search(key.rpartition(".")[2]) or any(map(_SECRET.search, re.findall(r"(\w+)\s*:", value)))
    return f"{key}=..." if hidden and value else argument
