"""Gives routes JSON in and out through msgspec, its OpenAPI description, and their common parameters."""

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute

from ..core.errors import HTTP_STATUS, BadInput, TooLarge
from ..core.process.client import API
from ..core.text import MAX_NAME, did_you_mean
from .problems import Problem
from .store.usage.sums import Selection

MAX_BODY_BYTES = 1 << 20
MAX_PAGE = 10_000
NAME_RULES: dict[str, Any] = {"max_length": MAX_NAME, "pattern": r"^[^\x00]*$"}
DOCUMENTED: dict[Any, int] = {}  # the types that routes name, and their numbers

T = TypeVar("T")


class _StrictRoute(APIRoute):
    """Refuses a query parameter that it does not take.

    A misspelt filter would otherwise give a wrong answer that looks right. Pages, which have no bearer
    token, send their whole address.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            if request.query_params and "authorization" in request.headers:
                known = self._query_parameters
                for name in request.query_params.keys() - known:
                    remedy = did_you_mean(name[:MAX_NAME], known) or "see /docs"
                    raise BadInput(f"{name[:MAX_NAME]!r} is not a parameter of this route", remedy)
            return await handle(request)

        return checked

    @cached_property
    def _query_parameters(self) -> set[str]:
        """Read the names from the description of this route alone, since the whole takes far longer."""
        (operations,) = get_openapi(title="route", version="1", routes=[self])["paths"].values()
        return {
            parameter["name"]
            for operation in operations.values()
            for parameter in operation.get("parameters", ())
            if parameter["in"] == "query"
        }


def new_router(tag: str) -> APIRouter:
    """Make a router for routes of the API, which the reference lists under `tag`."""
    return APIRouter(prefix=API, tags=[tag], route_class=_StrictRoute)


def respond(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def documents(reply: Any, body: Any = None, status: int = 200) -> dict[str, Any]:
    """Return arguments for a route's decorator that describe its msgspec types in OpenAPI."""
    problem = {"description": "Refused, with the cause and the remedy", **_content(Problem)}
    return {
        "status_code": status,
        "responses": {status: _content(reply)} | dict.fromkeys(HTTP_STATUS.values(), problem),
        "openapi_extra": {"requestBody": {"required": True, **_content(body)}} if body else None,
    }


def _content(kind: Any) -> dict[str, Any]:
    """A placeholder, which `api.description` fills in when someone asks."""
    return {
        "content": {"application/json": {"schema": {"x-type": DOCUMENTED.setdefault(kind, len(DOCUMENTED))}}}
    }


async def read_bytes(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """Read a request's body, and refuse it as soon as it passes the limit."""
    too_large = TooLarge(f"the request's body is larger than the limit of {limit >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def json_body(kind: type[T], limit: int = MAX_BODY_BYTES) -> Any:
    """Make a dependency that decodes the body. Put it after the caller's, so strangers' bodies go unread."""

    async def read(request: Request) -> T:
        try:
            return msgspec.json.decode(await read_bytes(request, limit), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"the request's body is not valid: {error}") from error

    return Depends(read)


def name_query(description: str) -> Any:
    return Query(description=description, **NAME_RULES)


async def _selection(
    workflow: Annotated[str | None, name_query("Only this workflow")] = None,
    team: Annotated[str | None, name_query("Only this team")] = None,
    user: Annotated[str | None, name_query("Only this user")] = None,
    package: Annotated[str | None, name_query("Only this image or Python environment")] = None,
    model: Annotated[str | None, name_query("Only this GPU model")] = None,
    cluster: Annotated[str | None, name_query("Only this cluster")] = None,
    host: Annotated[str | None, name_query("Only this host")] = None,
    job: Annotated[str | None, name_query("Only this job, by id or array alias")] = None,
) -> Selection:
    return Selection(
        workflow=workflow,
        team=team,
        user=user,
        package=package,
        model=model,
        cluster=cluster,
        host=host,
        job=job,
    )


Selected = Annotated[Selection, Depends(_selection)]
Since = Annotated[
    str, Query(description="A time ago (7d), a date or time (UTC by default), or `all`", max_length=64)
]
Until = Annotated[str | None, Query(description="The end, not included; by default now", max_length=64)]
Limit = Annotated[int, Query(description="Rows in the page", ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(description="Rows to skip", ge=0, le=10_000_000)]
