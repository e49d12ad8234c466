"""The worker: one rank's shards of the actor, critic and reference, and the built-in engine's decoders."""

import contextlib
import copy
import os
from pathlib import Path

import torch
from torch import Tensor

from ragen.algo.losses import Loss, Targets
from ragen.engine.decoder import Decoder
from ragen.engine.decoder_pool import DecoderPool, Limits
from ragen.engine.interface import Request
from ragen.errors import ConfigError
from ragen.model.guests import GuestLoader
from ragen.model.loading import load_critic, load_model, load_policy
from ragen.model.lora import adapter_off
from ragen.model.networks import Network, Policy
from ragen.model.origin import start_of
from ragen.model.packing import Pack
from ragen.model.source import OWN_BASE, is_random, portable
from ragen.model.tokenizer import load_tokenizer
from ragen.rollout import Reply
from ragen.seeds import derive_seed
from ragen.settings.schema import Config
from ragen.settings.schema.models import CPU_CACHE_GB, FsdpConfig, LearnerConfig, ModelConfig
from ragen.workers.hardware import Hardware
from ragen.workers.learner import Learner
from ragen.workers.messages import Role, StepReport
from ragen.workers.model_files import write_adapter, write_model
from ragen.workers.publisher import Publisher
from ragen.workers.sharding import Rank
from ragen.workers.snapshots import load_learner, save_learner


