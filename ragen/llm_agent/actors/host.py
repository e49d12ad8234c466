"""The actor's side: a process that holds some of a tag's environments, and runs one call at a time."""

import pickle
from collections.abc import Callable
from typing import Any

from ragen.errors import ConfigError, DataError, RagenError, describe_fault
from ragen.llm_agent.actors.code_distribution import CodeBundle
from ragen.llm_agent.env_calls import ActionResult


class EnvFault(Exception):
    """An environment in an actor has failed. The text is the episode's `error`."""


class EnvHost:
    def __init__(self) -> None:
        self._envs: dict[int, Any] = {}

    def call(self, request: bytes) -> bytes:
        """The result or the exception, pickled. An exception is rebuilt as ours, since a user's may not travel."""
        try:
            method, *arguments = pickle.loads(request)
            return pickle.dumps(getattr(self, method)(*arguments))
        except RagenError as error:
            kind = next(kind for kind in (ConfigError, DataError, RagenError) if isinstance(error, kind))
            return pickle.dumps(kind(str(error)))
        except (Exception, SystemExit) as error:
            return pickle.dumps(EnvFault(describe_fault(error)))

    def ping(self) -> None:
        """Answered once Ray has found this actor a place."""

    def load(self, bundle: CodeBundle) -> None:
        self._factory = bundle.open()

    def build(self, number: int) -> bool:
        """Returns whether the environment has `sample_action`."""
        env = self._envs[number] = self._factory()
        return hasattr(env, "sample_action")

    def apply(self, number: int, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        result = function(self._envs[number], *arguments)
        for item in result.values() if isinstance(result, dict) else [result]:  # a game has one for each seat
            if isinstance(item, ActionResult):
                item.info = {key: _ValueOrText(value) for key, value in item.info.items()}
        return result

    def close(self, number: int) -> None:
        env = self._envs.pop(number)
        if hasattr(env, "close"):
            env.close()


class _ValueOrText:
    """Arrives as the value, or as its text if it cannot be pickled here or rebuilt there. `info` may hold anything."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _rebuild, (pickle.dumps(self._value), str(self._value))
        except Exception:
            return str, (str(self._value),)


def _rebuild(pickled: bytes, text: str) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return text
