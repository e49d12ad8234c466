"""Which weights a rank copies, shares or shards. The workers build by these rules, and the plan counts by them."""

from ragen.model.source import is_random
from ragen.settings.schema import Config
from ragen.workers import Role
from ragen.workers.hardware import Hardware
from ragen.workers.rollout_backends import decodes_in_workers


def samples_from_actor(config: Config, hardware: Hardware) -> bool:
    """Otherwise the built-in engine has a copy: it can neither gather at every token nor read weights in mid-update."""
    return not (hardware.uses_fsdp or config.trainer.max_lag)


def critic_shares_base(config: Config) -> bool:
    """Whether the critic starts from the actor's very weights. A random one is drawn with a seed of its own."""
    actor, critic = config.actor_rollout_ref.model, config.critic.model
    same = all(getattr(actor, key) == getattr(critic, key) for key in ("source", "override_config", "base_dtype"))
    return same and not is_random(actor.path)


def keeps_base_whole(config: Config, ranks: int, role: Role) -> bool:
    """Whether a role's frozen weights stay out of FSDP: there is one rank, or its engine needs them whole."""
    roles = config.actor_rollout_ref
    on_actors_base = role == "actor" or (role == "critic" and critic_shares_base(config))
    return ranks == 1 or (on_actors_base and roles.model.lora_rank > 0 and decodes_in_workers(config))
