"""Who may talk to the viewer: this machine's own browser, or whoever has the token, and never another site."""

import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

TOKEN_VARIABLE = "RAGEN_UI_TOKEN"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._stop(request) or await answer(request)
        response.headers.update(_HEADERS)
        return response

    def _stop(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        is_own_origin = headers.get("origin", f"://{host}").partition("://")[2] == host
        if not is_own_origin or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return PlainTextResponse("The viewer refuses requests from other sites. Type its address instead.", 403)
        if self._token is not None:
            return self._ask_for_token(request)
        # Another site can point a name of its own at this machine, and is then its own origin.
        if not is_loopback(_name_in(host)):
            return PlainTextResponse(f"Open the viewer as localhost. For other names, set {TOKEN_VARIABLE}.", 403)
        return None

    def _ask_for_token(self, request: Request) -> Response | None:
        # A browser sends a host's cookies to all its ports, and each viewer has a token of its own.
        cookie = f"ragen_token_{request.scope['server'][1]}"
        if self._accepts(request.query_params.get("token", "")):
            response = RedirectResponse("./", 303)  # which takes the token out of the address bar
            response.set_cookie(cookie, request.query_params["token"], httponly=True, samesite="strict")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._accepts(request.cookies.get(cookie, "")) or self._accepts(bearer):
            return None
        return PlainTextResponse("This viewer needs its token. Open the address that `ragen ui` printed.", 401)

    def _accepts(self, given: str) -> bool:
        return self._token is not None and secrets.compare_digest(given.encode(), self._token.encode())


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