class Worker:
    """Every method but `generate` is collective: all ranks call it together, with equally many packs."""

    def __init__(self, config: Config, hardware: Hardware, training: bool, index: int, meeting_file: str) -> None:
        self.config = config
        self.rank = Rank(index, hardware, meeting_file)
        self.networks: dict[Role, Network] = {}
        self.learners: dict[Role, Learner] = {}
        model, rollout = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout
        self.tokenizer = load_tokenizer(model, model.custom_chat_template)
        self._start = start_of(config)
        self.publisher = Publisher(config, self.rank, self.networks, self.tokenizer)
        decodes = rollout.name == "torch"  # otherwise vLLM samples for the learner, and loads the model itself
        actor = load_policy(model, rollout.max_model_len, self._start.seed) if training or decodes else None
        self._decoders = self._build_decoders(actor if decodes else None, training)
        if actor is not None and training:
            self._prepare_training(actor)

    @property
    def decoder(self) -> Decoder:
        assert self._decoders.learner is not None, "only the built-in engine decodes for the learner"
        return self._decoders.learner

    def flat_reasons(self) -> dict[Role, str]:
        """For each role that cannot use trees, why."""
        networks: dict[Role, Network] = {"actor": self.decoder.policy} if self._decoders.learner else {}
        return {
            role: network.flat_reason for role, network in (networks | self.networks).items() if network.flat_reason
        }

    def generate(self, requests: dict[int, Request], drain: bool) -> dict[int, Reply]:
        return self._decoders.generate(requests, drain)

    def free_cache(self) -> None:
        self._decoders.clear()

    @torch.no_grad()
    def score(self, role: Role, packs: list[Pack]) -> list[tuple[Tensor, ...]]:
        """For each pack, (log-probs, entropies) from a policy or (values,) from the critic."""
        network = self.networks[role]
        is_actor_without_adapter = role == "ref" and network is self.networks["actor"]
        with adapter_off(network) if is_actor_without_adapter else contextlib.nullcontext():
            return [tuple(part.cpu() for part in network(pack)) for pack in packs]

    def update(self, role: Role, loss: Loss, passes: list[tuple[Pack, Targets]]) -> StepReport:
        return self.learners[role].step(passes, loss)

    @torch.no_grad()
    def publish_weights(self, policy_version: int) -> None:
        """Give the decoder the actor's weights, and drop what it computed with the old ones."""
        if self.decoder.policy is not self.networks["actor"]:
            copies = self.decoder.policy.model.state_dict()
            for names, weight in self.rank.whole_weights(self.networks["actor"].model, trained_only=True):
                copies[names[0]].copy_(weight)
        self.decoder.reset(policy_version)

    def export_player(self, folder: Path) -> None:
        """An adapter has the tokenizer of its base."""
        self.publisher.export_actor(folder)
        if self.rank.index == 0 and not self.config.actor_rollout_ref.model.lora_rank:
            self.tokenizer.save_pretrained(folder)

    def release_memory(self) -> None:
        """Hand back what PyTorch keeps for later use, so that vLLM can wake."""
        torch.cuda.empty_cache()

    def gpu_name(self) -> str:
        """This rank's GPU, as another process on its node would write it in CUDA_VISIBLE_DEVICES."""
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), self.rank.device.index
        return visible.split(",")[index].strip() if visible else str(index)

    def save(self, folder: Path, final_name: Path) -> None:
        """Fill a checkpoint's `folder`, which will be moved to `final_name`."""
        self._save_actor(folder / "actor", final_name / "actor")
        for role, learner in self.learners.items():
            save_learner(learner, self.rank, folder / "state" / role, with_weights=not self._is_whole_actor(role))

    def restore(self, checkpoint: Path) -> None:
        """Copy a checkpoint into the models as they were built, so that even their memory is laid out as before."""
        saved = self.config.actor_rollout_ref.model.model_copy(update={"path": str(checkpoint / "actor")})
        for role, learner in self.learners.items():
            if role == "critic" and not (checkpoint / "state" / role).exists():
                continue  # a branch from a run that had no critic
            weights = load_model(saved).state_dict(prefix="model.") if self._is_whole_actor(role) else None
            load_learner(learner, self.rank, checkpoint / "state" / role, weights)

    def close(self) -> None:
        self.rank.close()

    def _is_whole_actor(self, role: Role) -> bool:
        return role == "actor" and not self.config.actor_rollout_ref.model.lora_rank

    def _save_actor(self, folder: Path, final_name: Path) -> None:
        """Write the actor, or its adapter, with its tokenizer in Hugging Face's format."""
        model, source = self.networks["actor"].model, self.config.actor_rollout_ref.model
        base = str(final_name / OWN_BASE) if is_random(source.path) else portable(source.path)
        if source.lora_rank:
            write_adapter(model, self.rank, folder, self._start, base)
        else:
            write_model(model, self.rank, folder)
        if self.rank.index == 0:
            self.tokenizer.save_pretrained(folder)
            if source.lora_rank and is_random(source.path):
                self._write_start_model(folder / OWN_BASE)

    def _write_start_model(self, folder: Path) -> None:
        load_model(self._start.model, self._start.seed).save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _prepare_training(self, actor: Policy) -> None:
        config, roles = self.config, self.config.actor_rollout_ref
        if config.uses_reference and roles.model.lora_rank:
            self.networks["ref"] = actor
        elif config.uses_reference:
            reference = copy.deepcopy(actor).requires_grad_(False)
            self.networks["ref"] = self.rank.shard(reference, roles.ref.fsdp_config.param_offload)
        actor.entropy_grad = roles.actor.entropy_coeff > 0 and config.sft.source is None
        self._add_learner("actor", actor, roles.model, roles.actor, roles.actor.fsdp_config)
        if config.uses_critic:
            model = config.critic.model
            critic = load_critic(model, roles.rollout.max_model_len, derive_seed("critic", config.trainer.seed))
            if load_tokenizer(model).get_vocab() != self.tokenizer.get_vocab():
                raise ConfigError(
                    f"The critic reads the actor's tokens, but {model.path} and {roles.model.path} have different "
                    "tokenizers. Set model_path, which feeds both, or set critic.model.path to match."
                )
            self._add_learner("critic", critic, model, config.critic, model.fsdp_config)

    def _add_learner(
        self, role: Role, network: Network, model: ModelConfig, learner: LearnerConfig, fsdp: FsdpConfig
    ) -> None:
        if model.enable_gradient_checkpointing:
            network.enable_gradient_checkpointing(selective=model.enable_gradient_checkpointing == "selective")
        self.networks[role] = self.rank.shard(network, fsdp.param_offload)
        self.learners[role] = Learner(network, learner, fsdp, self.rank)

    def _build_decoders(self, sampler: Policy | None, training: bool) -> DecoderPool:
        rollout, placement = self.config.actor_rollout_ref.rollout, (self.rank.device, self.rank.dtype)
        # Decoding cannot wait for a gather at every token, nor read weights in mid-update, so it gets a whole copy.
        if sampler is not None and (self.rank.shards or self.config.trainer.max_lag):
            sampler = (copy.deepcopy(sampler) if training else sampler).for_inference(*placement)
        frozen = sampler if self._start.model.lora_rank or not training else None
        guests = GuestLoader(self._start, frozen, rollout.max_model_len, *placement)
        limits = self._cache_bytes(sampler), rollout.max_num_batched_tokens, rollout.max_num_seqs, rollout.max_loras
        return DecoderPool(sampler, guests.load, self.tokenizer, Limits(*limits))

    def _cache_bytes(self, sampler: Policy | None) -> float:
        """With no `sampler`, the engine's share of a GPU is vLLM's."""
        rollout = self.config.actor_rollout_ref.rollout
        if rollout.kv_cache_gb is not None or self.rank.device.type == "cpu" or sampler is None:
            return (rollout.kv_cache_gb or CPU_CACHE_GB) * 1e9
        share = torch.cuda.get_device_properties(self.rank.device).total_memory * rollout.gpu_memory_utilization
        return max(0, share - sum(weight.nbytes for weight in sampler.parameters()))
