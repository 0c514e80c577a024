import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.pages import Visitor
from warpwatch.api.server import serving
from warpwatch.api.store.access import sessions
from warpwatch.api.store.access.tokens import Identity, digest_of
from warpwatch.core.errors import BadInput, NotFound, Unauthorized
from warpwatch.core.process.home import admin_token
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import Caller, NewToken, ServerInfo, Sessions, SignInLink, Token, Tokens
from warpwatch.dashboards import signin

WHO = "/api/v1/server"


@contextmanager
def running():
    settings = load_settings(port=0)
    with serving(settings, [signin.router]) as address:
        yield address.client(admin_token(settings))


@pytest.fixture
def admin(database):
    with running() as client:
        yield client


def link_of(client):
    return client.post("/signin-links", SignInLink, None).path


def by_link(client):
    visitor = Visitor(client.url)
    assert visitor.request("GET", link_of(client)).status == 303
    return visitor


def with_cookie(client, secret):
    return Visitor(client.url, Cookie=f"warpwatch_{client.url.rpartition(':')[2]}={secret}")


def holder(admin, name, **more):
    return admin.with_token(admin.post("/tokens", NewToken, {"role": "viewer", "name": name, **more}).token)


def pass_time(monkeypatch, seconds):
    later = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: later)


def test_a_link_works_once_and_not_for_long(admin, monkeypatch):
    link, late = link_of(admin), link_of(admin)
    Visitor(admin.url).request("HEAD", link)
    with ThreadPoolExecutor(6) as pool:
        statuses = pool.map(lambda _: Visitor(admin.url).request("GET", link).status, range(6))
    assert sorted(statuses) == [303] + [401] * 5
    pass_time(monkeypatch, 601)
    assert "warpwatch signin" in Visitor(admin.url).text(late, 401)


def test_a_link_has_its_tokens_role_and_ends_with_it(admin):
    viewer = holder(admin, "wall")
    visitor, unused = by_link(viewer), link_of(viewer)
    assert visitor.request("GET", WHO).json()["caller"]["role"] == "viewer"
    visitor.page("/api/v1/sessions", 401)
    assert visitor.request("POST", "/api/v1/signin-links").status == 401  # a session cannot prolong itself
    admin.call("DELETE", "/tokens/wall", Token)
    Visitor(admin.url).page(unused, 401)
    assert admin.get("/sessions", Sessions).rows == []


def test_sessions_are_listed_and_revoked(admin):
    viewer = holder(admin, "wall")
    own, first, second = by_link(admin), by_link(viewer), by_link(viewer)
    (listed,) = [row for row in admin.get("/sessions", Sessions).rows if row.name == "admin"]
    assert (listed.method, listed.address) == ("link", "127.0.0.1")
    assert admin.call("DELETE", f"/sessions/{listed.id}", Sessions).rows == [listed]
    assert [one.request("GET", WHO).status for one in (own, first, second)] == [401, 200, 200]
    assert admin.call("DELETE", "/sessions/wall", Sessions).total == 2
    first.page(WHO, 401)
    with pytest.raises(NotFound, match="sessions list"):
        admin.call("DELETE", "/sessions/wall", Sessions)
    by_link(admin), by_link(viewer)
    assert admin.call("DELETE", "/sessions", Sessions).total == 2


def test_signing_in_again_ends_the_browsers_earlier_session(admin):
    visitor = by_link(admin)
    for again in (
        lambda: visitor.request("GET", link_of(admin)),
        lambda: visitor.submit("/signin", token=admin.token),
    ):
        earlier = Visitor(admin.url, **visitor.headers)
        again()
        assert [one.request("GET", WHO).status for one in (earlier, visitor)] == [401, 200]
    assert admin.get("/sessions", Sessions).total == 1


def test_a_session_needs_no_token(admin, store):
    with store.write() as connection:
        secret = sessions.open_session(connection, Identity(Caller("user1", "user", "user1")), "link", "")
    assert with_cookie(admin, secret).request("GET", WHO).json()["caller"]["subject"] == "user1"


def test_a_token_expires_with_its_sessions(admin, monkeypatch):
    viewer, dated = holder(admin, "guest", expires="1h"), holder(admin, "dated", expires="2999-01-01")
    visitor = by_link(viewer)
    assert {row.name: row.expires.year for row in admin.get("/tokens", Tokens).rows}["dated"] == 2999
    for bad in ("2001-01-01", "30", "0s", "999999999w"):
        with pytest.raises(BadInput, match="such as 90d"):
            holder(admin, "bad", expires=bad)
    pass_time(monkeypatch, 3601)
    with pytest.raises(Unauthorized, match="expired"):
        viewer.get("/server", ServerInfo)
    visitor.page(WHO, 401)
    assert admin.get("/sessions", Sessions).total == 0 and dated.get("/server", ServerInfo)


def test_a_restored_backup_revives_nothing(home, tmp_path, warpwatch):
    with running() as admin:
        leaked, kept, visitors = (
            holder(admin, "leaked"),
            holder(admin, "kept"),
            [by_link(admin), by_link(admin)],
        )
        secrets = [visitor.headers["Cookie"].partition("=")[2] for visitor in visitors]
        warpwatch("copy-store", tmp_path / "backup.db")
        admin.call("DELETE", "/tokens/leaked", Token)
        admin.call("DELETE", f"/sessions/{digest_of(secrets[0])[:12]}", Sessions)
    for path in home.glob("warpwatch.db*"):
        path.unlink()
    shutil.copy(tmp_path / "backup.db", home / "warpwatch.db")
    with running() as admin:
        assert [with_cookie(admin, secret).request("GET", WHO).status for secret in secrets] == [401, 200]
        assert admin.with_token(kept.token).get("/server", ServerInfo)
        with pytest.raises(Unauthorized):
            admin.with_token(leaked.token).get("/server", ServerInfo)


def test_the_sessions_of_release_0_1_0_go_on(home):
    tokens = {"a": admin_token(load_settings()), "b": "ww_viewer_example", "c": "a replaced admin token"}
    with closing(sqlite3.connect(home / "warpwatch.db")) as database, database:
        database.executescript((Path(__file__).parents[1] / "formats/0.1.0/store.sql").read_text())
        for secret, token in tokens.items():
            value = json.dumps({"token_digest": digest_of(token), "expires": time.time() + 600})
            database.execute("INSERT INTO state VALUES (?, ?)", (f"session {digest_of(secret)}", value))
    with running() as admin:
        answers = [with_cookie(admin, secret).request("GET", WHO).json() for secret in tokens]
        assert [answer.get("caller", {}).get("name") for answer in answers] == ["admin", "old", None]
        assert admin.call("DELETE", "/sessions/old", Sessions).total == 1


def test_a_service_writes_no_link_to_its_journal(start):
    up = start("up", "--port", 0, env={"JOURNAL_STREAM": "8:1"})
    up.wait_for_line("warpwatch signin")
    assert "code=" not in up.log


def test_the_commands(start, warpwatch):
    assert "no server runs" in warpwatch("signin", check=False).stderr
    serve = start("serve", "--port", 0)
    visitor = Visitor(serve.url)
    assert visitor.request("GET", warpwatch("signin").stdout.strip().removeprefix(serve.url)).status == 303
    assert warpwatch("sessions", "list").stdout.splitlines()[1].split()[1:3] == ["admin", "admin"]
    assert "or --all" in warpwatch("sessions", "revoke", check=False).stderr
    assert "ended: 1" in warpwatch("sessions", "revoke", "--all").stdout
    visitor.page(WHO, 401)
    assert "which expires" in warpwatch("token", "create", "--expires", "90d").stderr
