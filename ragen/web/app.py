"""The viewer as a web application, and the server that runs it."""

import contextlib
import errno
import logging
import mimetypes
import os
import re
import secrets
import socket
import stat
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ragen.errors import ConfigError, RagenError
from ragen.web.guard import MAX_ADDRESS_BYTES, TOKEN_VARIABLE, Guard, RequestLimits
from ragen.web.library import Library, NotFound
from ragen.web.play.routes import play_router
from ragen.web.routes import viewer_router

STATIC = Path(__file__).parent / "static"
MAX_PROBLEMS_SHOWN = 5


def create_app(library: Library, token: str | None = None, config_name: str | None = None) -> FastAPI:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, and a browser then refuses a module
    app = FastAPI(openapi_url=None)  # its pages of documentation would load from a CDN
    app.add_middleware(RequestLimits)
    app.middleware("http")(Guard(token))  # the last to be added runs first, so no stranger's request is read
    for kind in (RagenError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refusal)
    app.include_router(viewer_router(library))
    app.include_router(play_router(library, config_name))
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def _refusal(request: Request, error: Exception) -> Response:
    message, status = str(error), 404 if isinstance(error, NotFound | FileNotFoundError) else 400
    if isinstance(error, RequestValidationError):
        problems = error.errors()[:MAX_PROBLEMS_SHOWN]
        message = " ".join(f"{problem['loc'][-1]!s:.100}: {problem['msg']}." for problem in problems)
    elif isinstance(error, HTTPException):
        message, status = error.detail, error.status_code
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)


log = logging.getLogger(__name__)

DEFAULT_FOLDER = "results"
DEFAULT_PORTS = range(8700, 8720)


def serve(folder: str | None, host: str, port: int | None, config_name: str | None) -> None:
    """Answer until interrupted. With no folder, `results` need not exist yet: one can play before any run."""
    path = Path(folder or DEFAULT_FOLDER).expanduser()
    if not path.is_dir() and (folder or path.exists()):
        raise ConfigError(f"{path} is not a folder. Give a run's folder, or one that holds runs.")
    library, token = Library(path), _token()
    with _listen(host, port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
        address, port = listener.getsockname()[:2]
        app = create_app(library, token, config_name)
        name = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        is_closed_now = _close_log_to_others()
        log.info("Serving %s at http://%s:%d/?token=%s", path, name, port, token)
        if is_closed_now:
            log.info("This file now holds the token, so only you can read it.")
        config = uvicorn.Config(
            app,
            http="h11",  # which bounds a request's head, and here leaves room for our own refusal of a long address
            h11_max_incomplete_event_size=16 * MAX_ADDRESS_BYTES,
            ws="none",
            access_log=False,  # it would repeat the link
            log_level="warning",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(config).run([listener])


def _token() -> str:
    """The variable is removed, so that the programs which a game starts do not inherit it."""
    token = os.environ.pop(TOKEN_VARIABLE, None)
    if token and not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise ConfigError(f"{TOKEN_VARIABLE} must be 16 or more letters, digits, - and _. Change it, or unset it.")
    return token or secrets.token_urlsafe(24)


def _close_log_to_others() -> bool:
    """Where the output goes to a file that others can read, as a batch job's does, make that file private."""
    with contextlib.suppress(OSError, AttributeError):  # the output has no descriptor, or Windows has no such modes
        mode = os.fstat(sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode) and mode & (stat.S_IRGRP | stat.S_IROTH):
            os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)
            return True
    return False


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
