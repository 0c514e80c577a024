"""Puts the application together: routes, errors and the OpenAPI description."""

import importlib
import logging
import pkgutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from types import ModuleType

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy import exc
from starlette.requests import ClientDisconnect

from ..core.errors import HTTP_STATUS, WarpwatchError
from ..core.process.home import admin_token
from ..core.settings import Settings
from ..core.text import printable
from ..core.version import VERSION
from . import routes
from .auth import Gate, Viewer
from .description import openapi
from .http import Problem, respond
from .store.db.database import Store, reason

log = logging.getLogger(__name__)


def create_app(
    settings: Settings, store: Store, extra: Sequence[ModuleType] = (), *, lasting: bool = True
) -> FastAPI:
    """Each module gives a `router`, a `lifespan(app)` or both.

    A server that is not `lasting` answers one local command, and does no work in the background.
    """
    found = pkgutil.iter_modules(routes.__path__, f"{routes.__name__}.")
    modules = [*(importlib.import_module(module.name) for module in found), *extra]

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for module in modules:
                if hasattr(module, "lifespan"):
                    await stack.enter_async_context(module.lifespan(app))
            yield

    app = FastAPI(title="warpwatch", version=VERSION, lifespan=lifespan, openapi_url=None)
    app.state.settings, app.state.store, app.state.lasting = settings, store, lasting
    app.state.gate = Gate(store, admin_token(settings))
    for module in modules:
        if hasattr(module, "router"):
            app.include_router(module.router)
    for kind in (
        WarpwatchError,
        RequestValidationError,
        ClientDisconnect,
        exc.DBAPIError,
        exc.TimeoutError,
    ):
        app.add_exception_handler(kind, _refuse)

    @app.get("/healthz", include_in_schema=False)
    async def healthz() -> Response:
        return respond({"status": "ok"})

    @app.get("/openapi.json", include_in_schema=False)
    def description(_: Viewer) -> Response:
        return respond(openapi(app))

    return app


def explain(error: Exception) -> tuple[int, str]:
    """The status and the one line for an error that is not a bug."""
    if isinstance(error, RequestValidationError):
        return 422, "; ".join(f"{'.'.join(map(str, e['loc'][1:2]))}: {e['msg']}" for e in error.errors())
    if isinstance(error, ClientDisconnect):
        return 400, "the request was cut short"
    if isinstance(error, exc.SQLAlchemyError):
        cause = reason(error) if isinstance(error, exc.DBAPIError) else "all its connections are in use"
        log.error("the database failed: %s", cause)
        return 503, f"the server's database failed ({cause}): try again, or see the server's log"
    return next((HTTP_STATUS[kind] for kind in type(error).__mro__ if kind in HTTP_STATUS), 422), str(error)


async def _refuse(_: Request, error: Exception) -> Response:
    status, detail = explain(error)
    response = respond(Problem(printable(detail)), status)
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status, {}))
    return response
