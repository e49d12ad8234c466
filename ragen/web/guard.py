"""Who may talk to the viewer: whoever has its token, and never another site.

A browser sends a host's cookies to all of its ports, so another user's server on this machine would receive any cookie
of ours. The token is therefore never put in one. The page keeps it in its own origin's storage, and sends it as a
header. The only cookie opens the page's own scripts and styles, which a browser fetches with no such header.
"""

import hashlib
import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

TOKEN_VARIABLE = "RAGEN_UI_TOKEN"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_NEEDS_TOKEN = (
    "This viewer needs its token. Open the link that `ragen ui` printed, or from a script, send the header "
    "`Authorization: Bearer TOKEN`."
)


class Guard:
    def __init__(self, token: str | None) -> None:
        """`ragen ui` always has a token. None is for a client in this process, which needs no socket."""
        self._token = token
        self._page_key = hashlib.sha256(f"page files {token}".encode()).hexdigest()

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if (response := self._stop(request)) is None:
            response = await answer(request)
            if "token" in request.query_params:
                response.set_cookie(_cookie(request), self._page_key, httponly=True, samesite="strict")
        response.headers.update(_HEADERS)
        return response

    def _stop(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        is_own_origin = headers.get("origin", f"://{host}").partition("://")[2] == host
        if not is_own_origin or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return _refusal(request, "The viewer refuses requests from other sites. Paste its address instead.", 403)
        if self._token is None:
            # Another site can point a name of its own at this machine, and is then its own origin.
            return None if _is_loopback(host) else _refusal(request, "Open the viewer as localhost.", 403)
        if given := request.query_params.get("token") or headers.get("authorization", "").partition(" ")[2]:
            is_allowed = _same(given, self._token)
        else:
            is_allowed = not _is_api(request) and _same(request.cookies.get(_cookie(request), ""), self._page_key)
        return None if is_allowed else _refusal(request, _NEEDS_TOKEN, 401)


def _cookie(request: Request) -> str:
    """Each viewer on a host has its own."""
    return f"ragen_page_{request.scope['server'][1]}"


def _is_api(request: Request) -> bool:
    """This is the path that is routed. `request.url` also depends on the Host header, which the caller chooses."""
    return bool(request.scope["path"].startswith("/api/"))


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


def _refusal(request: Request, message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status) if _is_api(request) else PlainTextResponse(message, status)


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
