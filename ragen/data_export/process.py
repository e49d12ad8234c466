"""`ragen process`: writes scored groups to a file."""

import contextlib
import functools
import itertools
import json
import logging
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ragen.data_export.batches import BatchPlayer, PlayedGroup, check_tasks, describe, gives_tokens, open_batches
from ragen.data_export.records import RAGEN_KEY, GroupRecord, fingerprint, scored_group, tools_beside_messages
from ragen.errors import ConfigError, DataError
from ragen.settings.resuming import differences, listed
from ragen.settings.schema import Config
from ragen.settings.secrets import public_part
from ragen.tracking.atomic_writes import explain_disk_full, write_atomically
from ragen.tracking.episodes import to_json
from ragen.tracking.inputs import changed_files, inputs_of, refuse_changes
from ragen.tracking.manifest import FORMAT_VERSION

log = logging.getLogger(__name__)

_SAMPLING = ("temperature", "top_p", "top_k", "response_length", "max_model_len", "ignore_eos")
_ANOTHER = "choose another process.file"


@dataclass(frozen=True)
class ProcessResult:
    file: Path
    groups: int
    """In the file."""
    new_groups: int
    """Of those, the ones that this call wrote."""


def run_process(config: Config) -> ProcessResult:
    hardware = check_tasks(config)
    file, wanted = GroupFile(config), config.process.total_groups
    with file.claimed():
        before = file.groups
        if before >= wanted:
            log.info("%s already has %d groups. For more, raise process.total_groups.", file.path, before)
            return ProcessResult(file.path, before, 0)
        if before:
            log.info("Continuing %s, which has %d groups.", file.path, before)
        if config.process.include_tokens and not gives_tokens(config):
            log.info("An API returns no tokens or log-probs, so the file gets messages and scores only.")
        with_tokens = config.process.include_tokens and gives_tokens(config)
        try:
            with open_batches(config, hardware, with_tokens) as batches:
                _fill(file, batches, _LineBuilder(config, batches, with_tokens), config)
        finally:
            if 0 < file.groups < wanted:
                name = shlex.quote(str(file.path))
                log.warning("Stopped at %d groups. To go on, run this again with process.file=%s", file.groups, name)
    log.info("%s has %d groups.", file.path, file.groups)
    return ProcessResult(file.path, file.groups, file.groups - before)


class _LineBuilder:
    def __init__(self, config: Config, batches: BatchPlayer, with_tokens: bool) -> None:
        self._config = config
        self._tokenizer = fingerprint(batches.contexts.chat.tokenizer) if with_tokens else None
        self._tools = functools.cache(functools.partial(tools_beside_messages, contexts=batches.contexts))

    def of(self, played: PlayedGroup) -> GroupRecord:
        """A group's line of the file. It has every sequence once, with the score of that sequence's episode."""
        group = played.group
        members = enumerate(zip(group.played_episodes, played.transcripts, strict=True))
        flat = [
            (number, episode, transcript) for number, (episode, transcripts) in members for transcript in transcripts
        ]
        ours = {
            "place": played.place,
            "tag": group.tag,
            "seed": group.seed,
            "episodes": [number for number, _, _ in flat],
            "outcomes": [episode.outcome for _, episode, _ in flat],
            "replies": [transcript.replies for _, _, transcript in flat],
            "tokenizer": self._tokenizer,
            "tools": self._tools(group.tag),
        }
        scores = [episode.score for _, episode, _ in flat]
        return {RAGEN_KEY: ours} | scored_group([transcript for _, _, transcript in flat], scores, self._config)


