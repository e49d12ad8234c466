"""What training and evaluation share: running workers or an API, an agent proxy on them, and validation."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ragen.engine.api.endpoints import api_of
from ragen.engine.api.engine import ApiEngine
from ragen.env.data.dataset import forget_edited_datasets
from ragen.env.data.pool import Hashes
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.games.players import has_own_weights, players_of, weights_of
from ragen.llm_agent.games.results import by_game, scores_of, why_unfinished
from ragen.llm_agent.scores import by_tag, by_task, random_success, rollout_metrics, success_interval, truncated_share
from ragen.llm_agent.tools.mcp_client import close_servers
from ragen.rewards.mix import RewardMix
from ragen.rollout import Group
from ragen.runtime.pinning import start_of_checkpoints_run
from ragen.seeds import seeded_globals
from ragen.settings.schema import Config
from ragen.tracking.thresholds import MANY_TRUNCATED
from ragen.workers.cluster.cluster import Cluster
from ragen.workers.hardware import Hardware

if TYPE_CHECKING:
    from ragen.workers.group import WorkerGroup

log = logging.getLogger(__name__)

TrainingRows = Callable[[], Hashes | None]
"""Gives the rows that validation must leave out. By default, they are those of the config's own training tags."""


class Session:
    """A loaded model with environments to play: all that is needed to produce rollouts.

    Training, evaluation, tournaments and data export each open one with `open_session`, and stop it by leaving the
    `with` block. `rollout` plays one batch of tasks, and `validate` plays the validation tasks and scores them.

    - `workers` hold the model's weights and the engine that samples from them. In training they also update it.
    - `proxy` runs the agent loops, which pass observations to the engine and its replies to the environments.
    - `api` is set, in place of `workers`, when the model is behind an API.
    - `random_baseline` is the success rate of a random policy on the validation tasks, by tag.

    A session keeps no record of progress. Steps, checkpoints and the run folder belong to the trainer.
    """

    def __init__(
        self,
        workers: "WorkerGroup | None",
        proxy: LLMAgentProxy,
        random_baseline: dict[str, float],
        training: bool,
        api: ApiEngine | None = None,
    ) -> None:
        self.proxy, self.random_baseline, self.api = proxy, random_baseline, api
        self._workers, self._training = workers, training
        self._reward_mix = RewardMix(proxy.config, training)
        self._warnings = RolloutWarnings(proxy.config)

    @property
    def workers(self) -> "WorkerGroup":
        assert self._workers is not None, "an API model has no workers, and preflight refuses to train one"
        return self._workers

    def add_players(self, players: Iterable[str]) -> None:
        """Load the opponents that have their own weights. For a checkpoint, `base` is its run's first model."""
        for player in filter(has_own_weights, players):
            source = weights_of(player) or (None if self._training else start_of_checkpoints_run(self.proxy.config))
            self.workers.add_player(player, source)

    def rollout(self, val: bool = False) -> list[Group]:
        """Play a batch, then free the engine's cache: training needs its memory, and no batch depends on another."""
        groups = self.proxy.rollout(val)
        if self._workers is not None:
            self._workers.free_cache()
        self._reward_mix.apply(groups)
        self._warnings.about_rollout(groups)
        return groups

    def validate(self) -> tuple[list[Group], dict[str, float]]:
        """Play the validation tasks. Returns their groups, and their metrics under the names that are logged."""
        groups = self.rollout(val=True)
        metrics = rollout_metrics(groups)
        for tag, tagged in by_tag(by_task(groups, len(self.proxy.val_es_manager.next_tasks()))).items():
            metrics[f"{tag}/tasks"] = len(tagged)
            metrics[f"{tag}/success_low"], metrics[f"{tag}/success_high"] = success_interval(tagged)
            if tag in self.random_baseline:
                metrics[f"{tag}/random_success"] = self.random_baseline[tag]
        core = {f"val-core/unknown/reward/mean@{len(groups[0].episodes)}": metrics["episode_score"]}
        usage = {} if self.api is None else self.api.metrics()
        return groups, {f"val-env/{name}": value for name, value in metrics.items()} | core | usage


@contextlib.contextmanager
def open_session(
    config: Config, hardware: Hardware, training: bool, trained: TrainingRows | None = None
) -> Iterator[Session]:
    """Start the workers, or connect to the API, and build the environments. `hardware` comes from `preflight`."""
    forget_edited_datasets()
    is_api = config.actor_rollout_ref.rollout.name == "api"
    opened = _with_api(config, hardware, trained) if is_api else _with_workers(config, hardware, training, trained)
    with contextlib.ExitStack() as stack:
        stack.callback(close_servers)
        session = stack.enter_context(opened)
        if trained is None:  # an evaluation prints this under its table instead
            for tag, coverage in session.proxy.val_es_manager.coverage.items():
                log.info("%s is validated on %s", tag, coverage)
        yield session


