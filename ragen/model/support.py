"""Finds out at start-up whether a model can run on trees, by its config and then by trying."""

import torch
from transformers import PreTrainedConfig

from ragen.errors import ConfigError
from ragen.model.attention import IMPLEMENTATION
from ragen.model.networks import Policy
from ragen.model.tree import build_tree
from ragen.rollout import as_ids

_PROBE = [[5, 9, 7, 3, 8], [5, 9, 4, 6, 2], [8, 3, 9, 9, 1]]
_TOLERANCE = 2e-3


@torch.no_grad()
def choose_attention(policy: Policy, max_length: int) -> None:
    """Switch a new fp32 `policy` to tree attention, or record in `flat_reason` why it stays flat."""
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
