"""A rank's place among its peers, and FSDP2 over them: gloo on CPUs, NCCL on GPUs."""

import os
import sys
from collections.abc import Iterator
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from ragen.model.networks import Network
from ragen.workers.hardware import Hardware, assigned_gpus
from ragen.workers.meeting import is_on_network, open_store

N = TypeVar("N", bound=Network)


class Rank:
    def __init__(self, index: int, hardware: Hardware, meeting: str) -> None:
        self.index = index
        self.count = hardware.ranks
        self.device = torch.device("cpu")
        if hardware.device == "cuda":  # outside Ray, or where Ray hides the others, it is the first
            self.device = torch.device("cuda", min(assigned_gpus(), default=0))
        self.dtype: torch.dtype = getattr(torch, hardware.dtype)
        self.shards = self.count > 1 or self.device.type == "cuda" or self.dtype != torch.float32
        """One fp32 CPU rank has nothing to shard, cast or offload, and FSDP would only copy its weights."""
        self._meeting = meeting
        self._mesh: DeviceMesh | None = None
        torch.set_num_threads(hardware.threads)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def shard(self, network: N, offload: bool) -> N:
        """Shard `network` layer by layer. Its weights stay in fp32, and its passes run in the rank's dtype."""
        network.device = self.device
        if not self.shards:
            return network
        precision = MixedPrecisionPolicy(param_dtype=self.dtype, reduce_dtype=torch.float32)
        resting = CPUOffloadPolicy() if offload and self.device.type == "cuda" else OffloadPolicy()
        units: list[nn.Module] = [*network.layers(), network]
        for module in units:
            fully_shard(
                module, mesh=self._join(), mp_policy=precision, offload_policy=resting, reshard_after_forward=True
            )
        return network

    def whole(self, tensor: Tensor) -> Tensor:
        """All of a sharded tensor. Every rank must ask at the same time."""
        return tensor.to(self.device).full_tensor() if isinstance(tensor, DTensor) else tensor  # type: ignore[attr-defined]

    def own_part(self, whole: Tensor, like: Tensor) -> Tensor:
        """A copy of this rank's part of `whole`, sharded as `like` is."""
        if whole.shape != like.shape:
            raise ValueError(f"found the shape {list(whole.shape)} where {list(like.shape)} belongs")
        if isinstance(like, DTensor):
            whole = distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
        return whole.to(like.device, copy=True)

    def whole_weights(self, model: nn.Module, trained_only: bool = False) -> Iterator[tuple[list[str], Tensor]]:
        """Each weight, gathered one at a time, with its names: several where weights are tied."""
        names: dict[Tensor, list[str]] = {}
        for name, weight in model.state_dict(keep_vars=True).items():
            if weight.requires_grad or not trained_only:
                names.setdefault(weight, []).append(name)
        for weight, aliases in names.items():
            yield aliases, self.whole(weight.detach())

    def close(self) -> None:
        if self._mesh is not None:
            dist.destroy_process_group()

    def _join(self) -> DeviceMesh:
        if self._mesh is None:
            if sys.platform != "win32" and not is_on_network(self._meeting):  # one machine needs only loopback
                for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                    os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            store = open_store(self._meeting, self.count)
            dist.init_process_group(backend, store=store, rank=self.index, world_size=self.count)
            self._mesh = init_device_mesh(self.device.type, (self.count,))
        return self._mesh
