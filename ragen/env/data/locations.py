"""Finds a dataset's files: one file, a pattern, a folder, or a repository on the Hugging Face hub."""

import fnmatch
import glob
import logging
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ragen.env.data.limits import check_bytes
from ragen.errors import DataError

log = logging.getLogger(__name__)

_HUB = ("hf://", "https://huggingface.co/")
_SPLITS = ("train", "test", "validation", "valid", "val", "dev")
_NOT_DATA = re.compile(r"(^|/)(\.|dataset_infos?\.json$|state\.json$)")


class FileFilter(NamedTuple):
    """Which files of a folder or a repository are the data."""

    suffixes: tuple[str, ...]
    split: str | None
    """None takes the one split that is not for training."""
    key: str = "env_config.split"


def is_on_hub(location: str) -> bool:
    return location.startswith(_HUB)


def local_files(location: str, wanted: FileFilter) -> list[Path]:
    path = Path(location)
    if path.is_dir():
        inside = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
        files = [path / name for name in choose_files(inside, wanted, location)]
    elif path.exists():
        files = [path]
    elif not (files := sorted(map(Path, glob.glob(location, recursive=True)))):  # noqa: PTH207 - the pattern is absolute
        raise DataError(
            f"There is no file {location}. Correct the path. A dataset on the hub is hf://datasets/OWNER/NAME."
        )
    check_bytes(sum(file.stat().st_size for file in files), location)
    return files


def hub_files(location: str, wanted: FileFilter, cache_dir: str | None) -> list[Path]:
    """Downloads only the files that are read. With no connection, those of an earlier download serve."""
    import huggingface_hub as hub
    from huggingface_hub.errors import OfflineModeIsEnabled
    from huggingface_hub.utils import httpx  # httpx or httpx2, whichever this release of the hub's client uses

    try:
        uri = hub.parse_hf_uri(location)
        repository: dict[str, Any] = {"repo_id": uri.id, "repo_type": uri.type, "revision": uri.revision}
        try:
            tree = hub.list_repo_tree(**repository, recursive=True)
            sizes, offline = {file.path: file.size for file in tree if isinstance(file, hub.RepoFile)}, False
        except (httpx.TransportError, OfflineModeIsEnabled):
            sizes, offline = _downloaded(uri.id, uri.type, uri.revision, cache_dir), True
            if not sizes:
                raise
        names = _named_files(sizes, uri.path_in_repo, wanted, location)
        check_bytes(sum(sizes[name] for name in names), location)
        log.info("Reading %s: %.1f MB.", location, sum(sizes[name] for name in names) / 1e6)
        repository |= {"cache_dir": cache_dir, "local_files_only": offline}
        return [Path(hub.hf_hub_download(filename=name, **repository)) for name in names]
    except DataError:
        raise
    except (OSError, ValueError, httpx.HTTPError) as error:
        raise DataError(
            f"The Hugging Face hub did not give {location} ({str(error).strip().partition(chr(10))[0]}). Check the "
            "name, your connection and, for a gated dataset, HF_TOKEN. Or download the files, and give their path."
        ) from None


def _downloaded(repo_id: str, repo_type: str, revision: str | None, cache_dir: str | None) -> dict[str, int]:
    """The size of each file of a repository that is in the cache."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repos = [
            repo for repo in scan_cache_dir(cache_dir).repos if (repo.repo_id, repo.repo_type) == (repo_id, repo_type)
        ]
    except CacheNotFound:
        return {}
    return {
        file.file_path.relative_to(snapshot.snapshot_path).as_posix(): file.size_on_disk
        for repo in repos
        for snapshot in repo.revisions
        if (revision or "main") in (*snapshot.refs, snapshot.commit_hash)
        for file in snapshot.files
    }


def _named_files(names: Iterable[str], path: str, wanted: FileFilter, source: str) -> list[str]:
    """The files of a repository that `path` names: as a file, a pattern or a folder."""
    if matching := sorted(name for name in names if name == path or fnmatch.fnmatchcase(name, path)):
        return matching
    folder = f"{path.rstrip('/')}/" if path else ""
    inside = [name.removeprefix(folder) for name in names if name.startswith(folder)]
    return [folder + name for name in choose_files(inside, wanted, source)]


def choose_files(names: list[str], wanted: FileFilter, source: str) -> list[str]:
    """Of a folder's files, those that are named for the split, or all of them where none is named for any split.

    >>> names = ["README.md", "data/test-00.parquet", "data/train-00.parquet"]
    >>> choose_files(names, FileFilter((".parquet",), "train"), "")
    ['data/train-00.parquet']
    """
    suffixes, split, key = wanted
    data = sorted(name for name in names if name.lower().endswith(suffixes) and not _NOT_DATA.search(name))
    if not data:
        raise DataError(f"{source} has no file that ends in {', '.join(suffixes)}. Correct the path.")
    splits = [other for other in _SPLITS if any(_mentions(name, other) for name in data)]
    if split is None:
        held_out = [other for other in splits if other != "train"]
        if len(held_out) > 1:
            raise DataError(f"{source} has several splits to validate on. Set {key} to one of: {', '.join(held_out)}.")
        split = held_out[0] if held_out else "train"  # the hub calls a repository's only split `train`
    chosen = [name for name in data if _mentions(name, split)]
    if not chosen and splits:
        raise DataError(f"{source} has no '{split}' files. Set {key} to one of: {', '.join(splits)}.")
    if not chosen and split != "train":
        raise DataError(f"{source} has no '{split}' files, nor any other split. Remove {key}.")
    kinds = sorted({str(PurePosixPath(name).with_name(f"*{PurePosixPath(name).suffix}")) for name in chosen or data})
    if len(kinds) > 1:
        raise DataError(
            f"{source} holds several datasets: {', '.join(kinds[:10])}. Add a folder or a file to the path."
        )
    return chosen or data


def _mentions(name: str, word: str) -> bool:
    return re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", name, re.IGNORECASE) is not None
