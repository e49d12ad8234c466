"""What LaTRO needs of a tag, checked before a model loads."""

from ragen.env.multi_agent import is_game
from ragen.env.registry import class_of
from ragen.errors import ConfigError
from ragen.llm_agent.reply_format import ReplyFormat
from ragen.settings.schema import Config


def check_latro(config: Config) -> None:
    for tag in config.tags_rewarded_by("latro"):
        key, env_class = f"{config.reward_weights_key(tag)}.latro", class_of(config.custom_envs[tag].env_type)
        if is_game(env_class) or not hasattr(env_class, "solve"):
            raise ConfigError(
                f"{key} needs gold answers, from an environment with one seat and a solve() method, which {tag} is "
                "not. Train on such a tag, or use vr_cli, which needs none."
            )
        form = ReplyFormat(config, tag)
        if not form.thinks:
            raise ConfigError(
                f"{key} rewards the thinking, but the replies of {tag} have none. Set agent_proxy.enable_think=true, "
                "and start any chain of parsers with 'think'."
            )
        form.require_writing(key)
