"""The viewer as a web application."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from ragen.errors import RagenError
from ragen.web.guard import Guard
from ragen.web.library import Library, NotFound
from ragen.web.play.routes import play_router
from ragen.web.routes import viewer_router

STATIC = Path(__file__).parent / "static"


def create_app(library: Library, token: str | None = None, config_name: str | None = None) -> FastAPI:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, and a browser then refuses a module
    app = FastAPI(openapi_url=None)  # its pages of documentation would load from a CDN
    app.middleware("http")(Guard(token))
    for kind in (RagenError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    app.include_router(viewer_router(library))
    app.include_router(play_router(library, config_name))
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def _refusal(request: Request, error: Exception) -> Response:
    message = str(error)
    if isinstance(error, RequestValidationError):
        message = " ".join(f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
    status = 404 if isinstance(error, NotFound | FileNotFoundError) else 400
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)
