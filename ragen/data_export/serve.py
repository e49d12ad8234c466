"""`ragen serve`: sends scored groups to an Atropos hub, as fast as its trainer takes them."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ragen.data_export.batches import Batches, Played, check_tasks, describe, gives_tokens, open_batches
from ragen.data_export.hub import Hub, HubFault, Registration, Trainer
from ragen.data_export.hub_groups import REMEDIES, hub_groups, reason_to_drop
from ragen.data_export.trainers_vllm import TrainersVllm
from ragen.errors import ConfigError, RagenError, WorkerDied
from ragen.llm_agent.es_manager import REPLICATE_STRIDE
from ragen.seeds import derive_seed
from ragen.settings.schema import Config

log = logging.getLogger(__name__)

POLL_S = 0.25
Answer = TypeVar("Answer")


@dataclass
class ServeResult:
    """It counts tasks. One whose episodes have several sequences reaches the hub as several groups."""

    sent: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """By reason: `incomplete`, `equal_scores` or `too_long`."""

    def __str__(self) -> str:
        reasons = ", ".join(f"{count} {reason}" for reason, count in self.dropped.most_common())
        return f"sent {self.sent}  dropped {self.dropped.total()}" + f" ({reasons})" * bool(reasons)


def run_serve(config: Config) -> ServeResult:
    if not gives_tokens(config):
        raise ConfigError(
            "A hub needs tokens, and actor_rollout_ref.rollout.name=api gives only text. To sample from the trainer's "
            "vLLM, set it to vllm_server. For an API model's chats, use `ragen process`."
        )
    hardware = check_tasks(config)
    _warn_about_sampling(config)
    with contextlib.closing(Hub(config.serve)) as hub:
        sender = _Sender(config, hub)  # first, because the trainer may be the one to start the vLLM that we sample from
        with open_batches(config, hardware, with_tokens=True) as batches:
            try:
                sender.run(batches)
            finally:
                log.info("In all: %s", sender.result)
    return sender.result


class _Sender:
    def __init__(self, config: Config, hub: Hub) -> None:
        self.result = ServeResult()
        self._config = config
        self._hub = hub
        self._idle_batches = 0
        self._step = 0
        """The trainer's, when the hub was last asked."""
        self._trainer, self._registration = self._join()

    def run(self, batches: Batches) -> None:
        number, sent_at_fault, vllm = self._first_batch(), None, TrainersVllm(batches.servers)
        while not self._has_sent_all():
            try:
                number += 1
                if (batch := self._play(batches, vllm, number)) is None:
                    log.info("The hub has made the trainer's %d batches.", self._registration.num_steps)
                    return
                self._offer(batch)
            except HubFault:
                if sent_at_fault == self.result.sent:  # registering again has not helped
                    raise
                sent_at_fault = self.result.sent
                log.warning("The %s no longer knows us, as after a restart. Registering again.", self._hub.name)
                self._trainer, self._registration = self._join()

    def _play(self, batches: Batches, vllm: TrainersVllm, number: int) -> list[Played] | None:
        """None once the trainer needs no more. It may stop its server at any moment, to restart it or for good."""
        patience, down_since = self._config.actor_rollout_ref.rollout.server_wait_s, None
        while self._wait_for_room():
            try:
                vllm.catch_up(self._step)
                return batches.play(number)
            except WorkerDied as death:
                if not batches.servers:
                    raise
                if down_since is None:
                    down_since = time.monotonic()
                    log.info("%s Waiting up to %g s for it, to play the batch again.", death, patience)
                elif time.monotonic() - down_since > patience:
                    raise RagenError(
                        f"{death} It has not recovered in {patience:g} s (actor_rollout_ref.rollout.server_wait_s). "
                        "See its log, and check that it takes contexts of actor_rollout_ref.rollout.max_model_len."
                    ) from None
                time.sleep(POLL_S)
        return None

    def _join(self) -> tuple[Trainer, Registration]:
        config, train = self._config, self._config.es_manager.train
        hint = "If one has already, another environment sent data before it, and the hub must be started again"
        trainer = _wait_for(self._hub.trainer, f"a trainer to register with the {self._hub.name}. {hint}")
        if trainer.batch_size % train.group_size:
            raise ConfigError(
                f"The trainer takes {trainer.batch_size} sequences at a time, so the hub could never fill a batch with "
                f"groups of {train.group_size}. Set es_manager.train.group_size to a divisor of {trainer.batch_size}."
            )
        name = config.serve.name or "+".join(dict.fromkeys(train.group_tags()))
        longest = min(trainer.max_token_len, config.actor_rollout_ref.rollout.max_model_len)
        registration = _wait_for(
            lambda: self._hub.register(name, train.group_size, longest), "the trainer to ask for its first batch"
        )
        log.info("Registered with the %s as %s, environment %d.", self._hub.name, name, registration.env_id)
        return trainer, registration

    def _first_batch(self) -> int:
        """A place of its own in the stream of tasks, so that a second or a restarted command repeats none of them."""
        room = max(1, REPLICATE_STRIDE // 2 // self._config.es_manager.train.env_groups)
        return derive_seed("serve", self._registration.env_id, self._registration.starting_step) % room

    def _wait_for_room(self) -> bool:
        """False once the trainer needs no more. Only our own groups count, or another environment could starve us."""
        most = self._config.serve.max_queued_batches * self._trainer.batch_size
        while True:
            status = self._hub.status()
            self._step = status.current_step
            if 0 < self._registration.num_steps <= status.current_step:
                return False
            if status.self_queue_size * self._config.es_manager.train.group_size < most:
                return True
            time.sleep(POLL_S)

    def _offer(self, batch: list[Played]) -> None:
        dropped = Counter[str]()
        for played in batch:
            if self._has_sent_all():
                break
            if reason := reason_to_drop(played, self._config, self._trainer.max_token_len):
                dropped[reason] += 1
                self.result.dropped[reason] += 1
                continue
            for group in hub_groups(played, self._config):
                self._hub.send(group)
            self.result.sent += 1
        log.info("%s  %s", self.result, describe(batch))
        self._idle_batches = self._idle_batches + 1 if dropped.total() == len(batch) else 0
        if self._idle_batches >= self._config.serve.max_idle_batches:
            [(reason, _)] = dropped.most_common(1)
            raise RagenError(
                f"The hub could use no group of the last {self._idle_batches} batches (serve.max_idle_batches). "
                f"The main reason was {reason}. {REMEDIES[reason]}"
            )

    def _has_sent_all(self) -> bool:
        return self.result.sent == self._config.serve.total_groups


def _wait_for(ask: Callable[[], Answer | None], what: str) -> Answer:
    if (answer := ask()) is None:
        log.info("Waiting for %s.", what)
    while answer is None:
        time.sleep(POLL_S)
        answer = ask()
    return answer


def _warn_about_sampling(config: Config) -> None:
    rollout = config.actor_rollout_ref.rollout
    if rollout.name != "vllm_server":
        log.warning(
            "The trainer's updates will not reach this model. To sample from the trainer's vLLM, set "
            "actor_rollout_ref.rollout.name=vllm_server and actor_rollout_ref.rollout.server_urls."
        )
    limits = {"agent_proxy.constrain_actions": config.agent_proxy.constrain_actions}
    limits |= {"rollout.top_p": rollout.top_p < 1, "rollout.top_k": rollout.top_k > 0}
    if used := [name for name, is_on in limits.items() if is_on]:
        log.warning(
            "With %s, a token is drawn from a part of the vocabulary, which the hub's format cannot tell the trainer. "
            "It will train as if each had been drawn from the whole.",
            " and ".join(used),
        )
