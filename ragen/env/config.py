"""The base of the built-in environments' configs, and the checks that they share."""

import dataclasses
import functools
from typing import Annotated, Any, Literal, get_origin

from pydantic import Field, FiniteFloat, PydanticSchemaGenerationError, TypeAdapter, ValidationError

from ragen.errors import ConfigError

Probability = Annotated[float, Field(ge=0, le=1)]
Bonus = Annotated[FiniteFloat, Field(ge=0)]
Penalty = Annotated[FiniteFloat, Field(le=0)]
Seconds = Annotated[FiniteFloat, Field(gt=0)]


@dataclasses.dataclass
class EnvConfig:
    """A dataclass whose `Literal` and `Annotated` fields are checked by pydantic when it is built.

    Declare the range of one field in its type: `size: Annotated[int, Field(ge=2)] = 4`. A rule that relates several
    fields, or that needs advice of its own, goes in `__post_init__`, as a call of `require`.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name, field.default)
            if value is field.default or get_origin(field.type) not in (Annotated, Literal):
                continue
            try:
                setattr(self, field.name, _adapter(field).validate_python(value))
            except PydanticSchemaGenerationError:
                continue  # a type of the user's own, which only they can check
            except ValidationError as error:
                rule = error.errors()[0]["msg"].removeprefix("Input should be ")
                raise _refusal(field.name, value, rule) from None


@functools.cache
def _adapter(field: Any) -> TypeAdapter[Any]:
    return TypeAdapter(field.type)


def require(holds: bool, key: str, value: object, rule: str) -> None:
    """Refuse `value` unless the condition holds. `rule` completes the sentence "it must be ..."."""
    if not holds:
        raise _refusal(key, value, rule)


def _refusal(key: str, value: object, rule: str) -> ConfigError:
    return ConfigError(f"env_config.{key} is {value!r}, but it must be {rule}.")
