"""A league's registry: its members, their ratings and their results. It is stored as one JSON object."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field, model_validator

from ragen.errors import DataError
from ragen.league.ratings import START_ELO, Skill, elo_changes, fit_elo, rate_skills
from ragen.llm_agent.games.results import Scores, duels
from ragen.rollout import LEARNER
from ragen.settings.schema.kinds import Natural, NonNegative
from ragen.settings.schema.league import LeagueConfig

FORMAT_VERSION = 1
RECENT_GAMES = 100
MemberKind = Literal["learner", "bot", "api", "base", "model", "checkpoint", "inherited"]
FolderName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class _StoredModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Results(_StoredModel):
    wins: Natural = 0
    draws: Natural = 0
    losses: Natural = 0

    def add(self, result: float) -> None:
        self.wins += result == 1
        self.draws += result == 0.5
        self.losses += result == 0


class Member(_StoredModel):
    """A player in a league, with its ratings: the learner, a frozen checkpoint of it, or a fixed opponent."""

    kind: MemberKind
    elo: float
    mu: float
    sigma: NonNegative
    games: Natural = 0
    step: Natural | None = None
    """The updates that made a checkpoint."""
    parent: str | None = None
    """The checkpoint that was admitted before it."""
    path: FolderName | None = None
    """The folder of its weights, beside the registry. A checkpoint with none is retired."""

    @classmethod
    def unrated(cls, kind: MemberKind, **details: Any) -> Self:
        return cls(kind=kind, elo=START_ELO, **Skill()._asdict(), **details)

    @property
    def skill(self) -> Skill:
        return Skill(self.mu, self.sigma)

    @property
    def rating(self) -> float:
        return self.skill.rating

    @property
    def is_retired(self) -> bool:
        return self.kind in ("checkpoint", "inherited") and self.path is None


class Registry(_StoredModel):
    """The state of a league: who is in it, how strong each member is, and who has beaten whom."""

    format_version: int = FORMAT_VERSION
    tag: str
    step: Natural = 0
    members: dict[str, Member]
    """In the order in which they joined."""
    head_to_head: dict[str, dict[str, Results]] = {}
    """For each player, how it fared against each other."""
    recent_games: list[dict[str, float]] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best(self) -> str | None:
        """The member with the highest rating, but for the learner."""
        return next((name for name in self.ranking() if name != LEARNER), None)

    @model_validator(mode="after")
    def _checkpoints_have_steps(self) -> Self:
        for name, member in self.members.items():
            if member.kind == "checkpoint" and member.step is None:
                raise ValueError(f"the checkpoint {name} has no step")
        return self

    def ranking(self) -> list[str]:
        return sorted(self.members, key=lambda name: -self.members[name].rating)

    def paths(self) -> dict[str, str]:
        """The folder of each member whose weights the league keeps."""
        return {name: member.path for name, member in self.members.items() if member.path}

    def results_of(self, player: str) -> Results:
        """A player's results against all others together."""
        each = self.head_to_head.get(player, {}).values()
        return Results(**{kind: sum(getattr(results, kind) for results in each) for kind in Results.model_fields})

    def count(self, games: Iterable[Scores]) -> None:
        for game in games:
            for player in game:
                self.members[player].games += 1
            for player, other, result in duels(game):
                self.head_to_head.setdefault(player, {}).setdefault(other, Results()).add(result)
            self.recent_games.append(dict(game))
        del self.recent_games[:-RECENT_GAMES]

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=1).encode()


def read_registry(file: Path) -> Registry:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise _damaged(file, str(error)) from None
    return registry_from(content, file)


def registry_from(content: Any, file: Path) -> Registry:
    """`content` is what `file` holds of a registry."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged(file, "it has no format_version")
    if version > FORMAT_VERSION:
        raise DataError(f"The league in {file} has format {version}, which is from a newer RAGEN. Upgrade to open it.")
    try:
        return Registry.model_validate({key: value for key, value in content.items() if key != "best"})
    except ValidationError as error:
        problem = error.errors()[0]
        raise _damaged(file, f"{'.'.join(map(str, problem['loc'])) or 'members'}: {problem['msg']}") from None


def _damaged(file: Path, cause: str) -> DataError:
    rebuilt = ", or train the run further, which writes it anew" if file.name == "registry.json" else ""
    return DataError(f"The league in {file} is damaged ({cause}). Restore the file{rebuilt}.")


def rate_step(registry: Registry, games: Sequence[Scores], config: LeagueConfig) -> None:
    """Update the ratings with one training step's games.

    The learner's sigma grows first, so that its improvement raises its own rating instead of lowering its opponents'.
    The anchor never moves. Without one the scale would drift, and retired checkpoints' ratings would lose their
    meaning.
    """
    members = registry.members
    skills = {name: member.skill for name, member in members.items()}
    skills[LEARNER] = skills[LEARNER].widened(config.ratings.learner_drift)
    for name, after in rate_skills(skills, games, seed=registry.step).items():
        members[name].mu, members[name].sigma = after
    before = {name: member.elo for name, member in members.items()}
    for name, change in elo_changes(before, games, config.ratings.elo_k).items():
        members[name].elo += 0.0 if skills[name].is_anchor else change
    registry.count(games)


def set_anchor(registry: Registry, players: Sequence[str]) -> None:
    """Make the first of the fixed `players` the anchor of the ratings, unless one of them already is."""
    if not any(registry.members[player].skill.is_anchor for player in players):
        registry.members[players[0]].sigma = 0.0


def rate_afresh(registry: Registry, games: Sequence[Scores]) -> None:
    """Rate the members from `games` alone, as after a tournament."""
    members = registry.members
    for name, after in rate_skills(dict.fromkeys(members, Skill()), games, seed=0).items():
        members[name].mu, members[name].sigma = after
    for name, rating in fit_elo(games).items():
        members[name].elo = rating
    registry.count(games)


def table_rows(registry: Registry) -> list[list[str]]:
    """A heading, then the members from the highest rating down."""
    rows = [["rank", "player", "kind", "rating", "mu", "sigma", "elo", "games", "won", "drawn", "lost"]]
    for rank, name in enumerate(registry.ranking(), 1):
        member, results = registry.members[name], registry.results_of(name)
        ratings = f"{member.rating:z.1f}", f"{member.mu:z.1f}", f"{member.sigma:.2f}", f"{member.elo:.0f}"
        counts = member.games, results.wins, results.draws, results.losses
        rows.append([str(rank), name, "retired" if member.is_retired else member.kind, *ratings, *map(str, counts)])
    return rows
