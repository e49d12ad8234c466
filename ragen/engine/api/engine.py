"""The engine for API models: it sends each request to a pool of servers, and decides what a failure costs."""

import dataclasses
import time
from collections import Counter

from ragen.engine.api.anthropic_messages import AnthropicClient
from ragen.engine.api.client import Client
from ragen.engine.api.endpoints import KEY, Endpoint, endpoints_of
from ragen.engine.api.faults import Fault, Kind, refuses_thinking_text
from ragen.engine.api.openai_chat import OpenAIClient
from ragen.engine.api.pool import Pool, Server
from ragen.engine.api.usage import UsageCounter
from ragen.engine.interface import Request, RequestFailed
from ragen.errors import RagenError
from ragen.rollout import END_THINK, Reply, TextCompletion
from ragen.settings.schema.api import ApiConfig

REJECTIONS_AT_START = 3
"""One rejected request may be its prompt's fault. This many before any answer are the settings'."""


class ApiEngine:
    """Takes `Request.messages`, and gives `Reply.written`. Engines share nothing, so several can run at once."""

    def __init__(self, api: ApiConfig, setting: str = KEY) -> None:
        self.endpoints = endpoints_of(api, setting)
        self._api = api
        self._clients = {Server(endpoint.slots): _client(endpoint, api) for endpoint in self.endpoints}
        self._pool = Pool(list(self._clients), api.outage_timeout_s)
        self._tally = UsageCounter(api.logprobs)
        self._rejections = Counter[Server]()
        self._mistake: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{endpoint.model} at {endpoint.url}" for endpoint in self.endpoints)

    async def generate(self, request: Request) -> Reply:
        """Raises `RequestFailed` where only this request is lost, and `RagenError` where the settings are wrong."""
        if not request.messages or request.constraint is not None or request.adapter is not None:
            raise ValueError("An API model takes messages, with no constraint and no adapter.")
        try:
            reply = _as_if_stopped_here(await self._persist(request), request)
        except RequestFailed:
            self._tally.counts["failed_requests"] += 1
            raise
        self._tally.add(reply)
        return reply

    def join(self, episodes: int) -> None:
        """The server forms the batches, so it does not matter who is playing."""

    def leave(self) -> None:
        pass

    def metrics(self) -> dict[str, float]:
        """Counts since the engine was built."""
        return self._tally.metrics()

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _persist(self, request: Request) -> Reply:
        failed_on: list[Server] = []
        while True:
            self._stop_if_mistaken()
            server = await self._pool.acquire(failed_on)
            sent_at = time.monotonic()
            try:
                self._stop_if_mistaken()
                reply = await self._send(self._clients[server], request)
                self._pool.answered(server)
                return reply
            except Fault as fault:
                self._judge(fault, server, sent_at)
                failed_on.append(server)
                if len(failed_on) > self._api.max_retries:
                    raise RequestFailed(f"The request failed {len(failed_on)} time(s). {fault}") from None
                self._tally.counts["retries"] += 1
            finally:
                self._pool.release(server)

    async def _send(self, client: Client, request: Request) -> Reply:
        """Ask one server, and ask again for as long as its answer shows a way to suit the request to it."""
        while True:
            body = client.body(request)
            asks_for_thinking_text = bool(request.thinking_prompt) and not client.uses_own_thinking
            try:
                reply = await client.send(body)
            except Fault as fault:
                if fault.kind is Kind.CUT_OFF:
                    return Reply(finish_reason="length", written=TextCompletion(client.endpoint.model, ""))
                if asks_for_thinking_text and refuses_thinking_text(fault.words):
                    client.use_own_thinking()
                elif fault.kind not in (Kind.REJECTED, Kind.KEY) or not client.adapt(fault, body):
                    raise
                continue
            assert reply.written is not None
            if asks_for_thinking_text and refuses_thinking_text(reply.written.refusal):
                client.use_own_thinking()
                self._tally.add_discarded(reply.written)
                continue
            if request.thinking_prompt and not asks_for_thinking_text and reply.written.reasoning is None:
                # The model may choose not to think, and was not told to write an empty block.
                reply.written = dataclasses.replace(reply.written, reasoning="")
            return reply

    def _judge(self, fault: Fault, server: Server, sent_at: float) -> None:
        """Raise, unless the request is worth another try."""
        endpoint, kind = self._clients[server].endpoint, fault.kind
        if kind is Kind.OVERFLOW:
            self._tally.warn_once("overflow", f"An episode outgrew the model's context, and ends as overflow. {fault}")
            raise RequestFailed(str(fault), "overflow") from None
        if kind is Kind.REJECTED:
            self._rejections[server] += 1
            if server.has_answered or self._rejections[server] < REJECTIONS_AT_START:
                raise RequestFailed(str(fault)) from None
        # Once a server has answered, its settings are right, and stopping would lose the episodes that are paid for.
        if not server.has_answered and kind not in (Kind.BUSY, Kind.UNREACHABLE):
            self._mistake = f"{fault} {_advice(kind, endpoint)}"
        elif kind is Kind.UNREACHABLE and all(s.failures and not s.has_answered for s in self._clients):
            key = "servers" if self._api.servers and endpoint.setting == KEY else "base_url"
            self._mistake = f"{fault} Start the server, or correct {endpoint.setting}.{key}."
        self._stop_if_mistaken()
        self._pool.rest(server, sent_at, str(fault), fault.retry_after)
        self._tally.warn_once(f"{endpoint.url} {kind}", f"{fault} It is rested, and its requests are tried again.")

    def _stop_if_mistaken(self) -> None:
        if self._mistake is not None:
            raise RagenError(self._mistake) from None


def _client(endpoint: Endpoint, api: ApiConfig) -> Client:
    return AnthropicClient(endpoint, api) if endpoint.provider == "anthropic" else OpenAIClient(endpoint, api)


def _as_if_stopped_here(reply: Reply, request: Request) -> Reply:
    """A local engine ends a reply at a stop string, so one that ran on past that to the limit was not cut off."""
    assert reply.written is not None
    answer = reply.written.text.split(END_THINK, maxsplit=1)[-1]
    if any(stop in answer for stop in request.sampling.stop_strings):
        reply.finish_reason = "stop"
    return reply


def _advice(kind: Kind, endpoint: Endpoint) -> str:
    ending = "without /v1" if endpoint.provider == "anthropic" else "which usually ends in /v1"
    setting = endpoint.setting
    match kind:
        case Kind.KEY if endpoint.key_variable:
            return f"The key in {endpoint.key_variable} was refused. Correct it, or give it access to {endpoint.model}."
        case Kind.KEY:
            return f"No key was sent. Export one, and name its variable in {setting}.api_key_env."
        case Kind.CREDIT:
            return "The account has no credit left. Add some."
        case Kind.MODEL:
            address = "" if endpoint.is_providers_own else f", or the address, {ending}"
            return f"There is no model '{endpoint.model}' there. Correct {setting}.model{address}."
        case Kind.NOT_AN_API:
            return f"This is not the API's address. Correct {setting}.base_url, {ending}."
    return f"It refuses every request. Check {setting}.model, {KEY}.options, response_length and the sampling settings."
