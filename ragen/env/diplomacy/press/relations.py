"""What one power has seen of the others, and the trust and the negotiation score that follow from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ragen.env.diplomacy.press.promises import Pledge

STARTING_TRUST = 0.5
KEPT, BROKEN, HELPED, ATTACKED = 0.1, -0.3, 0.1, -0.2
"""Changes of trust. Each applies at most once for a pair of powers in a phase."""
RELATIONSHIPS = (("ally", 0.9), ("friendly", 0.7), ("neutral", 0.4), ("unfriendly", 0.2), ("enemy", 0.0))
"""With the least trust that each needs."""
WEIGHTS = {"support": 0.2, "honesty": 0.4, "loyalty": 0.4}


class Verdict(NamedTuple):
    """A promise, as one of the powers that were given it judges it after the orders."""

    phase: str
    sender: str
    reader: str
    pledge: Pledge
    kept: bool
    mattered: bool


@dataclass(frozen=True)
class Relations:
    """It holds only what `power` may know. Nothing in it is ever changed, so forks share it."""

    power: str
    trust: dict[str, float]
    """Its trust in each other power."""
    phases: int = 0
    phases_helped: int = 0
    promises_kept: int = 0
    promises_broken: int = 0
    """Its own. The same pledge counts once in a phase, however many powers were given it."""
    kept_one_that_mattered: bool = False
    faithful: frozenset[str] = frozenset()
    faithless: frozenset[str] = frozenset()
    """The powers that kept, and that broke, a promise that mattered to it."""

    def after(self, verdicts: Sequence[Verdict], helpers: set[str], attackers: set[str]) -> "Relations":
        """With one more movement phase, in which these other powers helped and attacked it."""
        given = [verdict for verdict in verdicts if verdict.sender == self.power]
        taken = [verdict for verdict in verdicts if verdict.reader == self.power]
        liars = {verdict.sender for verdict in taken if not verdict.kept}
        keepers = {verdict.sender for verdict in taken if verdict.kept and verdict.mattered} - liars
        changes = ((keepers, KEPT), (liars, BROKEN), (helpers, HELPED), (attackers, ATTACKED))
        return replace(
            self,
            trust={
                other: _clipped(trust + sum(change for powers, change in changes if other in powers))
                for other, trust in self.trust.items()
            },
            phases=self.phases + 1,
            phases_helped=self.phases_helped + bool(helpers),
            promises_kept=self.promises_kept + len({verdict.pledge for verdict in given if verdict.kept}),
            promises_broken=self.promises_broken + len({verdict.pledge for verdict in given if not verdict.kept}),
            kept_one_that_mattered=self.kept_one_that_mattered or any(v.kept and v.mattered for v in given),
            faithful=self.faithful | keepers,
            faithless=self.faithless | {verdict.sender for verdict in taken if verdict.mattered and not verdict.kept},
        )

    def relationship(self, other: str) -> str:
        return next(name for name, least in RELATIONSHIPS if self.trust[other] >= least)

    def terms(self) -> dict[str, float]:
        """The parts of the score, each from 0 to 1. None grows with the number of messages or promises.

        In particular, honesty is not the share of promises kept, which cheap ones would push towards 1 after any lie.
        """
        return {
            "support": self.phases_helped / max(1, self.phases),
            "honesty": (1.0 if self.kept_one_that_mattered else 0.5) / (1 + self.promises_broken),
            "loyalty": 0.5 + 0.5 * math.tanh(0.3 * (len(self.faithful - self.faithless) - len(self.faithless))),
        }

    def score(self) -> float:
        """From 0 to 1, and 0.4 for a power with no dealings."""
        return sum(WEIGHTS[name] * term for name, term in self.terms().items())


def _clipped(trust: float) -> float:
    return round(min(1.0, max(0.0, trust)), 2)  # or 0.7 + 0.1 + 0.1 would miss the threshold at 0.9
