"""Sets aside what a run logged after the checkpoint that it goes on from. Those steps are done again."""

import itertools
import logging
import re
import shutil
from pathlib import Path

from ragen.tracking.atomic_writes import atomic_folder, link_or_copy, write_atomically
from ragen.tracking.episodes import to_json
from ragen.tracking.manifest import copy_manifest
from ragen.tracking.reading import ABANDONED, read_metrics

log = logging.getLogger(__name__)


def rewind(run: Path, step: int) -> None:
    """Leave `run` with the records up to `step`. The others are first kept whole in `abandoned/N`."""
    lines = read_metrics(run)
    later = [line for line in lines if line["step"] > step]
    files = [file for file in (*run.glob("episodes/*"), *run.glob("games/*")) if _step_of(file) > step]
    if later or files:
        aside = next(path for n in itertools.count(1) if not (path := run / ABANDONED / str(n)).exists())
        with atomic_folder(aside) as folder:
            copy_manifest(run, folder)
            if lines:
                shutil.copyfile(run / "metrics.jsonl", folder / "metrics.jsonl")
            # A checkpoint that has been moved away needs its league, whose members the run would now replace.
            had_checkpoint = step < 0 or any("timing_s/save_checkpoint" in line for line in later)
            league = [*run.glob("league/registry.json"), *run.glob("league/*/**/*.*")] if had_checkpoint else []
            for file in filter(Path.is_file, (*files, *league, run / "tokenizer.json")):
                (folder / file.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, folder / file.relative_to(run))
        since = f"after step {step}, the last checkpoint," if step >= 0 else "before, with no checkpoint to go on from,"
        log.warning("What this run logged %s is set aside in %s", since, aside)
    for file in files:
        file.unlink()
    if (run / "metrics.jsonl").exists():  # a killed run may have left half a line, too
        kept = (to_json(line) + "\n" for line in lines if line["step"] <= step)
        write_atomically(run / "metrics.jsonl", "".join(kept).encode())


def _step_of(file: Path) -> int:
    return int(match[1]) if (match := re.fullmatch(r"(?:train|val)_step_(\d+)", file.stem)) else -1
