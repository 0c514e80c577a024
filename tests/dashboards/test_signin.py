import re
import time

import pytest

from tests.support.pages import Visitor
from warpwatch.api.store.access import sessions, tables
from warpwatch.core.wire.access import NewToken, SignInLink, Token
from warpwatch.dashboards import assets, fleet, hosts, kernels, perfetto, reference, traces, workflow


def signed_in(server, token=None):
    visitor = Visitor(server.url)
    assert visitor.submit("/signin", token=token or server.token).status == 303
    return visitor


def csrf_of(visitor):
    return re.search(r'name="csrf" content="(\w+)"', visitor.page("/"))[1]


def test_only_the_sign_in_page_and_its_style_are_open(server):
    stranger = Visitor(server.url)
    modules = (fleet, workflow, traces, kernels, hosts, reference, perfetto)
    for path in [re.sub("{.*}", "x", route.path) for module in modules for route in module.router.routes]:
        response = stranger.request("GET", path)
        assert (response.status, response.headers["location"][:7]) == (303, "/signin"), path
    for path in re.findall(r'"(/open/[^"]+)"', stranger.page("/signin")):
        stranger.page(path)
    stranger.page(assets.asset_url("page.js"), 401)
    stranger.page(assets.asset_url("page.js").replace("static", "open"), 404)
    assert "does not accept the token" in Visitor(server.url, Authorization="Bearer wrong").text("/", 401)


def test_the_link_sets_a_cookie_that_holds_no_token(server, store):
    for _ in range(2):
        visitor = Visitor(server.url)
        response = visitor.request("GET", server.post("/signin-links", SignInLink, None).path)
        cookie = response.headers["set-cookie"]
        assert response.headers["location"] == "/" and "HttpOnly" in cookie and "SameSite=lax" in cookie
        assert "Sign out admin" in visitor.text("/")
    assert server.token not in cookie and "Secure" not in cookie
    assert cookie.startswith(f"warpwatch_{server.url.rpartition(':')[2]}=")
    with store.read() as connection:
        assert visitor.headers["Cookie"][-20:] not in str(connection.execute(tables.sessions.select()).all())
    assert "used or has expired" in Visitor(server.url).text("/signin", 401, code="é")
    behind_tls = Visitor(server.url).submit("/signin", {"X-Forwarded-Proto": "https"}, token=server.token)
    assert "Secure" in behind_tls.headers["set-cookie"]


def test_signing_in_returns_to_the_wanted_page_of_this_server(server):
    visitor = Visitor(server.url)
    assert (
        visitor.request("GET", "/hosts?state=ok").headers["location"] == "/signin?next=%2Fhosts%3Fstate%3Dok"
    )
    wanted = {"/hosts?state=ok": "/hosts?state=ok"} | dict.fromkeys(
        ["//a.test", "/\\a.test", "/\t/a.test", "a:"], "/"
    )
    for given, expected in wanted.items():
        assert (
            visitor.submit("/signin", token=f" {server.token}\n", next=given).headers["location"] == expected
        )


def test_tokens_that_cannot_sign_in(server):
    host = server.post("/tokens", NewToken, {"role": "host", "subject": "node1"}).token
    for token, status in (("wrong", 401), ("", 401), (host, 403)):
        response = Visitor(server.url).submit("/signin", token=token)
        assert response.status == status and "set-cookie" not in response.headers
    for elsewhere in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.test"}):
        assert Visitor(server.url).submit("/signin", elsewhere, token=server.token).status == 403


def test_a_session_changes_nothing_without_its_csrf_token_and_never_administers(server):
    visitor = signed_in(server)
    own, others = ({"X-CSRF-Token": csrf_of(one)} for one in (visitor, signed_in(server)))
    assert visitor.request("GET", "/api/v1/workflows").json()["rows"] == []
    for headers, status in (({}, 403), (others, 403), (own, 404)):
        assert visitor.request("POST", "/api/v1/traces", headers, json={"workflow": "w"}).status == status
    assert visitor.request("POST", "/api/v1/tokens", own, json={"role": "admin"}).status == 401
    assert visitor.submit("/signout").status == 403
    assert visitor.submit("/signout", {"Origin": "http://other.invalid"}).status == 403
    assert visitor.submit("/signout", {"Origin": server.url}, csrf="of an older tab").status == 303


@pytest.mark.parametrize("end", ["sign out", "revoke", "expire", "crowd out"])
def test_a_session_ends(server, monkeypatch, end):
    token = server.post("/tokens", NewToken, {"role": "viewer"})
    if end == "expire":
        monkeypatch.setattr(sessions, "LIFETIME_S", -1)
    visitor = signed_in(server, token.token)
    copy, bystander = Visitor(server.url, **visitor.headers), end != "expire" and signed_in(server)
    if end == "sign out":
        assert visitor.submit("/signout", csrf=csrf_of(visitor)).status == 303
    elif end == "revoke":
        server.call("DELETE", f"/tokens/{token.id}", Token)
    elif end == "crowd out":
        monkeypatch.setattr(sessions, "MOST_PER_CALLER", 2)
        later = time.time() + 5
        monkeypatch.setattr(time, "time", lambda: later)
        signed_in(server, token.token)
        copy.page("/")
        signed_in(server, token.token)
    copy.page("/", 303)
    assert "sign in again" in copy.page("/api/v1/workflows", 401)
    assert not bystander or bystander.page("/")


def test_serve_prints_no_secret(start):
    serve = start("serve", "--port", 0)
    assert "Sign in" in Visitor(serve.url).text("/signin")
    assert "code=" not in serve.log and "ww_" not in serve.log