@contextlib.contextmanager
def _with_workers(
    config: Config, hardware: Hardware, training: bool, trained: TrainingRows | None
) -> Iterator[Session]:
    from ragen.model.limits import within_positions
    from ragen.workers.group import start_workers  # an API model needs no torch

    config = within_positions(config, training)
    model = config.actor_rollout_ref.model
    if config.loads_model(training):
        log.info("Loading %s on %s (%s).", model.path, hardware, config.trainer.launcher)
    else:
        log.info("Using %s.", ", ".join(config.actor_rollout_ref.rollout.server_urls))
    with start_workers(config, hardware, training) as workers:
        from ragen.model.tokenizer import load_tokenizer  # slow to import, so it waits until the workers are loading

        tokenizer = load_tokenizer(model, model.custom_chat_template)
        with contextlib.closing(LLMAgentProxy(config, workers.engine, tokenizer)) as proxy:
            baseline = _random_baseline(proxy, trained)
            workers.wait_until_loaded()
            session = Session(workers, proxy, baseline, training)
            session.add_players(players_of(config, config.es_manager.played_tags(training)))
            yield session


@contextlib.contextmanager
def _with_api(config: Config, hardware: Hardware, trained: TrainingRows | None) -> Iterator[Session]:
    engine = ApiEngine(api_of(config))
    log.info("Using %s.", engine)
    tags = config.es_manager.played_tags()
    with contextlib.ExitStack() as stack:
        if any(entry.actors for tag, entry in config.custom_envs.items() if tag in tags):
            stack.enter_context(contextlib.closing(Cluster(config, hardware)))
        proxy = stack.enter_context(contextlib.closing(LLMAgentProxy(config, engine, None)))
        stack.callback(lambda: proxy.run(engine.close()))
        yield Session(None, proxy, _random_baseline(proxy, trained), training=False, api=engine)


def _random_baseline(proxy: LLMAgentProxy, trained: TrainingRows | None) -> dict[str, float]:
    proxy.val_es_manager.trained = trained or proxy.val_es_manager.trained
    with seeded_globals(0):
        return random_success(proxy.val_es_manager)  # also tells training which tasks are validation's


class RolloutWarnings:
    """Warns when scores may mislead: of failed episodes each time, and of a problem in the setup only once."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._has_told_of_cut_games = False
        self._has_shown_details = False  # such as a traceback. The episodes' files have every one
        self._checked_for_success: set[str] = set()
        self._told_of_truncation: set[str] = set()

    def about_rollout(self, groups: Sequence[Group]) -> None:
        failed = [episode for group in groups for episode in group.episodes if episode.outcome == "error"]
        if failed:
            what = "%d episode(s) failed. They count as losses, and are not trained on. %s: %s"
            cause, _, details = str(failed[0].error).partition("\n")
            log.warning(what, len(failed), failed[0].tag, cause if self._has_shown_details else failed[0].error)
            self._has_shown_details |= bool(details)
        elif not self._has_told_of_cut_games:
            self._about_cut_games(groups)
        for tag, tagged in by_tag(groups).items():
            if tag not in self._checked_for_success:
                self._about_success(tag, tagged)
            if tag not in self._told_of_truncation and (share := truncated_share(tagged)) >= MANY_TRUNCATED:
                self._told_of_truncation.add(tag)
                log.warning(
                    "%.0f%% of the replies in %s were cut off, and %s. "
                    "To give them room, raise actor_rollout_ref.rollout.response_length.",
                    100 * share,
                    tag,
                    "are scored as they stand"
                    if self._config.is_task(tag)
                    else "one with no answer yet is a lost turn",
                )

    def _about_cut_games(self, groups: Sequence[Group]) -> None:
        games = by_game(episode for group in groups for episode in (*group.episodes, *group.opponents))
        if not all(map(scores_of, games)):
            self._has_told_of_cut_games = True
            log.warning("%s", why_unfinished(games))

    def _about_success(self, tag: str, groups: Sequence[Group]) -> None:
        """The first batch in which the environment was stepped settles it."""
        alone = (episode for group in groups for episode in group.valid_episodes if not episode.seating)
        if acted := [episode for episode in alone if episode.metrics.get("num_actions")]:
            self._checked_for_success.add(tag)
            if not any("success" in turn.info for episode in acted for turn in episode.turns):
                log.warning("No step of %s has had 'success' in its info. Without it, no episode counts as won.", tag)
