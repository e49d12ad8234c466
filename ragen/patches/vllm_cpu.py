"""Makes vLLM's CPU build sample from all of the weights that it has reloaded.

It multiplies by a repacked copy of each matrix, and makes a new copy for each layer that a reload gives weights to.
A head that is tied to the embeddings is given none, so it would keep the first weights for ever. Experts are repacked
only at the first load, so after a reload they would compute nonsense. And a matrix is dropped once it is repacked, so
its checksum must be taken before that.

It also crashes on a seeded request whose prompt takes more than one pass, as a long one does on Qwen3.5.
"""

import functools
from typing import Any


def repack_tied_head(model: Any) -> None:
    from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

    for layer in model.modules():
        if isinstance(layer, ParallelLMHead):
            layer.quant_method.process_weights_after_loading(layer)


def repack_reloaded_experts(model: Any) -> None:
    """From now on."""

    def setup_and_repack(method: Any, layer: Any, **weights: Any) -> None:
        type(method)._setup_kernel(method, layer, **weights)
        method.moe_kernel.fused_experts.process_weights_after_loading(layer)

    for layer in model.modules():
        if hasattr(method := getattr(layer, "quant_method", None), "_setup_kernel") and hasattr(layer, "w13_weight"):
            method._setup_kernel = functools.partial(setup_and_repack, method)  # type: ignore[union-attr]


def note_packed_weights(model: Any, note: Any) -> None:
    """From now on, each linear layer keeps `note(weight)` of the weight that it repacks."""
    from vllm.model_executor.layers.linear import UnquantizedLinearMethod

    def note_and_repack(method: Any, layer: Any) -> None:
        layer.ragen_note = note(layer.weight)
        type(method).process_weights_after_loading(method, layer)

    for layer in model.modules():
        if isinstance(method := getattr(layer, "quant_method", None), UnquantizedLinearMethod):
            method.process_weights_after_loading = functools.partial(note_and_repack, method)


def allow_seeds_in_chunked_prompts(runner: Any) -> None:
    """After a part of a prompt, vLLM rewinds the request's generator, which only a GPU's can do. So it sees none."""
    keep_books = getattr(runner, "_bookkeeping_sync", None)

    def without_generators(*arguments: Any, **options: Any) -> Any:
        generators, runner.input_batch.generators = runner.input_batch.generators, {}
        try:
            return keep_books(*arguments, **options)  # type: ignore[misc]
        finally:
            runner.input_batch.generators = generators

    if keep_books is not None:
        runner._bookkeeping_sync = without_generators


def note_of(layer: Any) -> Any:
    return getattr(layer, "ragen_note", None)
