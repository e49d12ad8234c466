"""Makes vLLM's CPU build sample from all of the weights that it has reloaded.

It multiplies by a repacked copy of each matrix, and makes a new copy for each layer that a reload gives weights to.
A head that is tied to the embeddings is given none, so it would keep the first weights for ever.
"""

from typing import Any

EXTENSION = f"{__name__}.TiedHead"
REPACK = "repack_tied_head"


class TiedHead:
    """vLLM mixes this into its worker."""

    model_runner: Any

    def repack_tied_head(self) -> None:
        from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

        for layer in self.model_runner.get_model().modules():
            if isinstance(layer, ParallelLMHead):
                layer.quant_method.process_weights_after_loading(layer)
