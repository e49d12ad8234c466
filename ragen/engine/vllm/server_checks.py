"""Whether a running server was started as this run needs. One message gives every flag that is missing."""

import logging
from collections.abc import Iterator
from pathlib import Path

from ragen.engine.vllm.server import Server
from ragen.errors import ConfigError
from ragen.model.source import ADAPTER_FILE
from ragen.settings.schema import Config
from ragen.settings.stored import run_of

log = logging.getLogger(__name__)


def check_server(server: Server, config: Config, training: bool) -> None:
    if training and server.is_atropos:
        raise ConfigError(f"{server.url} is Atropos's server, which takes no weights from RAGEN. Use `vllm serve`.")
    if missing := list(_missing_flags(server, config, training)):
        raise ConfigError(f"Start the vLLM server at {server.url} again, with:" + "".join(f"\n  {m}" for m in missing))
    if training:
        return
    path, served = config.actor_rollout_ref.model.path, str(server.model.get("root"))
    spellings = path, path.partition("@")[0], str(Path(path).expanduser().resolve())
    server.sampled_adapter = next((card["id"] for card in server.adapters if card.get("root") in spellings), None)
    if served not in spellings and server.sampled_adapter is None:
        folder = Path(path).expanduser()
        if not server.is_atropos and folder.is_dir() and (run_of(folder) or (folder / ADAPTER_FILE).is_file()):
            raise ConfigError(
                f"{server.url} serves {served}, so its replies would be taken for those of {path}. Serve that folder "
                "under this path, or set actor_rollout_ref.rollout.name=auto. To use what it serves, set model_path "
                "to that model."
            )
        log.warning(
            "Replies come from %s, which %s serves. Of %s, only the tokenizer is used.", served, server.url, path
        )


def _missing_flags(server: Server, config: Config, training: bool) -> Iterator[str]:
    rank, length = config.actor_rollout_ref.model.lora_rank, config.actor_rollout_ref.rollout.max_model_len
    if server.is_atropos:
        # Its trainer may start it, with no way to add a flag. It wants the model's own log-probs at temperature 1.
        if config.actor_rollout_ref.rollout.temperature != 1 and not server.gives_sampled_logprobs():
            yield "--logprobs-mode processed_logprobs; or set actor_rollout_ref.rollout.temperature=1"
        return
    if (limit := server.model.get("max_model_len") or 0) < length:
        yield f"--max-model-len {length}, because it takes {limit}; or lower actor_rollout_ref.rollout.max_model_len"
    if not server.gives_sampled_logprobs():
        yield "--logprobs-mode processed_logprobs, so that it reports the distribution that it samples from"
    if training and not rank and not server.has_route("/collective_rpc"):
        yield "VLLM_SERVER_DEV_MODE=1, which opens the routes that change its weights"
    elif training and not rank and not server.has_route("/weight_checker"):
        yield "vLLM 0.32 or later, whose route /weight_checker shows that it has taken new weights"
    if training and rank and not server.has_route("/v1/load_lora_adapter"):
        yield "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora and --max-loras 2, so that it takes adapters"
