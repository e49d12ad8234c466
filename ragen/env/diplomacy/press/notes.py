"""What a power writes for itself: its goals and its diary."""

from typing import NamedTuple

OLDER_YEARS, OLDER_CHARACTERS = 3, 60


class Entry(NamedTuple):
    phase: str
    text: str

    @property
    def year(self) -> str:
        return self.phase[1:-1]


class Notes(NamedTuple):
    goals: str = ""
    diary: tuple[Entry, ...] = ()

    def updated(self, phase: str, goals: str, entry: str) -> "Notes":
        """New goals replace the old, and an entry is added. What is empty changes nothing."""
        return Notes(goals or self.goals, (*self.diary, Entry(phase, entry)) if entry else self.diary)

    def excerpt(self, whole: int) -> list[Entry]:
        """The latest `whole` entries, after the start of the last older entry of each of a few years."""
        last_of_year = {entry.year: entry for entry in self.diary[:-whole]}
        older = list(last_of_year.values())[-OLDER_YEARS:]
        return [*(Entry(entry.phase, _shortened(entry.text)) for entry in older), *self.diary[-whole:]]


def _shortened(text: str) -> str:
    return text if len(text) <= OLDER_CHARACTERS else text[: OLDER_CHARACTERS - 3] + "..."
