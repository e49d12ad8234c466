"""The rules by which checksums are judged, on cases that one CPU cannot stage: shards, and a vLLM that rounds."""

import pytest

from ragen.engine.vllm.arrival import PROBE_TOKENS, Receipt, WholeWeightsCheck, sources_of
from ragen.engine.vllm.spans import SampledToken
from ragen.errors import RagenError

NAMES = ["model.norm.weight", "lm_head.weight"]


class TwoShards:
    """Each weight is two numbers. A worker holds one of them, rounded to a whole number."""

    name = "vLLM"

    def __init__(self):
        self.held, self.ignored, self.deliveries = [{}, {}], set(), 0
        self.check = WholeWeightsCheck([self], lambda act: [act(self)], lambda: [0.0] * PROBE_TOKENS, lambda: "")

    def ask(self, span):
        return [SampledToken(0, 0.0, dict.fromkeys(range(PROBE_TOKENS), 0.0))]

    def receipts(self):
        return [Receipt(dict(own)) for own in self.held]

    def publish(self, *weights):
        def prepare(probe):
            return lambda: self._load(dict(zip(NAMES, [(-1, -1)] * 2 if probe else weights, strict=True)))

        self.check.deliver(prepare(False), prepare)

    def _load(self, weights):
        for worker, held in enumerate(self.held):
            held |= {name: str(round(weights[name][worker])) for name in NAMES if (worker, name) not in self.ignored}
        self.deliveries += 1
        self.ignored = set()
        return {name: str(value) for name, value in weights.items()}


@pytest.fixture
def vllm():
    own = TwoShards()
    own.publish((1, 1), (1, 1))
    return own


def test_a_healthy_update_is_sent_once_though_nothing_or_only_one_shard_of_a_weight_changes(vllm):
    vllm.publish((1, 1), (1, 1))
    vllm.publish((1, 2), (2, 1))
    assert vllm.deliveries == 2 + 2


def test_a_change_that_vllm_rounds_away_is_looked_into_once_and_is_no_alarm(vllm):
    for step in (1, 2, 3):
        vllm.publish((1 + step / 100, 1), (1 + step, 1 + step))
    assert vllm.deliveries == 2 + 3 + 2


@pytest.mark.parametrize(
    "ignored", [{(0, NAMES[1]), (1, NAMES[1])}, {(1, name) for name in NAMES}], ids=["weight", "worker"]
)
def test_an_update_that_is_ignored_only_once_is_found(vllm, ignored):
    vllm.ignored = ignored
    with pytest.raises(RagenError, match="did not take the weights: it kept the old values of"):
        vllm.publish((2, 2), (2, 2))


def test_a_fused_parameter_is_traced_to_its_own_parts():
    ours, theirs = "model.language_model.layers.1.", "language_model.model.layers.1."
    expected = {
        "self_attn.qkv_proj.base_layer.weight": ["self_attn.q_proj.weight", "self_attn.k_proj.weight"],
        "self_attn.qkv_proj.bias": ["self_attn.q_proj.bias"],
        "self_attn.qkv_proj.weight_scale": [],
        "self_attn.o_proj.weight": ["self_attn.o_proj.weight"],
        "mlp.experts.routed_experts.w13_weight": ["mlp.experts.0.up_proj.weight"],
    }
    sent = [ours + name for names in expected.values() for name in names]
    found = sources_of([theirs + name for name in expected], sent)
    assert found == {theirs + name: [ours + part for part in parts] for name, parts in expected.items()}
