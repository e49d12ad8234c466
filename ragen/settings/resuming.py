"""Whether two configs describe the same run, so that one can continue the other."""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

MAY_DIFFER = (
    *("trainer.total_training_steps", "trainer.*_freq", "trainer.val_before_train", "trainer.max_actor_ckpt_to_keep"),
    *("trainer.logger", "trainer.*_name", "trainer.*_dir", "output.*", "collapse_detection.*"),
    *("trainer.resume_*", "trainer.max_restarts", "*timeout_s", "*.rollout_filter_empty_stop_steps"),
    *("trainer.n_gpus_per_node", "trainer.launcher", "trainer.device", "trainer.deterministic", "system.*"),
    *("*micro_batch_size_per_gpu", "micro_token_budget", "*.enable_gradient_checkpointing", "*.fsdp_config.*"),
    *("*.rollout.kv_cache_gb", "*.rollout.gpu_memory_utilization", "*.rollout.max_num_*"),
    *("custom_envs.*.parallel_friendly", "custom_envs.*.max_workers", "custom_envs.*.actors"),
    *("trainer.nnodes", "trainer.ray_address", "trainer.max_lag", "process.*", "serve.*", "*.rollout.api.*"),
    *("*.rollout.name", "*.rollout.tensor_model_parallel_size", "*.rollout.replicas", "*.rollout.enforce_eager"),
    *("*.rollout.free_cache_engine", "*.rollout.max_loras", "*.rollout.engine_kwargs.*", "*.rollout.server_*"),
    *("*.rollout.weight_transfer", "*.rollout.weights_dir", "league.matches.*"),
)
"""Keys that change how long, where and how fast a run goes and what it records, but not what it learns."""

_UNSET = "unset"


def differences(stored: Mapping[str, Any], current: Mapping[str, Any], tags: Collection[str]) -> list[str]:
    """Each change that would make `current` another run than `stored`. Of `custom_envs`, only `tags` count."""
    before, now = dict(_flat(stored)), dict(_flat(current))
    if not (before.get("league.enable") and now.get("league.enable")):  # then its other keys had no effect
        before, now = _without_league(before), _without_league(now)
    return [
        f"{key} was {before.get(key, _UNSET)}, and is now {now.get(key, _UNSET)}"
        for key in now | before
        if before.get(key, _UNSET) != now.get(key, _UNSET) and _matters(key, tags)
    ]


def _without_league(values: dict[str, Any]) -> dict[str, Any]:
    others = {key: value for key, value in values.items() if not key.startswith("league.")}
    return others | {"league.enable": values.get("league.enable", False)}


def _matters(key: str, tags: Collection[str]) -> bool:
    if key.startswith("custom_envs.") and not any(key.startswith(f"custom_envs.{tag}.") for tag in tags):
        return False
    is_users_own = ".env_config." in key or key.startswith("algorithm.options.")
    return is_users_own or not any(fnmatchcase(key, pattern) for pattern in MAY_DIFFER)


def _flat(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value
