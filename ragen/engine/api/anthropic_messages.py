"""Anthropic's messages. They have no seed and no log-probs."""

from collections.abc import Awaitable, Callable
from typing import Any

from ragen.engine.api.client import NO_KEY, Client, as_json, count
from ragen.engine.interface import Request
from ragen.rollout import Reply, Usage, Written


class AnthropicClient(Client):
    package = "anthropic"

    def _open(self, **settings: Any) -> tuple[Any, Callable[..., Awaitable[Any]]]:
        client = self._sdk.AsyncAnthropic(**settings, open_telemetry=False)
        return client, client.messages.with_raw_response.create

    def _key_header(self) -> dict[str, str]:
        return {"X-Api-Key": self.endpoint.key or NO_KEY}

    def _fields(self, request: Request) -> dict[str, Any]:
        return {
            "model": self.endpoint.model,
            "system": "\n\n".join(m.content for m in request.messages if m.role == "system") or None,
            "messages": as_json([message for message in request.messages if message.role != "system"]),
            "max_tokens": request.sampling.max_tokens,
        }

    def _read(self, content: Any) -> Reply | None:
        match content:
            case {"content": list(blocks)} if all(isinstance(block, dict) for block in blocks):
                stop = content.get("stop_reason")
            case _:
                return None
        text = "".join(str(block.get("text") or "") for block in blocks if block.get("type") == "text")
        thoughts = [str(b.get("thinking") or "") for b in blocks if b.get("type") in ("thinking", "redacted_thinking")]
        reasoning = "\n".join(thoughts) if thoughts else None
        written = Written(self.endpoint.model, text, reasoning, stop == "refusal", _usage(content.get("usage")))
        cut_off = stop in ("max_tokens", "model_context_window_exceeded")
        return Reply(finish_reason="length" if cut_off else "stop", written=written)


def _usage(usage: Any) -> Usage | None:
    """`input_tokens` leaves out those that were read from the cache or written to it."""
    cached = count(usage, "cache_read_input_tokens")
    prompt = count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens") + cached
    thinking = count(usage, "output_tokens_details", "thinking_tokens")
    return Usage(prompt, count(usage, "output_tokens"), cached, thinking) if prompt else None
