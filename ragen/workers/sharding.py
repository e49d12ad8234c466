"""One rank's place in the run: its device, its process group, and its part of each weight."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule, MixedPrecisionPolicy, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor

from ragen.errors import PassTooLarge, is_out_of_memory
from ragen.model.loading import CPU
from ragen.model.networks import Network, Policy
from ragen.model.shape import shape_of
from ragen.model.sharing import replace_weights
from ragen.settings.schema.models import ModelConfig
from ragen.workers.cluster.rendezvous import is_on_network, node_lock, open_store
from ragen.workers.hardware import Hardware, assigned_gpus

N = TypeVar("N", bound=Network)


def local_part(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class Rank:
    """This process among the run's workers: its number, its device, and the collectives that it takes part in."""

    def __init__(self, index: int, hardware: Hardware, rendezvous: str) -> None:
        self.index = index
        self.hardware = hardware
        self.count = hardware.ranks
        self.device = CPU
        if hardware.device == "cuda":  # outside Ray, or where Ray hides the others, it is the first
            self.device = torch.device("cuda", min(assigned_gpus(), default=0))
        self.dtype: torch.dtype = getattr(torch, hardware.dtype)
        self._rendezvous = rendezvous
        self._mesh: DeviceMesh | None = None
        torch.set_num_threads(hardware.threads)
        self.use_device()

    def use_device(self) -> None:
        """Each thread has its own current GPU, which starts as the first, and would open a context there."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def whole(self, tensor: Tensor) -> Tensor:
        """All of a sharded tensor. Every rank must ask at the same time."""
        return tensor.to(self.device).full_tensor() if isinstance(tensor, DTensor) else tensor  # type: ignore[attr-defined]

    def rows_of(self, length: int) -> slice:
        """This rank's rows of a tensor, as FSDP divides them. The last ranks may have fewer, or none."""
        each = -(-length // self.count)
        return slice(min(length, self.index * each), min(length, (self.index + 1) * each))

    def sharded_like(self, like: Tensor, rows: Tensor, device: torch.device) -> Tensor:
        """This rank's `rows` on `device`, as its part of a tensor that is sharded as `like` is."""
        if isinstance(like, DTensor):
            rows = DTensor.from_local(rows, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())
        return rows.to(device)

    def loading(self, models: list[ModelConfig]) -> contextlib.AbstractContextManager[object]:
        """Where loading builds a whole model, the ranks of a node take turns, so that it holds one copy at a time."""
        if self.count == 1 or all(shape_of(model).is_mapped for model in models):
            return contextlib.nullcontext()
        return node_lock(self._rendezvous)

    @contextlib.contextmanager
    def retryable_on_oom(self, network: Network) -> Iterator[None]:
        """Where passes that run out of memory can be undone, undo them and raise `PassTooLarge`.

        They cannot with several ranks, as the others are waiting in a collective.
        """
        try:
            yield
        except Exception as error:
            reset = getattr(network, "reset_iter_state", None)  # FSDP's, since torch 2.13
            if not is_out_of_memory(error) or self.count > 1 or (isinstance(network, FSDPModule) and not reset):
                raise
            if reset:
                network.zero_grad()  # of the layers that are gathered just now, which resetting would leave
                reset()
            network.zero_grad()
            traceback.clear_frames(error.__traceback__)  # which hold the activations
            raise PassTooLarge(str(error).partition("\n")[0]) from None

    def whole_weights(self, model: nn.Module, trained_only: bool = False) -> Iterator[tuple[list[str], Tensor]]:
        """Each weight, gathered one at a time, with its names: several where weights are tied."""
        names: dict[Tensor, list[str]] = {}
        for name, weight in model.state_dict(keep_vars=True).items():
            if weight.requires_grad or not trained_only:
                names.setdefault(weight, []).append(name)
        for weight, aliases in names.items():
            yield aliases, self.whole(weight.detach())

    def mesh(self) -> DeviceMesh:
        """The first call waits for the other ranks."""
        if self._mesh is None:
            if sys.platform != "win32" and not is_on_network(self._rendezvous):  # one machine needs only loopback
                for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                    os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            store = open_store(self._rendezvous, self.count)
            dist.init_process_group(backend, store=store, rank=self.index, world_size=self.count)
            self._mesh = init_device_mesh(self.device.type, (self.count,))
        return self._mesh

    def close(self) -> None:
        if self._mesh is not None:
            dist.destroy_process_group()


class Placer:
    """Shards networks with FSDP, and copies this rank's part of their weights to its device or, if offloaded, the CPU.

    Trained weights are kept in fp32. Frozen ones are kept in the dtype of the passes, once for all networks.
    """

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._frozen: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}
        """Each copy, beside its source, which is held so that no other tensor takes its address."""

    def for_sampling(self, policy: Policy) -> Policy:
        """Give `policy` whole weights in the rank's dtype. Those that are trained get copies of their own."""
        replace_weights(policy, lambda weight: self._copy(weight, self._rank.dtype, self._rank.device))
        return policy.for_inference(self._rank.device, self._rank.dtype)

    def shard(self, network: N, offload: bool, frozen_whole: bool = False) -> N:
        """Shard `network` layer by layer. With `frozen_whole`, FSDP neither divides nor gathers frozen weights."""
        rank = self._rank
        network.device = rank.device
        resting = CPU if offload else rank.device
        uses_fsdp, frozen_whole = rank.hardware.uses_fsdp, frozen_whole and resting == rank.device
        sources = dict(network.named_parameters(remove_duplicate=False))

        def whole_or_placeholder(weight: Tensor) -> Tensor:
            dtype = torch.float32 if weight.requires_grad else rank.dtype
            if not uses_fsdp or (frozen_whole and not weight.requires_grad):
                return self._copy(weight, dtype, rank.device)
            return torch.empty_like(weight, dtype=dtype, device="meta")

        replace_weights(network, whole_or_placeholder)
        if not uses_fsdp:
            return network
        # Inputs are left as they are, as in the decoder: some families pass their rotary tables in fp32.
        precision = MixedPrecisionPolicy(rank.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        # Pinned memory is rounded up to powers of two, which can nearly double what the host must hold.
        offloading = OffloadPolicy() if resting == rank.device else CPUOffloadPolicy(pin_memory=False)
        units: list[nn.Module] = [*network.layers(), network]
        for unit in units:
            fully_shard(
                unit,
                mesh=rank.mesh(),
                mp_policy=precision,
                offload_policy=offloading,
                reshard_after_forward=True,
                ignored_params={w for w in unit.parameters() if frozen_whole and not w.requires_grad},
            )
        placeholders = {name: w for name, w in network.named_parameters(remove_duplicate=False) if w.is_meta}
        shards: dict[Tensor, nn.Parameter] = {}
        for name, like in placeholders.items():
            if like not in shards:
                shards[like] = nn.Parameter(self._copy(sources[name], like.dtype, resting, like), like.requires_grad)
        network.load_state_dict({name: shards[like] for name, like in placeholders.items()}, strict=False, assign=True)
        return network

    def _copy(self, source: Tensor, dtype: torch.dtype, device: torch.device, like: Tensor | None = None) -> Tensor:
        """All of `source`, or with `like`, this rank's shard of it."""
        key = source.data_ptr(), source.shape, device, like is None
        if not source.requires_grad and key in self._frozen:
            return self._frozen[key][0].detach()
        if like is None:
            copy = source.detach().to(device, dtype, copy=True)
        else:
            rows = source.detach()[self._rank.rows_of(len(source))].to(device, dtype, copy=True)
            copy = self._rank.sharded_like(like, rows, device)
        if not source.requires_grad:
            self._frozen[key] = copy, source
        return copy
