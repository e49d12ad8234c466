"""Finds out at start-up whether a model can run on trees, by its config and then by trying."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ragen.errors import ConfigError
from ragen.model.attention import IMPLEMENTATION
from ragen.model.networks import Policy
from ragen.model.tree import build_tree
from ragen.rollout import as_ids

_PROBE = [[5, 9, 7, 3, 8], [5, 9, 4, 6, 2], [8, 3, 9, 9, 1]]
_TOLERANCE = 2e-3


def choose_attention(policy: Policy, max_length: int) -> None:
    """Switch a new `policy` to tree attention, or record in `flat_reason` why it stays flat."""
    with torch.no_grad(), _running_in_fp32(policy):
        _choose(policy, max_length)


def _choose(policy: Policy, max_length: int) -> None:
    model = policy.model
    expected = model(input_ids=torch.tensor(_PROBE), use_cache=False).logits
    own_attention = model.config._attn_implementation
    policy.flat_reason = _reason_in_config(model.config.get_text_config(), max_length)
    if policy.flat_reason is None:
        try:
            model.set_attn_implementation(IMPLEMENTATION)
            if _agrees(policy, expected):
                return
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
            pass  # the model does not hand its attention over, in one way or another
        model.set_attn_implementation(own_attention)
        policy.flat_reason = "layers that mix tokens in other ways than plain attention"
    if not _agrees(policy, expected):
        raise ConfigError(
            f"{type(model).__name__} computes its logits in a way that RAGEN cannot repeat at chosen positions, so its "
            "log-probs would be wrong. Choose a model of another family."
        )


@contextlib.contextmanager
def _running_in_fp32(policy: Policy) -> Iterator[None]:
    """Half precision would hide a small disagreement. Each layer is widened only while it runs, to save memory."""
    stored: dict[Tensor, Tensor] = {weight: weight.data for weight in policy.parameters()}

    def widen(weights: Iterable[Tensor]) -> None:
        for weight in weights:
            weight.data = weight.data.float()

    def restore(weights: Iterable[Tensor]) -> None:
        for weight in weights:
            weight.data = stored[weight]

    with contextlib.ExitStack() as stack:
        stack.callback(restore, stored)
        widen(stored.keys() - {weight for layer in policy.layers() for weight in layer.parameters()})
        for layer in policy.layers():
            stack.enter_context(layer.register_forward_pre_hook(lambda layer, _: widen(layer.parameters())))
            stack.enter_context(layer.register_forward_hook(lambda layer, *_: restore(layer.parameters())))
        yield


def _reason_in_config(config: PreTrainedConfig, max_length: int) -> str | None:
    """What a short probe would not reveal."""
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"]) - {"full_attention"}
    if (getattr(config, "sliding_window", None) or max_length) >= max_length:
        kinds.discard("sliding_attention")  # a window that no context fills is full attention
    if getattr(config, "attn_logit_softcapping", None):
        kinds.add("soft-capped attention")
    return f"{' and '.join(sorted(kinds)).replace('_', ' ')} layers" if kinds else None


def _agrees(policy: Policy, expected: torch.Tensor) -> bool:
    tree, paths = build_tree([as_ids(row) for row in _PROBE])
    logits = policy.logits(policy.hidden_states(tree))
    actual = torch.stack([logits[policy.tensor(path)] for path in paths])
    return bool((actual - expected).abs().max() <= _TOLERANCE * expected.std())
