"""Where the commands and the workers ask for a plan. The model stack is imported only once one is needed."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from ragen.settings.schema import Config
from ragen.workers.hardware import Hardware, Memory, choose_hardware, hardware_of, memory_here
from ragen.workers.rollout_backends.choice import engines_for, has_vllm, with_engine

if TYPE_CHECKING:
    from ragen.workers.plan.search import Plan


def plan_run(config: Config, training: bool, gpu_gb: float | None = None) -> "Plan":
    """For this machine, or with `gpu_gb`, for one with such GPUs, vLLM, and any amount of CPU memory."""
    if gpu_gb is None:
        hardware = choose_hardware(config, training, any_size=True)
        return _plan(config, hardware, memory_here(hardware), training, has_vllm())
    memory = Memory(gpu_gb * 1e9, gpu_gb * 1e9, math.inf)
    return _plan(config, hardware_of(config, on_gpus=True, threads=1), memory, training, vllm=True)


def fitting_plan(config: Config, hardware: Hardware, memory: Memory, training: bool) -> "Plan":
    """Refuses a run that cannot fit, or whose settings do not suit the engine that it gets."""
    from ragen.workers.plan.search import require_fit

    plan = require_fit(_plan(config, hardware, memory, training, has_vllm()))
    with_engine(plan.config, hardware, training)
    return plan


def _plan(config: Config, hardware: Hardware, memory: Memory, training: bool, vllm: bool) -> "Plan":
    from ragen.model.limits import within_positions
    from ragen.workers.plan.search import make_plan

    config = within_positions(config, training)
    if (gigabytes := config.trainer.memory_gb) is not None:
        on_gpu = hardware.device == "cuda"
        memory = replace(memory, device=gigabytes * 1e9) if on_gpu else replace(memory, host=gigabytes * 1e9)
    return make_plan(config, hardware, memory, training, engines_for(config, hardware, vllm))
