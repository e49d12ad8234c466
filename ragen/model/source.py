"""Where a model's files come from: a folder, the Hugging Face hub, or nowhere for random weights."""

import json
import logging
import math
import os
import re
import sys
from pathlib import Path
from typing import Any

from ragen.errors import ConfigError
from ragen.settings.schema.models import RANDOM

OWN_BASE = "base"
"""Inside an adapter's folder, the base model where it has no other home."""
START_MODEL = "start_model"
"""Inside a run folder, the model that the run started from, where that was another run's checkpoint."""
ADAPTER_FILE = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@\w[\w./-]*)?")
_SETTINGS = ("config.json", ADAPTER_FILE)
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]


def is_random(path: str) -> bool:
    return path.startswith(RANDOM)


def is_on_hub(path: str) -> bool:
    """Whether `path` is a name on the hub, with or without `@revision`. A folder of that name comes first."""
    return bool(_HUB_NAME.fullmatch(path)) and not Path(path).expanduser().exists()


def quiet_libraries() -> None:
    """Turn off Hugging Face's telemetry and chatter, unless the user has asked for it. Call before importing it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def fetch(path: str, weights: bool = True) -> str:
    """A path that every worker can load with no network: an absolute folder, or a `random:` name as it is."""
    if is_random(path):
        return path
    folder = Path(path).expanduser()
    if (folder / "config.json").is_file() or (folder / ADAPTER_FILE).is_file():
        return str(folder.resolve())
    if folder.exists():
        inside = [*folder.glob("actor"), *folder.glob("global_step_*/actor")]
        hint = f" Did you mean {max(inside, key=os.path.getmtime)}?" if inside else ""
        raise ConfigError(f"{path} is not a model: it has no config.json.{hint}")
    if not _HUB_NAME.fullmatch(path):
        raise ConfigError(f"There is no model folder {folder.absolute()}. Correct the model's path.")
    return _download(path, weights)


def fetch_config(path: str) -> str:
    """A folder with a model's or an adapter's settings. From the hub, only those and the model's code are asked for."""
    if not is_on_hub(path):
        return fetch(path)
    from huggingface_hub import try_to_load_from_cache

    for file in _SETTINGS:
        if isinstance(cached := try_to_load_from_cache(filename=file, **_repository(path)), str):
            return str(Path(cached).parent)
    folder = Path(_from_hub(path, allow_patterns=[*_SETTINGS, "*.py"], ignore_patterns=["*/*"]))
    if not any((folder / file).is_file() for file in _SETTINGS):
        raise ConfigError(f"{path} on the hub is not a model: it has no config.json. Check the name.")
    return str(folder)


def commit_of(name: str) -> str:
    """The commit that `fetch` gives for a name on the hub. The hub's cache keeps each in a folder of that name."""
    return Path(fetch_config(name)).name


def portable(path: str) -> str:
    """A model's path as it holds in any working directory, and after the hub's branch has moved on."""
    if is_on_hub(path):
        return f"{path.partition('@')[0]}@{commit_of(path)}"
    return fetch(path) if Path(path).expanduser().is_dir() else path


def base_of_adapter(path: str) -> str | None:
    """If `path` is a LoRA adapter, the model that it belongs on: a folder, or a name that is yet to be fetched."""
    folder = Path(fetch_config(path) if is_on_hub(path) else path).expanduser()
    if is_random(path) or not (folder / ADAPTER_FILE).is_file():
        return None
    if (folder / OWN_BASE).is_dir():
        return str(folder / OWN_BASE)
    try:
        settings = json.loads((folder / ADAPTER_FILE).read_text(encoding="utf-8-sig"))
        base = settings["base_model_name_or_path"]
        beside = folder.resolve().parent.parent / START_MODEL  # the run may have been moved
        if Path(base).name == START_MODEL and beside.is_dir():
            return fetch(str(beside))
        if not is_on_hub(base):
            return fetch(base)
        return f"{base}@{settings['revision']}" if settings.get("revision") else base
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"Correct base_model_name_or_path in {folder / ADAPTER_FILE}: {error}") from None


def _repository(name: str) -> dict[str, Any]:
    repository, _, revision = name.partition("@")
    return {"repo_id": repository, "revision": revision or None}


def _download(name: str, weights: bool) -> str:
    from huggingface_hub import snapshot_download

    patterns: dict[str, Any] = {
        "allow_patterns": _FILES,
        "ignore_patterns": ["*/*"] + ["*.safetensors"] * (not weights),
    }
    try:
        cached = Path(snapshot_download(**_repository(name), local_files_only=True, **patterns))
        if _is_complete(cached, weights):
            return str(cached)
    except (OSError, ValueError):
        pass
    logging.getLogger("ragen").info(
        "Downloading %s%s from the Hugging Face hub.", "" if weights else "the tokenizer of ", name
    )
    folder = _from_hub(name, **patterns)
    if not _is_complete(Path(folder), weights):
        raise ConfigError(
            f"No safetensors weights of {name} could be had. If you are offline, go online once. "
            "If it has none, convert it with save_pretrained and give the folder."
        )
    return folder


def _from_hub(name: str, **patterns: Any) -> str:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import httpx  # httpx or httpx2, whichever this release of the hub's client uses

    try:
        return str(snapshot_download(**_repository(name), **patterns))
    except (OSError, ValueError, httpx.HTTPError) as error:
        raise ConfigError(
            f"'{name}' is not a folder, and the Hugging Face hub did not give it ({str(error).splitlines()[0]}). "
            "Check the name and any revision, your connection and, for a gated model, HF_TOKEN."
        ) from None


def _is_complete(folder: Path, weights: bool) -> bool:
    if (folder / ADAPTER_FILE).is_file():  # it may leave the tokenizer to its base
        return not weights or (folder / ADAPTER_WEIGHTS).is_file()
    index = folder / "model.safetensors.index.json"
    shards = set(json.loads(index.read_text())["weight_map"].values()) if index.is_file() else {"model.safetensors"}
    has_tokenizer = any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer.model", "vocab.json"))
    return has_tokenizer and all((folder / name).is_file() for name in ("config.json", *(shards if weights else ())))


def billions_of_parameters(path: str) -> float | None:
    """A model's size as far as it shows without loading or downloading it: from its files, or else from its name."""
    folder = Path(path).expanduser()
    if folder.is_dir() and (base := base_of_adapter(path)):
        return billions_of_parameters(base)
    if folder.is_dir():
        return sum(_count_parameters(file) for file in folder.glob("*.safetensors")) / 1e9
    match = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)B(?![a-z])", path, re.IGNORECASE)
    return float(match[1]) if match else None


def check_weights(folder: Path) -> None:
    """Name a damaged file of a model, or of an adapter's base, from the headers alone."""
    billions_of_parameters(str(folder))


def _count_parameters(file: Path) -> int:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, framework="numpy") as tensors:
            return sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118
    except SafetensorError as error:
        raise ConfigError(f"{file} is damaged ({error}). Copy or download it again.") from None


def generation_end_ids(path: str) -> set[int]:
    """The end tokens in a model folder's generation config. Its sampling settings are never used."""
    file = Path(path) / "generation_config.json"
    ids = json.loads(file.read_text()).get("eos_token_id") if path and file.is_file() else None
    return {ids} if isinstance(ids, int) else set(ids or ())
