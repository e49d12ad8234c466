"""A worker's end of giving weights to vLLM. Every rank calls these methods together."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ragen.engine.vllm.arguments import loads_as_it_is
from ragen.model.loading import load_model
from ragen.model.networks import Network
from ragen.model.origin import start_of
from ragen.model.source import portable
from ragen.settings.schema import Config
from ragen.workers.messages import Role
from ragen.workers.model_files import has_stored_names, write_adapter, write_model
from ragen.workers.sharding import Rank
from ragen.workers.weight_transfer import Transfer, open_transfer


class Publisher:
    def __init__(
        self, config: Config, rank: Rank, networks: Mapping[Role, Network], tokenizer: PreTrainedTokenizerBase
    ) -> None:
        self._start = start_of(config)
        self._rank = rank
        self._networks = networks
        self._tokenizer = tokenizer
        self._sender: Any = None

    def export_start_model(self, folder: Path) -> str:
        """Where vLLM finds the model that the run starts from. One that it cannot load as it is goes into `folder`."""
        source = self._start.model
        if loads_as_it_is(source):
            return portable(source.path)
        if self._rank.index == 0:
            load_model(source, self._start.seed).save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)
        return str(folder)

    def export_actor(self, folder: Path) -> None:
        """Write what has changed since the start, as precisely as it is sampled from."""
        model, source = self._networks["actor"].model, self._start.model
        if source.lora_rank:
            write_adapter(model, self._rank, folder, self._start, portable(source.path))
        else:
            write_model(model, self._rank, folder, self._rank.dtype)

    def send_weights(self, transfer: Transfer) -> None:
        torch.cuda.synchronize()  # vLLM reads on streams of its own, which would not wait for the optimiser's
        self._sender = self._sender or open_transfer(transfer, self._networks["actor"].model, self._rank)
        self._sender.send_weights()

    def has_stored_names(self) -> bool:
        return has_stored_names(self._networks["actor"].model)
