"""The settings of Diplomacy with negotiation."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from ragen.env.config import require
from ragen.env.diplomacy.config import DiplomacyEnvConfig

MOST_MESSAGES = 20


@dataclass
class DiplomacyPressEnvConfig(DiplomacyEnvConfig):
    negotiation_rounds: PositiveInt = 1
    """Before the orders of each movement phase."""
    max_messages: Annotated[int, Field(ge=1, le=MOST_MESSAGES)] = 2
    """From one power in one round."""
    min_messages: int = 0
    """The fewest that the reply's form allows, for a model that would otherwise never try to write."""
    message_tokens: NonNegativeInt = 32
    goals_tokens: NonNegativeInt = 24
    diary_tokens: NonNegativeInt = 32
    """The most tokens in each. With 0, a reply has no such block, or a message no words."""
    diary_entries: PositiveInt = 2
    """How many of the latest are shown whole."""

    def __post_init__(self) -> None:
        super().__post_init__()
        most = self.max_messages
        require(0 <= self.min_messages <= most, "min_messages", self.min_messages, f"from 0 to max_messages, {most}")
