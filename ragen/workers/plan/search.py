"""Settles the keys that were left null, by trying settings from the fastest to the smallest until a `Plan` fits."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

from ragen.algo.registry import uses_critic, uses_reference
from ragen.errors import ConfigError
from ragen.model.shape import Shape, shape_of
from ragen.settings.schema import Config
from ragen.settings.schema.models import CPU_CACHE_GB
from ragen.workers import Role
from ragen.workers.hardware import Hardware, Memory, jobs_at_once
from ragen.workers.plan.estimate import GB, MemoryEstimate, MemoryUsage, Phase, lengths_of
from ragen.workers.rollout_backends import decodes_in_workers


@dataclass(frozen=True)
class Plan:
    """A run's settings with the memory that they take. It shows itself in one line, as a table, or as JSON."""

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
        """Whether every phase of a step stays within the memory that the run may use."""
        return self.fullness <= 1 and not self.vllm_shortfall

    @property
    def fullness(self) -> float:
        """The share of its limit that the fuller of the two memories reaches."""
        device = max(phase.device.total for phase in self.phases)
        return max(device / self.limits[0], self.host_peak_gb * GB / self.limits[1])

    @property
    def peak_gb(self) -> float:
        """The most memory in use on one GPU, or with no GPU, by all the processes on a node."""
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


USABLE = 0.95
"""The share of any memory that a plan may fill."""
COMFORTABLE_ON_CPU = 0.5
"""Other programs use a CPU's memory too, so speed is bought with at most this share, which a sweep divides."""
COMFORTABLE_CONTEXTS = 8
"""A cache for fewer whole contexts than this makes rollouts wait, so it is a last resort."""
WHOLE_GPU = 0.9
"""The engine's share of a GPU that it has to itself."""
BUDGETS = {"cuda": 16384, "cpu": 1024}
"""Larger passes than these are no faster, however long the contexts are."""
SMALL_MODEL = 2e7
"""With fewer parameters, the fixed costs of a pass on a CPU count, so its budget is twice as large."""

_ROLLOUT = "actor_rollout_ref.rollout"
_CHECKPOINTING = ("actor_rollout_ref.model.enable_gradient_checkpointing", "critic.model.enable_gradient_checkpointing")
_MICRO_BATCHES = (
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu",
    "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu",
    f"{_ROLLOUT}.log_prob_micro_batch_size_per_gpu",
    "critic.ppo_micro_batch_size_per_gpu",
)
_OFFLOADS = (  # the cheapest first
    "actor_rollout_ref.ref.fsdp_config.param_offload",
    "critic.model.fsdp_config.optimizer_offload",
    "actor_rollout_ref.actor.fsdp_config.optimizer_offload",
    "critic.model.fsdp_config.param_offload",
    "actor_rollout_ref.actor.fsdp_config.param_offload",
)
_CHEAP_OFFLOADS = 3
"""The others move a learner's weights in every pass."""
_SHARE, _CACHE = f"{_ROLLOUT}.gpu_memory_utilization", f"{_ROLLOUT}.kv_cache_gb"
_CHOSEN = ("micro_token_budget", *_MICRO_BATCHES, *_CHECKPOINTING, *_OFFLOADS, _SHARE, _CACHE)
Settings = dict[str, Any]
"""Values by their dotted keys."""


def make_plan(config: Config, hardware: Hardware, memory: Memory, training: bool, engines: list[str]) -> Plan:
    """The plan with the first of `engines` that fits. If none does, the smallest one, with what would help."""
    plan = _PlanSearch(config, hardware, memory, training).best(engines)
    if plan.fits:
        return plan

    def fits(remedy: _Remedy) -> bool:
        changed = _with(config, remedy.changes)
        on = replace(hardware, ranks=changed.trainer.nnodes * changed.trainer.n_gpus_per_node)
        may_choose = f"{_ROLLOUT}.name" in remedy.changes
        return _PlanSearch(changed, on, memory, training).best([*engines, *["torch"] * may_choose]).fits

    kinds = _remedies(config, hardware, training)
    found = [remedy for kind in kinds if (remedy := next(filter(fits, kind), None))]
    if not found:  # then several together, beginning with those that change the run least
        together = itertools.accumulate((kind[-1] for kind in kinds[:-1] if kind), _Remedy.plus)
        found = list(itertools.islice(filter(fits, together), 1))
    return replace(plan, remedies=[" ".join(f"{key}={value}" for key, value in each.typed.items()) for each in found])


def require_fit(plan: Plan) -> Plan:
    if not plan.fits:
        raise ConfigError(f"{plan.verdict()}\n`ragen plan` with the same arguments shows where the memory goes.")
    return plan


