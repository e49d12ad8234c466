"""Copies between the host and a device that never make the host wait for work queued on that device."""

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor


def upload(values: npt.ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values` on `device`. A plain copy to a GPU would first wait for every kernel that has been launched."""
    tensor = torch.as_tensor(np.ascontiguousarray(values), dtype=dtype)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
