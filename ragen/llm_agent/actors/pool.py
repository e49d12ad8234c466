"""The driver's side of environments in Ray actors. `host.py` is the other side.

An `ActorPool` starts each tag's `Actor`s, and hands out `RemoteEnv`s, which stand in for environments. When an actor
hangs or dies it gets a new process, and each `RemoteEnv` that it held replays its episode there.
"""

import contextlib
import itertools
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from ragen.errors import ConfigError, RagenError
from ragen.llm_agent import env_calls
from ragen.llm_agent.actors.host import CodeBundle, EnvFault, EnvHost, pack
from ragen.llm_agent.games import game_calls
from ragen.llm_agent.time_limit import TimedOut
from ragen.llm_agent.warm_up import reach_start
from ragen.settings.schema import Config
from ragen.settings.schema.run import TrainerConfig

STARTUP_S = 60.0
"""How long an actor's process may take to start, once there may be a CPU for it."""
LOAD_S = 600.0
"""How long importing the environment's class may take. `timeout_s` does not count this."""


class ActorDied(EnvFault):
    pass


class Actor:
    """One Ray actor that hosts environments. It times each call, and replaces a process that hangs or dies."""

    def __init__(self, bundle: CodeBundle, trainer: TrainerConfig) -> None:
        self.generation = 0
        """How many processes have been lost, and their environments with them."""
        self.lock = threading.RLock()
        """Held around a call, so that it has the process to itself from the moment that its time starts."""
        self.queue = ThreadPoolExecutor(1, bundle.tag)
        """Where calls wait, so that a busy actor holds up no other."""
        self._bundle, self._trainer = bundle, trainer
        # A private cluster knows only of its workers' CPUs, and leaves the rest to the operating system.
        self._cpus = int(trainer.ray_address is not None)
        self._closed: Future[None] = Future()
        self._start()

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of `EnvHost`. Raises `TimedOut` or `ActorDied` once a new process is on its way."""
        with self.lock:
            if not self._is_loaded:
                self._load()
            try:
                return self._call(self._bundle.entry.timeout_s, method, *arguments)
            except (TimedOut, ActorDied):
                self._replace()
                raise

    def close(self) -> None:
        """No call to Ray follows this. One made after Ray's shutdown would start a cluster of its own."""
        import ray

        self._closed.set_result(None)
        self.queue.shutdown(wait=False, cancel_futures=True)
        with self.lock:
            if ray.is_initialized():
                ray.kill(self._handle)

    def _start(self) -> None:
        import ray

        # Ray would keep a record of every call for its dashboard, and so grow for as long as the run lasts.
        options: dict[str, Any] = {"num_cpus": self._cpus, "scheduling_strategy": "SPREAD", "enable_task_events": False}
        self._handle: Any = ray.remote(**options)(EnvHost).remote()
        self._is_loaded = False

    def _replace(self) -> None:
        import ray

        self.generation += 1
        ray.kill(self._handle)
        self._start()

    def _load(self) -> None:
        tag = self._bundle.tag
        for is_last_try in (False, True):  # its node may have gone while it was idle
            try:
                if self._cpus:
                    self._wait_for_a_cpu()
                self._call(LOAD_S, "load", self._bundle)
                self._is_loaded = True
                return
            except (TimedOut, ActorDied) as fault:
                if is_last_try or isinstance(fault, TimedOut):
                    raise RagenError(
                        f"An actor of custom_envs.{tag} hung or died while it loaded the environment's class "
                        f"({fault}). Check that every node has RAGEN installed, and try `ragen check-env {tag}` there."
                    ) from None
                self._replace()

    def _wait_for_a_cpu(self) -> None:
        import ray

        tag, count, trainer = self._bundle.tag, self._bundle.entry.actors, self._trainer
        for seconds in (trainer.cluster_timeout_s, STARTUP_S):
            with contextlib.suppress(TimedOut):
                self._call(seconds, "ping")
                return
            free, total = ray.available_resources().get("CPU", 0), ray.cluster_resources().get("CPU", 0)
            if total < count:  # no use in waiting for a slow start
                break
        raise RagenError(
            f"custom_envs.{tag}.actors={count} needs a CPU for each actor besides the workers' own, but the cluster "
            f"has {free:g} free of {total:g}. Lower custom_envs.{tag}.actors, or add nodes. For an autoscaler, raise "
            "trainer.cluster_timeout_s."
        )

    def _call(self, seconds: float | None, *request: Any) -> Any:
        from ray.exceptions import RayError

        self._check_open()
        answer: Future[Any] = self._handle.call.remote(pickle.dumps(request)).future()
        wait([answer, self._closed], seconds, return_when="FIRST_COMPLETED")
        self._check_open()
        if not answer.done():
            raise TimedOut("its actor was killed")
        try:
            result = pickle.loads(answer.result())
        except RayError as error:
            raise ActorDied(
                f"its actor died ({type(error).__name__}), as it does on a crash in native code or with too little "
                "memory"
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def _check_open(self) -> None:
        if self._closed.done():
            raise RagenError(f"The actors of {self._bundle.tag} have been stopped.")


Result = TypeVar("Result")

_RESETS = reach_start, env_calls.name_task
_REPLAYED = reach_start, env_calls.seed_episode, env_calls.act, env_calls.look, game_calls.act, game_calls.look
_numbers = itertools.count()


class RemoteEnv:
    """Stands in for an environment in an actor. It records its episode's calls, to replay them in a new process."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self._number = next(_numbers)
        self._built_in: int | None = None  # a generation of the actor
        self._samples_actions = False
        self._record: list[tuple[Callable[..., Any], tuple[Any, ...], Any]] = []

    def apply(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(env, *arguments)`, in the actor."""
        with self.actor.lock:
            if function in _RESETS:
                self._record = []
            try:
                result: Result = self._apply(function, arguments)
            except ActorDied:  # this call may not be the cause: a node can be lost. So it gets a second try
                result = self._apply(function, arguments)
            if function in _REPLAYED:
                self._record.append((function, arguments, result))
            return result

    @property
    def sample_action(self) -> Callable[[random.Random], str]:
        """There only if the environment has it."""
        if not self._samples_actions:
            raise AttributeError("sample_action")
        return self._sample_action

    def close(self) -> None:
        """Returns at once, since the caller may be the loop that every episode runs on."""
        self.actor.queue.submit(self._close)

    def _apply(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if self._built_in != self.actor.generation:
            self._build()
        return self.actor.call("apply", self._number, function, arguments)

    def _build(self) -> None:
        self._samples_actions = self.actor.call("build", self._number)
        self._built_in = self.actor.generation
        for function, arguments, result in self._record:
            if self.actor.call("apply", self._number, function, arguments) != result:
                raise EnvFault(
                    "its actor was replaced, and the same seed and actions then led to another state. "
                    "`ragen check-env` finds where an environment does not follow its seed."
                )

    def _sample_action(self, rng: random.Random) -> str:
        action, state = self.apply(env_calls.sample_action, rng)
        rng.setstate(state)
        return action

    def _close(self) -> None:
        with self.actor.lock, contextlib.suppress(EnvFault, TimedOut, RagenError):
            if self._built_in == self.actor.generation:
                self.actor.call("close", self._number)


CLOSING_S = 5.0
"""How long the environments get for their `close()`."""


class ActorPool:
    """A run's actors, by tag. Training and validation share them."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._actors: list[Actor] = []
        self._in_turn: dict[str, Iterator[Actor]] = {}

    def start(self, tags: Iterable[str]) -> None:
        """Start the actors of those tags that want some and have none yet."""
        for tag in tags:
            entry = self._config.custom_envs[tag]
            if not entry.actors or tag in self._in_turn:
                continue
            if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():  # it would start one unasked
                raise RagenError(f"custom_envs.{tag}.actors needs Ray, which is not running here. Set it to 0.")
            bundle = pack(tag, entry)
            self._actors += (Actor(bundle, self._config.trainer) for _ in range(entry.actors))
            self._in_turn[tag] = itertools.cycle(self._actors[-entry.actors :])

    def new_env(self, tag: str) -> RemoteEnv:
        """It is built by its first call."""
        return RemoteEnv(next(self._in_turn[tag]))

    def close(self) -> None:
        actors, self._actors, self._in_turn = self._actors, [], {}
        try:
            wait([actor.queue.submit(lambda: None) for actor in actors], CLOSING_S)
        finally:
            for actor in actors:
                actor.close()


def check_launcher(tag: str, config: Config) -> None:
    if config.custom_envs[tag].actors and config.trainer.launcher != "ray":
        raise ConfigError(
            f"custom_envs.{tag}.actors puts environments in Ray actors, but trainer.launcher=inline starts no Ray. "
            f"Set trainer.launcher=ray, or custom_envs.{tag}.actors=0."
        )
