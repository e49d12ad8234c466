"""The run folder: a versioned format with no pickles, described in docs/run-folder.md."""

import contextlib
import functools
import itertools
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ragen.algo.registry import uses_critic
from ragen.env.base import Mode
from ragen.errors import ConfigError, DataError
from ragen.model.source import ADAPTER_FILE, START_MODEL, TEACHER, check_weights
from ragen.rollout import Group
from ragen.settings.resuming import listed, other_settings
from ragen.settings.schema import Config
from ragen.settings.secrets import SECRETS_FILE
from ragen.settings.stored import BEST, checkpoints_in, read_json, step_of
from ragen.tracking.atomic_writes import (
    atomic_folder,
    flush,
    link_or_copy,
    remove_folder,
    remove_leftovers,
    write_atomically,
)
from ragen.tracking.digests import check_digests, write_digests
from ragen.tracking.episodes import IMAGES, to_json, write_episodes, write_games, write_tokenizer, write_tokens
from ragen.tracking.inputs import Inputs, changed_files, inputs_of, refuse_changes
from ragen.tracking.manifest import (
    changed_secrets,
    changed_settings,
    copy_manifest,
    read_config,
    read_manifest,
    write_manifest,
)
from ragen.tracking.reading import ABANDONED, read_metrics

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

log = logging.getLogger(__name__)


STATE_FILE = "state/trainer.json"
"""In a checkpoint, what the driver needs to go on."""
_ANOTHER_NAME = "another trainer.experiment_name"
_PARTS_OF_CHECKPOINT = ("actor", "state")
# What a run writes before its `run.json`, and after it.
_BEFORE_MANIFEST = ("config.yaml", SECRETS_FILE, START_MODEL, TEACHER, "league")
_AFTER_MANIFEST = ("metrics.jsonl", "tokenizer.json", "global_step_*", BEST, "episodes", "games", "trackers")


