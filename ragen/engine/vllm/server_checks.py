"""Whether a running server was started as this run needs. Each message gives the flag that is missing."""

import logging
from pathlib import Path

from ragen.engine.vllm.server import Server
from ragen.errors import ConfigError
from ragen.settings.schema import Config

log = logging.getLogger(__name__)

_RAW = "reports log-probs from before temperature and constraints. Start it with --logprobs-mode processed_logprobs."


def check_server(server: Server, config: Config, training: bool) -> None:
    path, rollout = config.actor_rollout_ref.model.path, config.actor_rollout_ref.rollout
    if (limit := server.model.get("max_model_len") or 0) < rollout.max_model_len:
        raise ConfigError(
            f"{server.url} takes {limit} tokens. Start it with --max-model-len {rollout.max_model_len}, or lower "
            "actor_rollout_ref.rollout.max_model_len."
        )
    if not server.gives_sampled_logprobs():
        if training:
            raise ConfigError(f"{server.url} {_RAW}")
        log.warning("%s %s", server.url, _RAW)
    served = str(server.model.get("root"))
    if not training and served not in (path, str(Path(path).expanduser().resolve())):
        log.warning(
            "Replies come from %s, which %s serves. Of %s, only the tokenizer is used.", served, server.url, path
        )
