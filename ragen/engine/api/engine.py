"""The engine for API models: it sends each request to a pool of servers, and decides what a failure costs."""

import dataclasses
import logging
import time
from collections import Counter

from ragen.engine.api.anthropic_messages import AnthropicClient
from ragen.engine.api.client import ApiClient
from ragen.engine.api.endpoints import KEY, Endpoint, endpoints_of
from ragen.engine.api.faults import Fault, FaultKind, refuses_thinking_text
from ragen.engine.api.openai_chat import OpenAIClient
from ragen.engine.api.pool import PooledServer, ServerPool
from ragen.engine.interface import Engine, Request, RequestFailed
from ragen.errors import RagenError
from ragen.rollout import END_THINK, Reply, TextCompletion, Usage
from ragen.settings.schema.api import ApiConfig

REJECTIONS_AT_START = 3
"""One rejected request may be its prompt's fault. This many before any answer are the settings'."""


class ApiEngine(Engine):
    """Calls a model behind an API. `api` is a config's `actor_rollout_ref.rollout.api`."""

    def __init__(self, api: ApiConfig, setting: str = KEY) -> None:
        self.endpoints = endpoints_of(api, setting)
        self._api = api
        self._clients = {PooledServer(endpoint.max_concurrency): _client(endpoint, api) for endpoint in self.endpoints}
        self._pool = ServerPool(list(self._clients), api.outage_timeout_s)
        self._usage = UsageCounter(api.logprobs)
        self._rejections = Counter[PooledServer]()
        self._config_error: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{endpoint.model} at {endpoint.url}" for endpoint in self.endpoints)

    async def generate(self, request: Request) -> Reply:
        """Send the request's `messages`, and return a reply whose `written` has the `text`. It is a coroutine.

        It raises `RequestFailed` where only this request is lost, and `RagenError` where the settings are wrong.
        """
        if not request.messages or request.constraint is not None or request.adapter is not None:
            raise ValueError("An API model takes messages, with no constraint and no adapter.")
        try:
            reply = _as_if_stopped_here(await self._send_with_retries(request), request)
        except RequestFailed:
            self._usage.counts["failed_requests"] += 1
            raise
        self._usage.add(reply)
        return reply

    def metrics(self) -> dict[str, float]:
        """The counts of replies, tokens and failures since the engine was built."""
        return self._usage.metrics()

    async def close(self) -> None:
        """Close the connections. It is a coroutine."""
        for client in self._clients.values():
            await client.close()

    async def _send_with_retries(self, request: Request) -> Reply:
        failed_on: list[PooledServer] = []
        while True:
            self._raise_config_error()
            server = await self._pool.acquire(failed_on)
            sent_at = time.monotonic()
            try:
                self._raise_config_error()
                reply = await self._send(self._clients[server], request)
                self._pool.answered(server)
                return reply
            except Fault as fault:
                self._handle_fault(fault, server, sent_at)
                failed_on.append(server)
                if len(failed_on) > self._api.max_retries:
                    raise RequestFailed(f"The request failed {len(failed_on)} time(s). {fault}") from None
                self._usage.counts["retries"] += 1
            finally:
                self._pool.release(server)

    async def _send(self, client: ApiClient, request: Request) -> Reply:
        """Ask one server, and ask again for as long as its answer shows a way to suit the request to it."""
        while True:
            body = client.body(request)
            asks_for_thinking_text = bool(request.thinking_prompt) and not client.uses_own_thinking
            try:
                reply = await client.send(body)
            except Fault as fault:
                if fault.kind is FaultKind.CUT_OFF:
                    return Reply(finish_reason="length", written=TextCompletion(client.endpoint.model, ""))
                if asks_for_thinking_text and refuses_thinking_text(fault.words):
                    client.use_own_thinking()
                elif fault.kind not in (FaultKind.REJECTED, FaultKind.KEY) or not client.adapt(fault, body):
                    raise
                continue
            assert reply.written is not None
            if asks_for_thinking_text and refuses_thinking_text(reply.written.refusal):
                client.use_own_thinking()
                self._usage.add_discarded(reply.written)
                continue
            if request.thinking_prompt and not asks_for_thinking_text and reply.written.reasoning is None:
                # The model may choose not to think, and was not told to write an empty block.
                reply.written = dataclasses.replace(reply.written, reasoning="")
            return reply

    def _handle_fault(self, fault: Fault, server: PooledServer, sent_at: float) -> None:
        """Raise, unless the request is worth another try."""
        endpoint, kind = self._clients[server].endpoint, fault.kind
        if kind is FaultKind.OVERFLOW:
            self._usage.warn_once("overflow", f"An episode outgrew the model's context, and ends as overflow. {fault}")
            raise RequestFailed(str(fault), "overflow") from None
        if kind is FaultKind.REJECTED:
            self._rejections[server] += 1
            if server.has_answered or self._rejections[server] < REJECTIONS_AT_START:
                raise RequestFailed(str(fault)) from None
        # Once a server has answered, its settings are right, and stopping would lose the episodes that are paid for.
        if not server.has_answered and kind not in (FaultKind.BUSY, FaultKind.UNREACHABLE):
            self._config_error = f"{fault} {_advice(kind, endpoint)}"
        elif kind is FaultKind.UNREACHABLE and all(s.failures and not s.has_answered for s in self._clients):
            key = "servers" if self._api.servers and endpoint.setting == KEY else "base_url"
            self._config_error = f"{fault} Start the server, or correct {endpoint.setting}.{key}."
        self._raise_config_error()
        self._pool.cool_down(server, sent_at, str(fault), fault.retry_after)
        self._usage.warn_once(f"{endpoint.url} {kind}", f"{fault} Its requests are tried again after a cooldown.")

    def _raise_config_error(self) -> None:
        if self._config_error is not None:
            raise RagenError(self._config_error) from None


