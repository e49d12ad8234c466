"""`ragen process`: writes scored groups to a file."""

import functools
import itertools
import logging
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from ragen.data_export.batches import Batches, Played, check_tasks, describe, gives_tokens, open_batches
from ragen.data_export.group_file import GroupFile
from ragen.data_export.records import OURS, Record, fingerprint, scored_group, tools_beside_messages
from ragen.settings.schema import Config

log = logging.getLogger(__name__)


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
                _fill(file, batches, _Lines(config, batches, with_tokens), config)
        finally:
            if 0 < file.groups < wanted:
                name = shlex.quote(str(file.path))
                log.warning("Stopped at %d groups. To go on, run this again with process.file=%s", file.groups, name)
    log.info("%s has %d groups.", file.path, file.groups)
    return ProcessResult(file.path, file.groups, file.groups - before)


class _Lines:
    def __init__(self, config: Config, batches: Batches, with_tokens: bool) -> None:
        self._config = config
        self._tokenizer = fingerprint(batches.contexts.chat.tokenizer) if with_tokens else None
        self._tools = functools.cache(functools.partial(tools_beside_messages, contexts=batches.contexts))

    def of(self, played: Played) -> Record:
        """Every sequence of the group once. Each has its episode's score."""
        group = played.group
        members = enumerate(zip(group.played_episodes, played.transcripts, strict=True))
        flat = [(number, episode, piece) for number, (episode, pieces) in members for piece in pieces]
        ours = {
            "place": played.place,
            "tag": group.tag,
            "seed": group.seed,
            "episodes": [number for number, _, _ in flat],
            "outcomes": [episode.outcome for _, episode, _ in flat],
            "replies": [piece.replies for _, _, piece in flat],
            "tokenizer": self._tokenizer,
            "tools": self._tools(group.tag),
        }
        scores = [episode.score for _, episode, _ in flat]
        return {OURS: ours} | scored_group([piece for _, _, piece in flat], scores, self._config)


def _fill(file: GroupFile, batches: Batches, lines: _Lines, config: Config) -> None:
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
