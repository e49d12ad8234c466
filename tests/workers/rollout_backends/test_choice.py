import pytest

from ragen.errors import ConfigError
from ragen.workers.hardware import Hardware
from ragen.workers.rollout_backends import choice
from tests.support import small_config

CPU, GPU = Hardware("cpu", 1, 1, "float32"), Hardware("cuda", 1, 1, "bfloat16")


@pytest.fixture
def engine_of(monkeypatch):
    def choose(rollout, *overrides, hardware=GPU, installed=True, training=True):
        monkeypatch.setattr(choice, "has_vllm", lambda: installed)
        config = small_config("trainer.launcher=ray", f"actor_rollout_ref.rollout={{{rollout}}}", *overrides)
        return choice.with_engine(config, hardware, training).actor_rollout_ref.rollout.name

    return choose


def test_auto_is_vllm_only_where_it_is_installed_and_has_a_gpu(engine_of):
    assert engine_of("name: auto") == "vllm"
    assert engine_of("name: auto", hardware=CPU) == engine_of("name: auto", installed=False) == "torch"
    assert engine_of("name: auto", "trainer.launcher=inline") == "torch"
    assert engine_of("name: auto", "trainer.deterministic=true") == "torch"


def test_top_p_alone_is_refused_only_where_it_would_have_to_be_replayed(engine_of):
    assert engine_of("top_p: 0.9", training=False) == engine_of("top_p: 0.9, top_k: 50") == "vllm"
    with pytest.raises(ConfigError, match=r"Also set actor_rollout_ref\.rollout\.top_k"):
        engine_of("top_p: 0.9")


def test_a_missing_vllm_is_named(engine_of):
    with pytest.raises(ConfigError, match=r"setup_ragen\.sh vllm"):
        engine_of("name: vllm", installed=False)


@pytest.mark.parametrize(
    ("rollout", "override", "message"),
    [
        ("name: torch, replicas: 2", None, "but the engine is torch"),
        ("name: vllm", "trainer.launcher=inline", "Ray actors"),
        ("name: vllm", "trainer.deterministic=true", "depend on timing"),
        ("name: vllm", "lora.rank=600", "at most 512"),
        ("tensor_model_parallel_size: 2", None, "does not divide"),
        ("temperature: 3", None, "from 0.01 to 2"),
        ("weight_transfer: nccl", None, "other GPUs than the workers'"),
        ("engine_kwargs: {logprobs_mode: raw_logprobs}", None, "sets vLLM's logprobs_mode itself"),
        ("server_urls: ['http://127.0.0.1:1']", None, "needs actor_rollout_ref.rollout.name=vllm_server"),
        ("name: vllm_server", None, "needs the address of each server"),
        ("name: vllm_server, server_urls: ['127.0.0.1:8000']", None, "not an HTTP address"),
        ("name: vllm_server, server_urls: ['http://127.0.0.1:port']", None, "not an HTTP address"),
        ("name: vllm_server, server_urls: ['http://a:b@127.0.0.1']", None, "Set VLLM_API_KEY"),
    ],
)
def test_settings_that_the_engine_cannot_honour_are_refused(engine_of, rollout, override, message):
    with pytest.raises(ConfigError, match=message):
        engine_of(rollout, *filter(None, [override]))
