"""LoRA adapters, through PEFT. They are put into the model in place, so that the rest of RAGEN sees no wrapper."""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from ragen.errors import ConfigError
from ragen.model.seeding import seeded_torch
from ragen.model.source import ADAPTER_WEIGHTS
from ragen.patches.quiet_bitsandbytes import import_bitsandbytes
from ragen.settings.schema.models import ModelConfig

_NAME = "default"


def add_adapter(model: PreTrainedModel, config: ModelConfig, seed: int) -> None:
    """Freeze `model`, and give it an adapter that changes nothing yet."""
    peft = _peft()
    settings = peft.LoraConfig(
        task_type="CAUSAL_LM", r=config.lora_rank, lora_alpha=config.lora_alpha, target_modules=config.target_modules
    )
    with seeded_torch(seed):
        try:
            peft.inject_adapter_in_model(settings, model, _NAME)
        except ValueError:
            names = {name.rpartition(".")[2] for name, part in model.named_modules() if isinstance(part, nn.Linear)}
            raise ConfigError(
                f"lora.target_modules is {config.target_modules!r}, which names no layer of {config.path} that can "
                f"take an adapter. Write all-linear, or a list from: {', '.join(sorted(names))}."
            ) from None
    model.eval()


def largest_rank_in(model: nn.Module) -> int:
    """PEFT gives twice `lora.rank` to the experts' gate and up projections, which Transformers fuses."""
    return max((layer.r[_NAME] for layer in _adapted_layers(model)), default=0)


@contextlib.contextmanager
def adapter_off(model: nn.Module) -> Iterator[None]:
    """Scales the adapter to 0. PEFT's own switch also freezes it, which FSDP would remember for good."""
    layers = _adapted_layers(model)
    for layer in layers:
        layer.set_scale(_NAME, 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale(_NAME, 1)


def save_adapter(model: PreTrainedModel, weights: dict[str, Tensor], base: str, folder: Path) -> None:
    """Write the adapter's `weights` in PEFT's format, for the model that `base` names."""
    settings = copy.deepcopy(model.peft_config[_NAME])
    settings.base_model_name_or_path, settings.inference_mode = base, True
    settings.save_pretrained(str(folder))
    named = {_stored_name(name): weight for name, weight in weights.items()}
    save_file(named, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})


def load_adapter(model: PreTrainedModel, folder: str) -> None:
    """Give `model` the plain adapter in `folder`. Its own weights are not written to."""
    peft = _peft()
    stored = load_file(Path(folder, ADAPTER_WEIGHTS))
    with seeded_torch(0):
        peft.inject_adapter_in_model(peft.LoraConfig.from_pretrained(folder), model, _NAME)
    names = {_stored_name(name): name for name, _ in model.named_parameters() if ".lora_" in name}
    if odd := names.keys() ^ stored.keys():
        raise ValueError(f"its weights and its settings disagree about {min(odd)}.")
    model.load_state_dict({names[name]: weight for name, weight in stored.items()}, strict=False)
    model.eval()


def remove_adapter(model: PreTrainedModel) -> None:
    """Put back the layers that an adapter has wrapped, if there is one."""
    if vars(model).pop("peft_config", None):
        for name, module in reversed(list(model.named_modules())):  # stacked experts have one wrapper inside another
            if hasattr(module, "base_layer"):
                model.set_submodule(name, module.base_layer)


def merge_adapter(base: PreTrainedModel, folder: str) -> PreTrainedModel:
    """`base` with the adapter in `folder` added to its weights, all of which can be trained again."""
    peft = _peft()
    with seeded_torch(0):
        adapted = peft.PeftModel.from_pretrained(base, folder, torch_device="cpu")
        return adapted.merge_and_unload().requires_grad_(True)


def _peft() -> Any:
    """PEFT takes a second to import, so a run with no adapter does without it."""
    import_bitsandbytes()
    import peft

    return peft


def _adapted_layers(model: nn.Module) -> list[Any]:
    adapted = _peft().tuners.lora.LoraLayer
    return [module for module in model.modules() if isinstance(module, adapted)]


def _stored_name(name: str) -> str:
    return f"base_model.model.{name.replace(f'.{_NAME}.', '.')}"
