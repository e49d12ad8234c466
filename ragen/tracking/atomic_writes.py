"""Writes files and folders so that a reader finds all of one or none of it, whenever the writer is killed."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ragen.errors import RagenError, is_disk_full


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    partial = _partial(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(mode)
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder to fill. It takes the name `path` only once all of it is on the disk."""
    partial = _partial(path)
    try:
        partial.mkdir(parents=True)
        yield partial
        for written in (*partial.rglob("*"), partial):
            flush(written)
        partial.rename(path)
        flush(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Hard-link a file where possible, which takes no space. Use it only for files that never change."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def remove_folder(path: Path) -> None:
    """Rename the folder before deleting it, so that a half-deleted one is never taken for complete."""
    shutil.rmtree(path.rename(_partial(path)))


def remove_leftovers(folder: Path) -> None:
    """Remove what killed writers have left in `folder`."""
    for path in folder.glob(".*.partial"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def flush(path: Path) -> None:
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def explain_disk_full(folder: Path, advice: str) -> Iterator[None]:
    """Turn a full disk's error into a message that names the folder and gives `advice`."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise RagenError(f"The disk that holds {folder} is full. {advice}") from error
        raise


def _partial(path: Path) -> Path:
    """A hidden temporary name. It is random, because a killed run's worker may go on writing for a moment."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
