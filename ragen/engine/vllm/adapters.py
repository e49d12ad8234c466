"""Writes adapters for vLLM: PEFT's, under the names that vLLM applies, and the probes that show that it does."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ragen.model.origin import read_object
from ragen.model.source import ADAPTER_FILE, ADAPTER_WEIGHTS

_TENSOR = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.(?P<factor>lora_[AB]\.weight|lora_embedding_[AB])")
_PROBE_RANK = 8


class ExpertPart(NamedTuple):
    """One expert's projection, as a checkpoint names it, and where it lies in the stack."""

    module: str
    expert: int
    first_row: int
    rows: int


class StackedExperts(NamedTuple):
    parameter: str
    shape: tuple[int, ...]
    """[expert, output, input]"""
    parts: list[ExpertPart]


class AdapterLayout(NamedTuple):
    """What becomes of each module's adapter. The keys are the modules' names in memory."""

    modules: dict[str, str | None]
    """None for those that text never passes through, such as a vision tower's."""
    experts: dict[str, list[StackedExperts]]


class _Factors(NamedTuple):
    """An adapter adds `b @ a` to its module's weight."""

    a: Tensor
    b: Tensor
    is_embedding: bool = False


def convert_adapter(source: Path, target: Path, layout: AdapterLayout) -> Path:
    """A folder from which vLLM applies the adapter in `source`: that one if it will do, or else `target`."""
    names = {module.removesuffix(".base_layer") for module, _ in _shapes(source)}
    if all(layout.modules.get(name, name) == name and name not in layout.experts for name in names):
        return source
    settings, converted = read_object(source / ADAPTER_FILE), dict[str, _Factors]()
    for module, factors in _read(source).items():
        converted.update(_converted(module, factors, settings, layout))
    _write(converted, target)
    return target


def kinds_in(adapter: Path) -> set[str]:
    """The kinds of module that an adapter changes, such as `self_attn.q_proj`."""
    return {kind_of(module) for module, _ in _shapes(adapter)}


def kind_of(module: str) -> str:
    return re.sub(r"\.\d+(?=\.|$)", "", re.sub(r"^.*?\.\d+\.", "", module))


def write_probe(like: Path, target: Path, kinds: Collection[str], strength: float) -> None:
    """An adapter for the modules of `like`. It adds noise to the outputs of `kinds`, and nothing to the others'.

    The noise is about `strength` times as large as a module's input.
    """
    generator, shapes, probe = torch.Generator().manual_seed(0), _shapes(like), {}
    for (module, factor), (rank, inputs) in ((key, shape) for key, shape in shapes.items() if "A" in key[1]):
        outputs = shapes[module, factor.replace("A", "B")][0]
        rank = rank if _is_stack(module) else min(rank, _PROBE_RANK)
        a = torch.randn(rank, inputs, generator=generator) / inputs**0.5
        b = torch.randn(outputs, rank, generator=generator) / _PROBE_RANK**0.5
        probe[module] = _Factors(a, b * strength * (kind_of(module) in kinds), "embedding" in factor)
    _write(probe, target)


def _converted(
    module: str, factors: _Factors, settings: dict[str, Any], layout: AdapterLayout
) -> Iterator[tuple[str, _Factors]]:
    """PEFT wraps a module once for each stack that it adapts, and names the inner wrapper `base_layer`."""
    a, b, owner = factors.a, factors.b, module.removesuffix(".base_layer")
    for stack in layout.experts.get(owner, []):
        experts, outputs, inputs = stack.shape
        if (len(b), a.shape[1]) == (outputs, inputs):
            a, b = a.reshape(experts, -1, inputs), b.reshape(outputs, -1, experts)
            b = b * _scale(settings, f"{owner}.{stack.parameter}", a.shape[1])
            for part in stack.parts:
                yield part.module, _Factors(a[part.expert], b.narrow(0, part.first_row, part.rows)[..., part.expert])
            return
    if (stored := layout.modules.get(owner, owner)) is not None:
        name, rank = module, len(a)
        if _is_stack(module):  # the checkpoint stacks its experts too
            name = f"{owner}.{'down_proj' if module == owner else 'gate_up_proj'}"
            rank = _by_pattern(settings, "rank_pattern", name, "r")
        yield stored + module.removeprefix(owner), factors._replace(b=b * _scale(settings, name, rank))


def _is_stack(module: str) -> bool:
    return module.endswith((".experts", ".experts.base_layer"))


def _scale(settings: dict[str, Any], name: str, rank: int) -> float:
    alpha = _by_pattern(settings, "alpha_pattern", name, "lora_alpha")
    return alpha / (rank**0.5 if settings.get("use_rslora") else rank)


def _by_pattern(settings: dict[str, Any], patterns: str, name: str, default: str) -> Any:
    matches = (value for key, value in (settings.get(patterns) or {}).items() if re.match(rf"(.*\.)?({key})$", name))
    return next(matches, settings[default])


def _shapes(adapter: Path) -> dict[tuple[str, str], list[int]]:
    with safe_open(adapter / ADAPTER_WEIGHTS, framework="pt") as tensors:
        matches = filter(None, map(_TENSOR.fullmatch, tensors.keys()))
        return {(match["module"], match["factor"]): tensors.get_slice(match[0]).get_shape() for match in matches}


def _read(adapter: Path) -> dict[str, _Factors]:
    tensors, found = load_file(adapter / ADAPTER_WEIGHTS), {}
    for match in filter(None, map(_TENSOR.fullmatch, tensors)):
        if "A" in match["factor"]:
            other = match[0].removesuffix(match["factor"]) + match["factor"].replace("A", "B")
            found[match["module"]] = _Factors(tensors[match[0]], tensors[other], "embedding" in match["factor"])
    return found


def _write(adapter: dict[str, _Factors], folder: Path) -> None:
    """With the scale 1, and no patterns of ranks or scales, whose names would no longer match."""
    tensors = {}
    for module, (a, b, is_embedding) in adapter.items():
        for letter, factor in (("A", a), ("B", b)):
            name = f"lora_embedding_{letter}" if is_embedding else f"lora_{letter}.weight"
            tensors[f"base_model.model.{module}.{name}"] = factor.clone(memory_format=torch.contiguous_format)
    rank = max((len(factors.a) for module, factors in adapter.items() if not _is_stack(module)), default=1)
    targets = sorted({module.rpartition(".")[2] for module in adapter})
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    (folder / ADAPTER_FILE).write_text(json.dumps(settings))
    save_file(tensors, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
