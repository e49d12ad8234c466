"""How a research feature joins a run without the core knowing it: by overriding some of `Extension`'s hooks.

The features are in `ragen/research/`, and `extensions_of` is the only place that names them.
"""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ragen.rollout import Group, Turn
from ragen.settings.schema import Config
from ragen.settings.schema.rewards import MODEL_PARTS

if TYPE_CHECKING:
    from ragen.llm_agent.env_state import EnvState


class TrainingGroups:
    """The groups that a step trains on. They are the ones that were played, unless an extension regroups them."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups

    def as_played(self, advantages: Mapping[int, list[float]]) -> Mapping[int, list[float]]:
        """Turn advantages by the ids of these groups' episodes into advantages by the ids of the played ones."""
        return advantages


class Extension:
    """The hooks, in the order in which a run calls them. Each does nothing by default, and only training calls any."""

    name = ""
    needs_reference = False

    def __init__(self, config: Config) -> None:
        self.config = config

    def check(self) -> None:
        """Raise a `ConfigError` if the settings do not suit the feature. No model has loaded yet."""

    def check_environment(self, env: Any, tag: str) -> None:
        """The same for an environment that is trained on."""

    def choose(self, agents: Sequence["EnvState"], replies: Sequence[Sequence[Turn]]) -> Sequence[Sequence[Turn]]:
        """Narrow down each agent's `config.replies_per_decision` replies. The first that is left will be played."""
        return replies

    def before_answer(self, agent: "EnvState", turn: Turn) -> None:
        """The environment is about to get `turn`'s actions. What is noted now can be kept in `turn.extras`."""

    def after_episode(self, agent: "EnvState") -> None:
        """The agent's episode has ended without an error, and its environment is still there to be asked."""

    def regroup(self, training: TrainingGroups) -> TrainingGroups:
        """Change which episodes share a baseline. The rewards are complete, and not yet normalised."""
        return training


def extensions_of(config: Config) -> list[Extension]:
    """The features that `config` turns on. Each module calls its class `EXTENSION`."""
    names = [part for part in MODEL_PARTS if config.tags_rewarded_by(part)]
    names += ["best_of_n"] * (config.agent_proxy.best_of_n.n > 1)
    return [importlib.import_module(f"ragen.research.{name}").EXTENSION(config) for name in names]
