"""Checksums of tensors that are cheap enough for every weight at every step, because they stay on the device."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

_CHUNK_WORDS = 2**22
_ODD = 0x2545F4914F6CDD1D


def checksum(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    """A 64-bit number that changes with any bit of `tensor`, and with the order of its elements.

    Each 8 bytes are added to a number for their place and scrambled, and the results are summed, all modulo
    2**64. That is exact, so every device gives the same number. It guards against accidents, not forgery.
    """
    data, device = tensor.detach().reshape(-1).view(torch.uint8), device or tensor.device
    total = torch.zeros((), dtype=torch.int64, device=device)
    for start in range(0, len(data), 8 * _CHUNK_WORDS):
        chunk = data[start : start + 8 * _CHUNK_WORDS].to(device)
        if len(chunk) % 8 or chunk.storage_offset() % 8 or chunk.data_ptr() % 8:
            chunk = torch.cat([chunk, chunk.new_zeros(-len(chunk) % 8)])
        places = torch.arange(start // 8, (start + len(chunk) + 7) // 8, device=device)
        words = places.mul_(_ODD).add_(chunk.view(torch.int64))
        total += _fold(_fold(words).mul_(_ODD)).sum()
    return total


def _fold(words: Tensor) -> Tensor:
    """A product carries bits only upwards, so this brings the upper half of each word down."""
    return words.bitwise_xor_((words >> 32).bitwise_and_(0xFFFFFFFF))


class Checksums:
    """Collects checksums by name, and waits for the device only once, when they are read."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._device = device
        self._sums: dict[str, Tensor] = {}

    def passing(self, weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
        for name, weight in weights:
            self.add(name, weight)
            yield name, weight

    def add(self, name: str, weight: Tensor) -> None:
        self._sums[name] = checksum(weight, self._device)

    def take(self) -> dict[str, str]:
        """Those collected since the last call."""
        sums, self._sums = self._sums, {}
        return dict(zip(sums, map(str, torch.stack(list(sums.values())).tolist()), strict=True)) if sums else {}
