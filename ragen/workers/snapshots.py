"""A learner's tensors on disk. Each is stored whole, so that any number of ranks can read what any number wrote."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ragen.errors import DataError
from ragen.workers.learner import Learner
from ragen.workers.sharding import Rank

BYTES_PER_FILE = 2**30
"""Rank 0 holds one file's tensors at a time."""


def save_learner(learner: Learner, rank: Rank, folder: Path, with_weights: bool) -> None:
    """Write the optimiser's state, and `with_weights` the trained weights too."""

    def tensors() -> Iterator[tuple[str, Tensor]]:
        for name, parameter in learner.trained.items():
            parts = {"weight": parameter} if with_weights else {}
            for part, tensor in (parts | learner.optimizer.state.get(parameter, {})).items():
                yield f"{part}/{name}", rank.whole(tensor.detach()).cpu()

    folder.mkdir(parents=True, exist_ok=True)
    for number, chunk in enumerate(_in_chunks(tensors())):
        if rank.index == 0:
            save_file(chunk, folder / f"{number:05}.safetensors")


@torch.no_grad()
def load_learner(learner: Learner, rank: Rank, folder: Path, weights: dict[str, Tensor] | None) -> None:
    """Restore what `save_learner` wrote. `weights` are those that it did not write."""
    with contextlib.ExitStack() as stack:
        try:
            files = [stack.enter_context(safe_open(file, "pt")) for file in sorted(folder.glob("*.safetensors"))]
            file_of = {key: file for file in files for key in file.keys()}  # noqa: SIM118
            if not files:
                raise FileNotFoundError("it holds no .safetensors file")

            def read(key: str, like: Tensor) -> Tensor:
                return rank.own_part(file_of[key].get_tensor(key), like)

            state = {}
            for index, (name, own) in enumerate(learner.trained.items()):
                own.copy_(rank.own_part(weights[name], own) if weights else read(f"weight/{name}", own))
                if step := file_of.get(f"step/{name}"):  # a weight that has had no gradient has no state
                    state[index] = {part: read(f"{part}/{name}", own) for part in ("exp_avg", "exp_avg_sq")}
                    state[index]["step"] = step.get_tensor(f"step/{name}").clone()
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise DataError(
                f"{folder} is damaged, or is not of this model ({type(error).__name__}: {error}). "
                "Restore it, or move its checkpoint away to go on from an earlier one."
            ) from None
    learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": state})


def _in_chunks(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    chunk: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        if chunk and size + tensor.nbytes > BYTES_PER_FILE:
            yield chunk
            chunk, size = {}, 0
        chunk[name] = tensor
        size += tensor.nbytes
    yield chunk
