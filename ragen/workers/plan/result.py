"""A memory plan, and how it is shown: in one line, as a table, and as JSON."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ragen.settings.schema import Config
from ragen.workers.hardware import Hardware, Memory
from ragen.workers.plan.estimate import GB, MemoryUsage, Phase


@dataclass(frozen=True)
class Plan:
    config: Config
    """The run's, with every key that the plan chooses settled."""
    hardware: Hardware
    memory: Memory
    limits: tuple[float, float]
    """The bytes that may be filled on a GPU and on the host."""
    phases: list[Phase]
    chosen: dict[str, Any]
    """The keys that the plan has set and that act on this run."""
    vllm_shortfall: float
    """The bytes that vLLM's share of its GPU lacks for its weights and one context."""
    remedies: list[str] = field(default_factory=list)
    """If the run does not fit, overrides with each of which it would."""

    @property
    def fits(self) -> bool:
        return self.fullness <= 1 and not self.vllm_shortfall

    @property
    def fullness(self) -> float:
        """The share of its limit that the fuller of the two memories reaches."""
        device = max(phase.device.total for phase in self.phases)
        return max(device / self.limits[0], self.host_peak_gb * GB / self.limits[1])

    @property
    def peak_gb(self) -> float:
        """On one GPU. With no GPU, of all the processes on a node."""
        return max(phase.device.total for phase in self.phases) / GB if self._on_gpu else self.host_peak_gb

    @property
    def host_peak_gb(self) -> float:
        return max(phase.host.total for phase in self.phases) / GB

    @property
    def _on_gpu(self) -> bool:
        return self.hardware.device == "cuda"

    def summary(self) -> str:
        """The peak and the choices, in one line."""
        has = (self.memory.device if self._on_gpu else self.memory.host) / GB
        choices = dict.fromkeys(
            f"{_short(key)}={_as_typed(value)}" for key, value in self.chosen.items() if value or "offload" not in key
        )
        said = f" Chose {', '.join(choices)}." if choices else ""
        host = f" on each GPU, and {self.host_peak_gb:.0f} GB of CPU memory" if self._on_gpu else ""
        return f"Memory plan: at most {self.peak_gb:.1f} of {has:.3g} GB{host}.{said}"

    def verdict(self) -> str:
        if self.fits:
            return self.summary()
        lines = [f"{self.config.actor_rollout_ref.model.path} does not fit: {self._obstacle()}."]
        if self.remedies:
            lines += ["It would fit with any one of these lines:", *(f"  {remedy}" for remedy in self.remedies)]
        else:
            lines.append("Choose a smaller model_path, or a machine with more memory.")
        if any("lora.rank" in remedy for remedy in self.remedies):
            lines.append("LoRA wants about ten times the learning rates, as the base-lora preset has.")
        if self.config.trainer.memory_gb is not None:
            lines.append(f"The plan counted on trainer.memory_gb={self.config.trainer.memory_gb:g}.")
        return "\n".join(lines)

    def _obstacle(self) -> str:
        if self.fullness <= 1:
            return f"vLLM needs {self.vllm_shortfall / GB:.1f} GB more than its share of a GPU"
        on_gpu = self._on_gpu and self.peak_gb * GB > self.limits[0]
        needed, limit = (self.peak_gb, self.limits[0]) if on_gpu else (self.host_peak_gb, self.limits[1])
        place = "on each GPU" if on_gpu else "of CPU memory"
        return f"it needs at least {needed:.2f} GB {place}, and a plan may fill {limit / GB:.2f}, which is 95% of it"

    def as_json(self) -> dict[str, Any]:
        def in_gb(usage: MemoryUsage) -> dict[str, float]:
            return {name: round(size / GB, 3) for name, size in (asdict(usage) | {"total": usage.total}).items()}

        return {
            "fits": self.fits,
            "peak_gb": round(self.peak_gb, 3),
            "host_peak_gb": round(self.host_peak_gb, 3),
            "device": self.hardware.device,
            "ranks": self.hardware.ranks,
            "engine": self.config.actor_rollout_ref.rollout.name,
            "gpu_gb": round(self.memory.device / GB, 3) if self._on_gpu else None,
            "host_gb": round(self.memory.host / GB, 3) if math.isfinite(self.memory.host) else None,
            "chosen": self.chosen,
            "remedies": self.remedies,
            "phases": {phase.name: {"device": in_gb(phase.device), "host": in_gb(phase.host)} for phase in self.phases},
        }

    def __str__(self) -> str:
        tables = [("GB on each GPU", "device")] * self._on_gpu + [("GB of CPU memory", "host")]
        names = [*(part.name for part in fields(MemoryUsage)), "total"]
        lines = [f"{self.config.actor_rollout_ref.model.path} on {self.hardware}"]
        for title, place in tables:
            lines += ["", title.ljust(17) + "".join(name.rjust(12) for name in names)]
            for phase in self.phases:
                sizes = (getattr(getattr(phase, place), name) / GB for name in names)
                lines.append(phase.name.ljust(17) + "".join(f"{size:12.1f}" for size in sizes))
        return "\n".join([*lines, "", self.verdict()])


def _short(key: str) -> str:
    """Enough of a key to recognise it by."""
    *sections, name = key.split(".")
    if name.endswith("offload"):
        return f"the {'critic' if sections[0] == 'critic' else sections[1]}'s {name}"
    return "rollout.name" if name == "name" else name


def _as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
