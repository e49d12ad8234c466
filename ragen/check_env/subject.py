"""The environment under test, driven through the same `EnvState` as in a rollout."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from ragen.env.solo import as_single_agent
from ragen.llm_agent.env_state import EnvState
from ragen.llm_agent.es_manager import build_factory
from ragen.llm_agent.games.players import game_tags
from ragen.llm_agent.scores import random_action
from ragen.llm_agent.time_limit import call_within
from ragen.rollout import Context, Episode, Reply, Turn
from ragen.settings.presets import find_tag
from ragen.settings.schema import Config

MAX_STEPS = 12
Status = Literal["ok", "note", "FAIL"]
Trace = list[tuple[str, ...]]
"""What the agent was shown and paid, at the start and after each action."""


class Finding(NamedTuple):
    """The result of one check."""

    status: Status
    text: str


class Script(NamedTuple):
    """A seed, and the actions to play on it."""

    seed: int
    actions: list[str]


class EnvUnderTest:
    """One tag under one config, with the means to build instances of it and to replay the same games in them.

    Most checks play `scripts` under some other condition, and compare what they see with `traces`.
    """

    def __init__(self, config: Config, tag: str, tasks: int) -> None:
        self.timeout = find_tag(tag, config.custom_envs).timeout_s
        config = config.with_changes({"custom_envs": {tag: {"actors": 0}}})  # the checks look inside the instances
        self.is_game = bool(game_tags(config, [tag]))
        self.config, self.tag, self.tasks = config, tag, tasks
        self._build = build_factory(tag, config)
        self._stepwise = config.with_changes({"agent_proxy": {"max_turn": MAX_STEPS, "end_on_no_action": False}})

    @contextlib.contextmanager
    def instance(self) -> Iterator[Any]:
        entry = self.config.custom_envs[self.tag]
        env = as_single_agent(self._build(), self.tag, entry.opponents, entry.seats)
        try:
            yield env
        finally:
            if hasattr(env, "close"):
                call_within(self.timeout, env.close)

    def start(self, env: Any, seed: int) -> EnvState:
        state = EnvState(env, Episode(0, self.tag, seed, 0), self._stepwise)
        call_within(self.timeout, lambda: state.start("train", chance_seed=seed + 1))
        return state

    def act(self, state: EnvState, action: str) -> Turn:
        turn = Turn(Context.of([]), Reply(), actions=[action])
        call_within(self.timeout, lambda: state.play(turn))
        return turn

    def solution(self, state: EnvState) -> list[str]:
        return call_within(self.timeout, state.solution)

    @functools.cached_property
    def scripts(self) -> list[Script]:
        """A game for each task, mixing good moves and random ones so that it goes somewhere."""
        scripts, rng = [], random.Random(0)
        with self.instance() as env:
            for seed in range(self.config.seed.train, self.config.seed.train + self.tasks):
                state, actions = self.start(env, seed), []
                while state.episode.outcome is None:
                    plan = self.solution(state) if rng.random() < 0.6 else []
                    actions.append(plan[0] if plan else random_action(state, rng) or "1")
                    self.act(state, actions[-1])
                scripts.append(Script(seed, actions))
        return scripts

    @functools.cached_property
    def traces(self) -> list[Trace]:
        """What the scripts give in the plainest case: one at a time, each in a new instance."""
        return [self.replay_alone(script) for script in self.scripts]

    def replay_alone(self, script: Script) -> Trace:
        with self.instance() as env:
            return list(self.replay(env, script))

    def replay(
        self, env: Any, script: Script, before_action: Callable[[], object] | None = None
    ) -> Iterator[tuple[str, ...]]:
        """The trace, an item at a time. `before_action` is called before each action."""
        state = self.start(env, script.seed)
        yield _seen(state, reward=0.0)
        for action in script.actions:
            if state.episode.outcome is not None:
                return
            call_within(self.timeout, before_action or (lambda: None))
            yield _seen(state, self.act(state, action).reward)

    def difference(self, traces: Iterable[Trace]) -> str | None:
        """Where `traces` first depart from the plain ones, in words."""
        for script, expected, found in zip(self.scripts, self.traces, traces, strict=True):
            for step, (ours, theirs) in enumerate(zip(expected, found, strict=False)):
                for before, now in zip(ours, theirs, strict=True):
                    if before != now:
                        when = f"after action {step} ({script.actions[step - 1]!r:.40})" if step else "at the start"
                        return f"seed {script.seed}, {when}: {_excerpts(before, now)}"
        return None


def _seen(state: EnvState, reward: float) -> tuple[str, ...]:
    view = state.views[-1]
    return (
        f"reward {reward}",
        f"outcome {state.episode.outcome}",
        view.observation,
        view.legend,
        str(view.legal_actions),
    )


def _excerpts(before: str, now: str) -> str:
    start = max(0, next((at for at, (a, b) in enumerate(zip(before, now, strict=False)) if a != b), len(before)) - 20)
    return f"{before[start : start + 50]!r} became {now[start : start + 50]!r}"
