"""Reads and writes actions: `Actions: [Rotate(90), JumpTo(lamp), Observe()]` or `Actions: [Term(B)]`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_LENGTH = 1000

_LABEL = re.compile(r"^actions\s*:\s*")
_CALL = re.compile(r"([a-z]+)\s*\(([^()]*)\)")
_DEGREES = re.compile(r"[+-]?[0-9]{1,4}")


class Call(NamedTuple):
    verb: str
    argument: str = ""

    def __str__(self) -> str:
        return f"{self.verb}({self.argument})"


OBSERVE, RETURN, _UNKNOWN = Call("Observe"), Call("Return"), Call("")


def parse(action: object) -> list[Call] | None:
    """The calls of an action, or None unless they are moves followed by Observe, or a Term alone.

    Letter case is ignored, and the label, the square brackets and quotes round an argument are optional.
    """
    if not isinstance(action, str) or len(action) > MAX_LENGTH:
        return None
    text = _LABEL.sub("", action.strip().lower())
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    calls = [_call(item.strip()) for item in text.split(",")]
    *moves, last = calls
    explores = last == OBSERVE and all(move.verb in ("JumpTo", "Rotate", "Return") for move in moves)
    return calls if explores or (last.verb == "Term" and not moves) else None


def _call(text: str) -> Call:
    if not (found := _CALL.fullmatch(text)):
        return _UNKNOWN
    match found[1], found[2].strip().strip("'\""):
        case "jumpto", name if name:
            return Call("JumpTo", name)
        case "rotate", degrees if _DEGREES.fullmatch(degrees) and int(degrees) % 90 == 0:
            return Call("Rotate", degrees)
        case "return", "":
            return RETURN
        case "observe", "":
            return OBSERVE
        case "term", answer if answer:
            return Call("Term", answer.upper())
    return _UNKNOWN


def write(calls: Iterable[Call]) -> str:
    return f"Actions: [{', '.join(map(str, calls))}]"


def turn(heading: int, to: int) -> list[Call]:
    """The shortest way from one heading to another."""
    degrees = (0, 90, 180, -90)[(to - heading) % 4]
    return [Call("Rotate", str(degrees))] if degrees else []
