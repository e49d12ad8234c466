"""Everything that can be found wrong before a model loads. Evaluating an API model never imports torch."""

import contextlib
import logging
import numbers
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ragen.algo.registry import uses_critic
from ragen.engine.api.checks import check_api
from ragen.env.multi_agent import is_game
from ragen.errors import ConfigError, RagenError, describe_fault
from ragen.extensions import extensions_of
from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.llm_agent.custom_reward import load_reward_function
from ragen.llm_agent.es_manager import build_factory
from ragen.llm_agent.games.players import has_own_weights, players_of, weights_of
from ragen.llm_agent.tools.toolbox import Toolbox
from ragen.model.source import fetch, quiet_libraries
from ragen.plugins import forget_edited_files, load_estimator, load_loss
from ragen.runtime.game_checks import check_memory, check_seating, check_warm_up
from ragen.runtime.pinning import pinned, with_stored_shape
from ragen.settings.checks import check_evaluation, check_training
from ragen.settings.schema import Config
from ragen.settings.schema.algorithm import SOLVER
from ragen.settings.secrets import keep_out_of_messages
from ragen.settings.stored import run_of
from ragen.tracking.console import show_logs
from ragen.tracking.digests import check_digests
from ragen.tracking.inputs import edited_files, inputs_of
from ragen.tracking.manifest import read_manifest
from ragen.tracking.run_folder import RunFolder
from ragen.tracking.start_model import with_kept_model
from ragen.tracking.trackers.group import check_trackers
from ragen.workers.hardware import Hardware, choose_hardware, memory_here
from ragen.workers.plan.settle import fitting_plan, plan_run
from ragen.workers.rollout_backends.choice import check_engine, with_engine

if TYPE_CHECKING:
    from ragen.workers.plan.result import Plan

log = logging.getLogger(__name__)


def preflight(config: Config, training: bool, also_check: Callable[[Config], None] | None = None) -> Hardware:
    """Check the config, the environments, the hardware and its memory, then fetch the models.

    `also_check` is the caller's own check, which runs once the settings are known to be sound, before any download.
    """
    quiet_libraries()
    show_logs(progress="console" in config.trainer.logger)
    forget_edited_files()
    warnings = check_settings(config, training)
    train_tags = config.es_manager.train_tags() if training else []
    for tag in config.es_manager.played_tags(training):
        warnings += _try_environment(tag, config, trained_on=tag in train_tags)
        _try_agent(tag, config, trained_on=tag in train_tags)
    check_memory(config)
    if training:
        config = with_stored_shape(config)
        run = RunFolder(config)
        run.check()
        config = with_kept_model(config, run.path)
    else:
        warnings += _changed_since_training(config)
    _check_stored_weights(config, training)
    hardware = choose_hardware(config, training)
    if hardware.pending_at is None:  # so `auto` can be settled, and checked, already
        with_engine(config, hardware, training)
    if also_check:
        also_check(config)
    if training:
        config = pinned(config, run, with_players=False)  # the league's are yet to be checked
    if hardware.pending_at is None and config.loads_model(training):
        fitting_plan(config, hardware, memory_here(hardware), training)
    if config.actor_rollout_ref.rollout.name != "api":
        fetch(config.actor_rollout_ref.model.source, weights=config.loads_model(training))
    if training and uses_critic(config):
        fetch(config.critic.model.source)
    for warning in warnings:
        log.warning(warning)
    return hardware


def plan_only(config: Config, training: bool, gpu_gb: float | None) -> "Plan":
    """The memory plan that `preflight` would make, whether or not it fits."""
    quiet_libraries()
    if gpu_gb is not None and not (isinstance(gpu_gb, numbers.Real) and 0 < gpu_gb < 2000):
        raise ConfigError(f"Give the memory of one GPU as a number of GB, such as 24 or 80, not {gpu_gb!r}.")
    if gpu_gb is not None and config.trainer.nnodes > 1:  # the cluster need not exist yet
        config = config.with_changes({"trainer": {"ray_address": "auto"}})
    if training:
        check_training_settings(config)
    else:
        check_evaluation(config)
    if config.actor_rollout_ref.rollout.name == "api" or not config.loads_model(training):
        raise ConfigError(
            "This run loads no model, so there is nothing to plan. Set actor_rollout_ref.rollout.name=auto."
        )
    if config.trainer.ray_address is not None and gpu_gb is None:
        raise ConfigError("A plan is made without joining the cluster. Give the memory of its GPUs with --gpu-gb.")
    return plan_run(config, training, gpu_gb)


