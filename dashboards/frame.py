"""Gives every page its templates, security headers, errors and CSV downloads."""

import io
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal
from urllib.parse import urlencode

import jinja2
import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import QueryParams

from ..api.auth import Viewer, csrf_token, session_secret
from ..api.problems import EXPECTED_ERRORS, explain
from ..api.store.access.sight import current_sight
from ..core import display
from ..core.answers import waste_notes
from ..core.errors import NotFound
from ..core.export import whose_work, write_csv
from ..core.report import TITLES
from ..core.wire.access import Caller
from . import glossary
from .assets import asset_url, plotly_style_ids
from .links import FILTERS, Links, url

# Plotly adds an empty style element and fills it through the CSS object model.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self' data: blob:; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
MOST_CSV_ROWS = 30_000
Format = Literal["html", "csv"]
_FOR_TERMINALS = re.compile(r"curl |(^|[ `])--[a-z]")  # static/shared.js has the same


def _sentence(text: str) -> str:
    """Make a message a sentence. A message that starts with a file's or a host's name keeps its case."""
    first = text[:1].upper() if text.partition(" ")[0].rstrip(":").isalpha() else text[:1]
    return f"{first}{text[1:]}{'' if text.endswith(('.', '?')) else '.'}"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    number=display.number,
    percent=display.percent,
    hours=display.hours,
    change_in_hours=display.change_in_hours,
    money=display.money,
    days=display.days,
    duration=display.duration,
    size=display.size,
    us=lambda microseconds: display.duration(None if microseconds is None else microseconds / 1e6),
    step=lambda seconds: {60: "1 min", 3600: "1 h", 86400: "1 d"}.get(seconds) or display.duration(seconds),
    moment=display.moment,
    ago=display.ago,
    json=_json,
    sentence=_sentence,
)
_globals: dict[str, Any] = _templates.globals
_globals.update(
    asset=asset_url,
    plotly_style_ids=plotly_style_ids,
    url=url,
    glossary=glossary,
    wording=waste_notes,
    DASH=display.DASH,
    FILTERS=FILTERS,
    TITLES=TITLES,
)


def fill(template: str, **values: Any) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def links_of(request: Request) -> Links:
    return Links(request.url.path, request.query_params)


def render(
    request: Request, template: str, caller: Caller | None, status: int = 200, **values: Any
) -> Response:
    page = fill(
        template,
        caller=caller,
        csrf=csrf_token(request) if session_secret(request) else None,
        links=links_of(request),
        path=request.url.path,
        query=request.query_params,
        theme=request.cookies.get("warpwatch_theme"),
        **{"origins": ()} | values,
    )
    return HTMLResponse(page, status)


def csv_download(
    name: str, kind: type[msgspec.Struct], rows: Iterable[msgspec.Struct], first: str
) -> Response:
    text, sight = io.StringIO(), current_sight()
    write_csv(text, kind, rows, first, whose_work(sight.user, sight.teams) if sight else "")
    saved_as = {"Content-Disposition": f'attachment; filename="warpwatch-{name}.csv"'}
    # Without the byte order mark, Excel garbles names that are not ASCII.
    return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers=saved_as)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Any]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            response = await _answer(request, handle)
            for name, value in HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return guarded


async def _answer(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
    if "apply" in request.query_params:
        return RedirectResponse(f"{request.url.path}?{urlencode(_tidied(request.query_params))}", 303)
    try:
        return await handle(request)
    except EXPECTED_ERRORS as error:
        status, problem = explain(error)
    if status == 401 and "authorization" not in request.headers:
        return _to_sign_in(request)
    detail = problem.reason if _FOR_TERMINALS.search(problem.remedy) else problem.detail
    return render(request, "error", None, status, detail=detail, code=status)


def _tidied(form: QueryParams) -> list[tuple[str, str]]:
    """Trim a form's fields and drop the empty ones, since an empty filter selects what has no such name.

    A parameter that must outlive this comes as `exact=NAME=VALUE`, and yields to a field that is filled in.
    """
    fields = [(name, value.strip()) for name, value in form.multi_items() if name not in ("apply", "exact")]
    filled = [(name, value) for name, value in fields if value]
    exact = (each.partition("=") for each in form.getlist("exact"))
    return filled + [(name, value) for name, _, value in exact if name not in dict(filled)]


def _to_sign_in(request: Request) -> Response:
    """Redirect to the sign-in page.

    Afterwards the browser returns to the page, and not to its export, which would leave the form on screen.
    """
    query = urlencode([field for field in request.query_params.multi_items() if field[0] != "format"])
    wanted = f"{request.url.path}?{query}".rstrip("?")
    ended = "true" if session_secret(request) else None
    return RedirectResponse(url("/signin", next=None if wanted == "/" else wanted, ended=ended), 303)


def page_router() -> APIRouter:
    """Make a router whose routes send the security headers, and show errors as pages."""
    return APIRouter(route_class=_PageRoute, include_in_schema=False)


class _PageAddress(PathConvertor):
    """Leaves out the API's addresses, and those that are redirected to lose a last slash."""

    regex = r"(?!api/|healthz$|openapi\.json$).*[^/]"


register_url_convertor("page", _PageAddress())
router = page_router()


@router.get("/{address:page}")
async def no_such_page(_: Viewer) -> Response:
    raise NotFound("there is no page at this address", "check its spelling")
