"""Keeps `ragen serve` sampling from the newest weights that an Atropos trainer has given its vLLM servers.

The trainer changes a server's weights in place, or loads an adapter under a new name, or starts the server again.
"""

import logging
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ragen.engine.interface import Sampling
from ragen.engine.vllm.spans import Span, span_parameters
from ragen.errors import WorkerDied

if TYPE_CHECKING:
    from ragen.engine.vllm.server import Server

log = logging.getLogger(__name__)

STEPS_WITHOUT_CHANGE = 10
"""By default the trainer passes on its weights every third step."""
_PROBE_TOKENS = 4


class TrainersVllm:
    def __init__(self, servers: Sequence["Server"]) -> None:
        self._servers = servers
        self._fingerprints: dict[str, tuple[list[float], int]] = {}
        """For each server, its log-probs of a probe, and the trainer's step when they first came."""

    def catch_up(self, step: int) -> None:
        """Call it before each batch. `WorkerDied` means that a server is not ready, as while it starts again."""
        for server in self._servers:
            server.read_models()
            self._take_newest_adapter(server)
            self._warn_if_unchanged(server, step)

    def _take_newest_adapter(self, server: "Server") -> None:
        """Adapters named `ragen-...` belong to a training run of RAGEN's own that shares the server."""
        names = [card["id"] for card in server.adapters if not card["id"].startswith("ragen-")]
        if not names and server.sampled_adapter is not None:
            raise WorkerDied(f"{server.name} no longer holds the trainer's adapter, only the base model.")
        if names and names[-1] != server.sampled_adapter:
            server.sampled_adapter = names[-1]
            log.info("Sampling from the adapter %s at %s.", names[-1], server.url)

    def _warn_if_unchanged(self, server: "Server", step: int) -> None:
        parameters = span_parameters(Sampling(_PROBE_TOKENS), None, (), _PROBE_TOKENS, seed=0)
        now = [drawn.logprob for drawn in server.ask(Span([0, 1], parameters, cache_salt=secrets.token_hex(8)))]
        before, since = self._fingerprints.get(server.url, (None, step))
        is_stale = now == before and step - since >= STEPS_WITHOUT_CHANGE
        if is_stale:
            log.warning(
                "%s has sampled from the same %s for %d of the trainer's steps, so its updates may not be arriving. "
                "Check that this is the server at the trainer's --vllm-port, and that it takes the trainer's weights.",
                server.name,
                "adapter" if server.sampled_adapter else "base model",
                step - since,
            )
        if now != before or is_stale or step < since:
            self._fingerprints[server.url] = now, step
