"""Writes and reads what a worker has trained, all as safetensors.

`save_learner` writes a learner's state for resuming. Each rank writes its own rows and waits for no other. A tensor is
its parts joined in the order of the files' names, so any number of ranks can read it back. `write_model` and
`write_adapter` gather the actor on rank 0 and write it in Hugging Face's format; every rank must call them together.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from ragen.errors import DataError
from ragen.model.lora import save_adapter
from ragen.model.saving import save_model
from ragen.model.source import ModelSource
from ragen.workers.sharding import Rank, local_part

if TYPE_CHECKING:
    from ragen.workers.fsdp_workers import Learner

MOMENTS = ("exp_avg", "exp_avg_sq")
BYTES_PER_FILE = 2**30
"""A rank holds one file's tensors in CPU memory at a time."""


def save_learner(learner: "Learner", rank: Rank, folder: Path, with_weights: bool) -> None:
    """Write the optimiser's state, and `with_weights` the trained weights too."""

    def tensors() -> Iterator[tuple[str, Tensor]]:
        for name, parameter in learner.trained.items():
            parts = {"weight": parameter} if with_weights else {}
            for part, tensor in (parts | learner.state_of(parameter)).items():
                yield f"{part}/{name}", local_part(tensor.detach()).cpu()

    folder.mkdir(parents=True, exist_ok=True)
    prefix = f"rank{rank.index:05}-" if rank.count > 1 else ""
    for number, chunk in enumerate(in_chunks(tensors(), BYTES_PER_FILE)):
        save_file(chunk, folder / f"{prefix}{number:05}.safetensors")


@torch.no_grad()
def load_learner(learner: "Learner", rank: Rank, folder: Path, weights: dict[str, Tensor] | None) -> None:
    """Restore what `save_learner` wrote. `weights` are those that it did not write."""
    with contextlib.ExitStack() as stack:
        try:
            stored: defaultdict[str, list[Tensor]] = defaultdict(list)  # views of the files
            for path in sorted(folder.glob("*.safetensors")):
                file: Any = stack.enter_context(safe_open(path, "pt"))
                for key in file.keys():  # noqa: SIM118
                    stored[key].append(file.get_tensor(key))
            if not any(folder.glob("*.safetensors")):
                raise FileNotFoundError("it holds no .safetensors file")
            for name, own in learner.trained.items():
                parts = [weights[name]] if weights else stored[f"weight/{name}"]
                local_part(own).copy_(_own_rows(parts, own.shape, rank))
                # The optimiser's own `load_state_dict` would move the state beside the weights, offloaded or not.
                state = learner.state_of(own)
                if any(stored[f"{part}/{name}"] for part in state):  # format 1 has none before a first gradient
                    state["step"].copy_(stored[f"step/{name}"][0])
                    for part in MOMENTS:
                        local_part(state[part]).copy_(_own_rows(stored[f"{part}/{name}"], own.shape, rank))
        except (SafetensorError, OSError, LookupError, ValueError) as error:
            raise DataError(
                f"{folder} is damaged, or is not of this model ({type(error).__name__}: {error}). "
                "Restore it, or move its checkpoint away to go on from an earlier one."
            ) from None


def _own_rows(parts: list[Tensor], shape: torch.Size, rank: Rank) -> Tensor:
    """A copy of this rank's rows of the tensor that `parts` make up. No other rows are read."""
    parts = [part for part in parts if part.numel()]
    if sum(map(len, parts)) != shape[0] or any(part.shape[1:] != shape[1:] for part in parts):
        raise ValueError(f"found the shapes {[list(part.shape) for part in parts]} where {list(shape)} belongs")
    rows, pieces, first = rank.rows_of(shape[0]), [], 0
    for part in parts:
        pieces.append(part[max(0, rows.start - first) : max(0, rows.stop - first)])
        first += len(part)
    return torch.cat(pieces)


def in_chunks(tensors: Iterable[tuple[str, Tensor]], most_bytes: int) -> Iterator[dict[str, Tensor]]:
    """The tensors of one file after another. A tensor that is larger than `most_bytes` is alone in its file."""
    chunk: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        if chunk and size + tensor.nbytes > most_bytes:
            yield chunk
            chunk, size = {}, 0
        chunk[name] = tensor
        size += tensor.nbytes
    yield chunk


def write_model(model: PreTrainedModel, rank: Rank, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    if weights := _gathered(model, rank, dtype, trained_only=False):
        save_model(model, folder, weights)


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
