"""Checksums of a folder of weights. They show damage even where the files still have their right lengths."""

import functools
import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ragen.errors import DataError
from ragen.tracking.atomic_writes import write_atomically

DIGESTS_FILE = "digests.json"


def digests_of(files: Sequence[Path]) -> list[str]:
    """SHA-256, on several cores. A process reads a file only once while it stays the same."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_digest_of, files))


def write_digests(folder: Path) -> None:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file != folder / DIGESTS_FILE)
    names = (file.relative_to(folder).as_posix() for file in files)
    write_atomically(
        folder / DIGESTS_FILE, json.dumps(dict(zip(names, digests_of(files), strict=True)), indent=2).encode()
    )


def check_digests(folder: Path, accept_changes: bool | str = False) -> None:
    """Refuse a folder whose files are not the ones that were saved. Format 1 and other tools save no digests."""
    if accept_changes == "all" or not (folder / DIGESTS_FILE).is_file():
        return
    try:
        saved = {folder / name: digest for name, digest in json.loads((folder / DIGESTS_FILE).read_bytes()).items()}
    except (ValueError, AttributeError, RecursionError):
        saved = {folder / DIGESTS_FILE: ""}
    present = [file for file in saved if file.is_file()]
    found = dict(zip(present, digests_of(present), strict=True))
    if changed := [file for file in saved if found.get(file) != saved[file]]:
        more = f" (and so are {len(changed) - 1} more files)" * (len(changed) > 1)
        state = "damaged or changed: its digest is not the one that was saved" if changed[0] in found else "missing"
        raise DataError(
            f"{changed[0]} is {state}{more}. Restore it, or move its checkpoint away to use an earlier one. "
            f"If you changed it yourself, add trainer.accept_changes=all, or delete the {DIGESTS_FILE} of {folder}."
        )


def _digest_of(file: Path) -> str:
    try:
        status = file.stat()
        return _digest(file.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. Restore it, or correct its permissions.") from None


@functools.lru_cache(100_000)
def _digest(file: Path, *stamp: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
