"""What a run has to work with, and whether that is enough."""

import importlib.metadata
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import psutil

from ragen.errors import ConfigError
from ragen.model.source import billions_of_parameters
from ragen.settings.schema import Config

CPU_LIMIT_BILLIONS = 1.0
ALL_GPUS_VISIBLE = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
"""NCCL needs each rank to see its peers' GPUs, so with this variable Ray hides none, and a rank picks its own."""
JOBS_VARIABLE = "RAGEN_JOBS_AT_ONCE"
"""How a sweep tells each job the number that share the cores."""


@dataclass(frozen=True)
class Hardware:
    device: Literal["cpu", "cuda"]
    ranks: int
    """On all nodes together."""
    threads: int
    """For each rank."""
    dtype: Literal["float32", "bfloat16"]
    pending_at: str | None = None
    """The address of a cluster that is yet to be seen. Until then, `device` is only the least that will do."""

    @property
    def uses_fsdp(self) -> bool:
        """One fp32 CPU rank has nothing to shard, cast or offload, and FSDP would only copy its weights."""
        return self.ranks > 1 or self.device == "cuda" or self.dtype != "float32"

    def __str__(self) -> str:
        if self.pending_at:
            return f"{counted(self.ranks, 'worker')} of the Ray cluster at {self.pending_at}"
        if self.device == "cuda":
            return f"{counted(self.ranks, 'GPU')}, {self.dtype}"
        return f"{counted(self.ranks, 'CPU rank')} x {counted(self.threads, 'thread')}, {self.dtype}"


@dataclass(frozen=True)
class Memory:
    """In bytes. All are totals, not what is free, so that a resumed run is planned as it was before."""

    card: float
    """A GPU's, or 0."""
    device: float
    """What the run may use of that."""
    host: float


def memory_here(hardware: Hardware) -> Memory:
    """Of this machine. Where its GPUs differ, the smallest counts."""
    host = psutil.virtual_memory().total
    for limit in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.is_file() and (text := limit.read_text().strip()).isdigit():  # a container's share
            host = min(host, int(text))
    if hardware.device == "cpu":
        return Memory(0, 0, host)
    import torch

    used = assigned_gpus() or range(min(hardware.ranks, torch.cuda.device_count()))
    card = min(torch.cuda.get_device_properties(index).total_memory for index in used)
    return Memory(card, card, host)


def choose_hardware(config: Config, training: bool, any_size: bool = False) -> Hardware:
    """Unless `any_size`, a large model is refused where `trainer.device=auto` finds no GPU."""
    trainer = config.trainer
    if config.actor_rollout_ref.rollout.name == "api":  # the model is someone else's to hold
        return Hardware("cpu", 0, 1, "float32")
    if not config.loads_model(training):
        return replace(hardware_of(config, False, 1), pending_at=trainer.ray_address)
    if trainer.ray_address is not None:  # this machine's GPUs say nothing of the cluster's
        needs_gpus = trainer.device == "cuda" or (trainer.device == "auto" and _billions_if_large(config) is not None)
        return replace(hardware_of(config, needs_gpus, 1), pending_at=trainer.ray_address)
    if config.system.CUDA_VISIBLE_DEVICES is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = config.system.CUDA_VISIBLE_DEVICES
    gpus = 0 if trainer.device == "cpu" else _count_gpus()
    if gpus or trainer.device == "cuda":
        _check_gpus(config, gpus)
    elif trainer.device == "auto" and not any_size:
        _refuse_large_model(config, training)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    share = count_cores() // (trainer.n_gpus_per_node * jobs_at_once())
    return hardware_of(config, gpus > 0, int(asked) if asked.isdigit() else share)


def hardware_of(config: Config, on_gpus: bool, threads: int) -> Hardware:
    dtype = config.actor_rollout_ref.rollout.dtype
    if dtype == "auto":
        dtype = "bfloat16" if on_gpus else "float32"
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    return Hardware("cuda" if on_gpus else "cpu", ranks, max(1, threads), dtype)


