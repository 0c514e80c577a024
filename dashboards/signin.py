"""Signs people in, by a link, with a token or through OpenID, shows a user's first page, and signs them out."""

import asyncio
import re
import time
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, unquote

import msgspec
from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from ..api.access import check_role
from ..api.auth import User, address_of, check_csrf, cookie_name, session_secret
from ..api.http import Limit, Offset, Since, Until, read_bytes
from ..api.problems import explain
from ..api.reports.jobs import list_jobs
from ..api.reports.periods import read_period
from ..api.reports.recovery.totals import fleet_totals
from ..api.reports.recovery.waste import list_waste
from ..api.services import Services, TheServices
from ..api.store.access import sessions
from ..api.store.access.tokens import Identity, digest_of
from ..api.store.usage.sums import Selection
from ..core.errors import Forbidden, NotFound, Unauthorized, Unavailable
from ..core.times import DAY, MINUTE
from ..core.wire.access import SignInMethod
from .frame import page_router, render

if TYPE_CHECKING:
    from ..api.openid import Provider

router = page_router()
OPENID_SESSION_S = DAY  # after which the provider is asked again, so that leaving a group takes effect
_ATTEMPT_S = 10 * MINUTE
_OWN_WASTE_SHOWN = 20
_CALLBACK = "/signin/callback"
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/signin")
async def sign_in_page(
    request: Request, services: TheServices, code: str | None = None, next: str = "/"
) -> Response:
    if code is None or request.method != "GET":  # a HEAD must not use the link up
        return render(request, "signin", None, next=next, problem=None, provider=services.provider)
    try:
        who = await services.authenticator.check_link(code, address_of(request), services.database)
    except Unauthorized as error:
        return _refused(request, services, error, next)
    return await begin_session(request, services, who, "link", next)


@router.post("/signin")
async def sign_in(request: Request, services: TheServices) -> Response:
    _check_own_form(request)
    form = await _read_form(request)
    token, wanted = form.get("token", "").strip(), form.get("next", "/")
    try:
        who = await services.authenticator.check_token(token, address_of(request))
        check_role(who.caller, "viewer", "user")
    except (Unauthorized, Forbidden) as error:
        return _refused(request, services, error, wanted)
    return await begin_session(request, services, who, "token", wanted)


@router.get("/signin/openid")
async def go_to_provider(request: Request, services: TheServices, next: str = "/") -> Response:
    provider = _provider(request, services)
    try:
        # A cookie holds 4 KiB.
        page, attempt = await provider.on_thread(
            provider.begin, _callback(request, services), next if len(next) < 1000 else "/"
        )
    except (Unauthorized, Unavailable) as error:
        return _refused(request, services, error, next)
    response = RedirectResponse(page, 303)
    kept = quote(msgspec.json.encode(attempt), safe="")
    _set_cookie(request, response, _attempt_cookie(request), kept, _ATTEMPT_S, _CALLBACK)
    return response


@router.get(_CALLBACK)
async def back_from_provider(request: Request, services: TheServices) -> Response:
    provider = _provider(request, services)
    attempt = provider.read_attempt(unquote(request.cookies.get(_attempt_cookie(request), "")))
    try:
        caller = await provider.on_thread(
            provider.finish, _callback(request, services), attempt, request.query_params
        )
    except (Unauthorized, Forbidden, Unavailable) as error:
        return _refused(request, services, error, attempt.wanted)
    who = Identity(caller, expires=int(time.time()) + OPENID_SESSION_S)
    response = await begin_session(request, services, who, "openid", attempt.wanted)
    response.delete_cookie(_attempt_cookie(request), _CALLBACK)
    return response


def _provider(request: Request, services: Services) -> "Provider":
    if services.provider is None:
        raise NotFound("this server has no OpenID provider", "sign in with a token")
    services.authenticator.count_stranger(address_of(request))
    return services.provider


def _callback(request: Request, services: Services) -> str:
    own = f"{'https' if _is_secure(request) else 'http'}://{request.url.netloc}"
    return f"{services.settings.public_url.rstrip('/') or own}{_CALLBACK}"


def _attempt_cookie(request: Request) -> str:
    return f"{cookie_name(request)}_attempt"


def _is_secure(request: Request) -> bool:
    return "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))


def _set_cookie(request: Request, response: Response, name: str, value: str, lasts_s: int, path: str) -> None:
    response.set_cookie(
        name, value, lasts_s, path=path, secure=_is_secure(request), httponly=True, samesite="lax"
    )


@router.get("/me")
def own_work(
    caller: User,
    request: Request,
    services: TheServices,
    since: Since = "7d",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    if not caller.subject:  # an admin's token is no person's
        return RedirectResponse("/", 303)
    own = Selection(user=caller.subject)
    with services.store.read() as connection:
        period = read_period(connection, since, until)
        waste = list_waste(connection, own, period, limit=_OWN_WASTE_SHOWN)
        jobs = list_jobs(connection, own, period, limit, offset)
    fleet = fleet_totals(services.store, since, until)
    values = {"since": since, "waste": waste, "jobs": jobs, "fleet": fleet, "limit": limit, "offset": offset}
    return render(request, "own_work", caller, origins=fleet.origins, **values)


@router.post("/signout")
async def sign_out(request: Request, services: TheServices) -> Response:
    response = RedirectResponse("/signin", 303)
    if secret := session_secret(request):
        if "origin" in request.headers:  # a tab from an earlier session has that one's CSRF token
            _check_own_form(request)
        else:
            check_csrf(request, (await _read_form(request)).get("csrf", ""))
        await _end_session(services, secret)
        response.delete_cookie(cookie_name(request))
    return response


def _refused(request: Request, services: Services, error: Exception, wanted: str) -> Response:
    status, problem = explain(error)
    return render(
        request, "signin", None, status, next=wanted, problem=problem.detail, provider=services.provider
    )


def _check_own_form(request: Request) -> None:
    """Refuse a form from another site.

    Before a session there is no CSRF token, so go by what the browser says of the form's origin.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    own = (
        site == "same-origin"
        if site
        else not origin or origin.partition("://")[2] == request.headers.get("host")
    )
    if not own:
        raise Forbidden("the form was sent from another site", "open this server's own sign-in page")


async def _read_form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_bytes(request)).decode(errors="replace")))


async def _end_session(services: Services, secret: str) -> None:
    digests = [digest_of(secret)]
    if await services.database.write(sessions.end_sessions, digests):
        await asyncio.to_thread(services.revocations.add, digests)


async def begin_session(
    request: Request, services: Services, who: Identity, method: SignInMethod, wanted: str
) -> Response:
    """Sign the browser in, in place of any session that it has, and lead it to the `wanted` page."""
    if earlier := session_secret(request):
        await _end_session(services, earlier)
    secret = await services.database.write(sessions.open_session, who, method, address_of(request))
    first = "/me" if who.caller.role == "user" else "/"
    response = RedirectResponse(wanted if wanted != "/" and _OWN_PAGE.fullmatch(wanted) else first, 303)
    _set_cookie(request, response, cookie_name(request), secret, sessions.LIFETIME_S, "/")
    return response
