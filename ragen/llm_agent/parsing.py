"""Reads thinking and actions out of a reply's text."""

import re
from typing import NamedTuple

THINK, END_THINK, ANSWER, END_ANSWER = "<think>", "</think>", "<answer>", "</answer>"
_TAG = re.compile(r"</?(?:think|answer)>")
_THINKING_ENDS = re.compile(rf"{END_THINK}\s*{ANSWER}")


class Parsed(NamedTuple):
    thinking: str
    actions: list[str]


def parse_reply(text: str, think: bool, separator: str, max_actions: int) -> Parsed:
    """The first answer block, which with `think` must follow a think block. A malformed reply has no actions.

    >>> parse_reply("<think>Go round.</think> <answer>Up || Left || Up</answer>", True, "||", 2)
    Parsed(thinking='Go round.', actions=['Up', 'Left'])
    """
    thinking, rest = "", text.partition(ANSWER)[2]
    if think:
        parts = _THINKING_ENDS.split(text.partition(THINK)[2], maxsplit=1)
        thinking, rest = parts if len(parts) == 2 else ("", "")
    answer, closed, _ = rest.partition(END_ANSWER)
    if not closed:
        return Parsed("", [])
    actions = [action.strip() for action in _TAG.sub("", answer).split(separator)]
    return Parsed(_TAG.sub("", thinking).strip(), [action for action in actions if action][:max_actions])
