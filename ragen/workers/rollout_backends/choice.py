"""Which engine a run samples with, and whether its settings suit that one. It imports nothing heavy."""

import importlib.util
from urllib.parse import urlsplit

from ragen.engine.vllm.arguments import check_arguments
from ragen.errors import ConfigError
from ragen.settings.schema import Config
from ragen.workers.hardware import Hardware

_KEY = "actor_rollout_ref.rollout"


def engines_for(config: Config, hardware: Hardware, vllm_installed: bool) -> list[str]:
    """The engines that the run could use, the fastest first. The memory plan takes the first that fits."""
    rollout = config.actor_rollout_ref.rollout
    if rollout.name != "auto":
        return [rollout.name]
    wants_torch = config.trainer.launcher == "inline" or config.trainer.deterministic
    if hardware.device == "cpu" or not vllm_installed or wants_torch:
        return ["torch"]
    return ["vllm"] if rollout.replicas or rollout.tensor_model_parallel_size > 1 else ["vllm", "torch"]


def with_engine(config: Config, hardware: Hardware, training: bool) -> Config:
    """`config` with `auto` settled, as far as that can be without a plan."""
    name = engines_for(config, hardware, has_vllm())[0]
    config = config.with_changes({"actor_rollout_ref": {"rollout": {"name": name}}})
    check_engine(config, training)
    _check_nccl(config, hardware)
    return config


def check_engine(config: Config, training: bool) -> None:
    """With `auto`, what depends on the engine waits until the hardware is known."""
    rollout = config.actor_rollout_ref.rollout
    if rollout.name != "vllm_server" and rollout.server_urls:
        raise ConfigError(f"{_KEY}.server_urls needs {_KEY}.name=vllm_server. Set it, or drop them.")
    if rollout.name not in ("auto", "vllm") and (rollout.replicas or rollout.tensor_model_parallel_size > 1):
        raise ConfigError(
            f"{_KEY}.replicas and tensor_model_parallel_size lay out vLLM in Ray, but the engine is {rollout.name}. "
            f"Set {_KEY}.name=vllm, or drop them."
        )
    if rollout.name == "vllm":
        _check_replicas(config)
    if rollout.name == "vllm_server":
        _check_urls(rollout.server_urls)
        if config.actor_rollout_ref.model.base_dtype == "nf4":
            raise ConfigError(
                "A vLLM server samples from its own copy of the model, which is not the NF4 one that would be trained. "
                f"Set {_KEY}.name=auto, or lora.base_dtype=auto."
            )
    if rollout.name in ("vllm", "vllm_server"):
        _check_sampling(config, training)


def has_vllm() -> bool:
    return importlib.util.find_spec("vllm") is not None


def _check_replicas(config: Config) -> None:
    rollout, trainer = config.actor_rollout_ref.rollout, config.trainer
    if not has_vllm():
        raise ConfigError(f"vLLM is not installed. Run `bash scripts/setup_ragen.sh vllm`, or set {_KEY}.name=torch.")
    if trainer.launcher != "ray":
        raise ConfigError(f"vLLM's replicas are Ray actors. Set trainer.launcher=ray, or {_KEY}.name=torch.")
    if rollout.replicas is None and trainer.n_gpus_per_node % rollout.tensor_model_parallel_size:
        raise ConfigError(
            f"{_KEY}.tensor_model_parallel_size ({rollout.tensor_model_parallel_size}) does not divide "
            f"trainer.n_gpus_per_node ({trainer.n_gpus_per_node}), whose GPUs vLLM shares. Change one, or give vLLM "
            f"GPUs of its own with {_KEY}.replicas."
        )
    check_arguments(config)


def _check_nccl(config: Config, hardware: Hardware) -> None:
    rollout = config.actor_rollout_ref.rollout
    is_apart = rollout.name == "vllm_server" or (rollout.name == "vllm" and rollout.replicas is not None)
    if rollout.weight_transfer == "nccl" and not (is_apart and hardware.device == "cuda" and has_vllm()):
        raise ConfigError(
            f"{_KEY}.weight_transfer=nccl needs GPUs, the vllm extra, and vLLM on other GPUs than the workers' "
            f"({_KEY}.replicas, or a server). Set it to auto."
        )


def _check_urls(urls: list[str]) -> None:
    example = f"{_KEY}.server_urls='[http://127.0.0.1:8000]'"
    if not urls or len(set(urls)) < len(urls):
        raise ConfigError(f"vllm_server needs the address of each server, once: {example}")
    for url in urls:
        try:
            parts = urlsplit(url)
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable:
            raise ConfigError(f"'{url}' is not an HTTP address. Write them as in {example}")
        if parts.password:
            raise ConfigError(f"A password in {_KEY}.server_urls would be stored with the run. Set VLLM_API_KEY.")


def _check_sampling(config: Config, training: bool) -> None:
    rollout = config.actor_rollout_ref.rollout
    if config.trainer.deterministic:
        raise ConfigError(f"vLLM's batches depend on timing. Drop trainer.deterministic, or set {_KEY}.name=torch.")
    for key, value in (
        ("temperature", rollout.temperature),
        ("val_kwargs.temperature", rollout.val_kwargs.temperature),
    ):
        if value > 2 or 0 < value < 0.01:
            raise ConfigError(f"{_KEY}.{key} is {value:g}, but vLLM takes 0, or from 0.01 to 2. Change it.")
    if training and config.sft.source is None and rollout.top_p < 1 and rollout.top_k <= 0:
        raise ConfigError(
            f"vLLM cannot list the tokens that {_KEY}.top_p alone leaves, and training must know them. "
            f"Also set {_KEY}.top_k, or set top_p=1, or {_KEY}.name=torch."
        )
