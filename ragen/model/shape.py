"""The sizes of a model that decide its memory. Building it on the meta device needs only `config.json`."""

import re
from dataclasses import dataclass

from torch import nn
from transformers import GradientCheckpointingLayer, PreTrainedConfig

from ragen.errors import ConfigError
from ragen.model.loading import empty_model, is_mapped
from ragen.model.nf4 import quantizable
from ragen.model.source import weights_folder
from ragen.model.vision import tower_size
from ragen.settings.schema.models import ModelConfig

_STATE_SIZES = "linear_key_head_dim", "linear_head_dim", "mamba_d_state", "ssm_state_size", "state_size"
"""What the families call the size of the state that a recurrent layer keeps for one channel, at most."""


@dataclass(frozen=True)
class Shape:
    """Every size is a count of numbers, not of bytes."""

    parameters: int
    tower: int
    """The parameters of a vision tower, which the first image loads."""
    head: int
    """The output layer's, or 0 where it is tied to the embeddings. A critic lacks it."""
    largest_layer: int
    outside_layers: int
    quantizable: int
    adapter: int
    """A LoRA adapter's parameters, as `lora_rank` and `target_modules` would make it."""
    layers: int
    hidden: int
    vocabulary: int
    outputs: int
    """What the matrices of all layers together put out for one token."""
    adapted_outputs: int
    """What the adapter's matrices put out for one token."""
    keys_and_values: int
    """Of one token, in all layers."""
    states: int
    """Of one sequence, in all recurrent layers."""
    scanned: int
    """The channels that the convolutions of all recurrent layers take from one token."""
    queries_per_key: int
    has_experts: bool
    may_run_flat: bool
    """Only its trial settles that. The signs are attention of its own making, and recurrence with no convolution."""
    is_mapped: bool
    """Whether loading only maps the model's files. Otherwise it builds the whole model in CPU memory."""


def shape_of(model: ModelConfig) -> Shape:
    empty = empty_model(model)
    config = empty.config.get_text_config()
    layers = [module for module in empty.modules() if isinstance(module, GradientCheckpointingLayer)]
    linears = dict(quantizable(empty))
    experts = [weight for name, weight in empty.named_parameters() if weight.ndim == 3 and "expert" in name]
    active_experts = getattr(config, "num_experts_per_tok", 1)
    adapted = [linear for name, linear in linears.items() if _is_target(name, model.target_modules)]
    head, embeddings = empty.get_output_embeddings(), empty.get_input_embeddings()
    by_layer = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config]
    heads, key_heads, head_size = max(map(_attention_sizes, by_layer), key=lambda sizes: sizes[1] * sizes[2])
    convolutions = [[part for part in layer.modules() if isinstance(part, nn.Conv1d)] for layer in layers]
    recurrent = [
        layer for layer, own in zip(layers, convolutions, strict=True) if own and not hasattr(layer, "self_attn")
    ]
    state_size = next(filter(None, (getattr(config, name, None) for name in _STATE_SIZES)), 0)
    scanned = sum(convolution.in_channels for own in convolutions for convolution in own)
    return Shape(
        parameters=_count(empty),
        tower=tower_size(weights_folder(model), empty),
        head=0 if head.weight is embeddings.weight else _count(head),
        largest_layer=max(map(_count, layers), default=0),
        outside_layers=_count(empty) - _count(nn.ModuleList(layers)),
        quantizable=sum(linear.weight.numel() for linear in linears.values()),
        adapter=model.lora_rank * sum(linear.in_features + linear.out_features for linear in adapted)
        + model.lora_rank * sum(len(weight) * sum(weight.shape[1:]) for weight in experts),
        layers=max(1, len(layers)),
        hidden=config.hidden_size,
        vocabulary=config.vocab_size,
        outputs=sum(linear.out_features for linear in linears.values())
        + active_experts * sum(weight.shape[1] for weight in experts),
        adapted_outputs=sum(model.lora_rank + linear.out_features for linear in adapted) if model.lora_rank else 0,
        keys_and_values=2 * key_heads * head_size * (config.num_hidden_layers - len(recurrent)),
        states=scanned * state_size + sum(part.weight.numel() for own in convolutions for part in own),
        scanned=scanned,
        queries_per_key=heads // key_heads,
        has_experts=bool(experts),
        may_run_flat=not (empty._supports_attention_backend or scanned)
        or hasattr(config, "index_topk")
        or ("linear_attention" in (getattr(config, "layer_types", None) or ()) and not scanned),
        is_mapped=is_mapped(model.source) and not experts,
    )


def _attention_sizes(config: PreTrainedConfig) -> tuple[int, int, int]:
    """The query heads, the key heads, and the size of a head."""
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return heads, getattr(config, "num_key_value_heads", None) or heads, head_size


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _is_target(name: str, targets: str | list[str]) -> bool:
    """As PEFT reads `target_modules`."""
    if isinstance(targets, str):
        try:
            return targets == "all-linear" or re.fullmatch(targets, name) is not None
        except re.error as error:
            raise ConfigError(f"lora.target_modules is no pattern ({error}). Write all-linear, or a list.") from None
    return any(name == target or name.endswith(f".{target}") for target in targets)
