"""Checks that the parts of an RL algorithm fit together, and that none of its settings would be ignored."""

from collections.abc import Iterator

from ragen.errors import ConfigError
from ragen.rollout import LEARNER
from ragen.settings.schema import Config
from ragen.settings.schema.algorithm import CREDIT_NAMES
from ragen.settings.schema.rewards import ENV_ALONE

_NEED_NO_GROUP = ("gae", "reinforce_plus_plus", "monte_carlo")
_FILTER = "actor_rollout_ref.rollout.rollout_filter"


def check_algorithm(config: Config) -> list[str]:
    """Returns warnings about settings that will not act as written."""
    _check_credit(config)
    _check_kl(config)
    _check_filter(config)
    _check_weights(config)
    _check_vr_cli(config)
    return list(_warnings(config))


def check_lag(config: Config) -> None:
    lag = config.trainer.max_lag
    if lag and config.sft.source:
        raise ConfigError(
            f"sft.source plays no rollouts, so trainer.max_lag={lag} has nothing to overlap. Set it to 0."
        )
    if lag and config.trainer.deterministic:
        raise ConfigError(
            f"With trainer.max_lag={lag}, timing decides which weights write a turn, so the run cannot be "
            "deterministic. Set trainer.max_lag=0, or drop trainer.deterministic=true."
        )


def _check_credit(config: Config) -> None:
    algorithm, rollout = config.algorithm, config.actor_rollout_ref.rollout
    if rollout.temperature == 0 or rollout.top_k == 1:
        raise ConfigError(
            "Greedy rollouts give no gradient. Set actor_rollout_ref.rollout.temperature above 0 and top_k above 1; "
            "for greedy validation, set actor_rollout_ref.rollout.val_kwargs.do_sample=false."
        )
    if algorithm.bi_level_gae and algorithm.adv_estimator != "gae":
        raise ConfigError("algorithm.bi_level_gae needs algorithm.adv_estimator=gae.")
    if algorithm.adv_estimator in CREDIT_NAMES and config.critic.enable not in (None, algorithm.adv_estimator == "gae"):
        raise ConfigError("Of the built-in credit functions, gae has a critic and no other does. Drop critic.enable.")
    if config.grpo_advantage_length_weight and algorithm.adv_estimator != "grpo":
        raise ConfigError("grpo_advantage_length_weight needs algorithm.adv_estimator=grpo.")
    if _compared(config) == 1 and algorithm.adv_estimator in set(CREDIT_NAMES) - set(_NEED_NO_GROUP):
        raise ConfigError(
            f"algorithm.adv_estimator={algorithm.adv_estimator} compares the episodes of a group, so it needs "
            "es_manager.train.group_size of 2 or more."
        )


def _compared(config: Config) -> int:
    """How many episodes share a baseline. Under best-of-N, they are the candidates of one decision."""
    best_of = config.agent_proxy.best_of_n.n
    return best_of if best_of > 1 else config.es_manager.train.group_size


def seats_learner_twice(config: Config) -> bool:
    entries = (config.custom_envs[tag] for tag in config.es_manager.train_tags())
    return any(LEARNER in entry.opponents or [*entry.seats.values()].count(LEARNER) > 1 for entry in entries)


def _check_kl(config: Config) -> None:
    actor, algorithm = config.actor_rollout_ref.actor, config.algorithm
    if config.uses_reference and not actor.use_ref:
        user = "vr_cli" if config.tags_rewarded_by("vr_cli") else "A KL term"
        raise ConfigError(f"{user} needs the reference model. Set actor_rollout_ref.actor.use_ref=true.")
    if actor.use_kl_loss != (actor.kl_loss_coef > 0):
        raise ConfigError(
            "For a KL loss, set both actor_rollout_ref.actor.use_kl_loss=true and actor_rollout_ref.actor.kl_loss_coef "
            "above 0. One alone has no effect."
        )
    if (algorithm.use_kl_in_reward or algorithm.kl_ctrl.type == "adaptive") and algorithm.kl_ctrl.kl_coef == 0:
        raise ConfigError("A KL penalty in the reward needs algorithm.kl_ctrl.kl_coef above 0.")


