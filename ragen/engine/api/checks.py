"""What can be found wrong with the use of an API model before any request. No SDK is imported."""

from ragen.engine.api.endpoints import KEY, api_of, endpoints_of
from ragen.errors import ConfigError
from ragen.settings.schema import Config

_NAME = "actor_rollout_ref.rollout.name"


def check_api(config: Config, training: bool) -> None:
    rollout = config.actor_rollout_ref.rollout
    if rollout.name != "api":
        if rollout.api.model or rollout.api.base_url or rollout.api.servers:
            raise ConfigError(f"{KEY} names a model or a server, but {_NAME} is {rollout.name}. Set {_NAME}=api.")
        return
    if training:
        raise ConfigError(
            "An API model cannot be trained: it gives no token ids and takes no weights. Use it with `ragen eval`, "
            "or with `ragen process` to write data for fine-tuning. "
            f"To train against a vLLM server, set {_NAME}=vllm_server."
        )
    needs_tokens = {
        "agent_proxy.constrain_actions=false": config.agent_proxy.constrain_actions,
        "actor_rollout_ref.rollout.ignore_eos=false": rollout.ignore_eos,
        "actor_rollout_ref.model.custom_chat_template=null": config.actor_rollout_ref.model.custom_chat_template,
    }
    if fixes := [fix for fix, is_set in needs_tokens.items() if is_set]:
        raise ConfigError(
            f"An API gives no control over a model's tokens. Set {' '.join(fixes)}, or load the model here with "
            f"{_NAME}=auto."
        )
    endpoints_of(api_of(config))
