"""The keys of a league."""

from ragen.settings.schema.kinds import Section


class LeagueConfig(Section):
    enable: bool
    """Draw the opponents of training games from a league."""
