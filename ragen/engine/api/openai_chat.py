"""OpenAI's chat completions, which most servers speak."""

from collections.abc import Awaitable, Callable
from typing import Any

from ragen.engine.api.client import NO_KEY, Client, as_json, count
from ragen.engine.api.endpoints import Endpoint
from ragen.engine.api.faults import Fault, says_unsupported
from ragen.engine.interface import Request
from ragen.rollout import Reply, Usage, Written
from ragen.settings.schema.api import ApiConfig


class OpenAIClient(Client):
    package = "openai"

    def __init__(self, endpoint: Endpoint, api: ApiConfig) -> None:
        super().__init__(endpoint, api)
        # OpenAI's reasoning models refuse the old name, and some other servers ignore the new one without a word.
        is_openai = endpoint.provider == "openai" and endpoint.is_providers_own
        self._limit_field = "max_completion_tokens" if is_openai else "max_tokens"

    def adapt(self, fault: Fault, body: dict[str, Any]) -> bool:
        if "max_tokens" in body and says_unsupported(fault, "max_tokens"):
            self._limit_field = "max_completion_tokens"
            return True
        return super().adapt(fault, body)

    def _open(self, **settings: Any) -> tuple[Any, Callable[..., Awaitable[Any]]]:
        client = self._sdk.AsyncOpenAI(**settings)
        return client, client.chat.completions.with_raw_response.create

    def _key_header(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.endpoint.key or NO_KEY}"}

    def _fields(self, request: Request) -> dict[str, Any]:
        return {
            "model": self.endpoint.model,
            "messages": as_json(request.messages),
            self._limit_field: request.sampling.max_tokens,
            "seed": request.seed % 2**31,  # some servers take only 32 bits
            "logprobs": self._api.logprobs or None,
        }

    def _read(self, content: Any) -> Reply | None:
        match content:
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                finish, usage = choice.get("finish_reason"), _usage(content.get("usage"))
            case _:
                return None
        if finish in ("error", "abort", "insufficient_system_resource"):  # the server gave up, not the model
            return None
        thoughts = [message[name] for name in ("reasoning_content", "reasoning") if isinstance(message.get(name), str)]
        reasoning = max(thoughts, key=len, default="" if usage and usage.reasoning_tokens else None)
        refused = bool(message.get("refusal")) or finish == "content_filter"
        text = _text(message.get("content")) or _text(message.get("refusal"))
        written = Written(self.endpoint.model, text, reasoning, refused, usage, _logprobs(choice.get("logprobs")))
        return Reply(finish_reason="length" if finish == "length" else "stop", written=written)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _usage(usage: Any) -> Usage | None:
    if not count(usage, "prompt_tokens"):  # zero is how some servers say that they do not count
        return None
    return Usage(
        count(usage, "prompt_tokens"),
        count(usage, "completion_tokens"),
        count(usage, "prompt_tokens_details", "cached_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens"),
    )


def _logprobs(logprobs: Any) -> list[tuple[str, float]] | None:
    """All of them or none."""
    pairs: list[tuple[Any, Any]] = []
    match logprobs:
        case {"content": list(items)} if all(isinstance(item, dict) for item in items):
            pairs = [(item.get("token"), item.get("logprob")) for item in items]
        case {"tokens": list(tokens), "token_logprobs": list(values)} if len(tokens) == len(values):  # Together
            pairs = list(zip(tokens, values, strict=True))
    whole = all(isinstance(token, str) and isinstance(value, int | float) for token, value in pairs)
    return pairs if pairs and whole else None
