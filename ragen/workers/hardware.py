"""What a run has to work with, and whether that is enough."""

import importlib.metadata
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from ragen.errors import ConfigError
from ragen.model.source import billions_of_parameters
from ragen.settings.schema import Config

CPU_LIMIT_BILLIONS = 1.0


@dataclass(frozen=True)
class Hardware:
    device: Literal["cpu", "cuda"]
    ranks: int
    threads: int
    """For each rank."""
    dtype: Literal["float32", "bfloat16"]

    def __str__(self) -> str:
        kind = "GPU" if self.device == "cuda" else "CPU rank"
        threads = "" if self.device == "cuda" else f" x {self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.ranks} {kind}{'s' * (self.ranks > 1)}{threads}, {self.dtype}"


def choose_hardware(config: Config, training: bool) -> Hardware:
    if config.actor_rollout_ref.rollout.name == "api":  # the model is someone else's to hold
        return Hardware("cpu", 0, 1, "float32")
    if config.system.CUDA_VISIBLE_DEVICES is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = config.system.CUDA_VISIBLE_DEVICES
    wanted, ranks = config.trainer.device, config.trainer.n_gpus_per_node
    gpus = 0 if wanted == "cpu" else _count_gpus()
    if gpus < ranks and (gpus or wanted == "cuda"):
        raise ConfigError(
            f"trainer.n_gpus_per_node is {ranks}, but PyTorch sees {gpus} GPU(s). "
            "Lower it, list more devices in system.CUDA_VISIBLE_DEVICES, or set trainer.device=cpu."
        )
    if not gpus and wanted == "auto":
        _refuse_large_model(config, training)
    dtype = config.actor_rollout_ref.rollout.dtype
    if dtype == "auto":
        dtype = "bfloat16" if gpus else "float32"
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(asked) if asked.isdigit() else _count_cores() // ranks
    return Hardware("cuda" if gpus else "cpu", ranks, max(1, threads), dtype)


def _count_gpus() -> int:
    if importlib.metadata.version("torch").endswith("+cpu"):  # spares the seconds that importing torch takes
        return 0
    import torch

    return torch.cuda.device_count()


def _count_cores() -> int:
    """The physical cores that this process may use. More threads than that make matrix products much slower."""
    limits = [psutil.cpu_count(logical=False) or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = Path("/sys/fs/cgroup/cpu.max")  # a container's share
    if quota.is_file() and (fields := quota.read_text().split())[0].isdigit():
        limits.append(int(fields[0]) // int(fields[1]))
    return min(limits)


def _refuse_large_model(config: Config, training: bool) -> None:
    path = config.actor_rollout_ref.model.path
    size = billions_of_parameters(path)
    if size is None or size < CPU_LIMIT_BILLIONS:
        return
    # A trained parameter takes 16 bytes: fp32 weight, gradient and two Adam moments. The engine keeps a bf16 copy.
    lora = config.actor_rollout_ref.model.lora_rank > 0
    held = (4 if lora else 16) * (1 + config.uses_critic) + 4 * (config.uses_reference and not lora)
    gigabytes = size * (held + 2 if training else 2)
    job = f"Training {path}{' with a critic' * config.uses_critic}" if training else f"Evaluating {path}"
    raise ConfigError(
        f"No GPU was found. {job} needs about {gigabytes:.0f} GB of GPU memory in all, before activations.\n"
        "To train a small model on this machine instead, use --config-name quickstart. "
        "To choose another model, set model_path. To run this one on the CPU anyway, set trainer.device=cpu."
    )
