"""Copies between the host and a device that never make the host wait for work queued on that device."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor


def upload(values: npt.ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values` on `device`. A plain copy to a GPU would first wait for every kernel that has been launched."""
    tensor = torch.as_tensor(np.ascontiguousarray(values), dtype=dtype)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Download:
    """Reads what a device was asked to compute before this was made, while it works on what it is asked afterwards."""

    def __init__(self, device: torch.device) -> None:
        self._computed = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def read(self, tensors: Sequence[Tensor]) -> npt.NDArray[Any]:
        """`tensors`, joined along their first dimension."""
        if self._computed is None:
            return torch.cat(list(tensors)).numpy()
        stream = _copy_stream(tensors[0].device)
        stream.wait_event(self._computed)
        with torch.cuda.stream(stream):
            copy = torch.cat(list(tensors)).to("cpu", non_blocking=True)
        stream.record_event().synchronize()
        return copy.numpy()


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)
