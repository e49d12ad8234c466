"""The keys of a league."""

from typing import Annotated, Literal

from pydantic import Field

from ragen.settings.schema.kinds import Count, Episodes, NonNegative, Positive, Section, Text


class SharesConfig(Section):
    self_play: NonNegative
    """How often an open seat goes to the learner. The three shares count relative to their sum."""
    checkpoints: NonNegative
    """How often an open seat goes to a checkpoint, drawn by the learner's chance of beating it."""
    fixed: NonNegative
    """How often an open seat goes to one of `league.players`, each as likely as the next."""


class RatingsConfig(Section):
    elo_k: Positive
    """Elo's K for one game. It is lowered in a step with many games, so that K times their number is at most 400."""
    learner_drift: Annotated[float, Field(gt=0, le=25)]
    """How far one step may move the learner's mu, as a standard deviation. One point of mu is about 30 of Elo."""
    checkpoint_sigma: Annotated[float, Field(gt=0, le=25)]
    """The sigma that a checkpoint starts with, or the learner's if that is larger. Its mu and Elo are the learner's."""


class MatchesConfig(Section):
    every: int
    """Play the fixed opponents every so many steps and at the last; 0 or less never does."""
    games: Episodes
    """Games against each opponent. The learner rotates through the seats, so a multiple of their number is fair."""
    opponents: list[Text] | None
    """The players to meet. Null means `league.players`."""


class LeagueConfig(Section):
    enable: bool
    """Draw the opponents of training games from a [league](league.md)."""
    tag: Text | None
    """The game that the league plays. Null means the only game among the training tags."""
    players: Annotated[list[Text], Field(min_length=1)]
    """The fixed members: `bot:NAME`, `base`, `api:NAME` or models. The first anchors the ratings."""
    inherit: Text | None
    """Another run, whose league's checkpoints join this one."""
    admit_every: Count
    """Admit the learner as a checkpoint every so many steps, and at the first and the last."""
    thin_after: Annotated[int, Field(ge=2)] | None
    """The interval of `admit_every` doubles whenever the run is older than this many intervals. Null keeps it."""
    max_checkpoints: Count
    """How many of the run's checkpoints stay in play and on disk. The others keep only their ratings."""
    shares: SharesConfig
    weighting: Literal["hard", "even"]
    """[Matchmaking](league.md#matchmaking) prefers the strongest checkpoints (`hard`), or close matches (`even`)."""
    exponent: Annotated[float, Field(ge=0, le=20)]
    """How strong that preference is. With 0, all checkpoints are equally likely."""
    ratings: RatingsConfig
    matches: MatchesConfig
