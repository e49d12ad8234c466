"""Everything that can be found wrong before a model loads. None of it imports a heavy library."""

import logging

from ragen.errors import ConfigError, RagenError, describe_fault
from ragen.llm_agent.custom_reward import load_reward_function
from ragen.llm_agent.es_manager import build_factory
from ragen.model.source import fetch, quiet_libraries
from ragen.settings.checks import check_evaluation, check_training
from ragen.settings.schema import Config
from ragen.tracking.console import show_logs
from ragen.tracking.run_folder import RunFolder
from ragen.workers.hardware import Hardware, choose_hardware

log = logging.getLogger(__name__)


def preflight(config: Config, training: bool) -> Hardware:
    """Check the config, the environments and the hardware, then fetch the models."""
    quiet_libraries()
    show_logs(progress="console" in config.trainer.logger)
    check_evaluation(config)
    warnings = check_training(config) if training else []
    splits = [config.es_manager.val, *[config.es_manager.train] * training]
    for tag in dict.fromkeys(tag for split in splits for tag in split.group_tags()):
        warnings += _try_environment(tag, config)
    load_reward_function(config)
    hardware = choose_hardware(config, training)
    if training:
        RunFolder(config).check_unused()
    fetch(config.actor_rollout_ref.model.path)
    if training and config.uses_critic:
        fetch(config.critic.model.path)
    for warning in warnings:
        log.warning(warning)
    return hardware


def _try_environment(tag: str, config: Config) -> list[str]:
    try:
        env = build_factory(tag, config)()
    except RagenError:
        raise
    except Exception as error:
        raise ConfigError(f"Building custom_envs.{tag} failed with {describe_fault(error)}") from error
    lists_actions = hasattr(env, "legal_actions") or hasattr(getattr(env, "config", None), "action_lookup")
    if hasattr(env, "close"):
        env.close()
    if config.agent_proxy.constrain_actions and not lists_actions:
        return [f"{tag} has no legal_actions(), so agent_proxy.constrain_actions leaves its answers free."]
    return []
