"""Plays batches of training tasks with no trainer."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from ragen.data_export.records import Transcript, transcripts_of
from ragen.errors import ConfigError
from ragen.llm_agent.games.players import players_of
from ragen.llm_agent.scores import rollout_metrics
from ragen.rollout import Group
from ragen.runtime.preflight import preflight
from ragen.settings.checks import check_evaluation
from ragen.settings.schema import Config
from ragen.tracking.console import api_summary
from ragen.workers.hardware import Hardware

if TYPE_CHECKING:
    from ragen.engine.vllm.server import VllmServer
    from ragen.runtime.session import Session
    from ragen.workers.rollout_backends.vllm_server_rollout import VllmServerBackend

log = logging.getLogger(__name__)


class PlayedGroup(NamedTuple):
    """The episodes of one task, each also cut into flat sequences."""

    place: int
    """The index of its task in the stream of training tasks."""
    group: Group
    transcripts: list[list[Transcript]]
    """The sequences of each of `group.played_episodes`."""


class BatchPlayer:
    """Plays any batch of the training tasks, by its number."""

    def __init__(self, session: "Session", with_tokens: bool) -> None:
        self._session = session
        self._with_tokens = with_tokens
        self.contexts = session.proxy.train_ctx_manager
        session.add_players(players_of(session.proxy.config, session.proxy.config.es_manager.train.group_tags()))

    @property
    def servers(self) -> Sequence["VllmServer"]:
        """The running vLLM servers that replies come from, if they do."""
        if self.contexts.config.actor_rollout_ref.rollout.name != "vllm_server":
            return ()
        return cast("VllmServerBackend", self._session.workers.backend).instances

    def play(self, number: int) -> list[PlayedGroup]:
        """The number alone decides the tasks and the sampling seeds, so a batch can be played again."""
        proxy = self._session.proxy
        tasks = proxy.config.es_manager.train.env_groups
        first = number * tasks
        proxy.step, proxy.train_es_manager.tasks_drawn = number, first
        groups = self._session.rollout()
        states = {state.episode.id: state for state in proxy.train_es_manager.states}
        return [
            PlayedGroup(
                first + group.id % tasks,
                group,
                [transcripts_of(states[e.id], self.contexts, self._with_tokens) for e in group.played_episodes],
            )
            for group in sorted(groups, key=lambda group: group.id % tasks)  # a seat's number is past its game's
        ]


def check_tasks(config: Config) -> Hardware:
    """Preflight for a command that plays the training tasks without training. It checks them as validation tasks."""
    train = config.es_manager.train
    check_evaluation(config)
    try:
        check_evaluation(_validating_on(config, train.env_groups, train.env_configs.tags, train.env_configs.n_groups))
    except ConfigError as error:
        raise ConfigError(str(error).replace("es_manager.val", "es_manager.train")) from None
    tags = list(dict.fromkeys([*config.es_manager.val.group_tags(), *train.group_tags()]))
    hardware = preflight(_validating_on(config, len(tags), tags, None), training=False)
    if config.league.enable or config.seats_learner_twice:
        raise ConfigError(
            "Each task gives one group here, so a game seats the learner once, against its tag's opponents. "
            "Set league.enable=false, and name other opponents than learner, such as base."
        )
    if config.replies_per_decision > 1:
        raise ConfigError(
            "The data holds replies as they were sampled, not the best of several. Drop agent_proxy.best_of_n.n."
        )
    if config.es_manager.curriculum.stages:
        log.warning(
            "A curriculum follows training, so its stages are skipped for %s.", ", ".join(train.env_configs.tags)
        )
    return hardware


@contextlib.contextmanager
def open_batches(config: Config, hardware: Hardware, with_tokens: bool) -> Iterator[BatchPlayer]:
    from ragen.runtime.session import open_session  # after the checks, so that an error needs no torch

    config = config.with_changes({"es_manager": {"curriculum": {"stages": [], "retire_at": None}}})
    with open_session(config, hardware, training=False) as session:
        try:
            yield BatchPlayer(session, with_tokens)
        finally:
            if session.api is not None:
                log.info("%s", api_summary(session.api.metrics()))


def gives_tokens(config: Config) -> bool:
    """An API takes and returns text."""
    return config.actor_rollout_ref.rollout.name != "api"


def describe(batch: Sequence[PlayedGroup]) -> str:
    metrics = rollout_metrics([played.group for played in batch])
    return f"reward {metrics['episode_score']:6.3f}  success {metrics['success']:.3f}"


def _validating_on(config: Config, groups: int, tags: list[str], counts: list[int] | None) -> Config:
    split = {"env_groups": groups, "env_configs": {"tags": tags, "n_groups": counts}}
    return config.with_changes({"es_manager": {"val": split}})
