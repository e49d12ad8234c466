"""The tasks of a batch, and the choice of validation's: all different, and the same each time."""

import contextlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ragen.env.base import Mode
from ragen.errors import ConfigError
from ragen.llm_agent.task_lists import HeldOut, describe
from ragen.settings.schema import Config
from ragen.settings.schema.kinds import MAX_EPISODES

MAX_UNLISTED = 500
"""With `env_groups=all`, an environment that has no list of its tasks must run out of new ones before this many."""


class Task(NamedTuple):
    """What a group plays."""

    tag: str
    seed: int
    mode: Mode | None
    number: int = 0
    """Counts the tasks of this tag alone."""
    key: str | None = None
    """Its `task_key()`, where that is known before the batch starts."""
    name: str = ""
    """In validation, a hash that is the same for this task in any evaluation."""


TaskBatch = list[Task]
Rows = Iterable[tuple[int, int | None]]
"""Seeds to try. One that stands for a dataset's row comes with the hash of that row's key."""
NameTasks = Callable[[str, HeldOut, Rows, int], Generator[tuple[Task, int | None], None, None]]
"""Asks a tag's environment for the task of each seed. Its last argument is the most tasks that are wanted."""


def numbers_within_tags(tags: Sequence[str], first: int) -> Iterator[int]:
    """Each group's place among its own tag's, in a stream of such batches that has had `first` groups of any tag."""
    counts, before = Counter(tags), Counter[str]()
    for tag in tags:
        yield first * counts[tag] // len(tags) + before[tag]
        before[tag] += 1


def choose_validation(
    config: Config, tags: Sequence[str], held_out: Mapping[str, HeldOut], name_tasks: NameTasks
) -> tuple[TaskBatch, dict[str, str]]:
    """Different tasks for each tag: as many as it has groups, or fewer if it has no more.

    `tags` has the tag of each group. The second result says which tasks a tag has, where their number does not.
    """
    val, first = config.es_manager.val, config.seed.val
    places: dict[str, list[int]] = {tag: [] for tag in held_out}
    for place, tag in enumerate(tags):
        places[tag].append(place)
    wanted: dict[str, int | None] = {tag: len(own) for tag, own in places.items()}
    if val.env_groups == "all":
        listed = {tag: len(own.tasks.seeds) for tag, own in held_out.items() if own.tasks is not None}
        wanted = (wanted if val.env_configs.n_groups else dict.fromkeys(wanted)) | listed
        if (episodes := sum(filter(None, wanted.values())) * val.group_size) > MAX_EPISODES:
            raise ConfigError(
                f"es_manager.val.env_groups=all makes {episodes:,} episodes, and the limit is {MAX_EPISODES:,}. "
                "Lower es_manager.val.group_size, or give env_groups a number."
            )
    chosen: list[tuple[int, Task]] = []
    coverage = {}
    for tag, own in places.items():
        seeds = itertools.chain((first + place for place in own), itertools.count(first + len(tags)))
        rows = ((seed, None) for seed in seeds) if held_out[tag].tasks is None else held_out[tag].candidates(first)
        tasks, coverage[tag] = _different_tasks(tag, held_out[tag], rows, wanted[tag], name_tasks)
        chosen += zip(itertools.chain(own, itertools.repeat(own[-1])), tasks, strict=False)
    draw = [task for _, task in sorted(chosen, key=lambda item: item[0])]
    numbers = numbers_within_tags([task.tag for task in draw], first)
    draw = [task._replace(number=number) for task, number in zip(draw, numbers, strict=True)]
    return draw, {tag: text for tag, text in coverage.items() if text}


def _different_tasks(
    tag: str, held_out: HeldOut, rows: Rows, wanted: int | None, name_tasks: NameTasks
) -> tuple[TaskBatch, str]:
    """With `wanted` None, all that there are. `rows` are tried in turn."""
    is_listed, most = held_out.tasks is not None, wanted or MAX_UNLISTED + 1
    found: dict[str, tuple[int, Task]] = {}
    trained, seen_in_training, repeats, in_a_row = set(held_out.trained.tolist()), 0, 0, 0
    with contextlib.closing(name_tasks(tag, held_out, rows, most)) as candidates:
        for turn, (task, row) in enumerate(candidates):
            if task.name in found:
                repeats, in_a_row = repeats + 1, in_a_row + 1
            else:
                found[task.name], in_a_row, seen_in_training = (turn, task), 0, seen_in_training + (row in trained)
            # Of n equally likely tasks, the last is missed 10 n times in a row once in 22,000 searches.
            is_spent = in_a_row > max(200, 10 * len(found)) or repeats > 1000 + 20 * most
            if len(found) == most or (is_spent and not is_listed):
                break
    if wanted is None and len(found) == most:
        raise ConfigError(
            f"es_manager.val.env_groups=all needs a list of tasks, but {tag} keeps making new ones. Give "
            "env_groups a number. Beside datasets, give this tag one in es_manager.val.env_configs.n_groups."
        )
    is_all = len(found) + repeats == len(held_out.tasks.seeds) if held_out.tasks else len(found) < most
    needs_telling = is_all or is_listed or (held_out.source and any(task.key for _, task in found.values()))
    coverage = describe(held_out, len(found), repeats, seen_in_training, is_all) if needs_telling else ""
    # A task takes the place of a repeat, so that the others keep their groups, and with them their luck.
    by_turn = dict(found.values())
    later = deque(task for turn, task in by_turn.items() if turn >= len(found))
    return [by_turn.get(turn) or later.popleft() for turn in range(len(found))], coverage
