"""Writes the system and user messages from the templates in `ctx_manager.prompts`."""

import functools
import string
from collections.abc import Callable

from ragen.llm_agent.env_state import View
from ragen.llm_agent.parsing import ANSWER, END_ANSWER, END_THINK, THINK
from ragen.settings.schema import Config


class Prompts:
    def __init__(self, config: Config, plain: Callable[[str], str]) -> None:
        """`plain` disarms text that comes from an environment."""
        self._config = config
        self._plain = plain
        self.system = functools.lru_cache(4096)(self._system)
        self.user = functools.lru_cache(4096)(self._user)

    def _system(self, tag: str, view: View) -> str:
        return fill(self._config.ctx_manager.prompts.system, self._fields(tag, view))

    def _user(self, tag: str, view: View, first: bool) -> str:
        """The first message that the model sees states the task, whichever turn it belongs to."""
        prompts, fields = self._config.ctx_manager.prompts, self._fields(tag, view)
        parts = fill(prompts.task if first else prompts.feedback, fields), fill(prompts.turn, fields)
        return "\n".join(filter(None, parts))

    def _fields(self, tag: str, view: View) -> dict[str, object]:
        entry, proxy = self._config.custom_envs[tag], self._config.agent_proxy
        per_turn = min(proxy.max_actions_per_turn, entry.max_actions_per_traj)
        thinking = f"{THINK}your reasoning{END_THINK}" if proxy.enable_think else ""
        return {
            "instruction": entry.env_instruction,
            "legend": self._plain(view.legend),
            "actions": self._plain(", ".join(view.legal_actions)),
            "max_actions": entry.max_actions_per_traj,
            "max_actions_per_turn": per_turn,
            "separator": proxy.action_sep if per_turn > 1 else "",
            "max_tokens": entry.max_tokens,
            "format": f"{thinking}{ANSWER}your {'actions' if per_turn > 1 else 'action'}{END_ANSWER}",
            "turn": view.turn,
            "state": self._plain(view.observation),
            "warning": self._config.ctx_manager.prompts.warning if view.last_turn_was_idle else "",
            "actions_left": view.actions_left,
            "reward": round(view.last_reward, 4),
        }


def fill(template: str, fields: dict[str, object]) -> str:
    """Format `template`, leaving out each line that has an empty field.

    >>> fill("Turn {turn}\\nNote: {warning}", {"turn": 1, "warning": ""})
    'Turn 1'
    """
    lines = (line for line, names in _lines(template) if all(fields[name] != "" for name in names))
    return "\n".join(line.format_map(fields) for line in lines)


@functools.cache
def _lines(template: str) -> list[tuple[str, list[str]]]:
    parse = string.Formatter().parse
    return [(line, [name for _, name, _, _ in parse(line) if name]) for line in template.splitlines()]