def _client(endpoint: Endpoint, api: ApiConfig) -> ApiClient:
    return AnthropicClient(endpoint, api) if endpoint.provider == "anthropic" else OpenAIClient(endpoint, api)


def _as_if_stopped_here(reply: Reply, request: Request) -> Reply:
    """A local engine ends a reply at a stop string, so one that ran on past that to the limit was not cut off."""
    assert reply.written is not None
    answer = reply.written.text.split(END_THINK, maxsplit=1)[-1]
    if any(stop in answer for stop in request.sampling.stop_strings):
        reply.finish_reason = "stop"
    return reply


def _advice(kind: FaultKind, endpoint: Endpoint) -> str:
    ending = "without /v1" if endpoint.provider == "anthropic" else "which usually ends in /v1"
    setting = endpoint.setting
    match kind:
        case FaultKind.KEY if endpoint.key_variable:
            return f"The key in {endpoint.key_variable} was refused. Correct it, or give it access to {endpoint.model}."
        case FaultKind.KEY:
            return f"No key was sent. Export one, and name its variable in {setting}.api_key_env."
        case FaultKind.CREDIT:
            return "The account has no credit left. Add some."
        case FaultKind.MODEL:
            address = "" if endpoint.is_providers_own else f", or the address, {ending}"
            return f"There is no model '{endpoint.model}' there. Correct {setting}.model{address}."
        case FaultKind.NOT_AN_API:
            return f"This is not the API's address. Correct {setting}.base_url, {ending}."
    return f"It refuses every request. Check {setting}.model, {KEY}.options, response_length and the sampling settings."


log = logging.getLogger(__name__)

PROGRESS_EVERY_S = 30
_COUNTS = ("replies", "retries", "failed_requests", "cut_off", "empty_replies", "refusals", "missing_usage")


class UsageCounter:
    """Counts an API's replies, tokens and failures, and warns once of what its replies lack."""

    def __init__(self, wants_logprobs: bool) -> None:
        self.counts = Counter[str]()
        self._wants_logprobs = wants_logprobs
        self._said: set[str] = set()
        self._shown_at = time.monotonic()

    def add(self, reply: Reply) -> None:
        completion = reply.written
        assert completion is not None
        cut_off, empty = reply.finish_reason == "length", not (completion.text.strip() or completion.tool_use)
        self.counts.update(replies=1, cut_off=cut_off, empty_replies=empty, refusals=completion.refused)
        if completion.usage is not None:
            self.counts.update(dataclasses.asdict(completion.usage))
        else:
            self.counts["missing_usage"] += 1
            self.warn_once(
                "usage", f"{completion.model} gave a reply with no token counts, which the totals leave out."
            )
        if completion.refused:
            cause = (completion.refusal or "it gave no cause").rstrip(".")
            self.warn_once(
                "refusal",
                f"{completion.model} refused a request ({cause}). Each such turn's cause is saved as api.refusal.",
            )
        if self._wants_logprobs and completion.logprobs is None and completion.text.strip():
            self.counts["missing_logprobs"] += 1
            self.warn_once(
                "logprobs", f"{completion.model} gives no log-probs. Such turns are saved with null for them."
            )
        if cut_off and empty:
            advice = "Raise actor_rollout_ref.rollout.response_length, which includes its reasoning."
            self.warn_once("length", f"{completion.model} ran out of tokens before it wrote anything. {advice}")
        if time.monotonic() - self._shown_at > PROGRESS_EVERY_S:
            self._shown_at = time.monotonic()
            log.info("%s has given %d replies.", completion.model, self.counts["replies"])

    def add_discarded(self, completion: TextCompletion) -> None:
        """A reply that is asked for again has still been paid for."""
        self.counts["retries"] += 1
        self.counts.update(dataclasses.asdict(completion.usage) if completion.usage else {})

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s", message)

    def metrics(self) -> dict[str, float]:
        """Totals so far. Where no reply had token counts, there are none."""
        counted = self.counts["missing_usage"] < self.counts["replies"]
        tokens = [field.name for field in dataclasses.fields(Usage)] if counted else []
        names = [*_COUNTS, *tokens, *(["missing_logprobs"] if self._wants_logprobs else [])]
        return {f"api/{name}": int(self.counts[name]) for name in names}
