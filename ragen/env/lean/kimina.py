"""Checks on a Kimina Lean server, by sending it Checker.lean with each request."""

import contextlib
import json
import math
import os
import re
import time
from dataclasses import dataclass
from typing import Any

from ragen.env.extras import import_extra
from ragen.env.lean.config import API_KEY_VARIABLE
from ragen.env.lean.protocol import CHECKER_SOURCE, EXHAUSTED, LeanOutage, LeanVerdict, ProofRequest, control, decode
from ragen.errors import ConfigError

FIRST_PAUSE = 0.5
"""Seconds before the first retry. Each later pause is twice as long."""
LEAN_VERSION = "4.33"
"""The checker uses Lean's internals, which change from one version to the next."""


@dataclass(frozen=True)
class ServerSettings:
    server_url: str
    request_timeout: float
    http_timeout: float
    max_retries: int


class _Crashed(LeanOutage):
    """The server is up, but its Lean died. A tactic may be the cause."""


class _NotCompiled(LeanOutage):
    """The server's Lean did not get as far as a verdict."""


class KiminaLean:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._httpx = import_extra("httpx2", "lean")
        key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[ -~]*", key):  # the client's own error would quote it
            raise ConfigError(f"{API_KEY_VARIABLE} may hold only printable ASCII. Set it again.")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._client = self._httpx.Client(base_url=settings.server_url, headers=headers, timeout=settings.http_timeout)
        source = CHECKER_SOURCE.read_text(encoding="utf-8")
        self._checker = source[source.index("namespace RagenChecker") : source.index("end RagenChecker")]

    def has(self, module: str) -> bool:
        """Always true. A server cannot be asked which libraries it has, so a missing one shows as an outage."""
        return True

    def judge(self, request: ProofRequest) -> LeanVerdict:
        """Ask the server, and retry after a fault.

        A crash of its Lean is blamed on the tactic only if it happens twice in a row, and the server proves a trivial
        theorem after each.
        """
        suspected = False
        for attempt in range(self._settings.max_retries + 1):
            time.sleep(attempt and FIRST_PAUSE * 2 ** (attempt - 1))
            try:
                return self._ask(request)
            except LeanOutage as error:
                failure = error
            if isinstance(failure, _NotCompiled):
                self._check_version(request.theorem.imports)
            crashed_alone = isinstance(failure, _Crashed) and self._works(request.theorem.imports)
            if crashed_alone and suspected:
                return EXHAUSTED
            suspected = crashed_alone
        raise LeanOutage(f"The Kimina server at {self._settings.server_url} gave no verdict: {failure}")

    def _works(self, imports: tuple[str, ...]) -> bool:
        with contextlib.suppress(LeanOutage):
            return self._ask(control(imports)) == LeanVerdict("proved")
        return False

    def _check_version(self, imports: tuple[str, ...]) -> None:
        """Stop the run if the server has another version of Lean, on which every check would fail.

        It asks under the request's own imports, so that the server can use a process that has loaded them.
        """
        try:
            version = re.search(r'\\"(\d+\.\d+)\.\d', self._post(f"{_header(imports)}\n#eval Lean.versionString\n"))
        except LeanOutage:
            return
        if version and version[1] != LEAN_VERSION:
            raise ConfigError(
                f"The Kimina server at {self._settings.server_url} runs Lean {version[1]}, which cannot compile the "
                f"checker. Build its image with `--build-arg LEAN_SERVER_LEAN_VERSION=v{LEAN_VERSION}.0`, as "
                "docs/environments/lean.md shows, or drop server_url to check on this machine."
            )

    def _ask(self, request: ProofRequest) -> LeanVerdict:
        literal = json.dumps(request.encode())  # for printable ASCII, JSON's escapes are also Lean's
        run = f"run_cmd do Lean.logInfo (← RagenChecker.answer (← Lean.getEnv) {literal})"
        answer = self._post(f"{_header(request.theorem.imports)}\n{self._checker}end RagenChecker\n{run}\n")
        try:
            return _verdict_of(json.loads(answer)["results"][0])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LeanOutage("its answer is not that of a Kimina server") from None

    def _post(self, code: str) -> str:
        body = {"snippets": [{"id": "ragen", "code": code}], "timeout": math.ceil(self._settings.request_timeout)}
        try:
            response = self._client.post("/api/check", json=body)
        except self._httpx.HTTPError as error:
            raise LeanOutage(type(error).__name__) from None
        if response.status_code in (401, 403):
            raise ConfigError(f"{self._settings.server_url} refused the API key. Set {API_KEY_VARIABLE} to its key.")
        if response.status_code == 429:
            raise LeanOutage("all its processes stayed busy. Raise its LEAN_SERVER_MAX_REPLS, or our max_retries")
        if response.status_code != 200:
            raise (_Crashed if response.status_code == 500 else LeanOutage)(f"HTTP {response.status_code}")
        return response.text


def _header(imports: tuple[str, ...]) -> str:
    return "".join(f"import {module}\n" for module in dict.fromkeys((*imports, "Lean")))


def _verdict_of(result: dict[str, Any]) -> LeanVerdict:
    """A tactic's own messages never reach the server's log, so the one message there is the checker's."""
    if error := result.get("error"):
        if "timed out" in error and "header" in error:
            raise LeanOutage("it did not load the imports in time. Raise request_timeout")
        if "timed out" in error:
            return EXHAUSTED
        raise _Crashed(error[:300])
    messages = [message for message in result["response"].get("messages", []) if message["severity"] != "warning"]
    if [message["severity"] for message in messages] != ["info"]:
        raise _NotCompiled(f"it did not run the checker, which needs Lean {LEAN_VERSION}: {result['response']!s:.300}")
    return decode(messages[0]["data"])
