"""Keys of the original RAGEN that the schema does not have. Each is renamed, accepted or refused; none is ignored."""

from typing import Any

from ragen.errors import ConfigError
from ragen.settings.original_api_keys import take_api_keys

_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"

ALIASES = {
    f"{_ACTOR}.optim.grad_clip": f"{_ACTOR}.grad_clip",
    "critic.optim.grad_clip": "critic.grad_clip",
    f"{_ACTOR}.ppo_max_token_len_per_gpu": "micro_token_budget",
    f"{_ACTOR}.policy_loss.loss_mode": "algorithm.policy_loss",
    "data.max_response_length": f"{_ROLLOUT}.response_length",
    "trainer.max_critic_ckpt_to_keep": "trainer.max_actor_ckpt_to_keep",
    **{
        f"ctx_manager.generation.gen_config.{name}": f"{_ROLLOUT}.{name}"
        for name in ("response_length", "temperature", "top_p", "top_k")
    },
}
"""Other names for our keys."""

RENAMED_VALUES = {
    f"{_ROLLOUT}.rollout_filter_type": {"std": "largest", "std_rev": "smallest"},
    "algorithm.policy_loss": {"vanilla": "ppo"},
}

FIXED: dict[str, tuple[Any, str]] = {
    "enable_response_mask": (True, "Only sampled tokens are trained: a prompt token has no sampling probability."),
    "actor_rollout_ref.model.use_remove_padding": (True, "Batches are packed into prefix trees, with no padding."),
    f"{_ACTOR}.use_dynamic_bsz": (True, "Passes are always cut by tokens. Set micro_token_budget to size them."),
    f"{_ROLLOUT}.enable_prefix_caching": (True, "Every engine shares prefixes."),
    f"{_ROLLOUT}.enable_chunked_prefill": (True, f"Prompts are fed in chunks of {_ROLLOUT}.max_num_batched_tokens."),
    "trainer.balance_batch": (True, "Work is always balanced across workers, which never changes the gradient."),
    "data.max_prompt_length": (None, f"Set {_ROLLOUT}.max_model_len, which limits context plus reply."),
    "data.train_batch_size": (None, "Set es_manager.train.env_groups and es_manager.train.group_size."),
    "output.keep_batch_keys": (None, "Evaluation writes whole episodes as JSON lines."),
    "output.keep_non_tensor_keys": (None, "Evaluation writes whole episodes as JSON lines."),
    "output.keep_meta_info": (True, "Evaluation always writes its metrics beside the episodes."),
}
"""Keys with one possible value, which is what RAGEN does anyway, and why no other is accepted."""

REFUSED = {
    f"{_ROLLOUT}.prompt_length": f"Set {_ROLLOUT}.max_model_len, which limits context plus reply.",
    f"{_ROLLOUT}.val_kwargs.logprobs": "Each sampled token's log-prob is always saved beside the episodes.",
    f"{_ROLLOUT}.n": "Set es_manager.train.group_size.",
    f"{_ACTOR}.clip_ratio": f"Set {_ACTOR}.clip_ratio_low and {_ACTOR}.clip_ratio_high.",
    "agent_proxy.batch_adjust_mode": "No episode is copied or deleted: the last mini-batch is simply smaller.",
    "agent_proxy.context_window_mode": "Set agent_proxy.max_context_window or agent_proxy.without_history.",
    "collapse_detection.micro_batch_size": "Set micro_token_budget, which sizes every pass.",
    "trainer.default_local_dir": "Checkpoints go in the run folder. Set trainer.local_log_dir.",
}

KNOWN = [*ALIASES, *FIXED, *REFUSED]
_ABSENT = object()


def translate(raw: dict[str, Any]) -> None:
    """Rewrite the original's keys in `raw` as ours."""
    for key, advice in REFUSED.items():
        if _pop(raw, key) is not _ABSENT:
            raise ConfigError(f"{key} is not used. {advice}")
    for key, (only, reason) in FIXED.items():
        value = _pop(raw, key)
        if value is not _ABSENT and value != only:
            raise ConfigError(f"{key}={value} is not supported. {reason}")
    for alias, key in ALIASES.items():
        value = _pop(raw, alias)
        if value is not _ABSENT and value is not None:
            _put(raw, key, value)
    for key, value in take_api_keys(raw).items():
        _put(raw, key, value)
    for key, names in RENAMED_VALUES.items():
        value = _pop(raw, key)
        if value is not _ABSENT:
            _put(raw, key, names.get(value, value) if isinstance(value, str) else value)


def _pop(section: Any, key: str) -> Any:
    """Remove a dotted key, and any section that this leaves empty."""
    name, _, rest = key.partition(".")
    if not isinstance(section, dict) or name not in section:
        return _ABSENT
    if not rest:
        return section.pop(name)
    value = _pop(section[name], rest)
    if value is not _ABSENT and not section[name]:
        del section[name]
    return value


def _put(section: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
    section[name] = value
