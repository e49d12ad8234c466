"""Writes replies, and plays them."""

import json

from ragen.env.diplomacy.press import DiplomacyPressEnv, DiplomacyPressEnvConfig
from ragen.env.diplomacy.replies import write_orders


def game(**settings):
    return DiplomacyPressEnv(DiplomacyPressEnvConfig(**settings))


def message(to, text="", kind="proposal"):
    return f'<message to="{to}" type="{kind}">{text}</message>'


def promise(to, subject, text=""):
    """Of an order, or to avoid a province."""
    return f'<message to="{to}" type="promise" {"order" if " " in subject else "avoid"}="{subject}">{text}</message>'


def negotiation(*messages):
    return f"<negotiation>{''.join(messages)}</negotiation>"


def talk(env, **messages):
    assert env.is_negotiating
    return env.step({seat: negotiation(*messages.get(seat, ())) for seat in env.active_seats()})


def order(env, **orders):
    """Units with no order hold."""
    assert not env.is_negotiating
    steps = env.step({seat: write_orders(orders.get(seat, ())) for seat in env.active_seats()})
    assert not any(step.info.get("illegal_orders") for step in steps.values())
    return steps


def seen(env, seat):
    return json.loads(env.render(seat))
