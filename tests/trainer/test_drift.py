import pytest

from ragen.trainer.monitors.drift import DriftMonitor
from tests.support import small_config


def warnings_for(caplog, rollout, gaps, dtype="float32"):
    watch = DriftMonitor(small_config(f"actor_rollout_ref.rollout={{{rollout}}}"), dtype)
    for step, gap in enumerate(gaps, 1):
        watch.observe(step, {} if gap is None else {"rollout/logprob_gap_mean": gap})
    return caplog.messages


def test_rounding_is_no_drift(caplog):
    assert warnings_for(caplog, "name: vllm", [0.02, None, 0.04], "bfloat16") == []


def test_it_warns_again_only_when_the_gap_has_doubled(caplog):
    messages = warnings_for(caplog, "name: vllm", [1e-6, 0.01, 0.015, 0.03])
    assert [message.partition(":")[0] for message in messages] == ["Step 2", "Step 4"]


@pytest.mark.parametrize(
    ("rollout", "gaps", "cause"),
    [
        ("name: vllm", [0, 0.5], "outgrown their precision"),
        ("name: vllm", [0.5], "computes this architecture differently"),
        ("name: vllm, engine_kwargs: {quantization: fp8}", [0.5], "engine_kwargs probably changes the model"),
        ("name: vllm_server", [0, 0.5], "has not restarted"),
        ("name: vllm_server", [0.01], "another precision"),
        ("name: vllm_server", [None, 0.5, 0.6, 2], "holds another model"),
        ("name: torch", [0.5], "sensitive to rounding"),
    ],
)
def test_the_likely_cause_is_named(caplog, rollout, gaps, cause):
    assert cause in warnings_for(caplog, rollout, gaps)[-1]
