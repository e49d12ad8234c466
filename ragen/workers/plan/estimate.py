"""The memory that a run with settled settings holds in each phase of a step.

Weights, gradients and optimiser state are counted exactly. Activations, logits and the cache are those of the longest
episodes that the run can have. Their factors were read from the tensors of real passes, and a test holds them to those.
"""

import contextlib
from dataclasses import astuple, dataclass

from ragen.algo.registry import uses_critic, uses_reference
from ragen.engine.prefix_cache import CPU_PASS
from ragen.engine.state_cache import STATE_SHARE
from ragen.engine.vllm.arguments import LORA_RANKS, loads_as_it_is, sleeps, slot_for
from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.llm_agent.ctx_manager import Prompts
from ragen.llm_agent.env_state import View
from ragen.llm_agent.es_manager import build_factory
from ragen.llm_agent.games.players import BASE, has_own_weights, players_of, weights_of
from ragen.model.logprobs import LOGITS_PER_CHUNK
from ragen.model.nf4 import BYTES_PER_WEIGHT
from ragen.model.shape import Shape
from ragen.model.source import base_of_adapter, is_random
from ragen.model.vision import IMAGE_CACHE_BYTES
from ragen.settings.schema import Config
from ragen.settings.schema.models import CPU_CACHE_GB, FsdpConfig, ModelConfig
from ragen.workers import Role
from ragen.workers.hardware import Hardware
from ragen.workers.plan.layout import critic_shares_base, keeps_base_whole, samples_from_actor
from ragen.workers.rollout_backends import decodes_in_workers
from ragen.workers.snapshots import BYTES_PER_FILE

FIXED_BOARDS = ("bandit", "frozen_lake", "sokoban")
"""Environments whose observations are all about as long as the first."""
TOKENS_PER_BYTE = 0.4
"""For a board and its instructions. A `random:` model has a token for each byte."""
TEMPLATE_TOKENS = 12
"""What a chat template puts around one exchange."""


