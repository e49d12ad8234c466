"""One checker for all the episodes of a process. It remembers its verdicts, since a group repeats its checks."""

import threading
from concurrent.futures import Future
from pathlib import Path

from ragen.env.data import once_per_process
from ragen.env.lean.config import LeanEnvConfig
from ragen.env.lean.kimina import KiminaLean, ServerSettings
from ragen.env.lean.local import LocalLean, LocalSettings
from ragen.env.lean.protocol import LeanOutage, LeanVerdict, ProofRequest

CACHE_SIZE = 20_000


class CachedChecker:
    """Puts a cache in front of a local Lean or a Kimina server."""

    def __init__(self, lean: LocalLean | KiminaLean) -> None:
        self.lean = lean
        self._verdicts: dict[ProofRequest, Future[LeanVerdict]] = {}
        self._lock = threading.Lock()

    def check(self, request: ProofRequest) -> LeanVerdict:
        """Threads that ask the same wait for one answer. An outage reaches them all, but is not remembered."""
        mine: Future[LeanVerdict] = Future()
        with self._lock:
            verdict = self._verdicts[request] = self._verdicts.pop(request, mine)
            if len(self._verdicts) > CACHE_SIZE:
                del self._verdicts[next(iter(self._verdicts))]
        if verdict is mine:
            try:
                mine.set_result(self._judge(request))
            except BaseException as error:
                with self._lock:
                    self._verdicts.pop(request, None)
                mine.set_exception(error if isinstance(error, Exception) else LeanOutage("The check was interrupted."))
                raise
        return verdict.result()

    def _judge(self, request: ProofRequest) -> LeanVerdict:
        verdict = self.lean.judge(request)
        if verdict.status == "exhausted" and not request.tactics:
            raise LeanOutage(f"Lean ran out of time or memory on the statement of {request.theorem.name}.")
        return verdict


def checker_for(config: LeanEnvConfig) -> CachedChecker:
    if config.server_url is not None:
        return _shared(
            ServerSettings(config.server_url, config.request_timeout, config.answer_timeout(), config.max_retries)
        )
    lean, project = _absolute(config.lean_path), _absolute(config.lean_project)
    return _shared(
        LocalSettings(lean, project, config.sandbox, config.processes, config.memory_mb, config.request_timeout)
    )


@once_per_process
def _shared(settings: LocalSettings | ServerSettings) -> CachedChecker:
    return CachedChecker(LocalLean(settings) if isinstance(settings, LocalSettings) else KiminaLean(settings))


def _absolute(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser().absolute()
