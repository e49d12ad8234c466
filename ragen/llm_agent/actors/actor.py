"""The driver's hold on one actor: it times the calls, and replaces the process when that hangs or dies."""

import contextlib
import pickle
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from ragen.errors import RagenError
from ragen.llm_agent.actors.code_distribution import CodeBundle
from ragen.llm_agent.actors.host import EnvFault, EnvHost
from ragen.llm_agent.time_limit import TimedOut
from ragen.settings.schema.run import TrainerConfig

STARTUP_S = 60.0
"""How long an actor's process may take to start, once there may be a CPU for it."""
LOAD_S = 600.0
"""How long importing the environment's class may take. `timeout_s` does not count this."""


class ActorDied(EnvFault):
    pass


class Actor:
    def __init__(self, parcel: CodeBundle, trainer: TrainerConfig) -> None:
        self.generation = 0
        """How many processes have been lost, and their environments with them."""
        self.lock = threading.RLock()
        """Held around a call, so that it has the process to itself from the moment that its time starts."""
        self.queue = ThreadPoolExecutor(1, parcel.tag)
        """Where calls wait, so that a busy actor holds up no other."""
        self._parcel, self._trainer = parcel, trainer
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
                return self._call(self._parcel.entry.timeout_s, method, *arguments)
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
        tag = self._parcel.tag
        for is_last_try in (False, True):  # its node may have gone while it was idle
            try:
                if self._cpus:
                    self._wait_for_a_cpu()
                self._call(LOAD_S, "load", self._parcel)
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

        tag, count, trainer = self._parcel.tag, self._parcel.entry.actors, self._trainer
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
            raise RagenError(f"The actors of {self._parcel.tag} have been stopped.")