class RunFolder:
    """Where one run keeps its config, metrics, episodes and checkpoints. Starting in it again resumes the run.

    A trainer calls `check` before it loads anything, holds `claimed` while it runs, and calls `begin` before its first
    step. It then logs each step, and saves with `new_checkpoint`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.path = Path(config.trainer.local_log_dir).expanduser() / config.trainer.experiment_name
        self._metrics = self.path / "metrics.jsonl"

    def check(self) -> None:
        """Refuse a folder that this run cannot start in or continue. It creates nothing."""
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise ConfigError(
                f"Cannot create {self.path}: {existing} is not a writable folder. Set trainer.local_log_dir."
            )
        self._check_is_ours()
        with self._locked() if existing == self.path else contextlib.nullcontext():
            self._check_contents()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when this process ends, however it ends."""
        self._check_is_ours()
        _ = self._inputs  # now, and not once the model has loaded
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with self._locked():
                self._check_contents()
                # Now, and not in `begin`: by then, vLLM keeps this run's weights in such a folder.
                for folder in (self.path, *(self.path / name for name in ("episodes", "games", ABANDONED))):
                    remove_leftovers(folder)
                self._keep_best()  # a run may have been killed just before it did
                yield
        finally:
            with contextlib.suppress(OSError):
                self.path.rmdir()  # only if the run never began

    def starting_point(self) -> Path | None:
        """The checkpoint to go on from: this run's last, or else the one that it branches from."""
        if own := checkpoints_in(self.path):
            return own[-1]
        branch = self.config.trainer.resume_from_path
        return None if branch is None else Path(branch).expanduser().resolve()

    def begin(self) -> None:
        """Record this start, and set aside what was logged after the last checkpoint: those steps are done again."""
        own = checkpoints_in(self.path)
        step = step_of(own[-1]) if own else -1
        rewind(self.path, step)
        if accepted := self.changed_inputs() if own else []:
            log.warning("%s", listed(f"From step {step + 1} on, this run has other code or data:", accepted))
        config = self.config.with_changes({"trainer": {"max_actor_ckpt_to_keep": (keep := self._checkpoints_kept)}})
        write_manifest(self.path, config, step if own else None, self._inputs, accepted)
        if keep and len(own) > keep:
            advice = "To keep them, stop now and set trainer.max_actor_ckpt_to_keep=null."
            log.warning("The next save will remove %d of this run's checkpoints. %s", len(own) + 1 - keep, advice)

    def changed_inputs(self) -> list[str]:
        """Describe the code, data and secrets that have changed since the run's last start."""
        before = read_manifest(self.path).get("inputs", {})
        return changed_files(before, self._inputs) + changed_secrets(self.path, self.config)

    def keep_tokenizer(self, tokenizer: "PreTrainedTokenizerBase | None") -> None:
        write_tokenizer(self.path / "tokenizer.json", tokenizer)

    def read_metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.path)

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(to_json({"step": step, **metrics}) + "\n")

    def log_episodes(
        self, mode: Mode, step: int, groups: Sequence[Group], advantages: Mapping[int, Sequence[float]] | None = None
    ) -> None:
        """`advantages` has an entry for each episode that was trained on."""
        trainer = self.config.trainer
        if mode == "val" or (trainer.save_episodes_freq > 0 and step % trainer.save_episodes_freq == 0):
            file = self.path / "episodes" / f"{mode}_step_{step}.jsonl"
            write_tokens(file.with_suffix(".safetensors"), groups, advantages or {})
            write_episodes(file, groups, kept=advantages)
            write_games(self.path / "games" / file.name, groups)
        if extra := trainer.rollout_data_dir if mode == "train" else trainer.validation_data_dir:
            write_episodes(Path(extra).expanduser() / f"{step}.jsonl", groups, kept=advantages)

    def checkpoint(self, step: int) -> Path:
        return self.path / f"global_step_{step}"

    @contextlib.contextmanager
    def new_checkpoint(self, step: int, state: Mapping[str, Any]) -> Iterator[Path]:
        """A folder for the workers to fill. It takes its name, and older ones are removed, only once it is whole."""
        with atomic_folder(self.checkpoint(step)) as folder:
            write_atomically(folder / STATE_FILE, json.dumps(state).encode())
            yield folder
            for part in _PARTS_OF_CHECKPOINT:
                write_digests(folder / part)
            flush(self._metrics)
        self._keep_best()
        self._remove_old_checkpoints()

    def _keep_best(self) -> None:
        """If the last checkpoint's state says that it is the best so far, give it that name too."""
        for last in checkpoints_in(self.path)[-1:]:
            best, kept = best_record(last), best_record(self.path / BEST)
            if best and best["step"] == step_of(last) and (kept is None or kept["step"] < best["step"]):
                if (self.path / BEST).exists():
                    remove_folder(self.path / BEST)
                with atomic_folder(self.path / BEST) as folder:
                    shutil.copytree(last, folder, copy_function=link_or_copy, dirs_exist_ok=True)

    @functools.cached_property
    def _inputs(self) -> Inputs:
        """The digests of the run's code and data. They are read once, so they match what this process loaded."""
        return inputs_of(self.config, self.config.es_manager.played_tags())

    @functools.cached_property
    def _checkpoints_kept(self) -> int | None:
        keep = self.config.trainer.max_actor_ckpt_to_keep
        if keep == "auto" and checkpoints_in(self.path):
            keep = read_config(self.path)["trainer"].get("max_actor_ckpt_to_keep")
        return 1 if keep == "auto" else keep

    def _remove_old_checkpoints(self) -> None:
        if keep := self._checkpoints_kept:
            for old in checkpoints_in(self.path)[:-keep]:
                remove_folder(old)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ConfigError(
                f"{self.path} is in use by a live run. Stop it, or choose {_ANOTHER_NAME}. If that run's machine has "
                f"died, a network disk may keep its lock: then delete {self.path / '.lock'}."
            ) from None
        try:
            yield
        finally:
            if not (self.path / "run.json").exists() and not self._holds(_BEFORE_MANIFEST):
                with contextlib.suppress(OSError):
                    (self.path / ".lock").unlink()
            lock.release()

    def _holds(self, patterns: Sequence[str]) -> list[str]:
        return [path.name for pattern in patterns for path in sorted(self.path.glob(pattern))]

    def _check_is_ours(self) -> None:
        """Refuse to overwrite files that are not a run's. A `.lock` marks those of a run that died early."""
        if (self.path / "run.json").exists():
            read_manifest(self.path)
        elif theirs := self._holds(_AFTER_MANIFEST + _BEFORE_MANIFEST * (not (self.path / ".lock").exists())):
            raise ConfigError(
                f"{self.path} is not a run folder, as it has no run.json, and a run would write over its "
                f"{', '.join(theirs[:5])}. Choose {_ANOTHER_NAME}, or move those away. If it is one, restore run.json."
            )

    def _check_contents(self) -> None:
        """Refuse to resume or replace another run. One that failed in its first step may be replaced."""
        trainer, own, logged = self.config.trainer, checkpoints_in(self.path), self.read_metrics()
        if own or (logged and (logged[-1]["step"] > 0 or read_config(self.path)["trainer"].get("val_only"))):
            if trainer.resume_mode == "disable":
                raise ConfigError(f"{self.path} holds a run. Set trainer.resume_mode=auto, or choose {_ANOTHER_NAME}.")
            self._check_same_run()
            self._check_same_best()
            if not own and logged[-1]["step"] >= trainer.total_training_steps:
                raise ConfigError(f"{self.path} holds a finished run with no checkpoint. Choose {_ANOTHER_NAME}.")
        if own:  # with none, the run starts afresh
            refuse_changes(self.path, self.changed_inputs(), self.config, f"choose {_ANOTHER_NAME}")
        if trainer.resume_from_path is not None:
            branch = Path(trainer.resume_from_path).expanduser().resolve()
            if branch in [checkpoint.resolve() for checkpoint in own[:-1]]:
                raise ConfigError(
                    f"{self.path} has gone on past {branch.name}. To branch from it, choose {_ANOTHER_NAME}."
                )
        if start := self.starting_point():
            self._check_checkpoint(start, is_own=bool(own))

    def _check_checkpoint(self, start: Path, is_own: bool) -> None:
        if not (start / STATE_FILE).is_file():
            whole = f", such as {inside[-1]}" if (inside := checkpoints_in(start)) else ""
            raise ConfigError(
                f"Cannot resume from {start}: it has no {STATE_FILE}. Resuming needs a whole global_step_N folder"
                f"{whole}. To start a new run from a model's weights, set model_path."
            )
        uses_lora = self.config.actor_rollout_ref.model.lora_rank > 0
        if not is_own and (start / "actor" / ADAPTER_FILE).exists() != uses_lora:
            raise ConfigError(
                f"Only one of this run and {start} uses LoRA, so the optimiser cannot carry over. "
                f"In place of trainer.resume_from_path, set model_path={start / 'actor'}."
            )
        if is_own and uses_critic(self.config) and not (start / "state" / "critic").is_dir():
            raise DataError(f"{start} has lost state/critic. Restore it, or move the checkpoint away.")
        check_weights(start / "actor")
        for part in _PARTS_OF_CHECKPOINT:
            check_digests(start / part, self.config.trainer.accept_changes)

    def _check_same_run(self) -> None:
        if changes := changed_settings(self.path, self.config):
            branch = "".join(f", and to branch, trainer.resume_from_path={c}" for c in checkpoints_in(self.path)[-1:])
            raise ConfigError(
                f"{other_settings(self.path, changes)}\n"
                f"To continue it, restore them. Otherwise choose {_ANOTHER_NAME}{branch}."
            )

    def _check_same_best(self) -> None:
        trainer, kept = self.config.trainer, best_record(self.path / BEST)
        if kept and trainer.best_metric and (kept["metric"], kept["mode"]) != (trainer.best_metric, trainer.best_mode):
            raise ConfigError(
                f"{self.path / BEST} was chosen by trainer.best_metric={kept['metric']} and "
                f"trainer.best_mode={kept['mode']}, and would be replaced. Restore those, or move that folder away."
            )


