"""What a reply may be under `constrain_actions`: any thinking, any note, then legal actions or the game's own form."""

import functools

from ragen.engine.constraint import Constraint, compile_form
from ragen.env.forms import FreeText, OneOf, Part, Repeat
from ragen.errors import ConfigError
from ragen.llm_agent.context.chat import Chat
from ragen.llm_agent.context.memory import END_MEMORY, MEMORY
from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.llm_agent.env_state import View
from ragen.rollout import END_THINK
from ragen.settings.schema import Config


class Constraints:
    def __init__(self, config: Config, chat: Chat) -> None:
        self._config = config
        self._chat = chat
        self._for_actions = functools.lru_cache(1024)(self._build_for_actions)
        self._for_form = functools.lru_cache(32)(self._build)  # these are large, and only one group shares each

    def of(self, form: ReplyFormat, view: View) -> Constraint | None:
        if not self._config.agent_proxy.constrain_actions:
            return None
        if view.form is not None:
            return self._for_form(form, view.form.parts)
        if view.legal_actions:
            return self._for_actions(form, view.legal_actions, min(form.max_actions, view.actions_left))
        return None

    def _build_for_actions(self, form: ReplyFormat, legal_actions: tuple[str, ...], count: int) -> Constraint:
        for action in legal_actions:
            if form.parse(form.last_answer(form.opening + action + form.closing)).actions != [action.strip()]:
                raise ConfigError(
                    f"The legal action {action!r} would not be read back as one action. Choose an "
                    "agent_proxy.action_sep that it does not contain, and keep think and answer tags out of it."
                )
        later = Repeat((f" {form.separator}", OneOf(tuple(f" {action}" for action in legal_actions))), count - 1)
        return self._build(form, (form.opening.removeprefix(form.prefill), OneOf(legal_actions), later, form.closing))

    def _build(self, form: ReplyFormat, answer: tuple[Part, ...]) -> Constraint:
        chat, memory = self._chat, self._config.agent_proxy.memory
        thinking = (FreeText(END_THINK),) if form.thinks else ()
        note = (MEMORY, FreeText(END_MEMORY, memory.note_tokens)) if memory.enable else ()
        constraint = compile_form(
            (*thinking, *note, *answer),
            encode=lambda text: chat.encode(text).tolist(),
            encode_option=lambda text: chat.encode(chat.plain(text)).tolist(),
        )
        if constraint.longest > (room := self._config.actor_rollout_ref.rollout.response_length):
            raise ConfigError(
                f"The longest legal answer takes {constraint.longest} tokens. "
                f"Raise actor_rollout_ref.rollout.response_length from {room} to at least that."
            )
        return constraint
