"""The run folder: a versioned format with no pickles, described in docs/run-folder.md."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ragen.env.base import Mode
from ragen.errors import ConfigError, DataError
from ragen.model.source import ADAPTER_FILE, check_weights
from ragen.rollout import Group
from ragen.settings.resuming import differences, other_settings
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in, step_of
from ragen.tracking.episodes import to_json, write_episodes, write_games, write_tokens
from ragen.tracking.manifest import as_stored, read_config, read_manifest, write_manifest
from ragen.tracking.reading import read_metrics
from ragen.tracking.whole_files import flush, remove_folder, remove_leftovers, whole_folder, write_whole

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

log = logging.getLogger(__name__)

STATE_FILE = "state/trainer.json"
"""In a checkpoint, what the driver needs to go on."""
_ANOTHER_NAME = "another trainer.experiment_name"


class RunFolder:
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
        with self._locked() if existing == self.path else contextlib.nullcontext():
            self._check_contents()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when this process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with self._locked():
                self._check_contents()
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
        """Record this start, and drop what was logged after the last checkpoint: those steps are done again."""
        own = checkpoints_in(self.path)
        step = step_of(own[-1]) if own else -1
        for folder in (self.path, self.path / "episodes", self.path / "games"):
            remove_leftovers(folder)
        if self._metrics.exists():
            kept = (to_json(line) + "\n" for line in self.read_metrics() if line["step"] <= step)
            write_whole(self._metrics, "".join(kept).encode())
        for file in (*self.path.glob("episodes/*"), *self.path.glob("games/*")):
            if (match := re.fullmatch(r"(?:train|val)_step_(\d+)", file.stem)) and int(match[1]) > step:
                file.unlink()
        write_manifest(self.path, self.config, resumed_at=step if own else None)
        if (keep := self.config.trainer.max_actor_ckpt_to_keep) and len(own) > keep:
            advice = "To keep them, stop now and set trainer.max_actor_ckpt_to_keep=null."
            log.warning("The next save will remove %d of this run's checkpoints. %s", len(own) + 1 - keep, advice)

    def keep_tokenizer(self, tokenizer: "PreTrainedTokenizerBase | None") -> None:
        """So that the stored tokens can be read without the model. One written in Python has no such file."""
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            write_whole(self.path / "tokenizer.json", backend.to_str().encode())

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
        with whole_folder(self.checkpoint(step)) as folder:
            write_whole(folder / STATE_FILE, json.dumps(state).encode())
            yield folder
            flush(self._metrics)
        self._remove_old_checkpoints()

    def _remove_old_checkpoints(self) -> None:
        if keep := self.config.trainer.max_actor_ckpt_to_keep:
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
            if not (self.path / "run.json").exists():
                with contextlib.suppress(OSError):
                    (self.path / ".lock").unlink()
            lock.release()

    def _check_contents(self) -> None:
        """A run that failed in its first step has nothing to lose, so the corrected command may take its place."""
        trainer, own, logged = self.config.trainer, checkpoints_in(self.path), self.read_metrics()
        if own or (logged and (logged[-1]["step"] > 0 or read_config(self.path)["trainer"].get("val_only"))):
            if trainer.resume_mode == "disable":
                raise ConfigError(f"{self.path} holds a run. Set trainer.resume_mode=auto, or choose {_ANOTHER_NAME}.")
            self._check_same_run()
            if not own and logged[-1]["step"] >= trainer.total_training_steps:
                raise ConfigError(f"{self.path} holds a finished run with no checkpoint. Choose {_ANOTHER_NAME}.")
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
        if is_own and self.config.uses_critic and not (start / "state" / "critic").is_dir():
            raise DataError(f"{start} has lost state/critic. Restore it, or move the checkpoint away.")
        check_weights(start / "actor")

    def _check_same_run(self) -> None:
        read_manifest(self.path)
        tags = self.config.es_manager.played_tags()
        if changes := differences(read_config(self.path), as_stored(self.config), tags):
            branch = "".join(f", and to branch, trainer.resume_from_path={c}" for c in checkpoints_in(self.path)[-1:])
            raise ConfigError(
                f"{other_settings(self.path, changes)}\n"
                f"To continue it, restore them. Otherwise choose {_ANOTHER_NAME}{branch}."
            )
