"""Several networks over one set of weights: a LoRA base under the actor, the critic, the decoder and opponents."""

import copy
from collections.abc import Callable
from typing import TypeVar

from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def sharing_weights(module: M) -> M:
    """New modules and parameters over the same memory. Adapting, freezing or casting them leaves `module` as it is."""
    shared: dict[int, object] = {id(buffer): buffer for buffer in module.buffers()}
    shared |= {id(weight): nn.Parameter(weight.detach(), weight.requires_grad) for weight in module.parameters()}
    return copy.deepcopy(module, shared).eval()


def replace_weights(module: nn.Module, replacement: Callable[[Tensor], Tensor]) -> None:
    """Give each parameter another tensor, of any type or device. Tied weights stay tied, and frozen ones frozen."""
    new = {weight: nn.Parameter(replacement(weight), weight.requires_grad) for weight in module.parameters()}
    for part in module.modules():
        for name, weight in list(part.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(part, name, new[weight])
