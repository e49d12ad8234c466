"""What is asked of Checker.lean and what it answers, on this machine or on a server."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import pydantic

from ragen.env.lean.theorem import Theorem

CHECKER_SOURCE = Path(__file__).with_name("Checker.lean")
MAX_CHARS = 2000
"""How much is shown of the goals or of an error."""
FORBIDDEN = (
    # These would change how Lean checks, or run code. The checker holds without this list, which explains better.
    *("set_option", "@[", "unsafe", "run_tac", "by_elab", "include_str", "native_decide"),
    # These spend time that heartbeats do not count, or keep an index for later episodes.
    *("sleep", "dbg_trace", "exact?", "exact?%", "apply?", "rw?", "try?", "∎", "hint"),
)
"""Keywords, as Lean's parser finds them. A name or a comment may hold the same letters."""


class LeanOutage(RuntimeError):
    """The checker gave no verdict. This says nothing about the tactic."""


@dataclass(frozen=True)
class LeanVerdict:
    """What Lean says of a theorem and the tactics so far."""

    status: Literal["proved", "open", "rejected", "exhausted", "bad_statement"]
    text: str = ""
    """The open goals, or what went wrong."""


class ProofRequest(NamedTuple):
    """A question for Lean: what is left of `theorem` after `tactics`, each within `heartbeats`?"""

    theorem: Theorem
    tactics: tuple[str, ...]
    heartbeats: int

    def encode(self) -> str:
        """One line of ASCII."""
        statement = {"preamble": str(self.theorem.preamble), "signature": self.theorem.signature}
        rules = {"forbidden": FORBIDDEN, "heartbeats": self.heartbeats, "maxChars": MAX_CHARS + 1}
        return json.dumps({**statement, "tactics": self.tactics, **rules})


EXHAUSTED = LeanVerdict("exhausted")
_VERDICT = pydantic.TypeAdapter(LeanVerdict)


def control(imports: tuple[str, ...]) -> ProofRequest:
    """A request that any working checker proves. It tells a tactic that kills Lean from a Lean that is broken."""
    return ProofRequest(Theorem("control", " : True", imports), ("exact True.intro",), heartbeats=1000)


def decode(line: str | bytes) -> LeanVerdict:
    try:
        return _VERDICT.validate_json(line)
    except pydantic.ValidationError:
        raise LeanOutage(f"Lean's answer is not a verdict: {line[:300]!r}") from None
