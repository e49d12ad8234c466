"""A worker's end of giving weights to a rollout backend. Every rank calls these methods together."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedTokenizerBase

from ragen.engine.decoder import Decoder
from ragen.engine.vllm.adapters import AdapterLayout
from ragen.engine.vllm.arguments import loads_as_it_is
from ragen.engine.vllm.arrival import PROBE_TOKENS, Sums
from ragen.engine.vllm.layout import CheckpointLayout
from ragen.errors import RagenError
from ragen.model.checksums import Checksums
from ragen.model.loading import load_model
from ragen.model.lora import largest_rank_in
from ragen.model.networks import Network
from ragen.model.saving import save_model
from ragen.model.source import fetch, is_random, portable, start_of
from ragen.settings.schema import Config
from ragen.workers import Role
from ragen.workers.sharding import Rank
from ragen.workers.snapshots import in_chunks, write_adapter, write_model
from ragen.workers.weight_transfer import Sender, Transfer

FILE_BYTES = 2**31


class Publisher:
    def __init__(
        self, config: Config, rank: Rank, networks: Mapping[Role, Network], tokenizer: PreTrainedTokenizerBase
    ) -> None:
        self._start = start_of(config)
        self._rank = rank
        self._networks = networks
        self._tokenizer = tokenizer
        self._sender: Sender | None = None

    def export_start_model(self, folder: Path) -> str:
        """Where vLLM finds the model that the run starts from. One that it cannot load as it is goes into `folder`."""
        source = self._start.model
        if loads_as_it_is(source):
            return portable(source.source)
        if self._rank.index == 0:
            save_model(load_model(source, self._start.seed), folder)
            self._tokenizer.save_pretrained(folder)
        return str(folder)

    def export_actor(self, folder: Path) -> None:
        """Write what has changed since the start, as precisely as it is sampled from."""
        model, source = self._networks["actor"].model, self._start.model
        if source.lora_rank:
            write_adapter(model, self._rank, folder, self._start, portable(source.source))
        else:
            write_model(model, self._rank, folder, self._rank.dtype)

    @torch.no_grad()
    def check_decoder(self, decoder: Decoder, version: int) -> None:
        """Stop the run unless the built-in engine has this version, and every trained weight of it, bit for bit."""
        actor, stale = self._networks["actor"], list[str]()
        if decoder.policy is not actor:
            copies = dict(decoder.policy.model.named_parameters())
            for (name, *_), weight in self._rank.whole_weights(actor.model, trained_only=True):
                # As bytes, because a weight that has become NaN is not equal to its own copy.
                ours, theirs = (own.reshape(-1).view(torch.uint8) for own in (weight.to(copies[name]), copies[name]))
                stale += [] if torch.equal(ours, theirs) else [name]
        if stale or decoder.policy_version != version:
            what = f"has old values of {stale[0]}" if stale else f"is still at version {decoder.policy_version}"
            raise RagenError(
                f"The built-in engine on rank {self._rank.index} did not take version {version} of the weights: it "
                f"{what}. Its replies would not come from the policy that is trained, so the run stops. This is a "
                "fault in RAGEN or in the device; resume from the last checkpoint, and report it if it repeats."
            )

    def find_layout(self, served: str | None) -> None:
        """Comes before the methods below. `served` is the model that vLLM loads; None is the one under the start's."""
        source = self._start.model
        path = fetch(served or self._start.lineage()[-1].model.source)
        if "actor" in self._networks:
            config = self._networks["actor"].model.config
        else:
            config = AutoConfig.from_pretrained(path, trust_remote_code=source.trust_remote_code)
        self._layout = CheckpointLayout(config, source.trust_remote_code, None if is_random(path) else Path(path))

    def adapter_layout(self) -> AdapterLayout | None:
        return self._layout.for_adapters() if self._rank.index == 0 else None

    def adapter_rank(self) -> int:
        return largest_rank_in(self._networks["actor"].model)

    def write_weights(self, folder: Path, probe: bool) -> Sums:
        """Write the weights for vLLM alone, a file at a time, so that the host never holds them all."""
        if self._rank.index != 0:
            for _ in self._weights(probe):
                pass  # it takes part in the gathers
            return {}
        folder.mkdir(parents=True)
        sums = Checksums()
        copies = (
            (name, weight.to("cpu", copy=True, memory_format=torch.contiguous_format))
            for name, weight in sums.passing(self._weights(probe))
        )
        for number, chunk in enumerate(in_chunks(copies, FILE_BYTES)):
            save_file(chunk, folder / f"model-{number:05}.safetensors")
            chunk.clear()  # before the next file's tensors are gathered
        return sums.take()

    def send_weights(self, transfer: Transfer, probe: bool) -> Sums:
        if self._rank.device.type == "cuda":
            torch.cuda.synchronize()  # vLLM reads on streams of its own, which would not wait for the optimiser's
        self._sender = self._sender or Sender(transfer, self._shapes(), self._rank.index)
        sums, weights = Checksums(), self._weights(probe)
        self._sender.send(sums.passing(weights) if self._rank.index == 0 else weights)
        return sums.take()

    def _weights(self, probe: bool) -> Iterator[tuple[str, Tensor]]:
        """The actor as its checkpoint would hold it, or the probe that `WholeWeightsCheck` asks for."""
        state, rank = self._networks["actor"].model.state_dict(keep_vars=True), self._rank

        def weight_of(name: str) -> Tensor:
            weight = state[name]
            if probe and isinstance(weight, nn.Parameter):
                return _probe_weight(weight.shape, rank)
            return rank.whole(weight.detach().to(self._dtype_of(weight))).to(rank.device)

        return self._layout.stored_weights(weight_of)

    def _shapes(self) -> dict[str, Tensor]:
        state = self._networks["actor"].model.state_dict(keep_vars=True)
        empty = {name: torch.empty(own.shape, dtype=self._dtype_of(own), device="meta") for name, own in state.items()}
        return dict(self._layout.stored_weights(empty.__getitem__))

    def _dtype_of(self, weight: Tensor) -> torch.dtype:
        """As in the trainer's passes. A buffer, such as a router's bias, keeps its precision."""
        return self._rank.dtype if isinstance(weight, nn.Parameter) else weight.dtype


def _probe_weight(shape: torch.Size, rank: Rank) -> Tensor:
    """Values that no trained weight has, and that overflow nothing. The head's first rows give the logit 0."""
    weight = torch.full(shape, 0.75 if len(shape) < 2 else 2**-12, dtype=rank.dtype, device=rank.device)
    if len(shape) == 2:
        weight[:PROBE_TOKENS] = 0
    return weight