def _check_filter(config: Config) -> None:
    rollout = config.actor_rollout_ref.rollout
    if rollout.rollout_filter_value is None and rollout.rollout_filter_strategy in ("min_p", "top_k_abs"):
        raise ConfigError(f"{_FILTER}_strategy={rollout.rollout_filter_strategy} needs {_FILTER}_value.")
    strategy, value = rollout.filter_rule()
    if not (value % 1 == 0 if strategy == "top_k_abs" else value <= 1):
        wanted = "a whole number of groups" if strategy == "top_k_abs" else "a share, of at most 1"
        raise ConfigError(f"{_FILTER}_value is {value:g}, but for {strategy} it should be {wanted}.")
    linear = strategy == "top_p" and value < 1 and rollout.rollout_filter_top_p_prob_mode == "linear"
    if linear and rollout.rollout_filter_type == "smallest":
        raise ConfigError(f"Linear top_p keeps the largest. For the smallest, set {_FILTER}_top_p_prob_mode=softmax.")


def _check_weights(config: Config) -> None:
    for tag in config.es_manager.train_tags():
        weights, key = config.reward_weights_of(tag), config.reward_weights_key(tag)
        if not weights:
            raise ConfigError(f"{key} gives no part a weight, so {tag} has no reward. Set {key}.env=1, or another.")
        if weights != ENV_ALONE and config.custom_reward_function.path:
            raise ConfigError(
                f"custom_reward_function replaces the score, so {key} would have no effect. Drop one: the function "
                "can mix an environment's parts itself, from each turn's reward_parts."
            )
        if weights.get("latro", 0) < 0:
            raise ConfigError(f"{key}.latro is negative, which would unlearn the gold answers. Make it positive.")


def _check_vr_cli(config: Config) -> None:
    if not config.tags_rewarded_by("vr_cli"):
        return
    vr_cli, rollout = config.rewards.vr_cli, config.actor_rollout_ref.rollout
    if not vr_cli.thresholds or len(vr_cli.thresholds) != len(vr_cli.levels):
        raise ConfigError(
            f"rewards.vr_cli has {len(vr_cli.thresholds)} thresholds and {len(vr_cli.levels)} levels. "
            "Give at least one threshold, and one level for each."
        )
    if vr_cli.thresholds != sorted(set(vr_cli.thresholds)):
        raise ConfigError(f"rewards.vr_cli.thresholds is {vr_cli.thresholds}. Make each larger than the one before.")
    if vr_cli.max_target_tokens + rollout.response_length >= rollout.max_model_len:
        raise ConfigError(
            f"rewards.vr_cli.max_target_tokens ({vr_cli.max_target_tokens}) and a reply of {rollout.response_length} "
            f"leave no room for a prompt within actor_rollout_ref.rollout.max_model_len ({rollout.max_model_len}). "
            "Lower the first or raise the last."
        )


def _warnings(config: Config) -> Iterator[str]:
    algorithm, train, roles = config.algorithm, config.es_manager.train, config.actor_rollout_ref
    own = [tag for tag in config.es_manager.train_tags() if config.custom_envs[tag].reward_weights is not None]
    if own and config.rewards.weights != ENV_ALONE:
        yield f"rewards.weights has no effect on {own[0]}, which has its own. Set {config.reward_weights_key(own[0])}."
    kept = config.groups_kept * train.group_size
    has_more = config.agent_proxy.best_of_n.n > 1 or config.league.enable or seats_learner_twice(config)
    mini_batch = max(roles.actor.ppo_mini_batch_size, config.critic.ppo_mini_batch_size * config.uses_critic)
    if mini_batch > kept and not has_more:
        yield f"ppo_mini_batch_size is reduced from {mini_batch} to the {kept} episodes a step keeps."
    if (
        _compared(config) == 1
        and roles.rollout.filter_rule()[1] < 1
        and "variance" in roles.rollout.rollout_filter_metric
    ):
        yield "Groups of one have no variance to filter by. Set rollout_filter_ratio=1 to train on them all."
    if algorithm.gamma != 1 and algorithm.adv_estimator in set(CREDIT_NAMES) - {"gae", "reinforce_plus_plus"}:
        yield (
            f"algorithm.gamma discounts by token, which {algorithm.adv_estimator} does not. "
            "monte_carlo and gigpo discount by turn, with algorithm.high_level_gamma."
        )