@dataclass(frozen=True)
class Lengths:
    """How long a run's episodes can get, in tokens, as far as that shows before any is played."""

    context: int
    """The longest turn, with its reply."""
    sampled: int
    """In one episode."""
    shared: int
    """The prompt that a group has in common."""
    own: int
    """The distinct tokens that an episode adds to that."""

    def tokens_of(self, episodes: int, group_size: int) -> int:
        return -(-episodes // group_size) * self.shared + episodes * self.own


def lengths_of(config: Config, training: bool, on_gpu: bool) -> Lengths:
    """On a GPU, where a wrong guess ends the run, every context is taken to reach `max_model_len`."""
    tags = config.es_manager.played_tags(training)
    if on_gpu or not all(_is_fixed_board(config, tag) for tag in tags) or config.sft.source not in (None, "solver"):
        return _at_the_limit(config, has_tools=any(config.tools_of(tag) for tag in tags))
    return Lengths(*map(max, zip(*(astuple(_on_board(config, tag)) for tag in tags), strict=True)))


def _at_the_limit(config: Config, has_tools: bool) -> Lengths:
    proxy, rollout = config.agent_proxy, config.actor_rollout_ref.rollout
    longest, reply = rollout.max_model_len, rollout.response_length
    if config.sft.source or has_tools:  # a demonstration has its own length, and each call of a tool is a turn
        return Lengths(longest, longest, 0, longest)
    if proxy.max_turn == 1:
        return Lengths(
            longest, reply * config.replies_per_decision, longest - reply, reply * config.replies_per_decision
        )
    turns = proxy.max_turn * config.replies_per_decision
    return Lengths(longest, turns * reply, 0, longest * (turns if _rewrites(config) else config.replies_per_decision))


def _on_board(config: Config, tag: str) -> Lengths:
    proxy, rollout = config.agent_proxy, config.actor_rollout_ref.rollout
    form, prompts = ReplyFormat(config, tag), Prompts(config, str, lambda tag: ReplyFormat(config, tag))
    with contextlib.closing(build_factory(tag, config)()) as env:
        view = View(1, env.reset(seed=0), env.legend(), tuple(env.legal_actions()), None, 1, 0.0, "", ())

    def tokens(text: str) -> int:
        return round(len(text.encode()) * (1 if is_random(config.actor_rollout_ref.model.path) else TOKENS_PER_BYTE))

    reply = sampled = rollout.response_length
    if proxy.constrain_actions and not proxy.enable_think:
        reply = min(reply, tokens(form.example(max(view.legal_actions, key=len) * form.max_actions)))
        sampled = 2 * form.max_actions  # the rest is forced
    prompt = tokens(prompts.system(tag, view) + prompts.user(tag, view, True)) + TEMPLATE_TOKENS
    exchange = tokens(prompts.user(tag, view, False)) + TEMPLATE_TOKENS + reply
    turns = (
        min(proxy.max_turn, config.custom_envs[tag].max_actions_per_traj) if proxy.constrain_actions else proxy.max_turn
    )
    window = 1 if proxy.without_history else proxy.max_context_window if proxy.max_context_window > 0 else turns
    context = min(rollout.max_model_len, prompt + (min(window, turns) - 1) * exchange + reply)
    own = reply + (turns - 1) * (context if _rewrites(config) else exchange)
    candidates = config.replies_per_decision
    return Lengths(context, turns * sampled * candidates, prompt, own + (candidates - 1) * turns * reply)


def _is_fixed_board(config: Config, tag: str) -> bool:
    has_more_text = config.tools_of(tag) or config.agent_proxy.memory.enable
    return config.custom_envs[tag].env_type in FIXED_BOARDS and not has_more_text


def _rewrites(config: Config) -> bool:
    proxy = config.agent_proxy
    return proxy.without_history or proxy.drop_earlier_thinking or proxy.max_context_window > 0


GB = 1e9
FP32 = 4
CUDA_CONTEXT = 1.0 * GB
"""For each process on a GPU, with its libraries' workspaces."""
VLLM_GRAPHS = 0.5 * GB
PROCESSES = {"driver": 0.4 * GB, "ray": 0.3 * GB, "cpu": 0.35 * GB, "cuda": 1.5 * GB, "vllm": 2.0 * GB}
"""CPU memory before any weights: the driver, a Ray node, a worker on either device, and a vLLM replica."""
FRAGMENTATION = {"cuda": 1.1, "cpu": 1.2, "inline with an adapter": 1.4}
"""What the allocator holds for each byte of short-lived tensors. Only Ray's workers get `patches/allocator.py`."""
CACHE_GAPS = {"cuda": 1.0, "cpu": 1.5}
"""The built-in cache doubles as it fills, and a CPU worker's heap keeps some of the stores that it has outgrown."""
CARRIED_GAPS = 1.5
"""What a CPU's heap holds beyond an update's tensors, for each carried byte. Fitted to `benchmarks.memory_plan`."""
LOGIT_COPIES = 2.5
"""With a temperature and a constraint: the logits before and after, and the masks."""
SCAN_COPIES, TOKENS_PER_STATE = 6, 16
"""What a recurrent layer saves for its backward pass: copies of its inputs in fp32, and states."""


@dataclass(frozen=True)
class MemoryUsage:
    """Bytes, by what they hold."""

    weights: float = 0
    optimizer: float = 0
    gradients: float = 0
    activations: float = 0
    logits: float = 0
    sampler: float = 0
    runtime: float = 0

    @property
    def total(self) -> float:
        return float(sum(vars(self).values()))

    def __add__(self, other: "MemoryUsage") -> "MemoryUsage":
        return MemoryUsage(**{name: size + getattr(other, name) for name, size in vars(self).items()})

    def __mul__(self, factor: float) -> "MemoryUsage":
        return MemoryUsage(**{name: size * factor for name, size in vars(self).items()})


@dataclass(frozen=True)
class Phase:
    name: str
    device: MemoryUsage
    """On one GPU, or for one CPU rank."""
    host: MemoryUsage
    """A node's CPU memory. With no GPU, that includes what its ranks hold."""


@dataclass(frozen=True)
class _Network:
    role: Role
    shape: Shape
    model: ModelConfig
    fsdp: FsdpConfig

    @property
    def parameters(self) -> int:
        return self.shape.parameters - self.shape.head * (self.role == "critic")

    @property
    def learns(self) -> bool:
        return self.role in ("actor", "critic")

    @property
    def trained(self) -> int:
        return 0 if not self.learns else self.shape.adapter if self.model.lora_rank else self.parameters

    @property
    def quantized(self) -> int:
        return self.shape.quantizable * (self.model.base_dtype == "nf4")

    @property
    def frozen(self) -> int:
        """Apart from those that are quantised."""
        return self.parameters - self.quantized if self.model.lora_rank or not self.learns else 0


class MemoryEstimate:
    def __init__(
        self, config: Config, hardware: Hardware, training: bool, shapes: dict[Role, Shape], lengths: Lengths
    ) -> None:
        roles = config.actor_rollout_ref
        self._config, self._hardware, self._training = config, hardware, training
        self._rollout, self._lengths = roles.rollout, lengths
        self._on_gpu = hardware.device == "cuda"
        self._decodes = decodes_in_workers(config)
        self._width = 2 if hardware.dtype == "bfloat16" else FP32
        self._actor = _Network("actor", shapes["actor"], roles.model, roles.actor.fsdp_config)
        self._networks = [self._actor] * training
        if training and uses_critic(config):
            model = config.critic.model
            self._networks.append(_Network("critic", shapes["critic"], model, model.fsdp_config))
        if training and uses_reference(config) and not roles.model.lora_rank:
            self._networks.append(_Network("ref", shapes["actor"], roles.model, roles.ref.fsdp_config))
        if training and config.teacher_model:
            self._networks.append(_Network("teacher", shapes["teacher"], config.teacher_model, roles.ref.fsdp_config))

    def phases(self, cache: float) -> list[Phase]:
        """With `cache` bytes of keys and values in the engine."""
        rest, offloaded = self._at_rest()
        sampling, between = self._engine(cache)
        phases = [("load", rest + between, self._loading()), ("rollout", rest + sampling, MemoryUsage())]
        if self._training:
            scoring = max((self._pass(network, False)[0] for network in self._networks), key=lambda usage: usage.total)
            phases.append(("score", rest + between + scoring, MemoryUsage()))
            for network in reversed([network for network in self._networks if network.trained]):
                device, host = self._pass(network, True)
                phases.append((f"update {network.role}", rest + between + device, host))
            phases.append(("save", rest + between, self._saving()))
        return [Phase(name, device, self._node(device, offloaded) + host) for name, device, host in phases]

    def cache_for(self, tokens: float, sequences: int = 1) -> float:
        """The bytes of a cache with room for so many tokens, and for the recurrent states of so many sequences."""
        shape = self._actor.shape
        keys = tokens * self._width * (shape.keys_and_values + shape.hidden * self._decodes)
        if not (self._decodes and shape.states):
            return keys + sequences * shape.states * FP32
        return max(keys / (1 - STATE_SHARE), (2 * sequences + 1) * shape.states * FP32 / STATE_SHARE)

    def sequences_in_rollout(self) -> int:
        manager = self._config.es_manager
        return min(self._rollout.max_num_seqs, max(batch.most_episodes for batch in (manager.train, manager.val)))

    def tokens_in_rollout(self) -> float:
        """The most distinct tokens that a batch can leave in one rank's cache."""
        manager = self._config.es_manager
        batches = [manager.val, *[manager.train] * self._training]
        most = max(self._lengths.tokens_of(batch.most_episodes, batch.group_size) for batch in batches)
        return max(most / self._hardware.ranks, self._lengths.context)

    def engine_without_cache(self) -> float:
        """What counts towards `gpu_memory_utilization`, apart from keys and values."""
        shape, rollout, work = self._actor.shape, self._rollout, self._engine_work()
        if self._decodes:
            return self._whole(self._actor) + work
        adapters = 0.0
        if self._training and (rank := self._actor.model.lora_rank):  # each takes a slot, which may be wider
            slot = slot_for(min(LORA_RANKS[-1], rank * (2 if shape.has_experts else 1)))
            adapters = shape.adapter * slot / rank * self._width * rollout.max_loras
        return ((shape.parameters + shape.tower) * self._width + adapters) / rollout.tensor_model_parallel_size + work

    def _at_rest(self) -> tuple[MemoryUsage, MemoryUsage]:
        """What a rank holds for the whole run: on its device, and offloaded."""
        ranks = self._hardware.ranks
        device = MemoryUsage(runtime=CUDA_CONTEXT * self._on_gpu)
        host = MemoryUsage(runtime=IMAGE_CACHE_BYTES * bool(self._actor.shape.tower))
        bases: dict[tuple[object, ...], float] = {("tower", False): self._actor.shape.tower * self._width}
        for network in self._networks:
            is_offloaded = self._on_gpu and bool(network.fsdp.param_offload)
            is_shared = network.role == "critic" and critic_shares_base(self._config)
            owner = "actor" if is_shared else network.role
            is_whole = self._keeps_whole(network)
            bases[owner, "nf4", False] = network.quantized * BYTES_PER_WEIGHT
            if network.frozen:  # the actor comes first, and its base has the head too
                size = network.frozen * self._width / (1 if is_whole else ranks)
                bases.setdefault((owner, is_whole, is_offloaded), size)
            weights = MemoryUsage(weights=network.trained * FP32 / ranks)
            moments = MemoryUsage(optimizer=2 * weights.weights)
            if is_offloaded:
                host += weights + moments
            elif self._on_gpu and network.fsdp.optimizer_offload:
                device, host = device + weights, host + moments
            else:
                device += weights + moments
        device += MemoryUsage(weights=sum(size for key, size in bases.items() if not key[-1]))
        return device, host + MemoryUsage(weights=sum(size for key, size in bases.items() if key[-1]))

    def _engine(self, cache: float) -> tuple[MemoryUsage, MemoryUsage]:
        """The engine's memory on a rank's device: during rollouts, and between them."""
        rollout, (adapters, models) = self._rollout, self._players()
        if self._decodes:
            between = self._whole(self._actor) - self._shared_with_engine() + adapters + models
            sampling = between + self._engine_work() + cache * CACHE_GAPS[self._hardware.device]
        else:  # whole models play in the workers, with a cache of their own
            between = models
            sampling = models and models + self._engine_work() + (rollout.kv_cache_gb or CPU_CACHE_GB) * GB
        if self._config.trainer.max_lag:
            between = sampling
        if rollout.name == "vllm" and not (self._on_gpu and rollout.replicas):
            asleep = (CUDA_CONTEXT + VLLM_GRAPHS) * self._on_gpu
            awake = asleep + self.engine_without_cache() + cache
            sampling += awake
            between += asleep if self._on_gpu and sleeps(self._config) else awake
        return MemoryUsage(sampler=sampling), MemoryUsage(sampler=between)

    def _shared_with_engine(self) -> float:
        """The built-in engine's weights that are the trainer's own."""
        actor = self._actor
        if not self._training:
            return 0
        if samples_from_actor(self._config, self._hardware):
            return self._whole(actor)
        return actor.quantized * BYTES_PER_WEIGHT + actor.frozen * self._width * self._keeps_whole(actor)

    def _players(self) -> tuple[float, float]:
        """The bytes of the other players that are loaded at once: adapters, and whole models of the actor's size."""
        config, actor, most = self._config, self._actor, self._rollout.max_loras
        named = list(filter(has_own_weights, players_of(config, config.es_manager.played_tags(self._training))))
        past = most * (self._training and config.league.enable)
        on_base = [name for name in named if name == BASE or base_of_adapter(weights_of(name) or "")]
        if actor.model.lora_rank:  # the base is there already
            adapters, models = past + len(on_base), min(most, len(named) - len(on_base))
        else:  # the start model stays loaded once it has played, whatever `max_loras` says
            adapters, models = 0, min(most, past + len(named) - len(on_base)) + bool(on_base or past)
        return min(most, adapters) * actor.shape.adapter * self._width, models * actor.parameters * self._width

    def _engine_work(self) -> float:
        """An engine's largest pass, and its logits."""
        shape, rollout = self._actor.shape, self._rollout
        logits = self.sequences_in_rollout() * shape.vocabulary
        sorts = any(sampling.top_p < 1 and sampling.top_k <= 0 for sampling in (rollout, rollout.val_kwargs))
        tokens = min(rollout.max_num_batched_tokens, self.tokens_in_rollout())
        tokens = min(tokens, CPU_PASS) if self._decodes and not self._on_gpu else tokens
        return self._one_layer(shape, tokens) + logits * (50 if sorts else 18)

    def _pass(self, network: _Network, learning: bool) -> tuple[MemoryUsage, MemoryUsage]:
        """What the largest pass adds on the device, and on the host."""
        shape = network.shape
        tokens, sampled, is_only_pass = self._pass_size(network, learning)
        activations = self._saved_for_backward(network, tokens) if learning else self._one_layer(shape, tokens)
        carried = 0 if is_only_pass else self._carried(network, learning, tokens)
        activations, gaps = activations + carried, carried * CARRIED_GAPS * (learning and not self._on_gpu)
        chunk = min(LOGITS_PER_CHUNK[self._hardware.device], sampled * shape.vocabulary) * (network.role != "critic")
        passing = self._in_flight(network, learning) + MemoryUsage(
            activations=activations, logits=chunk * LOGIT_COPIES * FP32, runtime=gaps
        )
        has_gaps = network.model.lora_rank and not self._on_gpu and self._config.trainer.launcher == "inline"
        passing *= FRAGMENTATION["inline with an adapter" if has_gaps else self._hardware.device]
        gradient_bytes = learning * network.trained * FP32 / self._hardware.ranks
        if is_only_pass and not self._on_gpu:  # gradients then take the place of the activations that they come from
            gradient_bytes = max(0, gradient_bytes - activations)
        gradients = MemoryUsage(gradients=gradient_bytes)
        if self._on_gpu and network.fsdp.param_offload:
            return passing, gradients * self._config.trainer.n_gpus_per_node
        return passing + gradients, MemoryUsage()

    def _carried(self, network: _Network, learning: bool, tokens: float) -> float:
        """The keys and values of one context, which a tree larger than a pass carries, and their gradients."""
        shape, per_number = network.shape, float(self._width + FP32 * learning)
        if learning and self._on_gpu and not network.model.enable_gradient_checkpointing:
            per_number += self._width  # FlexAttention saves a padded copy
        copies = 1 + 2 / shape.layers  # of the layer in hand
        return (self._lengths.context + tokens) * shape.keys_and_values * per_number * copies

    def _in_flight(self, network: _Network, learning: bool) -> MemoryUsage:
        """FSDP gathers the embeddings and two layers at a time, whose gradients are whole until they are reduced."""
        shape, uses_fsdp = network.shape, self._hardware.uses_fsdp
        dense = shape.outside_layers - shape.head * (network.role == "critic") + 2 * shape.largest_layer
        trained = 2 * network.trained / shape.layers if network.model.lora_rank else dense
        gathered = trained if network.model.lora_rank and self._keeps_whole(network) else dense
        gathered *= uses_fsdp * (2 if self._hardware.ranks > 1 else 1)  # once as it arrives, and once as it is used
        expanded = shape.largest_layer / 2 * bool(network.quantized)
        gradients = learning * trained * (self._width + FP32 * uses_fsdp)
        return MemoryUsage(weights=(gathered + expanded) * self._width, gradients=gradients)

    def _saved_for_backward(self, network: _Network, tokens: float) -> float:
        shape, width = network.shape, self._width
        # Norms keep fp32 copies. Each other tensor that a layer keeps is about the size of a product's output.
        everything: float = width * 2 * shape.outputs + FP32 * 4 * shape.hidden * shape.layers
        scans = FP32 * (SCAN_COPIES * shape.scanned + shape.states / TOKENS_PER_STATE)
        everything += scans if self._on_gpu else FP32 * shape.scanned + scans / shape.layers  # a CPU repeats each scan
        inputs = width * shape.hidden * shape.layers
        attention = width * shape.keys_and_values * (shape.queries_per_key + 1) * self._on_gpu
        kept: float = {
            True: inputs,
            "selective": inputs + attention + width * (shape.outputs + shape.adapted_outputs),
            False: everything,
        }[network.model.enable_gradient_checkpointing or False]
        # A layer that is computed again is whole for a while, and has gradients of its own.
        in_hand = everything / shape.layers * (1.2 if network.model.enable_gradient_checkpointing else 0.2)
        return tokens * (kept + in_hand + 2 * FP32 * shape.hidden)

    def _one_layer(self, shape: Shape, tokens: float) -> float:
        """The tensors that are alive at once in a pass with no gradient."""
        return tokens * (self._width * 1.5 * shape.outputs / shape.layers + 2 * FP32 * shape.hidden)

    def _pass_size(self, network: _Network, learning: bool) -> tuple[float, float, bool]:
        """The tokens of a pass, how many of them are sampled ones, and whether it holds the whole batch."""
        config, roles = self._config, self._config.actor_rollout_ref
        train, learner = config.es_manager.train, config.critic if network.role == "critic" else roles.actor
        episodes = train.env_groups * train.group_size
        if learning:
            episodes = min(episodes, learner.ppo_mini_batch_size)
        budget = (
            config.micro_token_budget or (config.micro_batch_of(network.role, learning) or 1) * self._lengths.context
        )
        budget = max(budget, self._lengths.context * network.shape.may_run_flat)  # which has no slices
        in_batch = self._lengths.tokens_of(episodes, 1 if learner.shuffle else train.group_size)
        tokens = min(budget, max(in_batch, self._lengths.context))
        return tokens, tokens * min(1, episodes * self._lengths.sampled / in_batch), in_batch <= budget

    def _loading(self) -> MemoryUsage:
        """Each rank tries the model in fp32, a layer at a time. One rank at a time may hold all of it."""
        shape = self._actor.shape
        trial = FP32 * (shape.outside_layers + shape.largest_layer)
        if shape.is_mapped and (self._rollout.name != "vllm" or loads_as_it_is(self._actor.model)):
            return MemoryUsage(weights=trial * self._config.trainer.n_gpus_per_node)
        return MemoryUsage(weights=FP32 * shape.parameters)

    def _saving(self) -> MemoryUsage:
        """The first rank gathers the actor. Each brings the rest from its GPU a file at a time."""
        gathered = FP32 * self._actor.trained * self._hardware.uses_fsdp
        return MemoryUsage(
            weights=gathered, optimizer=self._on_gpu * BYTES_PER_FILE * self._config.trainer.n_gpus_per_node
        )

    def _node(self, device: MemoryUsage, offloaded: MemoryUsage) -> MemoryUsage:
        trainer, rollout = self._config.trainer, self._rollout
        node = (offloaded if self._on_gpu else device) * trainer.n_gpus_per_node
        processes = PROCESSES["driver"] + PROCESSES[self._hardware.device] * trainer.n_gpus_per_node
        node += MemoryUsage(runtime=processes + PROCESSES["ray"] * (trainer.launcher == "ray"))
        if rollout.name == "vllm":  # asleep, it keeps its weights in CPU memory
            replicas = rollout.replicas or trainer.n_gpus_per_node // rollout.tensor_model_parallel_size
            parks = self._on_gpu and self._training and sleeps(self._config)
            node += MemoryUsage(sampler=PROCESSES["vllm"] + parks * self._actor.parameters * self._width) * replicas
        return node

    def _keeps_whole(self, network: _Network) -> bool:
        is_offloaded = self._on_gpu and network.fsdp.param_offload
        return keeps_base_whole(self._config, self._hardware.ranks, network.role) and not is_offloaded

    def _whole(self, network: _Network) -> float:
        """The policy as the built-in engine holds it."""
        dense = network.parameters - network.quantized + network.shape.adapter
        return dense * self._width + network.quantized * BYTES_PER_WEIGHT
