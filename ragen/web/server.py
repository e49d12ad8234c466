"""Starts the viewer's server."""

import errno
import logging
import os
import re
import secrets
import socket
from pathlib import Path

import uvicorn

from ragen.errors import ConfigError
from ragen.web.app import create_app
from ragen.web.guard import TOKEN_VARIABLE, is_loopback
from ragen.web.library import Library

log = logging.getLogger(__name__)

DEFAULT_FOLDER = "results"
DEFAULT_PORTS = range(8700, 8720)


def serve(folder: str | None, host: str, port: int | None, config_name: str | None) -> None:
    """Answer until interrupted. With no folder, `results` need not exist yet: one can play before any run."""
    path = Path(folder or DEFAULT_FOLDER).expanduser()
    if not path.is_dir() and (folder or path.exists()):
        raise ConfigError(f"{path} is not a folder. Give a run's folder, or one that holds runs.")
    library = Library(path)
    with _listen(host, port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
        address, port = listener.getsockname()[:2]
        token = _token(is_loopback(address))
        app = create_app(library, token, config_name)
        name = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        log.info("Serving %s at http://%s:%d/%s", path, name, port, f"?token={token}" if token else "")
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _token(is_private: bool) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token and not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise ConfigError(f"{TOKEN_VARIABLE} must be 16 or more letters, digits, - and _. Change it, or unset it.")
    return token or (None if is_private else secrets.token_urlsafe(24))


def _listen(host: str, port: int | None) -> socket.socket:
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError, TypeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise ConfigError(
                    f"Cannot listen on {host}, port {candidate}: {error}. Correct --host or --port."
                ) from None
    raise ConfigError(f"Port {candidate} is in use. Choose another with --port, or any free one with --port 0.")
