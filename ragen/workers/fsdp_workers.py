"""The worker: one rank's shards of the actor, critic and reference, and the built-in engine's decoders."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ragen.algo.losses import Loss, Targets
from ragen.engine.decoder import Decoder
from ragen.engine.decoder_pool import DecoderPool, Limits
from ragen.engine.interface import Request
from ragen.model.guests import GuestLoader
from ragen.model.limits import check_embeddings
from ragen.model.loading import load_model
from ragen.model.lora import adapter_off
from ragen.model.networks import Network, Policy
from ragen.model.origin import models_of, start_of
from ragen.model.packing import Pack
from ragen.model.source import OWN_BASE, is_random, portable
from ragen.model.tokenizer import load_tokenizer
from ragen.rollout import Reply
from ragen.settings.schema import Config
from ragen.settings.schema.models import CPU_CACHE_GB
from ragen.workers.hardware import Hardware
from ragen.workers.learner import Learner
from ragen.workers.messages import Role, StepReport
from ragen.workers.model_files import write_adapter, write_model
from ragen.workers.publisher import Publisher
from ragen.workers.roles import build_roles
from ragen.workers.sharding import Rank
from ragen.workers.snapshots import load_learner, save_learner


class Worker:
    """Every method but `generate` is collective: all ranks call it together, with equally many packs."""

    def __init__(self, config: Config, hardware: Hardware, training: bool, index: int, meeting_file: str) -> None:
        self.config = config
        self.rank = Rank(index, hardware, meeting_file)
        model = config.actor_rollout_ref.model
        self.tokenizer = load_tokenizer(model, model.custom_chat_template)
        self._start = start_of(config)
        for reader in models_of(config, training):
            check_embeddings(reader, self.tokenizer)
        roles = build_roles(config, self.rank, training)
        self.networks = roles.networks
        self.learners: dict[Role, Learner] = {}
        if actor := self.networks.get("actor"):
            settings = config.actor_rollout_ref.actor
            self.learners["actor"] = Learner(actor, settings, settings.fsdp_config, self.rank)
        if critic := self.networks.get("critic"):
            self.learners["critic"] = Learner(critic, config.critic, config.critic.model.fsdp_config, self.rank)
        self.publisher = Publisher(config, self.rank, self.networks, self.tokenizer)
        self._decoders = self._build_decoders(roles.sampler, training)
        self.release_memory()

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

    def generate(
        self, requests: dict[int, Request], drain: bool, is_cancelled: Callable[[], bool] | None = None
    ) -> dict[int, Reply]:
        self.rank.use_device()  # with lag, this is a thread of its own
        return self._decoders.generate(requests, drain, is_cancelled)

    def free_cache(self) -> None:
        self._decoders.clear()
        self.release_memory()

    @torch.no_grad()
    def score(self, role: Role, packs: list[Pack]) -> list[tuple[Tensor, ...]]:
        """For each pack, (log-probs, entropies) from a policy or (values,) from the critic."""
        network = self.networks[role]
        is_actor_without_adapter = role == "ref" and network is self.networks["actor"]
        adapter = adapter_off(network) if is_actor_without_adapter else contextlib.nullcontext()
        with adapter, self.rank.repeatable(network):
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

    def check_published(self, policy_version: int) -> None:
        self.publisher.check_decoder(self.decoder, policy_version)

    def export_player(self, folder: Path) -> None:
        """An adapter has the tokenizer of its base."""
        self.publisher.export_actor(folder)
        if self.rank.index == 0 and not self.config.actor_rollout_ref.model.lora_rank:
            self.tokenizer.save_pretrained(folder)

    def release_memory(self) -> None:
        """Hand back what PyTorch keeps for later use, so that vLLM or a tensor of another size can have it."""
        torch.cuda.empty_cache()

    def gpu_name(self) -> str:
        """This rank's GPU, as another process on its node would write it in CUDA_VISIBLE_DEVICES."""
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), self.rank.device.index
        return visible.split(",")[index].strip() if visible else str(index)

    def save(self, folder: Path, final_name: Path) -> None:
        """Fill a checkpoint's `folder`, which will be moved to `final_name`.

        Gathering the actor is the only collective, and comes before any writing, so no rank waits on another's disk.
        """
        self._save_actor(folder / "actor", final_name / "actor")
        for role, learner in self.learners.items():
            save_learner(learner, self.rank, folder / "state" / role, with_weights=not self._is_whole_actor(role))

    def restore(self, checkpoint: Path) -> None:
        """Copy a checkpoint into the models as they were built, so that even their memory is laid out as before."""
        if self._start.model.lora_rank:
            self._start.check_is_base_of(checkpoint / "actor")
        saved = self.config.actor_rollout_ref.model.model_copy(update={"path": str(checkpoint / "actor")})
        for role, learner in self.learners.items():
            if role == "critic" and not (checkpoint / "state" / role).exists():
                continue  # a branch from a run that had no critic
            with self.rank.loading([saved]) if self._is_whole_actor(role) else contextlib.nullcontext():
                weights = load_model(saved).state_dict(prefix="model.") if self._is_whole_actor(role) else None
                load_learner(learner, self.rank, checkpoint / "state" / role, weights)
                del weights  # before the next rank's turn

    def close(self) -> None:
        self.rank.close()

    def _is_whole_actor(self, role: Role) -> bool:
        return role == "actor" and not self.config.actor_rollout_ref.model.lora_rank

    def _save_actor(self, folder: Path, final_name: Path) -> None:
        """Write the actor, or its adapter, with its tokenizer in Hugging Face's format."""
        model, source = self.networks["actor"].model, self.config.actor_rollout_ref.model
        base = str(final_name / OWN_BASE) if is_random(source.path) else portable(source.source)
        if source.lora_rank:
            write_adapter(model, self.rank, folder, self._start, base)
        else:
            write_model(model, self.rank, folder)
        if self.rank.index == 0:
            self.tokenizer.save_pretrained(folder)
            if source.lora_rank and is_random(source.path):
                self._write_own_base(folder / OWN_BASE)

    def _write_own_base(self, folder: Path) -> None:
        """As it was drawn. If the adapter was trained on it in NF4, it is rounded again when the two are loaded."""
        load_model(self._start.at(self._start.model.path).model, self._start.seed).save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _build_decoders(self, sampler: Policy | None, training: bool) -> DecoderPool:
        rollout = self.config.actor_rollout_ref.rollout
        frozen = sampler if self._start.model.lora_rank or not training else None
        guests = GuestLoader(self._start, frozen, rollout.max_model_len, self.rank.device, self.rank.dtype)
        cache_bytes = (rollout.kv_cache_gb or CPU_CACHE_GB) * 1e9  # for the built-in engine, the plan has set it
        limits = Limits(cache_bytes, rollout.max_num_batched_tokens, rollout.max_num_seqs, rollout.max_loras)
        return DecoderPool(sampler, guests.load, self.tokenizer, limits)
