"""The kinds of value that keys take."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
MAX_EPISODES = 1_000_000
"""In one batch. This limit and those below it are on what costs memory or time in proportion to its value."""
Episodes = Annotated[int, Field(ge=1, le=MAX_EPISODES)]
Tokens = Annotated[int, Field(ge=1, le=2**24)]
Several = Annotated[int, Field(ge=1, le=10_000)]
NoneOrSeveral = Annotated[int, Field(ge=0, le=10_000)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
TopK = Annotated[int, Field(ge=-1)]
# The command line reads `name=2024` as a number.
Text = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v), Field(min_length=1)]
KlEstimator = Literal["kl", "abs", "mse", "low_var_kl"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """A copy with new values, unchecked. A dict changes only the keys that it names."""
        return self.model_copy(update={name: _changed(getattr(self, name), new) for name, new in changes.items()})


def _changed(old: Any, new: Any) -> Any:
    if isinstance(new, dict) and isinstance(old, Section):
        return old.with_changes(new)
    if isinstance(new, dict) and isinstance(old, dict):
        return old | {name: _changed(old.get(name), value) for name, value in new.items()}
    return new
