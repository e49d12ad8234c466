"""Writes the system and user messages from the templates in `ctx_manager.prompts`."""

import functools
import string
from collections.abc import Callable

from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.llm_agent.env_state import View
from ragen.settings.schema import Config


class Prompts:
    def __init__(self, config: Config, plain: Callable[[str], str], format_of: Callable[[str], ReplyFormat]) -> None:
        """`plain` disarms text that comes from an environment."""
        self._config = config
        self._plain = plain
        self._format_of = format_of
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
        entry, form = self._config.custom_envs[tag], self._format_of(tag)
        per_turn = min(form.max_actions, entry.max_actions_per_traj)
        return {
            "instruction": entry.env_instruction,
            "legend": self._plain(view.legend),
            "actions": self._plain(", ".join(view.legal_actions)),
            "max_actions": entry.max_actions_per_traj,
            "max_actions_per_turn": per_turn,
            "separator": form.separator if per_turn > 1 else "",
            "max_tokens": entry.max_tokens,
            "format": form.example(view.form.example if view.form else "your action" + "s" * (per_turn > 1)),
            "turn": view.turn,
            "state": self._plain(view.observation),
            "warning": self._plain(view.warning),
            "actions_left": view.actions_left,
            "reward": round(view.last_reward, 4),
            "notes": self._plain(" | ".join(view.notes)),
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
