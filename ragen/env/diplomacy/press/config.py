"""The settings of Diplomacy with negotiation."""

from dataclasses import dataclass

from ragen.env.checks import require
from ragen.env.diplomacy.config import DiplomacyEnvConfig

MOST_MESSAGES = 20


@dataclass
class DiplomacyPressEnvConfig(DiplomacyEnvConfig):
    negotiation_rounds: int = 1
    """Before the orders of each movement phase."""
    max_messages: int = 2
    """From one power in one round."""
    min_messages: int = 0
    """The fewest that the reply's form allows, for a model that would otherwise never try to write."""
    message_tokens: int = 32
    goals_tokens: int = 24
    diary_tokens: int = 32
    """The most tokens in each. With 0, a reply has no such block, or a message no words."""
    diary_entries: int = 2
    """How many of the latest are shown whole."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("negotiation_rounds", "diary_entries"):
            require(getattr(self, key) >= 1, key, getattr(self, key), "1 or more")
        for key in ("message_tokens", "goals_tokens", "diary_tokens"):
            require(getattr(self, key) >= 0, key, getattr(self, key), "0 or more")
        most = self.max_messages
        require(1 <= most <= MOST_MESSAGES, "max_messages", most, f"from 1 to {MOST_MESSAGES}")
        require(0 <= self.min_messages <= most, "min_messages", self.min_messages, f"from 0 to max_messages, {most}")