def best_record(checkpoint: Path) -> dict[str, Any] | None:
    """The `metric`, `mode`, `step` and `value` of the best validation, as of a checkpoint."""
    return read_json(checkpoint / STATE_FILE).get(BEST) if (checkpoint / STATE_FILE).is_file() else None


def rewind(run: Path, step: int) -> None:
    """Cut the run's records back to `step`. The later ones are first copied to `abandoned/N`."""
    lines = read_metrics(run)
    later = [line for line in lines if line["step"] > step]
    files = [file for file in (*run.glob("episodes/*"), *run.glob("games/*")) if _step_of(file) > step]
    best = best_record(run / BEST)
    has_later_best = best is not None and best["step"] > step
    if later or files or has_later_best:
        aside = next(path for n in itertools.count(1) if not (path := run / ABANDONED / str(n)).exists())
        with atomic_folder(aside) as folder:
            copy_manifest(run, folder)
            if lines:
                shutil.copyfile(run / "metrics.jsonl", folder / "metrics.jsonl")
            # A checkpoint that has been moved away needs its league, whose members the run would now replace.
            had_checkpoint = step < 0 or any("timing_s/save_checkpoint" in line for line in later)
            league = [*run.glob("league/registry.json"), *run.glob("league/*/**/*.*")] if had_checkpoint else []
            images = run.glob(f"episodes/{IMAGES}/*") if files else ()
            for file in filter(Path.is_file, (*files, *league, *images, run / "tokenizer.json")):
                (folder / file.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, folder / file.relative_to(run))
        if has_later_best:
            (run / BEST).rename(aside / BEST)
        since = f"after step {step}, the last checkpoint," if step >= 0 else "before, with no checkpoint to go on from,"
        log.warning("What this run logged %s is set aside in %s", since, aside)
    for file in files:
        file.unlink()
    if (run / "metrics.jsonl").exists():  # a killed run may have left half a line, too
        kept = (to_json(line) + "\n" for line in lines if line["step"] <= step)
        write_atomically(run / "metrics.jsonl", "".join(kept).encode())


def _step_of(file: Path) -> int:
    return int(match[1]) if (match := re.fullmatch(r"(?:train|val)_step_(\d+)", file.stem)) else -1