def own_replicas(config: Config, on_gpus: bool) -> int:
    """How many vLLM replicas need room of their own."""
    rollout = config.actor_rollout_ref.rollout
    return (rollout.replicas or 0) if rollout.name == "vllm" or (rollout.name == "auto" and on_gpus) else 0


def jobs_at_once() -> int:
    return int(os.environ.get(JOBS_VARIABLE, 1))


def gpus_needed(config: Config) -> int:
    """On one machine, for the workers and the replicas."""
    each = config.actor_rollout_ref.rollout.tensor_model_parallel_size
    return config.trainer.n_gpus_per_node + own_replicas(config, on_gpus=True) * each


def local_gpus(config: Config) -> list[str]:
    """The GPUs of this machine that the run may use, as CUDA_VISIBLE_DEVICES names them."""
    trainer = config.trainer
    if trainer.device == "cpu" or trainer.ray_address or config.actor_rollout_ref.rollout.name == "api":
        return []
    listed = config.system.CUDA_VISIBLE_DEVICES or os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None or has_cpu_torch():
        return [str(index) for index in range(_count_gpus())]
    return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1")]


def assigned_gpus() -> list[int]:
    """The GPUs that Ray has given this actor, as indices among those that it sees. Others may be another job's."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized() or os.environ.get(ALL_GPUS_VISIBLE, "").lower() not in ("1", "true"):
        return []
    given, visible = [str(gpu) for gpu in ray.get_gpu_ids()], os.environ.get("CUDA_VISIBLE_DEVICES")
    return sorted(visible.split(",").index(gpu) if visible else int(gpu) for gpu in given)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def has_cpu_torch() -> bool:
    """Found without the seconds that importing torch takes."""
    return importlib.metadata.version("torch").endswith("+cpu")


def _check_gpus(config: Config, gpus: int) -> None:
    ranks, replicas = config.trainer.n_gpus_per_node, own_replicas(config, on_gpus=True)
    each = config.actor_rollout_ref.rollout.tensor_model_parallel_size
    if gpus < gpus_needed(config):
        more = f" and actor_rollout_ref.rollout.replicas takes {replicas} x {each} more" * (replicas > 0)
        raise ConfigError(
            f"trainer.n_gpus_per_node is {ranks}{more}, but PyTorch sees {gpus} GPU(s). "
            "Lower it, list more devices in system.CUDA_VISIBLE_DEVICES, or set trainer.device=cpu."
        )


def _count_gpus() -> int:
    if has_cpu_torch():
        return 0
    import torch

    return torch.cuda.device_count()


def count_cores() -> int:
    """The physical cores that this process may use. More threads than that make matrix products much slower."""
    limits = [psutil.cpu_count(logical=False) or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = Path("/sys/fs/cgroup/cpu.max")  # a container's share
    if quota.is_file() and (fields := quota.read_text().split())[0].isdigit():
        limits.append(int(fields[0]) // int(fields[1]))
    return min(limits)


def check_room_for_players(config: Config, hardware: Hardware, training: bool) -> None:
    """Where a server's model is evaluated, the workers are on CPUs, and nothing has yet asked if it fits there."""
    if not config.loads_model(training) and config.trainer.device == "auto" and _billions_if_large(config):
        raise ConfigError(
            f"Outside training a vLLM server takes no other players, and {config.actor_rollout_ref.model.path} is too "
            f"large for {hardware}. Set actor_rollout_ref.rollout.name=vllm, or trainer.device=cpu to go ahead anyway."
        )


def _billions_if_large(config: Config) -> float | None:
    size = billions_of_parameters(config.actor_rollout_ref.model.path)
    return size if size is not None and size >= CPU_LIMIT_BILLIONS else None


def _refuse_large_model(config: Config, training: bool) -> None:
    if _billions_if_large(config) is None:
        return
    raise ConfigError(
        f"No GPU was found, and {'training' if training else 'evaluating'} {config.actor_rollout_ref.model.path} on a "
        "CPU would be very slow. `ragen plan --gpu-gb 80` shows what it takes on a GPU.\n"
        "To train a small model on this machine instead, use --config-name quickstart. "
        "To choose another model, set model_path. To run this one on the CPU anyway, set trainer.device=cpu."
    )