class GroupFile:
    """The JSONL file that `ragen process` appends to. Each line names its task, so the file says where to resume."""

    def __init__(self, config: Config) -> None:
        default = Path(config.trainer.local_log_dir) / f"{config.trainer.experiment_name}.jsonl"
        self.path = Path(config.process.file or default).expanduser()
        self.groups = 0
        self.next_place = 0
        """In the stream of tasks, the first after those that the file has."""
        self._config = config
        self._settings_path = self.path.with_suffix(".settings.json")
        self._inputs = inputs_of(config, config.es_manager.played_tags())
        self._is_recorded = False
        self._whole_bytes = 0
        self._is_line_open = False

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other writers out, and read what is there. Nothing changes before the first `append`."""
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise ConfigError(f"Another `ragen process` is writing {self.path}. Stop it, or {_ANOTHER}.") from None
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}. Correct process.file.") from None
        try:
            if self.path.exists():
                self._read()
            yield
        finally:
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def append(self, records: Sequence[GroupRecord]) -> None:
        lines = ("\n" * self._is_line_open + "".join(to_json(record) + "\n" for record in records)).encode()
        with explain_disk_full(self.path.parent, "Free some space, and run this again to go on."):
            if not self._is_recorded:
                about = {"format_version": FORMAT_VERSION, **_settings(self._config), "inputs": self._inputs}
                write_atomically(self._settings_path, json.dumps(about, indent=2).encode())
                self._is_recorded = True
            with self.path.open("ab") as file:
                file.truncate(self._whole_bytes)  # a killed writer can leave half a line
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        self._whole_bytes += len(lines)
        self._is_line_open = False
        self.groups += len(records)

    def _read(self) -> None:
        if not self.path.is_file() or not os.access(self.path, os.R_OK | os.W_OK):
            raise ConfigError(f"{self.path} is not a file that can be written. Correct process.file.")
        if self.path.stat().st_size == 0:
            return
        stored = self._stored_settings()
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                self._read_line(line, number)
        if self.groups:
            self._check_same(stored)

    def _read_line(self, line: bytes, number: int) -> None:
        if line.strip():
            try:
                self.next_place = max(self.next_place, json.loads(line)[RAGEN_KEY]["place"] + 1)
            except (ValueError, LookupError, TypeError):
                if line.endswith(b"\n"):
                    raise DataError(
                        f"{self.path}, line {number}: this is not a group as `ragen process` writes them. "
                        f"Remove the line, or {_ANOTHER}."
                    ) from None
                return
            self.groups += 1
        self._whole_bytes += len(line)
        self._is_line_open = not line.endswith(b"\n")

    def _stored_settings(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            if isinstance(stored := json.loads(self._settings_path.read_bytes()), dict):
                return stored
        raise ConfigError(
            f"{self.path} exists, and {self._settings_path.name}, which says how it was made, is missing or damaged. "
            f"To continue the file, put that back beside it. Otherwise {_ANOTHER}."
        )

    def _check_same(self, stored: dict[str, Any]) -> None:
        current = json.loads(json.dumps(_settings(self._config)))
        version, inputs = stored.pop("format_version", 1), stored.pop("inputs", {})
        if changes := differences(stored, current, current["custom_envs"], version):
            raise ConfigError(
                f"{listed(f'{self.path} was made with other settings:', changes)}\n"
                f"To continue it, restore them. Otherwise {_ANOTHER}."
            )
        refuse_changes(self.path, changed_files(inputs, self._inputs), self._config, _ANOTHER)


def _fill(file: GroupFile, batches: BatchPlayer, lines: _LineBuilder, config: Config) -> None:
    """A batch that the file has a part of is played again, and only the rest of it is written."""
    wanted, start = config.process.total_groups, file.next_place
    for number in itertools.count(start // config.es_manager.train.env_groups):
        started = time.perf_counter()
        fresh = [played for played in batches.play(number) if played.place >= start and played.transcripts]
        if fresh := fresh[: wanted - file.groups]:
            file.append([lines.of(played) for played in fresh])
            log.info("groups %d/%d  %s  %.1fs", file.groups, wanted, describe(fresh), time.perf_counter() - started)
        if file.groups >= wanted:
            return


def _settings(config: Config) -> dict[str, Any]:
    """The settings that decide a file's lines. Validation's are among them, because its tasks are held out."""
    stored, managers = public_part(config), config.es_manager
    model, rollout = stored["actor_rollout_ref"]["model"], stored["actor_rollout_ref"]["rollout"]
    if gives_tokens(config) and (folder := Path(model["path"]).expanduser()).is_dir():
        model["path"] = str(folder.resolve())
    tags = dict.fromkeys([*managers.train.group_tags(), *managers.val.group_tags()])
    api = rollout["api"]  # its addresses may change
    served = {server["model"] or api["model"] or model["path"] for server in api["servers"] or [api]}
    return {
        "api": None if gives_tokens(config) else {"models": sorted(served), "options": api["options"]},
        "include_tokens": config.process.include_tokens and gives_tokens(config),
        "actor_rollout_ref": {
            "model": {name: model[name] for name in ("path", "override_config", "custom_chat_template")},
            "rollout": {name: rollout[name] for name in _SAMPLING},
        },
        "trainer": {name: stored["trainer"][name] for name in ("seed", "validation_steps")},
        "es_manager": {name: stored["es_manager"][name] for name in ("format_penalty", "train", "val")},
        "custom_envs": {tag: stored["custom_envs"][tag] for tag in tags},
        **{name: stored[name] for name in ("seed", "agent_proxy", "ctx_manager", "custom_reward_function")},
    }
