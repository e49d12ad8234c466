"""What the driver and its workers say to each other, apart from the model stack, which the driver never imports."""

from typing import Literal, NamedTuple

from torch import Tensor

Role = Literal["actor", "critic", "ref"]


class StepReport(NamedTuple):
    """One rank's part in an optimiser step."""

    stats: dict[str, float]
    """Sums over this rank's tokens, each times its weight."""
    weight: float
    grad_norm: float
    outputs: list[Tensor]
    """The log-probs or values of each pack, from before the step."""
