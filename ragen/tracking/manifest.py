"""What a run folder says about its run: `run.json`, `config.yaml` and `secrets.json`."""

import contextlib
import importlib.metadata
import json
import platform
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ragen.errors import DataError
from ragen.settings.resuming import differences
from ragen.settings.schema import Config
from ragen.settings.secrets import SECRETS_FILE, hidden, hidden_argument, private_part, public_part
from ragen.settings.stored import read_json, read_secrets, read_stored, start_folders
from ragen.settings.user_paths import anchored
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.inputs import Inputs

FORMAT_VERSION = 2
"""Format 1 has no digests, no `secrets.json` and no quantised base, and each stored tensor has one part."""
_PACKAGES = ("ragen", "torch", "transformers", "ray", "hydra-core", "gymnasium", "numpy", "peft")


def write_manifest(
    run: Path, config: Config, resumed_at: int | None, inputs: Inputs, accepted: Sequence[str] = ()
) -> None:
    """`run.json` goes last, because it is what makes a folder a run."""
    start = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(map(hidden_argument, sys.argv)),
        "working_folder": str(Path.cwd()),
        "versions": {"python": platform.python_version(), **dict(_versions())},
    }
    manifest: dict[str, Any]
    if resumed_at is None:
        manifest = {"format_version": FORMAT_VERSION, "project": config.trainer.project_name, **start}
    else:
        manifest = read_manifest(run) | {"format_version": FORMAT_VERSION}
        manifest.setdefault("resumes", []).append({"step": resumed_at, **start, "accepted": list(accepted)})
    # A file that has appeared since the first start was written by the run's own code, and is no input.
    manifest["inputs"] = {key: files for key, files in inputs.items() if key in manifest.get("inputs", inputs)}
    if any((private := private_part(config)).values()):
        write_atomically(run / SECRETS_FILE, json.dumps(private, indent=2).encode(), mode=0o600)
    write_config(run / "config.yaml", config)
    write_atomically(run / "run.json", json.dumps(manifest, indent=2).encode())


def write_config(file: Path, config: Config) -> None:
    """Every setting, without credentials."""
    write_atomically(file, OmegaConf.to_yaml(public_part(config)).encode())


def copy_manifest(run: Path, folder: Path) -> None:
    """Copy `config.yaml` and `run.json`, without credentials."""
    write_atomically(folder / "config.yaml", OmegaConf.to_yaml(read_config(run)).encode())
    write_atomically(folder / "run.json", json.dumps(read_manifest(run), indent=2).encode())


def read_manifest(run: Path) -> dict[str, Any]:
    manifest = read_json(run / "run.json", "format_version")
    if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{run} has format {manifest['format_version']}, which is from a newer RAGEN. Upgrade to open it."
        )
    with contextlib.suppress(LookupError, TypeError):  # format 1 hid fewer credentials
        for start in (manifest, *manifest.get("resumes", ())):
            start["command"] = [hidden_argument(str(word)) for word in start["command"]]
    return manifest


def read_config(run: Path) -> dict[str, Any]:
    """The run's config, in the form that `public_part` gives."""
    return hidden(read_stored(run))


def changed_settings(run: Path, config: Config) -> list[str]:
    """The `differences` from the run's config. Paths that are spelt differently may still lead to the same files."""
    stored, current, tags = read_config(run), public_part(config), config.es_manager.played_tags()
    version = read_manifest(run)["format_version"]
    if changes := differences(stored, current, tags, version):
        here, there = anchored(current, [str(Path.cwd())]), anchored(stored, start_folders(run, stored))
        return changes if differences(there, here, tags, version) else []
    return []


def changed_secrets(run: Path, config: Config) -> list[str]:
    """Describe changes to the values that `config.yaml` hides. Only a credential in a variable may change freely."""
    before, now = read_secrets(run), private_part(config)
    names = {"values": "{} has another value", "digests": "the variable {} has another value"}
    return [
        sentence.format(name)
        for part, sentence in names.items()
        for name, value in now[part].items()
        if before.get(part, {}).get(name, value) != value
    ]


def _versions() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield package, importlib.metadata.version(package)
