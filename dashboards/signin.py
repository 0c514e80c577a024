"""Signs people in, by a link or with a token, and out."""

import asyncio
import re
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from ..api.access import check_role
from ..api.auth import address_of, check_csrf, cookie_name, session_secret
from ..api.http import read_bytes
from ..api.problems import explain
from ..api.services import Services, TheServices
from ..api.store.access import sessions
from ..api.store.access.tokens import Identity, digest_of
from ..core.errors import Forbidden, Unauthorized
from ..core.wire.access import SignInMethod
from .frame import page_router, render

router = page_router()
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/signin")
async def sign_in_page(
    request: Request, services: TheServices, code: str | None = None, next: str = "/"
) -> Response:
    if code is None or request.method != "GET":  # a HEAD must not use the link up
        return render(request, "signin", None, next=next, problem=None)
    try:
        who = await services.authenticator.check_link(code, address_of(request), services.database)
    except Unauthorized as error:
        return _refused(request, error, next)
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
        return _refused(request, error, wanted)
    return await begin_session(request, services, who, "token", wanted)


@router.post("/signout")
async def sign_out(request: Request, services: TheServices) -> Response:
    response = RedirectResponse("/signin", 303)
    if secret := session_secret(request):
        check_csrf(request, (await _read_form(request)).get("csrf", ""))
        await _end_session(services, secret)
        response.delete_cookie(cookie_name(request))
    return response


def _refused(request: Request, error: Exception, wanted: str) -> Response:
    status, problem = explain(error)
    return render(request, "signin", None, status, next=wanted, problem=problem.detail)


def _check_own_form(request: Request) -> None:
    """Before a session there is no CSRF token, so go by what the browser says of the form's origin."""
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
    response = RedirectResponse(wanted if _OWN_PAGE.fullmatch(wanted) else "/", 303)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        cookie_name(request), secret, sessions.LIFETIME_S, secure=secure, httponly=True, samesite="lax"
    )
    return response
