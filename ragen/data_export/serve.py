"""`ragen serve`: sends scored groups to an Atropos hub, as fast as its trainer takes them."""

import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ragen.algo.rewards import tied_scores
from ragen.data_export.batches import BatchPlayer, PlayedGroup, check_tasks, describe, gives_tokens, open_batches
from ragen.data_export.hub import Hub, HubFault, HubTrainer, Registration
from ragen.data_export.records import GroupRecord, scored_group
from ragen.engine.interface import Sampling
from ragen.engine.vllm.spans import Span, span_parameters
from ragen.errors import ConfigError, RagenError, WorkerDied
from ragen.llm_agent.es_manager import REPLICATE_STRIDE
from ragen.seeds import derive_seed
from ragen.settings.schema import Config

if TYPE_CHECKING:
    from ragen.engine.vllm.server import VllmServer

log = logging.getLogger(__name__)

POLL_S = 0.25
REMEDIES = {
    "incomplete": "An episode of each failed, or sampled no token. See the warnings above.",
    "equal_scores": "Try other tasks or a larger es_manager.train.group_size, or set serve.keep_equal_scores=true.",
    "too_long": "Raise the trainer's max_token_len, or shorten the episodes, as with agent_proxy.max_context_window.",
}
"""By the reason for dropping a task's group."""


STEPS_WITHOUT_CHANGE = 10
"""By default the trainer passes on its weights every third step."""
_PROBE_TOKENS = 4


Answer = TypeVar("Answer")


@dataclass
class ServeResult:
    """The tasks that were sent and dropped. One task may reach the hub as several groups (see `hub_groups`)."""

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


class TrainersVllm:
    """Keeps us sampling from the newest weights that an Atropos trainer has given its vLLM servers.

    The trainer changes a server's weights in place, or loads an adapter under a new name, or restarts the server.
    """

    def __init__(self, servers: Sequence["VllmServer"]) -> None:
        self._servers = servers
        self._fingerprints: dict[str, tuple[list[float], int]] = {}
        """For each server, its log-probs of a probe, and the trainer's step when they first came."""

    def catch_up(self, step: int) -> None:
        """Call it before each batch. `WorkerDied` means that a server is not ready, as while it starts again."""
        for server in self._servers:
            server.read_models()
            self._take_newest_adapter(server)
            self._warn_if_unchanged(server, step)

    def _take_newest_adapter(self, server: "VllmServer") -> None:
        """Adapters named `ragen-...` belong to a training run of RAGEN's own that shares the server."""
        names = [card["id"] for card in server.adapters if not card["id"].startswith("ragen-")]
        if not names and server.sampled_adapter is not None:
            raise WorkerDied(f"{server.name} no longer holds the trainer's adapter, only the base model.")
        if names and names[-1] != server.sampled_adapter:
            server.sampled_adapter = names[-1]
            log.info("Sampling from the adapter %s at %s.", names[-1], server.url)

    def _warn_if_unchanged(self, server: "VllmServer", step: int) -> None:
        parameters = span_parameters(Sampling(_PROBE_TOKENS), None, (), _PROBE_TOKENS, seed=0)
        now = [drawn.logprob for drawn in server.ask(Span([0, 1], parameters, cache_salt=secrets.token_hex(8)))]
        before, since = self._fingerprints.get(server.url, (None, step))
        is_stale = now == before and step - since >= STEPS_WITHOUT_CHANGE
        if is_stale:
            log.warning(
                "%s has sampled from the same %s for %d of the trainer's steps, so its updates may not be arriving. "
                "Check that this is the server at the trainer's --vllm-port, and that it takes the trainer's weights.",
                server.name,
                "adapter" if server.sampled_adapter else "base model",
                step - since,
            )
        if now != before or is_stale or step < since:
            self._fingerprints[server.url] = now, step


class _Sender:
    """Registers with the hub, then plays and sends batches while its queue has room."""

    def __init__(self, config: Config, hub: Hub) -> None:
        self.result = ServeResult()
        self._config = config
        self._hub = hub
        self._idle_batches = 0
        self._step = 0
        """The trainer's, when the hub was last asked."""
        self._trainer, self._registration = self._join()

    def run(self, batches: BatchPlayer) -> None:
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

    def _play(self, batches: BatchPlayer, vllm: TrainersVllm, number: int) -> list[PlayedGroup] | None:
        """Play a batch, or return None if the trainer is done. Its server may restart or end at any moment."""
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

    def _join(self) -> tuple[HubTrainer, Registration]:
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
        """Where to start in the stream of tasks, so that a second or a restarted command does not repeat them."""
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

    def _offer(self, batch: list[PlayedGroup]) -> None:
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


def reason_to_drop(played: PlayedGroup, config: Config, max_tokens: int) -> str | None:
    trainable = [
        [transcript for transcript in transcripts if transcript.is_trainable] for transcripts in played.transcripts
    ]
    if sum(map(bool, trainable)) < config.es_manager.train.group_size:
        return "incomplete"
    if len(set(tied_scores(played.group))) == 1 and not config.serve.keep_equal_scores:
        return "equal_scores"
    if any(len(transcript.tokens) > max_tokens for transcripts in trainable for transcript in transcripts):
        return "too_long"
    return None


def hub_groups(played: PlayedGroup, config: Config) -> list[GroupRecord]:
    """Turn a task's episodes into groups that a hub can batch, each with one sequence from every episode.

    An episode with fewer sequences than the others repeats its own. So every turn is sent, and each group has the
    scores of all the episodes, from which the trainer computes its baseline.
    """
    trainable = [
        [transcript for transcript in transcripts if transcript.is_trainable] for transcripts in played.transcripts
    ]
    scores = tied_scores(played.group)
    return [
        scored_group([transcripts[number % len(transcripts)] for transcripts in trainable], scores, config)
        for number in range(max(map(len, trainable)))
    ]
