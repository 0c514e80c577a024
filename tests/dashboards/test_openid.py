"""Signing in through a real OpenID provider on loopback."""

import shutil
import socket
import time
from urllib.parse import urlencode, urlsplit

import oidc_provider_mock
import pytest
import urllib3

from tests.support.batches import batch, send, use
from tests.support.pages import LAPTOP, Visitor, chromium, text_of
from warpwatch.api.openid import Provider, caller_from
from warpwatch.api.server import serving
from warpwatch.core.errors import BadInput, Forbidden
from warpwatch.core.process.home import admin_token
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import Caller, Sessions
from warpwatch.dashboards import site

SETTINGS = {
    "oidc_issuer": "https://provider.invalid",
    "oidc_client_id": "warpwatch",
    "oidc_client_secret": "the-secret",
    "oidc_user_claim": "uid",
    "oidc_group": "hpc",
    "oidc_admin_group": "hpc-admins",
}


@pytest.fixture
def server(issuer):
    settings = load_settings(port=0, **SETTINGS | {"oidc_issuer": issuer})
    with serving(settings, site.ROUTERS) as address:
        yield address.client(admin_token(settings))


def at_provider(visitor, **form):
    """Goes there, fills in its form, and gives the path to which it sends the browser back."""
    page = visitor.request("GET", "/signin/openid").headers["location"]
    assert "code_challenge_method=S256" in page and "the-secret" not in page
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    back = urlsplit(
        urllib3.request("POST", page, body=urlencode(form), headers=kind, redirect=False).headers["location"]
    )
    return f"{back.path}?{back.query}"


@pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")
def test_in_a_browser(server):
    hour_ago = int(time.time()) // 60 * 60 - 3600
    send(
        server,
        batch(
            *(use(f"of-{name}", at=hour_ago, gpu=name, user=name, gpu_util=0.0) for name in ("ann", "bob"))
        ),
    )
    with chromium() as browser:

        def sign_in(sub, path):
            page = browser.new_context(viewport=LAPTOP).new_page()
            page.set_default_timeout(20_000)
            page.goto(server.url + path)
            page.get_by_role("link", name="Continue with 127.0.0.1").click()
            page.get_by_role("button", name=sub).first.click()
            page.wait_for_url(f"{server.url}/**")
            return page

        ann = sign_in("id-1", "/")
        assert "Sign out ann" in ann.inner_text("header") and ann.url == f"{server.url}/me"
        assert "of-ann" in ann.inner_text("#waste") and "of-ann-1" in ann.inner_text("#jobs")
        assert "of-bob" not in ann.content() and "2.0" in ann.inner_text("#fleet")
        assert sign_in("id-2", "/hosts?state=ok").url == f"{server.url}/hosts?state=ok"
        assert "in no group or domain" in sign_in("id-3", "/").get_by_role("alert").inner_text()
    sessions = server.get("/sessions", Sessions).rows
    assert {(s.name, s.role, s.method) for s in sessions} == {
        ("ann", "user", "openid"),
        ("olga", "admin", "openid"),
    }
    assert all((s.expires - s.created).total_seconds() <= 86400 for s in sessions)


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(server):
    asker, other = Visitor(server.url), Visitor(server.url)
    back = at_provider(asker, sub="id-1")
    kept = dict(asker.headers)
    for _ in range(2):  # with no attempt of its own, and then with one
        assert "did not begin that sign-in" in text_of(other.request("GET", back).data.decode())
        at_provider(other, sub="id-2")
    assert asker.request("GET", back).status == 303 and "Sign out ann" in asker.text("/")
    assert Visitor(server.url, **kept).request("GET", back).status == 401
    assert server.get("/sessions", Sessions).total == 1


def test_a_token_for_another_attempt_is_refused(server):
    visitor = Visitor(server.url)
    back = at_provider(visitor, sub="id-1")
    visitor.headers["Cookie"] = visitor.headers["Cookie"].replace("nonce%22%3A%22", "nonce%22%3A%22x")
    assert visitor.request("GET", back).status == 401
    assert visitor.request("GET", at_provider(visitor, action="deny")).status == 401
    assert server.get("/sessions", Sessions).total == 0


def test_claims_that_the_id_token_lacks_are_asked_for(server, monkeypatch):
    grant = oidc_provider_mock._app.OpenIDCode
    monkeypatch.setattr(grant, "generate_user_info", lambda self, user, *_, **__: {"sub": user.sub})
    visitor = Visitor(server.url)
    assert visitor.request("GET", at_provider(visitor, sub="id-1")).headers["location"] == "/me"
    assert "Sign out ann" in visitor.text("/me")


def test_tokens_still_work_while_the_provider_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = load_settings(
            port=0, **SETTINGS | {"oidc_issuer": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        )
        with serving(settings, site.ROUTERS) as address:
            visitor = Visitor(address.url)
            assert "does not answer as an OpenID provider" in visitor.text("/signin/openid", 503)
            assert visitor.submit("/signin", token=admin_token(settings)).status == 303


IN_DOMAIN = {"email": "ann@Lab.example", "email_verified": True}


@pytest.mark.parametrize(
    ("claim", "claims", "role"),
    [
        ("uid", {"uid": "ann", "groups": "hpc"}, "user"),
        ("uid", {"uid": "ann", "groups": ["hpc", "hpc-admins"]}, "admin"),
        ("uid", {"uid": "ann", **IN_DOMAIN}, "user"),
        ("email", IN_DOMAIN, "user"),
        ("eppn", {"eppn": "ann@lab.example", "groups": ["hpc"]}, "user"),
        ("eppn", {"eppn": "ann@other.example", "groups": ["hpc"]}, None),
        ("email", {"email": "ann@lab.example", "groups": ["hpc"]}, None),
        ("uid", {"uid": "ann", **IN_DOMAIN, "email_verified": "false"}, None),
        ("uid", {"uid": "ann", **IN_DOMAIN, "email": "ann@notlab.example"}, None),
        ("uid", {"uid": "ann", "groups": "hpc-admins-not"}, None),
        ("uid", {"uid": "ann", "groups": ["", None, {"hpc": 1}]}, None),
        *(
            ("uid", {"uid": name, "groups": ["hpc"]}, None)
            for name in ("", None, 7, "ann\n", "a b", ["ann", "bob"])
        ),
    ],
)
def test_whom_claims_admit(claim, claims, role):
    settings = load_settings(**SETTINGS | {"oidc_user_claim": claim, "oidc_domain": "lab.example"})
    if role:
        assert caller_from(claims, settings) == Caller("ann", role, "ann")
    else:
        with pytest.raises(Forbidden):
            caller_from(claims, settings)


def test_an_empty_group_is_not_the_admins_when_none_is_named():
    settings = load_settings(**SETTINGS | {"oidc_admin_group": ""})
    assert caller_from({"uid": "ann", "groups": ["", "hpc"]}, settings).role == "user"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"oidc_issuer": "http://provider.invalid"}, "https"),
        ({"oidc_user_claim": ""}, "needs oidc_user_claim"),
        ({"oidc_user_claim": "nickname"}, "cannot edit"),
        ({"oidc_user_claim": "email"}, "set oidc_domain"),
        ({"oidc_group": "", "oidc_admin_group": ""}, "anybody"),
    ],
)
def test_unsafe_settings_are_refused(change, message):
    with pytest.raises(BadInput, match=message):
        Provider(load_settings(**SETTINGS | change))
