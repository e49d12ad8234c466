"""A client for the environment's side of an Atropos hub."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx2

from ragen.data_export.records import GroupRecord
from ragen.errors import RagenError
from ragen.settings.schema.data_export import ServeConfig

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 5.0
DISCONNECT_TIMEOUT_S = 5.0
_BUSY = (408, 429, 502, 503, 504)  # from a proxy in front of it


class HubFault(RagenError):
    """The hub has probably been restarted or reset: it has no trainer, or answers our old id with HTTP 500."""


class HubTrainer(NamedTuple):
    batch_size: int
    """In sequences."""
    max_token_len: int


class Registration(NamedTuple):
    env_id: int
    starting_step: int
    num_steps: int


class HubStatus(NamedTuple):
    current_step: int
    self_queue_size: int
    """The groups of ours that are waiting."""


class Hub:
    """An Atropos hub queues groups from environments, and batches them for a trainer. We are one environment."""

    def __init__(self, config: ServeConfig) -> None:
        self._config = config
        self._env_id: int | None = None
        try:
            url = httpx2.URL(config.hub_url)
        except httpx2.InvalidURL as error:
            raise RagenError(f"serve.hub_url cannot be read ({error}). Write it as http://HOST:PORT.") from None
        self.name = f"hub at {url.copy_with(userinfo=b'')}"
        # The hub drops a connection after an error, so none is kept.
        limits = httpx2.Limits(max_keepalive_connections=0)
        self._client = httpx2.Client(base_url=url, timeout=config.hub_timeout_s, limits=limits)

    def trainer(self) -> HubTrainer | None:
        """None until a trainer has registered."""
        trainer = HubTrainer(*self._numbers(self._call("GET", "/info"), HubTrainer._fields))
        if trainer.batch_size > 0:
            return trainer
        self._env_id = None  # the hub has started again, and will give that id to another environment
        return None

    def register(self, name: str, group_size: int, max_tokens: int) -> Registration | None:
        """None until the trainer has asked for its first batch."""
        self._env_id = None
        wishes = {"weight": self._config.weight, "min_batch_allocation": self._config.min_batch_allocation}
        shape = {"desired_name": name, "group_size": group_size, "max_token_length": max_tokens}
        answer = self._call("POST", "/register-env", wishes | shape)
        if str(answer.get("status")).startswith("wait"):
            return None
        registration = Registration(*self._numbers(answer, Registration._fields))
        self._env_id = registration.env_id
        return registration

    def status(self) -> HubStatus:
        return HubStatus(*self._numbers(self._call("GET", "/status-env", {"env_id": self._env_id}), HubStatus._fields))

    def send(self, group: GroupRecord) -> None:
        """Send a group, only if the hub has a trainer: data that arrives sooner breaks it until it is restarted."""
        self._call("POST", "/scored_data", group | {"env_id": self._env_id}, before_each_try=self._confirm_known)

    def close(self) -> None:
        """Disconnect, which frees our share of the batches. It is tried only once, because the hub may be down."""
        with contextlib.closing(self._client), contextlib.suppress(httpx2.HTTPError):
            if self._env_id is not None:
                timeout = min(DISCONNECT_TIMEOUT_S, self._config.hub_timeout_s)
                self._client.post("/disconnect-env", json={"env_id": self._env_id}, timeout=timeout)

    def _confirm_known(self) -> None:
        """Raise `HubFault` if the hub has lost its trainer, or has a trainer again but has forgotten us."""
        if self.trainer() is None:
            raise HubFault(f"The {self.name} has no trainer any more.")
        self.status()

    def _call(
        self,
        method: str,
        path: str,
        body: GroupRecord | None = None,
        before_each_try: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        response = self._request_with_retries(method, path, body, before_each_try)
        said = f"answered {path} with HTTP {response.status_code} {' '.join(response.text.split())[:200]!r}"
        if response.status_code == 500:
            raise HubFault(f"The {self.name} {said}. Its own log has the cause.")
        with contextlib.suppress(ValueError):
            if response.is_success and isinstance(answer := response.json(), dict):
                return answer
        raise self._not_a_hub(said)

    def _request_with_retries(
        self, method: str, path: str, body: GroupRecord | None, before_each_try: Callable[[], None]
    ) -> httpx2.Response:
        patience, pause = self._config.hub_timeout_s, FIRST_PAUSE_S
        deadline = time.monotonic() + patience
        while True:
            before_each_try()
            try:
                response = self._client.request(method, path, json=body)
                if response.status_code not in _BUSY:
                    return response
                cause = f"HTTP {response.status_code}"
            except httpx2.RequestError as error:
                cause = str(error) or type(error).__name__
            if (left := deadline - time.monotonic()) <= 0:
                raise RagenError(
                    f"The {self.name} has not answered for {patience:g} s ({cause}). Start it with Atropos's "
                    "`run-api`, or correct serve.hub_url. To wait longer, raise serve.hub_timeout_s."
                )
            if pause == FIRST_PAUSE_S:
                log.warning("The %s does not answer (%s). Trying for up to %g s.", self.name, cause, patience)
            time.sleep(min(pause, left))
            pause = min(2 * pause, LONGEST_PAUSE_S)

    def _numbers(self, answer: dict[str, Any], names: tuple[str, ...]) -> list[int]:
        if missing := [name for name in names if not isinstance(answer.get(name), int)]:
            raise self._not_a_hub(f"gave no {missing[0]} in {answer!s:.200}")
        return [answer[name] for name in names]

    def _not_a_hub(self, said: str) -> RagenError:
        return RagenError(
            f"The {self.name} {said}. Set serve.hub_url to the address of `run-api` from atroposlib 0.4, "
            "and not to that of the inference server."
        )
