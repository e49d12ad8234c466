"""The keys of rewards from a model, and of the mix of all rewards."""

from ragen.settings.schema.kinds import Section


class RewardsConfig(Section):
    weights: dict[str, float]
    """The weight of each part of a turn's reward."""