@dataclass
class _PlanSearch:
    config: Config
    hardware: Hardware
    memory: Memory
    training: bool

    def __post_init__(self) -> None:
        self._shapes: dict[Role, Shape] = {"actor": shape_of(self.config.actor_rollout_ref.model)}
        if self.training and uses_critic(self.config):
            self._shapes["critic"] = shape_of(self.config.critic.model)
        if self.training and self.config.teacher_model:
            self._shapes["teacher"] = shape_of(self.config.teacher_model)
        self._given = _given(self.config)
        self._on_gpu = self.hardware.device == "cuda"
        self._lengths = lengths_of(self.config, self.training, self._on_gpu)

    def best(self, engines: list[str]) -> Plan:
        """The first plan that fits, or else the one that comes nearest."""
        misfits = []
        for engine, comfortable in itertools.product(engines, (True, False)):
            for settings in self._candidates(comfortable):
                plan = self._plan({f"{_ROLLOUT}.name": engine} | settings, comfortable)
                if plan.fits:
                    return plan
                if not comfortable:
                    misfits.append(plan)
        return min(misfits, key=lambda plan: plan.fullness)

    def _candidates(self, comfortable: bool) -> Iterator[Settings]:
        """Offload costs more time than checkpointing. Small passes, which carry most, are a last resort."""
        large = BUDGETS[self.hardware.device]
        large *= 2 if not self._on_gpu and self._shapes["actor"].parameters < SMALL_MODEL else 1
        passes = [(mode, n) for mode in (False, "selective", True) for n in (large, large // 2)]
        if not comfortable:
            passes += [(True, large // 4), (True, large // 8)]
        most_offloads = (_CHEAP_OFFLOADS if comfortable else len(_OFFLOADS)) * self._on_gpu
        sizes = [self._given[key] for key in _MICRO_BATCHES if self._given[key]]
        for offloads, (mode, budget) in itertools.product(range(1 + most_offloads), passes):
            settings: Settings = dict.fromkeys(_MICRO_BATCHES, min(sizes)) if sizes else {"micro_token_budget": budget}
            settings |= dict.fromkeys(_CHECKPOINTING, mode) | {key: key in _OFFLOADS[:offloads] for key in _OFFLOADS}
            yield {key: value for key, value in settings.items() if self._given[key] is None}

    def _plan(self, settings: Settings, comfortable: bool) -> Plan:
        config = _with(self.config, settings)
        rollout, card = config.actor_rollout_ref.rollout, self.memory.card
        estimate = MemoryEstimate(config, self.hardware, self.training, self._shapes, self._lengths)
        engine, cache = estimate.engine_without_cache(), self._cache(estimate, comfortable)
        sized: Settings = {}
        vllm_shortfall = 0.0
        if rollout.name == "vllm":
            shares_gpu = self._on_gpu and not rollout.replicas
            sized[_SHARE] = min(1, _rounded_up((engine + cache) / card)) if shares_gpu else WHOLE_GPU
            needed = engine + estimate.cache_for(rollout.max_model_len)
            vllm_shortfall = max(0, needed - (rollout.gpu_memory_utilization or sized[_SHARE]) * card) * self._on_gpu
        if decodes_in_workers(config) or (rollout.name == "vllm" and not self._on_gpu):
            sized[_CACHE] = _rounded_up(cache / GB)
        if decodes_in_workers(config):  # its cache grows only as far as a batch needs; on a GPU it doubles as it does
            needed = estimate.cache_for(estimate.tokens_in_rollout(), estimate.sequences_in_rollout())
            cache = min(cache, needed * (2 if self._on_gpu else 1))
        settings |= {key: value for key, value in sized.items() if self._given[key] is None}
        chosen = {key: value for key, value in settings.items() if self._given[key] != value and self._acts(key)}
        if chosen.get(_CACHE) == CPU_CACHE_GB:  # which is only the usual limit
            del chosen[_CACHE]
        limits, phases = self._limits(comfortable), estimate.phases(cache)
        return Plan(_with(self.config, settings), self.hardware, self.memory, limits, phases, chosen, vllm_shortfall)

    def _cache(self, estimate: MemoryEstimate, comfortable: bool) -> float:
        """The bytes for keys and values: as the user has set them, or else the room that is left."""
        rollout = self.config.actor_rollout_ref.rollout
        if rollout.kv_cache_gb is not None:
            return rollout.kv_cache_gb * GB
        least = estimate.cache_for(rollout.max_model_len)
        in_share = (rollout.gpu_memory_utilization or WHOLE_GPU) * self.memory.card - estimate.engine_without_cache()
        if self._on_gpu and rollout.gpu_memory_utilization is not None:
            return max(least, in_share)
        if comfortable:
            tokens = min(estimate.tokens_in_rollout(), COMFORTABLE_CONTEXTS * self._lengths.context)
            least = max(least, estimate.cache_for(tokens, min(estimate.sequences_in_rollout(), COMFORTABLE_CONTEXTS)))
        room = self._room(estimate, self._limits(comfortable))
        return max(least, min(room, in_share)) if self._on_gpu else min(max(least, room), CPU_CACHE_GB * GB)

    def _room(self, estimate: MemoryEstimate, limits: tuple[float, float]) -> float:
        """For the cache, in the fullest of the phases that hold it. A little is left for rounding."""

        def used(phase: Phase) -> float:
            return phase.device.total if self._on_gpu else phase.host.total

        pairs = zip(estimate.phases(cache=0), estimate.phases(cache=GB), strict=True)
        growth = [(used(empty), (used(filled) - used(empty)) / GB) for empty, filled in pairs]
        limit = limits[0 if self._on_gpu else 1] - 0.01 * GB
        return min(((limit - start) / slope for start, slope in growth if slope > 0.5), default=math.inf)

    def _limits(self, comfortable: bool) -> tuple[float, float]:
        """The bytes that may be filled on a device and on the host."""
        share = COMFORTABLE_ON_CPU / jobs_at_once() if comfortable and not self._on_gpu else USABLE
        return self.memory.device * USABLE if self._on_gpu else math.inf, self.memory.host * share

    def _acts(self, key: str) -> bool:
        if key.startswith(_ROLLOUT) and key not in _MICRO_BATCHES:
            return True
        if key in _OFFLOADS and not self._on_gpu:
            return False
        has_reference = uses_reference(self.config) and not self.config.actor_rollout_ref.model.lora_rank
        has_reference |= "teacher" in self._shapes  # which follows the reference's keys
        lacks_role = ("critic" in key and not uses_critic(self.config)) or (".ref." in key and not has_reference)
        return self.training and not lacks_role


class _Remedy(NamedTuple):
    typed: Settings
    """As a user would write it."""
    changes: Settings
    """The keys that this feeds."""

    def plus(self, other: "_Remedy") -> "_Remedy":
        return _Remedy(self.typed | other.typed, self.changes | other.changes)


def _remedies(config: Config, hardware: Hardware, training: bool) -> list[list[_Remedy]]:
    """Each kind of change that saves memory, from its mildest form to its strongest. More GPUs come last."""
    model, rollout = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout

    def plain(settings: Settings) -> _Remedy:
        return _Remedy(settings, settings)

    def lora(typed: str, key: str, value: object) -> _Remedy:
        return _Remedy({typed: value}, {f"{role}.model.{key}": value for role in ("actor_rollout_ref", "critic")})

    fixed = [key for key, value in _given(config).items() if key in _CHOSEN and value is not None]
    fed = _MICRO_BATCHES if config.micro_batch_size_per_gpu else ()
    typed = ["micro_batch_size_per_gpu"] * bool(fed) + [key for key in fixed if key not in fed]
    adapter = [lora("lora.rank", "lora_rank", 64)] * (training and not model.lora_rank)
    nf4 = functools.reduce(_Remedy.plus, [*adapter, lora("lora.base_dtype", "base_dtype", "nf4")])
    lengths = [n for n in (rollout.max_model_len >> k for k in (1, 2, 3, 4)) if n >= 2 * rollout.response_length]
    is_plain_vllm = rollout.name == "vllm" and not rollout.replicas and rollout.tensor_model_parallel_size == 1
    has_own_critic = training and uses_critic(config) and not config.critic.enable
    can_grow = hardware.device == "cuda" and config.trainer.launcher == "ray"
    gpus = [n for n in (2, 4, 8) if can_grow and n >= config.trainer.n_gpus_per_node]
    split = [{"trainer.n_gpus_per_node": n, f"{_ROLLOUT}.tensor_model_parallel_size": n} for n in gpus]
    return [
        [_Remedy(dict.fromkeys(typed, "null"), dict.fromkeys(fixed))] * bool(fixed),
        [plain({f"{_ROLLOUT}.name": "auto"})] * is_plain_vllm,
        adapter,
        [nf4] * (model.base_dtype != "nf4"),
        [plain({"algorithm.adv_estimator": "grpo"})] * has_own_critic,
        [plain({f"{_ROLLOUT}.max_model_len": length}) for length in lengths],
        [plain({"trainer.n_gpus_per_node": n}) for n in gpus] + [plain(settings) for settings in split],
    ]


def _rounded_up(value: float) -> float:
    return math.ceil(value * 1000) / 1000


def _given(config: Config) -> Settings:
    return {key: attrgetter(key)(config) for key in (*_CHOSEN, f"{_ROLLOUT}.name")}


def _with(config: Config, settings: Settings) -> Config:
    changes: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        section = changes
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return config.with_changes(changes)