def check_settings(config: Config, training: bool) -> list[str]:
    """What needs no model, data, folder or hardware. Returns the warnings."""
    keep_out_of_messages(config)
    check_api(config, training)
    check_engine(config, training)
    check_evaluation(config)
    warnings = check_training_settings(config) if training else []
    for tag in config.es_manager.played_tags(training):
        with _building(tag):
            build_factory(tag, config)
    load_reward_function(config)
    if training:
        check_trackers(config)
        if ":" in config.algorithm.adv_estimator:
            load_estimator(config.algorithm.adv_estimator)
        if ":" in config.algorithm.policy_loss:
            load_loss(config.algorithm.policy_loss)
    return warnings


def check_training_settings(config: Config) -> list[str]:
    """Returns warnings about settings that will not act as written."""
    check_training(config)
    from ragen.algo.checks import check_algorithm  # it imports torch, so the other mistakes are reported first

    return check_algorithm(config)


def _check_stored_weights(config: Config, training: bool) -> None:
    """Any model or player may be a checkpoint, which carries digests."""
    players = players_of(config, config.es_manager.played_tags(training))
    players += config.league.players * (training and config.league.enable)
    paths = [weights_of(player) for player in players if has_own_weights(player)]
    paths += [config.actor_rollout_ref.model.path] * config.loads_model(training)
    paths += [config.critic.model.path] * (training and uses_critic(config))
    for path in filter(None, paths):
        check_digests(Path(path).expanduser(), config.trainer.accept_changes)


def _changed_since_training(config: Config) -> list[str]:
    """A checkpoint may well be scored by a corrected reward, but its score then differs from its run's."""
    path = Path(config.actor_rollout_ref.model.path).expanduser()
    if not path.is_dir() or (run := run_of(path)) is None:
        return []
    then, now = read_manifest(run).get("inputs", {}), inputs_of(config, config.es_manager.played_tags(training=False))
    advice = f"has changed since {run.name} was trained. The scores are of it as it is now."
    return [f"{file} {advice}" for file in edited_files(then, now)]


def _try_agent(tag: str, config: Config, trained_on: bool) -> None:
    Toolbox(config, tag)
    form = ReplyFormat(config, tag)
    if config.agent_proxy.constrain_actions:
        form.require_writing("agent_proxy.constrain_actions")
    if trained_on and config.sft.source == SOLVER:
        form.require_writing(f"sft.source={SOLVER}")


@contextlib.contextmanager
def _building(tag: str) -> Iterator[None]:
    try:
        yield
    except RagenError:
        raise
    except Exception as error:
        raise ConfigError(f"Building custom_envs.{tag} failed with {describe_fault(error)}") from error


def _try_environment(tag: str, config: Config, trained_on: bool) -> list[str]:
    with _building(tag):
        env = build_factory(tag, config)()
    check_seating(env, tag, config)
    if trained_on:
        check_warm_up(env, tag, config)
        for extension in extensions_of(config):
            extension.check_environment(env, tag)
    lists_actions = hasattr(env, "legal_actions") or hasattr(getattr(env, "config", None), "action_lookup")
    lists_actions |= hasattr(env, "reply_form")
    needed = env.fewest_actions() if hasattr(env, "fewest_actions") else 1
    if hasattr(env, "close"):
        env.close()
    if trained_on and config.sft.source == SOLVER and (is_game(env) or not hasattr(env, "solve")):
        raise ConfigError(f"sft.source={SOLVER} needs a solve() method, which {tag} lacks. Add one, or imitate a file.")
    warnings, proxy = [], config.agent_proxy
    if (allowed := config.most_actions_of(tag)) < needed:
        warnings.append(
            f"{tag} cannot be won: it takes {needed} actions, and an episode has {allowed}. Use its preset, or raise "
            f"agent_proxy.max_turn, agent_proxy.max_actions_per_turn or custom_envs.{tag}.max_actions_per_traj."
        )
    if proxy.end_on_no_action and is_game(env):
        warnings.append(f"agent_proxy.end_on_no_action has no effect on {tag}: a game decides what no action costs.")
    if proxy.constrain_actions and not lists_actions:
        warnings.append(f"{tag} has no legal_actions(), so agent_proxy.constrain_actions leaves its answers free.")
    if trained_on and config.es_manager.curriculum.retire_at is not None and not hasattr(env, "task_key"):
        warnings.append(f"{tag} has no task_key(), so es_manager.curriculum.retire_at retires none of its tasks.")
    return warnings
