import numpy as np
import pytest
import torch

from ragen.model import checksums
from ragen.model.checksums import checksum


def in_plain_python(data):
    words = np.frombuffer(data + bytes(-len(data) % 8), dtype="<u8").tolist()
    odd, total = 0x2545F4914F6CDD1D, 0
    for place, word in enumerate(words):
        word = (word + place * odd) % 2**64
        word = (word ^ word >> 32) * odd % 2**64
        total += word ^ word >> 32
    return total % 2**64


def test_tensors_of_one_round_number_differ():
    assert len({int(checksum(torch.full((64, 64), value))) for value in (0.0, 0.75, 1.0, 2.0, 2**-12)}) == 5


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[1:], np.s_[2:5, 1:4], np.s_[0, 0], np.s_[:0]])
def test_it_depends_on_the_bytes_alone_however_they_lie_and_are_chunked(monkeypatch, cut):
    monkeypatch.setattr(checksums, "_CHUNK_WORDS", 3)
    tensor = torch.randn(9, 7, generator=torch.Generator().manual_seed(0)).half()[cut]
    assert int(checksum(tensor)) % 2**64 == in_plain_python(tensor.numpy().tobytes())


def test_each_bit_counts_and_so_does_the_order():
    weights = torch.randn(16, generator=torch.Generator().manual_seed(0)).bfloat16()
    variants = [weights, weights.flip(0), weights.roll(4), -weights]
    for place, bit in np.ndindex(16, 15):
        variants.append(weights.clone())
        variants[-1].view(torch.int16)[place] ^= 1 << bit
    assert len({int(checksum(variant)) for variant in variants}) == len(variants)
