"""LoRA adapters for vLLM, which silently ignores the parts of one whose names it does not know.

`convert_adapter` rewrites PEFT's files under the names that vLLM applies. `AdapterCheck` then proves by sampling that
vLLM does apply them, which also works on a server that we cannot look into.
"""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from ragen.engine.vllm.arrival import Checked, distance, fingerprint
from ragen.engine.vllm.spans import Adapter
from ragen.errors import RagenError
from ragen.model.source import ADAPTER_FILE, ADAPTER_WEIGHTS, read_object, tensor_shapes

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
    matches = ((_TENSOR.fullmatch(name), shape) for name, shape in tensor_shapes(adapter / ADAPTER_WEIGHTS).items())
    return {(match["module"], match["factor"]): shape for match, shape in matches if match}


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


STRENGTHS = (1.0, 16.0)
"""A probe that shows nothing is repeated with a larger change, before vLLM is blamed."""


class AdapterCheck:
    """A trained adapter may change too little to see, so probes in its shape are loaded, whose changes are large."""

    def __init__(
        self,
        instances: Sequence[Checked],
        on_all: Callable[..., list],
        load: Callable[[Callable[[Path], object]], Adapter],
        unload: Callable[[Adapter], None],
    ) -> None:
        """`load` gives a new folder to a function that writes an adapter, and loads that."""
        self._instances = instances
        self._on_all = on_all
        self._load = load
        self._unload = unload
        self._proven: set[str] = set()
        self._first: list[list[float]] = []
        self._last: list[list[float]] = []

    def check_kinds(self, adapter: Adapter) -> None:
        """Probe each kind of module that no earlier adapter had, alone, so that an ignored part shows too."""
        if kinds := sorted(kinds_in(Path(adapter.path)) - self._proven):
            self._probe(adapter, [[kind] for kind in kinds])
            self._proven.update(kinds)

    def check_version(self, adapter: Adapter) -> None:
        """A version that behaves exactly as the first or the last did is tiny or ignored. A probe tells which."""
        prints = self._fingerprints(adapter)
        if any(own == old for earlier in (self._first, self._last) for own, old in zip(prints, earlier, strict=False)):
            self._probe(adapter, [sorted(kinds_in(Path(adapter.path)))])
        self._first, self._last = self._first or prints, prints

    def _probe(self, adapter: Adapter, groups: list[list[str]]) -> None:
        with self._loaded_probe(adapter, (), 0) as blank:
            base, again = self._fingerprints(blank), self._fingerprints(blank)
        noise = list(map(distance, base, again))  # none, unless other requests share the batch
        ignored: dict[str, list[str]] = {}
        for kinds in groups:
            unmoved = set(range(len(self._instances)))
            for strength in STRENGTHS:
                if unmoved:
                    with self._loaded_probe(adapter, kinds, strength) as probe:
                        moves = list(map(distance, base, self._fingerprints(probe)))
                    unmoved = {number for number in unmoved if moves[number] <= 2 * noise[number]}
            for number in sorted(unmoved):
                ignored.setdefault(self._instances[number].name, []).extend(kinds)
        for name, kinds in ignored.items():
            raise ignored_adapter(name, kinds)

    @contextlib.contextmanager
    def _loaded_probe(self, like: Adapter, kinds: Collection[str], strength: float) -> Iterator[Adapter]:
        probe = self._load(lambda folder: write_probe(Path(like.path), folder, kinds, strength))
        try:
            yield probe
        finally:
            self._unload(probe)

    def _fingerprints(self, adapter: Adapter) -> list[list[float]]:
        return self._on_all(lambda instance: fingerprint(instance, adapter))


def ignored_adapter(name: str, kinds: Collection[str]) -> RagenError:
    return RagenError(
        f"{name} did not take the adapter: it ignores {', '.join(kinds)}. Its replies would not come from the policy "
        "that is trained, so the run stops. Check that vLLM serves the model of model_path, without "
        "--lora-target-modules. Or leave those modules out of lora.target_modules, or set "
        "actor_rollout_ref.rollout.name=torch."
    )
