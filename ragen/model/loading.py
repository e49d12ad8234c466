"""Builds actors and critics from pretrained or random weights."""

import torch
from safetensors import SafetensorError
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils import logging as transformers_logging

from ragen.errors import ConfigError, suggest
from ragen.model.lora import add_adapter, merge_adapter
from ragen.model.networks import Critic, Policy
from ragen.model.origin import Origin
from ragen.model.seeding import seeded_torch
from ragen.model.source import RANDOM, fetch, is_random
from ragen.model.support import choose_attention
from ragen.model.tokenizer import byte_tokenizer
from ragen.patches import cpu_linear
from ragen.settings.schema.models import ModelConfig


def load_policy(model: ModelConfig, max_length: int, seed: int = 0) -> Policy:
    """An fp32 policy on the CPU, for contexts of up to `max_length`. `seed` draws a random model's weights."""
    policy = as_policy(load_model(model, seed), max_length)
    if model.lora_rank:
        add_adapter(policy.model, model, seed)
    return policy


def as_policy(model: PreTrainedModel, max_length: int) -> Policy:
    policy = Policy(model)
    choose_attention(policy, max_length)
    cpu_linear.use_linear(policy, cpu_linear.fastest_linear())
    return policy


def load_critic(model: ModelConfig, max_length: int, seed: int = 0) -> Critic:
    policy = load_policy(model, max_length, seed)
    critic = Critic(policy.model)
    critic.flat_reason = policy.flat_reason
    return critic


def load_model(model: ModelConfig, seed: int = 0, complete: bool = False) -> PreTrainedModel:
    """A plain fp32 Hugging Face model. An adapter's folder gives its base with the adapter merged in.

    Transformers draws the weights that a folder lacks. `complete` refuses such a folder.
    """
    transformers_logging.disable_progress_bar()
    options = {"dtype": torch.float32, "trust_remote_code": model.trust_remote_code}
    try:
        with seeded_torch(seed):
            if base := Origin(model).base():
                return merge_adapter(load_model(base.model, base.seed), fetch(model.path))
            options["config"] = _model_config(model)
            if is_random(model.path):
                return AutoModelForCausalLM.from_config(**options)
            folder = fetch(model.path)
            loaded, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, **options)
        if complete and report["missing_keys"]:
            raise ValueError(f"it has no weights for {min(report['missing_keys'])}.")
        return loaded
    except ConfigError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise ConfigError(f"Cannot load {model.path} as a causal language model: {str(error)[:300]}") from None


def _model_config(model: ModelConfig) -> PreTrainedConfig:
    model = model.model_copy(deep=True)  # a config fills in the dicts that it is given
    if not is_random(model.path):
        config = AutoConfig.from_pretrained(fetch(model.path), trust_remote_code=model.trust_remote_code)
        _check_fields(model, config)
        for name, value in model.override_config.items():
            setattr(config, name, value)
        return config
    kind = model.path.removeprefix(RANDOM)
    if kind not in CONFIG_MAPPING:
        raise ConfigError(f"'{kind}' in {model.path} is not a model type. {suggest(kind, CONFIG_MAPPING)[:80]}")
    if not model.override_config:
        raise ConfigError(f"{model.path} needs a shape. Set actor_rollout_ref.model.override_config, as tiny does.")
    _check_fields(model, CONFIG_MAPPING[kind]())
    tokenizer = byte_tokenizer()
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id, "bos_token_id": None}
    return CONFIG_MAPPING[kind](**{"vocab_size": len(tokenizer), **ids, **model.override_config})


def _check_fields(model: ModelConfig, config: PreTrainedConfig) -> None:
    for name in model.override_config:
        if not hasattr(config, name):
            raise ConfigError(f"override_config.{name} is not a field of {model.path}. {suggest(name, vars(config))}")
