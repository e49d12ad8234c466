"""The viewer as a web application."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ragen.errors import RagenError
from ragen.web.guard import Guard
from ragen.web.library import Library, NotFound
from ragen.web.limits import Limits
from ragen.web.play.routes import play_router
from ragen.web.routes import viewer_router

STATIC = Path(__file__).parent / "static"
MAX_PROBLEMS_SHOWN = 5


def create_app(library: Library, token: str | None = None, config_name: str | None = None) -> FastAPI:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, and a browser then refuses a module
    app = FastAPI(openapi_url=None)  # its pages of documentation would load from a CDN
    app.add_middleware(Limits)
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
