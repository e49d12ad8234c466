"""The environment state manager: which tasks a batch holds, and the environments that run them."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ragen.env.base import Mode
from ragen.env.holdout import candidate_seeds, split_of
from ragen.env.registry import env_factory
from ragen.errors import ConfigError, RagenError, describe_fault
from ragen.llm_agent.curriculum import Curriculum
from ragen.llm_agent.custom_reward import load_reward_function
from ragen.llm_agent.env_state import EnvState, reset_env, takes_mode
from ragen.llm_agent.time_limit import Result, TimedOut, call_within
from ragen.llm_agent.tools.toolbox import Toolbox
from ragen.rollout import Episode, Turn
from ragen.seeds import derive_seed
from ragen.settings.schema import Config

log = logging.getLogger(__name__)

REPLICATE_STRIDE = 1_000_000
"""How far apart the task seeds of consecutive `trainer.seed` values start. Small values stay within 32 bits."""


class EnvStateManager:
    """Runs the groups of `es_manager.train` or `es_manager.val`. The episodes of a group share a task seed."""

    def __init__(self, config: Config, mode: Mode = "train") -> None:
        self.config = config
        self.mode = mode
        self.group_size = (config.es_manager.train if mode == "train" else config.es_manager.val).group_size
        self.curriculum = Curriculum(config.es_manager)
        self.tasks_drawn = 0
        """Training's place in its stream of tasks."""
        self.task_keys: dict[int, str] = {}
        """By group, the content of the current batch's tasks, where their environment names it."""
        self.avoid: set[str] = set()
        """Tasks that are never drawn."""
        self.states: list[EnvState] = []
        names = config.es_manager.train_tags() if mode == "train" else self.group_tags
        tags = {tag: config.custom_envs[tag] for tag in names}
        self._reward_function = load_reward_function(config)
        self._factories = {tag: build_factory(tag, config) for tag in tags}
        self._toolboxes = {tag: Toolbox(config, tag) for tag in tags}
        self._threads = {tag: ThreadPoolExecutor(c.max_workers, tag) for tag, c in tags.items() if c.parallel_friendly}

    @property
    def group_tags(self) -> list[str]:
        """The tag of each group of the next batch."""
        if self.mode == "train":
            return self.curriculum.group_tags()
        return self.config.es_manager.val.group_tags() * self.config.trainer.validation_steps

    def reset(self, seed: int | None = None) -> list[EnvState]:
        """Start a batch. Group g plays task `seed + g`; by default training moves on and validation repeats."""
        seeds, tags = self._next_seeds(seed), self.group_tags
        if any(state.episode.tag != tags[state.episode.group] for state in self.states):
            self._close_envs()
        idle = {state.episode.id: state.env for state in self.states}
        self.states, self.task_keys = [], {}
        for group, (tag, task_seed) in enumerate(zip(tags, seeds, strict=True)):
            for number in range(group * self.group_size, (group + 1) * self.group_size):
                self.states.append(EnvState(idle.get(number), Episode(number, tag, task_seed, group), self.config))
        self._for_each(self.states[:: self.group_size], self._choose_task)
        self._for_each(self.states, self._start)
        return self.states

    def step(self, state: EnvState, turn: Turn) -> None:
        """Add `turn` to the episode, and run its tool calls or play its actions."""
        contained(state, lambda state: state.play(turn))
        if turn.tool_calls:  # each has a time limit of its own
            contained(state, lambda state: self._toolboxes[state.episode.tag].run(turn.tool_calls), timed=False)

    async def step_async(self, state: EnvState, turn: Turn) -> None:
        """`step`, in a thread if the tag is `parallel_friendly`."""
        if threads := self._threads.get(state.episode.tag):
            await asyncio.wrap_future(threads.submit(self.step, state, turn))
        else:
            self.step(state, turn)

    def get_rollout_states(self) -> list[Episode]:
        """The episodes of the current batch. Those that have ended get their custom score here."""
        for state in self.states:
            episode = state.episode
            if self._reward_function and episode.outcome not in (None, "error") and episode.custom_score is None:
                contained(state, self._score)
        return [state.episode for state in self.states]

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
        self._close_envs()

    def _close_envs(self) -> None:
        for state in self.states:
            _discard_env(state)
        self.states = []

    def _score(self, state: EnvState) -> None:
        assert self._reward_function is not None
        state.episode.custom_score = self._reward_function(state.episode)

    def _next_seeds(self, seed: int | None) -> list[int]:
        count, config = len(self.group_tags), self.config
        if self.mode == "val":
            first = config.seed.val if seed is None else seed
            return list(range(first, first + count))
        start = config.seed.train + config.trainer.seed * REPLICATE_STRIDE
        if seed is not None:
            self.tasks_drawn = seed + 1 - start
            return list(range(seed, seed + count))
        places = range(self.tasks_drawn, self.tasks_drawn + count)
        self.tasks_drawn += count
        # A stream that outgrows its stride goes on far above every other, so replicates never meet.
        return [start + place + max(0, place // REPLICATE_STRIDE) * 2**53 for place in places]

    def _for_each(self, states: list[EnvState], action: Callable[[EnvState], None]) -> None:
        def build_and_act(state: EnvState) -> None:
            state.env = state.env if state.env is not None else self._factories[state.episode.tag]()
            action(state)

        def run(state: EnvState) -> None:
            if state.episode.outcome is None:
                contained(state, build_and_act)

        threaded = [self._threads[s.episode.tag].submit(run, s) for s in states if s.episode.tag in self._threads]
        for state in states:
            if state.episode.tag not in self._threads:
                run(state)
        for future in threaded:
            future.result()

    def _choose_task(self, leader: EnvState) -> None:
        """Give the leader's group the first seed whose task is on this manager's side of the split.

        A retired task is taken only when every candidate is retired.
        """
        env, episode = leader.env, leader.episode
        if not hasattr(env, "task_key"):
            return
        chosen = None
        for seed in candidate_seeds(episode.seed):
            reset_env(env, seed, self.mode)
            key = str(env.task_key())
            if key not in self.avoid and (takes_mode(env) or split_of(key) == self.mode):
                chosen = seed, key
                if not self.curriculum.is_retired(episode.tag, key):
                    break
        if chosen is None:
            raise ConfigError(
                f"{episode.tag} has no task left for '{self.mode}' once validation is held out. "
                "Give it more distinct tasks, or remove its task_key() to share them between the two."
            )
        for state in self.states[episode.id : episode.id + self.group_size]:
            state.episode.seed, self.task_keys[episode.group] = chosen

    def _start(self, state: EnvState) -> None:
        episode = state.episode
        state.start(self.mode, derive_seed("chance", episode.seed, episode.id % self.group_size) % 2**32)


def build_factory(tag: str, config: Config) -> Callable[[], Any]:
    """A function that builds the tag's environment. Its config errors name the tag."""
    entry = config.custom_envs[tag]

    @contextlib.contextmanager
    def named() -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"custom_envs.{tag}: {error}") from error.__cause__

    with named():
        return named()(env_factory(entry.env_type, entry.env_config))


def contained(state: EnvState, action: Callable[[EnvState], Result], timed: bool = True) -> Result | None:
    """A fault or a hang in a user's code costs its episode. A bad setting or file still stops the run."""
    episode, limit = state.episode, state.tag.timeout_s if timed else None
    try:
        return call_within(limit, functools.partial(action, state))
    except RagenError:
        raise
    except TimedOut as place:
        fault = (
            f"still running after {limit:g} s ({place}). If it needs longer, raise custom_envs.{episode.tag}.timeout_s."
        )
        log.warning("%s with seed %d was %s", episode.tag, episode.seed, fault)  # at once: more waits may follow
    except (Exception, SystemExit) as error:
        fault = describe_fault(error)
    state.end("error", fault)
    _discard_env(state)
    return None


def _discard_env(state: EnvState) -> None:
    env, state.env = state.env, None
    with contextlib.suppress(Exception, TimedOut):  # it may be broken, unbuilt, or have no close()
        call_within(state.tag.timeout_s, env.close)
