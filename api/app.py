"""Puts the application together: routes, chores, errors and the OpenAPI description."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import iter_route_contexts

from ..core.errors import BadInput, NotFound
from ..core.version import VERSION
from .auth import Viewer
from .chores.runner import Chore, running_chores
from .description import openapi
from .http import respond
from .notices.rounds import check_settings
from .problems import EXPECTED_ERRORS, explain
from .routes import (
    admin,
    caches,
    exploring,
    fleet,
    imports,
    ingest,
    job,
    kernels,
    notices,
    prometheus,
    timelines,
    trace_orders,
    traces,
    waste,
    workflows,
)
from .services import Services
from .store.usage.judging import judge_older_rows

# Addresses are tried in this order, so the busiest come first.
ROUTERS = (
    ingest.router,
    workflows.router,
    admin.router,
    caches.router,
    exploring.router,
    fleet.router,
    imports.router,
    job.router,
    kernels.router,
    notices.router,
    prometheus.router,
    timelines.router,
    trace_orders.router,
    traces.router,
    waste.router,
)
_JUDGING_AT_START_S = 10
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def create_app(services: Services, pages: Sequence[APIRouter], chores: Sequence[Chore]) -> FastAPI:
    """Build the application, which serves the API and `pages`, and repeats `chores` while it runs."""
    if chores:  # a command's own short-lived server has none, and must work whatever the addresses are
        check_settings(services.settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Services]]:
        await asyncio.to_thread(_judge_for_a_while, services)
        async with aclosing(services.tracing.analyser), running_chores(chores, services):
            yield {"services": services}

    app = FastAPI(title="warpwatch", version=VERSION, lifespan=lifespan, openapi_url=None)
    for router in (*ROUTERS, *pages):
        app.include_router(router)
    for kind in EXPECTED_ERRORS:
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(404, _refuse_address)
    app.add_exception_handler(405, _refuse_method)

    @app.get("/healthz", include_in_schema=False)
    async def healthz() -> Response:
        return respond({"status": "ok"})

    @app.get("/openapi.json", include_in_schema=False)
    def description(_: Viewer) -> Response:
        return respond(openapi(app))

    return app


def _judge_for_a_while(services: Services) -> None:
    """Give a small store of an earlier release its states before the first answer. A chore finishes a large one."""
    deadline = time.monotonic() + _JUDGING_AT_START_S
    while judge_older_rows(services.store) and time.monotonic() < deadline:
        pass


async def _refuse(_: Request, error: Exception) -> Response:
    status, problem = explain(error)
    response = respond(problem, status)
    response.headers.update(_HEADERS.get(status, {}))
    return response


async def _refuse_address(request: Request, _: Exception) -> Response:
    return await _refuse(request, NotFound("no route has this address", "see /docs"))


async def _refuse_method(request: Request, error: Exception) -> Response:
    """Name the methods of all the routes at an address, where Starlette names the first one's."""
    routes = [
        each for each in iter_route_contexts(request.app.routes) if each.path_regex.match(request.url.path)
    ]
    listed = [each for each in routes if each.path_format != "/{address}"]  # the page for all other addresses
    if not listed:
        return await _refuse_address(request, error)
    allowed = ", ".join(sorted({method for each in listed for method in each.methods or ()}))
    response = respond(explain(BadInput(f"this address takes no {request.method}", f"use {allowed}"))[1], 405)
    response.headers["Allow"] = allowed
    return response
