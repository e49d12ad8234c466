"""The keys of a user's own task: rows, a reward, and perhaps an agent."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_serializer

from ragen.settings.schema.agent import PartConfig
from ragen.settings.schema.kinds import Count, Positive, Section, Several, Text

TASK_TAG = "Task"
TASK_TYPE = "task"
"""Its `env_type`."""

ResponseFormat = dict[str, Any] | list[str] | str
"""A JSON schema, a list of choices, or a regular expression."""


class RewardConfig(PartConfig):
    weight: float = 1.0
    name: Text | None = None

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """So that a comparison of runs names a reward much as the user wrote it."""
        return {key: value for key, value in dump(self).items() if (key, value) not in (("weight", 1), ("name", None))}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_format(value: Any) -> Any:
    if isinstance(value, list) and value and all(type(item) in (str, int) for item in value):
        return list(map(str, value))
    if value is None or (isinstance(value, dict | str) and value):
        return value
    raise ValueError("Give a JSON schema, a regular expression, or a list of choices. Put quotes around each choice.")


class TaskConfig(Section):
    data: Text | None
    """[Your rows](tasks.md#rows): a file, a pattern, a folder or `hf://datasets/...`. They become the tag `Task`."""
    val_data: Text | None
    """The rows to validate on. With none, a fifth of `data` is held out."""
    reward: Annotated[list[RewardConfig], BeforeValidator(_as_list)]
    """A [reward](tasks.md#rewards): `file.py:name`, `module:name`, `exact`, `math` or `judge`, or a list of them."""
    agent: Text | None
    """A function that [plays an episode](agents.md) by calling the endpoint: `file.py:name` or `module:name`."""
    command: Annotated[list[Text], Field(min_length=1)] | None
    """A [program](agents.md#a-program) that plays an episode, as a list of arguments. It runs without a shell."""
    response_format: Annotated[ResponseFormat | None, BeforeValidator(_as_format)]
    """What [replies must follow](tasks.md#the-form-of-a-reply): a JSON schema, a regular expression or some choices."""
    max_concurrency: Several | None
    """The most concurrent agents, or calls of a reward or `custom_reward_function`. Null is 256, or 64 programs."""
    max_calls: Count
    """The most replies that an agent gets in one episode. Further calls are refused."""
    timeout_s: Positive | None
    """A reward that takes longer, or an agent that makes no call for this long, fails. Null waits for ever."""

    @property
    def rewards_at_once(self) -> int:
        return self.max_concurrency or 256

    @property
    def agents_at_once(self) -> int:
        return self.max_concurrency or (64 if self.command else 256)  # a program may well take 100 MB

    @property
    def has_data(self) -> bool:
        return bool(self.data or self.val_data)

    @property
    def has_agent(self) -> bool:
        return bool(self.agent or self.command)
