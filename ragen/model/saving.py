"""Saves a trained model as a folder that Transformers and vLLM load."""

import copy
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedModel

from ragen.model.processor import copy_processor, has_vision
from ragen.model.vision import load_without_layers


def save_model(model: PreTrainedModel, folder: Path, weights: dict[str, Tensor] | None = None) -> None:
    """As `save_pretrained`. A vision-language model gets back its architecture, its tower and its processor."""
    source = model.name_or_path
    if not has_vision(source):
        model.save_pretrained(folder, state_dict=weights)
        return
    weights = weights or model.state_dict()
    config, dtype = AutoConfig.from_pretrained(source), weights[f"{_ends_of(model)[0]}.weight"].dtype
    config.text_config = copy.deepcopy(model.config.get_text_config())
    config.tie_word_embeddings = model.config.tie_word_embeddings
    with torch.device("meta"):
        whole = AutoModelForImageTextToText.from_config(config, dtype=dtype, attn_implementation="eager")
    (embeddings, head), (whole_embeddings, whole_head) = _ends_of(model), _ends_of(whole)
    prefixes = {embeddings.rpartition(".")[0]: whole_embeddings.rpartition(".")[0], head: whole_head}
    tower = load_without_layers(source).state_dict()
    named = {name: weight.to(dtype) if weight.is_floating_point() else weight for name, weight in tower.items()}
    for name, weight in weights.items():
        prefix = next((own for own in prefixes if name.startswith(f"{own}.")), "")
        named[prefixes.get(prefix, "") + name.removeprefix(prefix)] = weight
    whole.generation_config = model.generation_config
    whole.save_pretrained(folder, state_dict={name: named[name] for name in whole.state_dict()})
    copy_processor(source, folder)


def _ends_of(model: PreTrainedModel) -> tuple[str, str]:
    """The names of its embeddings and of its head."""
    names = {module: name for name, module in model.named_modules()}
    return names[model.get_input_embeddings()], names[model.get_output_embeddings()]
