"""Runs an unmodified Hugging Face model over a tree, by supplying its attention function."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from transformers import AttentionInterface

from ragen.model.blocks import Blocks
from ragen.model.tree import Tree

IMPLEMENTATION = "ragen_tree"

Attend = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale) -> output, with every tensor shaped [token, head, dim]."""


def tree_attention(tree: Tree, device: torch.device) -> Attend:
    """Attention in which each node of `tree` sees itself and its ancestors."""
    if device.type == "cuda":
        return flex_tree_attention(tree, device, _compiled_flex_attention())
    blocks = Blocks(tree.branches, tree.forks, device)
    return lambda layer, query, key, value, scale: blocks.attend(query, key, value, scale)


def flex_mask(tree: Tree, device: torch.device) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]:
    """The tree's mask as FlexAttention takes it."""
    ends = torch.as_tensor(tree.subtree_ends(), device=device)
    return lambda batch, head, query, key: (key <= query) & (query < ends[key])


def flex_tree_attention(tree: Tree, device: torch.device, kernel: Callable[..., Any] = flex_attention) -> Attend:
    mask = create_block_mask(flex_mask(tree, device), None, None, len(tree), len(tree), device=device)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        query, key, value = (states.transpose(0, 1)[None] for states in (query, key, value))
        return kernel(query, key, value, block_mask=mask, scale=scale, enable_gqa=True)[0].transpose(0, 1)

    return attend


@functools.cache
def _compiled_flex_attention() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=True)


def _dispatch(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Called by each layer. The model hands the `attend` keyword of its forward call down to here."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return kwargs["attend"](module.layer_idx, query, key, value, kwargs.get("scaling"))[None], None


AttentionInterface.register(IMPLEMENTATION, _dispatch)
