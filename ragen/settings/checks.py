"""Checks that span several keys. They run before any model loads."""

import string
from pathlib import PurePath

from ragen.errors import ConfigError, suggest
from ragen.settings.schema import Config, LearnerConfig, SplitConfig
from ragen.settings.tags import find_tag

PROMPT_FIELDS = (
    *("instruction", "legend", "actions", "max_actions", "max_actions_per_turn", "separator", "max_tokens", "format"),
    *("turn", "state", "warning", "actions_left", "reward"),
)


def check_evaluation(config: Config) -> None:
    """Check what any rollout needs."""
    _check_split("es_manager.val", config.es_manager.val, config)
    _check_prompts(config)
    rollout, trainer = config.actor_rollout_ref.rollout, config.trainer
    if rollout.response_length >= rollout.max_model_len:
        raise ConfigError(
            f"actor_rollout_ref.rollout.response_length ({rollout.response_length}) leaves no room for a prompt within "
            f"max_model_len ({rollout.max_model_len}). Lower the first or raise the second."
        )
    if rollout.ignore_eos and config.agent_proxy.constrain_actions:
        raise ConfigError("actor_rollout_ref.rollout.ignore_eos and agent_proxy.constrain_actions exclude each other.")
    if not config.agent_proxy.action_sep.strip():
        raise ConfigError("agent_proxy.action_sep is only white space. Use visible characters, such as '||'.")
    if trainer.launcher == "inline" and trainer.n_gpus_per_node > 1:
        raise ConfigError("trainer.launcher=inline runs one worker. Set trainer.n_gpus_per_node=1, or use Ray.")
    if PurePath(config.output.filename).suffix != ".jsonl":
        raise ConfigError(f"output.filename is '{config.output.filename}', but episodes are saved as .jsonl files.")


def check_training(config: Config) -> list[str]:
    """Check what training needs, and return warnings about settings that will not act as written."""
    _check_split("es_manager.train", config.es_manager.train, config)
    check_evaluation(config)
    _check_algorithm(config)
    _check_kl(config)
    learners: dict[str, LearnerConfig] = {"actor_rollout_ref.actor": config.actor_rollout_ref.actor}
    if config.uses_critic:
        learners["critic"] = config.critic
    for section, learner in learners.items():
        _check_mini_batch(section, learner, config)
    return _warnings(config, largest_mini_batch=max(learner.ppo_mini_batch_size for learner in learners.values()))


def _check_split(key: str, split: SplitConfig, config: Config) -> None:
    tags, counts = split.env_configs.tags, split.env_configs.n_groups
    for tag in tags:
        find_tag(tag, config.custom_envs)
    if counts is None and len(tags) > split.env_groups:
        raise ConfigError(f"{key} has {len(tags)} tags but {split.env_groups} env_groups. Raise {key}.env_groups.")
    if counts is not None and len(counts) != len(tags):
        raise ConfigError(
            f"{key}.env_configs.n_groups is {counts}, but the tags are {tags}. "
            "Give one number for each tag, or null for an even split."
        )
    if counts is not None and sum(counts) != split.env_groups:
        raise ConfigError(
            f"{key}.env_configs.n_groups adds up to {sum(counts)}, but {key}.env_groups is {split.env_groups}. "
            f"Set {key}.env_groups={sum(counts)}, or n_groups=null for an even split."
        )


def _check_prompts(config: Config) -> None:
    for name in ("system", "task", "feedback", "turn"):
        key = f"ctx_manager.prompts.{name}"
        try:
            parts = list(string.Formatter().parse(getattr(config.ctx_manager.prompts, name)))
        except ValueError as error:
            raise ConfigError(f"{key}: {error}. Write a literal brace twice.") from None
        for _, field, _, _ in parts:
            if field is not None and field not in PROMPT_FIELDS:
                raise ConfigError(f"{key} has the unknown field {{{field}}}. {suggest(field, PROMPT_FIELDS)}")


def _check_algorithm(config: Config) -> None:
    algorithm, rollout = config.algorithm, config.actor_rollout_ref.rollout
    if rollout.temperature == 0 or rollout.top_k == 1:
        raise ConfigError(
            "Greedy rollouts give no gradient. Set actor_rollout_ref.rollout.temperature above 0 and top_k above 1; "
            "for greedy validation, set actor_rollout_ref.rollout.val_kwargs.do_sample=false."
        )
    if algorithm.bi_level_gae and algorithm.adv_estimator != "gae":
        raise ConfigError("algorithm.bi_level_gae needs algorithm.adv_estimator=gae.")
    if config.grpo_advantage_length_weight and algorithm.adv_estimator != "grpo":
        raise ConfigError("grpo_advantage_length_weight needs algorithm.adv_estimator=grpo.")
    if config.es_manager.train.group_size == 1 and algorithm.adv_estimator not in ("gae", "reinforce_plus_plus"):
        raise ConfigError(
            f"algorithm.adv_estimator={algorithm.adv_estimator} compares the episodes of a group, so it needs "
            "es_manager.train.group_size of 2 or more."
        )


def _check_kl(config: Config) -> None:
    actor, algorithm = config.actor_rollout_ref.actor, config.algorithm
    if config.uses_reference and not actor.use_ref:
        raise ConfigError("A KL term needs the reference model. Set actor_rollout_ref.actor.use_ref=true.")
    if actor.use_kl_loss != (actor.kl_loss_coef > 0):
        raise ConfigError(
            "For a KL loss, set both actor_rollout_ref.actor.use_kl_loss=true and actor_rollout_ref.actor.kl_loss_coef "
            "above 0. One alone has no effect."
        )
    if (algorithm.use_kl_in_reward or algorithm.kl_ctrl.type == "adaptive") and algorithm.kl_ctrl.kl_coef == 0:
        raise ConfigError("A KL penalty in the reward needs algorithm.kl_ctrl.kl_coef above 0.")


def _check_mini_batch(section: str, learner: LearnerConfig, config: Config) -> None:
    mini, micro = learner.ppo_mini_batch_size, learner.ppo_micro_batch_size_per_gpu
    workers = config.trainer.n_gpus_per_node
    if mini % (micro * workers):
        key = "ppo_mini_batch_size" if mini == config.ppo_mini_batch_size else f"{section}.ppo_mini_batch_size"
        multiple = max(1, round(mini / (micro * workers))) * micro * workers
        raise ConfigError(
            f"{key} ({mini}) is not a multiple of micro_batch_size_per_gpu ({micro}) x trainer.n_gpus_per_node "
            f"({workers}). Set {key}={multiple}, or change one of the other two."
        )


def _warnings(config: Config, largest_mini_batch: int) -> list[str]:
    warnings = []
    train, rollout = config.es_manager.train, config.actor_rollout_ref.rollout
    kept = config.groups_kept * train.group_size
    if largest_mini_batch > kept:
        warnings.append(
            f"ppo_mini_batch_size is reduced from {largest_mini_batch} to the {kept} episodes a step keeps."
        )
    if train.group_size == 1 and rollout.rollout_filter_ratio < 1 and "variance" in rollout.rollout_filter_metric:
        warnings.append("Groups of one have no variance to filter by. Set rollout_filter_ratio=1 to train on them all.")
    return warnings
