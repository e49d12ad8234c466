"""How large a request may be. One that is past a limit is refused before anything parses it."""

import itertools
import re

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_ADDRESS_BYTES = 64_000
MAX_BODY_BYTES = 2_000_000
MAX_NESTING = 16

# The closing quote is optional, so that a string with no end is read only once.
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)


class _PastLimit(Exception):
    def __init__(self, message: str, status: int) -> None:
        self.response = JSONResponse({"error": message}, status)


class Limits:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                receive = _giving_first(await _checked_body(Request(scope, receive)), receive)
            except _PastLimit as refusal:
                app = refusal.response
            except ClientDisconnect:
                app = Response(status_code=400)
        await app(scope, receive, send)


def _giving_first(body: bytes, receive: Receive) -> Receive:
    """So that the route can read the body that has been read here."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again


async def _checked_body(request: Request) -> bytes:
    if len(request.scope["path"]) + len(request.scope["query_string"]) > MAX_ADDRESS_BYTES:
        raise _PastLimit(f"An address may have {MAX_ADDRESS_BYTES:,} bytes. Ask for less at a time.", 414)
    too_large = _PastLimit(f"A request's body may have {MAX_BODY_BYTES:,} bytes. Send less at a time.", 413)
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:  # a body that comes in chunks states no length
            raise too_large
    depths = itertools.accumulate(1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", body))
    if any(depth > MAX_NESTING for depth in depths):
        raise _PastLimit(f"A request's JSON may be nested {MAX_NESTING} deep. No route takes more.", 400)
    return bytes(body)
