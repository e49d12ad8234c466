"""Writes a sharded actor in Hugging Face's format, for a checkpoint or for vLLM. Every rank calls these together."""

from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ragen.model.lora import save_adapter
from ragen.model.origin import ModelSource
from ragen.workers.sharding import Rank


def write_model(model: PreTrainedModel, rank: Rank, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    if weights := _gathered(model, rank, dtype, trained_only=False):
        model.save_pretrained(folder, state_dict=weights)


def write_adapter(model: PreTrainedModel, rank: Rank, folder: Path, base: ModelSource, base_name: str) -> None:
    """`base_name` is where PEFT will look for `base`, the model that the adapter belongs on."""
    if weights := _gathered(model, rank, torch.float32, trained_only=True):
        save_adapter(model, weights, base_name, folder)
        base.write_identity(folder)
        model.generation_config.to_json_file(folder / "generation_config.json")  # for its end tokens


def _gathered(model: PreTrainedModel, rank: Rank, dtype: torch.dtype, trained_only: bool) -> dict[str, Tensor]:
    """Empty on all ranks but the first."""
    weights: dict[str, Tensor] = {}
    for names, weight in rank.whole_weights(model, trained_only):
        if rank.index == 0:
            weights |= dict.fromkeys(names, weight.to("cpu", dtype if weight.is_floating_point() else weight.dtype))
    return weights
