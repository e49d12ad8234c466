"""Runs inside each of a replica's vLLM workers, and tells what they have really loaded."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from ragen.model.checksums import Checksums, checksum
from ragen.patches import vllm_cpu


class VllmWorkerExtension:
    """vLLM mixes this into its worker, whose methods a replica calls by name."""

    device: Any
    model_runner: Any
    add_lora: Any
    reload_weights: Any

    def ragen_start(self) -> None:
        """Watch what is loaded. Files, CUDA IPC and NCCL all end in the model's `load_weights`."""
        model = self.model_runner.get_model()
        load, received = model.load_weights, Checksums(self.device)

        def load_weights(weights: Iterable[tuple[str, Tensor]]) -> Any:
            return load(received.passing(weights))

        model.load_weights, self._ragen_received = load_weights, received
        if self.device.type == "cpu":
            vllm_cpu.note_packed_weights(model, checksum)
            vllm_cpu.repack_reloaded_experts(model)
            vllm_cpu.allow_seeds_in_chunked_prompts(self.model_runner)

    def ragen_load_weights(self, folder: str) -> None:
        self.reload_weights(weights_path=folder)
        if self.device.type == "cpu":
            vllm_cpu.repack_tied_head(self.model_runner.get_model())

    def ragen_receipt(self) -> list[dict[str, str]]:
        """The fields of a `Receipt`."""
        model, held = self.model_runner.get_model(), Checksums(self.device)
        for name, weight in model.named_parameters():
            if weight.numel():
                held.add(name, weight)
            elif (note := vllm_cpu.note_of(model.get_submodule(name.rpartition(".")[0]))) is not None:
                held.add(name, note)
        return [held.take(), self._ragen_received.take()]

    def ragen_load_adapter(self, name: str, number: int, path: str) -> list[str]:
        """Returns the adapter's modules that vLLM has no place for, and would skip without a word."""
        from vllm.lora.request import LoRARequest

        self.add_lora(LoRARequest(lora_name=name, lora_int_id=number, lora_path=path))
        manager = self.model_runner.get_model().lora_manager
        modules = manager.get_adapter(number).loras
        return [module for module in modules if module.removesuffix(".base_layer") not in manager.modules]
