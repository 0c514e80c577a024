import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from fastapi import APIRouter

from tests.support.batches import batch, send, use
from tests.support.waiting import wait_for
from warpwatch.api import turns
from warpwatch.api.auth import Viewer
from warpwatch.api.server import serving
from warpwatch.api.services import TheServices
from warpwatch.api.store.db.state import write_state
from warpwatch.api.store.usage import labels
from warpwatch.core.answers.month import Month
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.errors import RateLimited, TooLarge, Unavailable
from warpwatch.core.process.home import admin_token
from warpwatch.core.rules import Rename, Rules
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken, Token

ENDLESS = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT 1 FROM up)"
EVER = {"since": "all", "all": True}


@pytest.fixture
def site(database):
    """A server with two more routes, which ask for no limit of any kind."""
    router, site = APIRouter(), SimpleNamespace(inside=[], release=threading.Event())

    @router.get("/api/v1/slow")
    def slow(caller: Viewer, services: TheServices):
        site.store = services.store
        with services.store.read():
            site.inside.append(caller.name)
            site.release.wait(60)

    @router.get("/api/v1/endless")
    def endless(_: Viewer, services: TheServices, rows: bool = False):
        with services.store.read() as connection:
            connection.execute(
                sa.text(
                    f"{ENDLESS} SELECT n FROM up LIMIT 99" if rows else f"{ENDLESS} SELECT count(*) FROM up"
                )
            ).all()

    settings = load_settings(port=0)
    with serving(settings, [router]) as address, ThreadPoolExecutor(30) as pool:
        site.admin, site.pool = address.client(admin_token(settings)), pool
        yield site
        site.release.set()


def viewer(site, name):
    return site.admin.with_token(site.admin.post("/tokens", NewToken, {"role": "viewer", "name": name}).token)


def test_a_callers_reads_queue_while_ingest_and_others_go_on(site):
    greedy = viewer(site, "greedy")
    reads = [site.pool.submit(greedy.request, "GET", "/slow") for _ in range(20)]
    wait_for(lambda: len(site.inside) == turns.AT_ONCE_PER_CALLER)
    assert send(site.admin, batch(use("w"))).stored == 1
    assert viewer(site, "other").get("/workflows", Ranking, EVER).gpu_hours == 1
    assert len(site.inside) == turns.AT_ONCE_PER_CALLER
    site.release.set()
    assert [read.result().status for read in reads] == [200] * 20


def test_a_full_queue_refuses_but_tokens_can_still_be_revoked(site, monkeypatch):
    callers = [viewer(site, f"v{number}") for number in range(turns.AT_ONCE)]
    for caller in callers:
        site.pool.submit(caller.request, "GET", "/slow")
    wait_for(lambda: len(site.inside) == turns.AT_ONCE)
    monkeypatch.setattr(turns, "WAIT_LIMIT_S", 0.05)
    monkeypatch.setattr(turns, "MOST_PER_CALLER", 1)
    with pytest.raises(Unavailable, match="busy with other reads"):
        site.admin.request("GET", "/workflows")
    with pytest.raises(RateLimited, match="fewer at once"):
        callers[0].request("GET", "/workflows")
    assert site.admin.call("DELETE", "/tokens/v0", Token).revoked


def test_ingest_needs_none_of_the_connections_that_reads_use(site):
    site.release.set()
    site.admin.request("GET", "/slow")
    host = site.admin.post("/tokens", NewToken, {"role": "host", "subject": "node1"})
    pool = site.store.engine.pool
    with ExitStack() as held:
        for _ in range(pool.size() + pool._max_overflow):
            held.enter_context(site.store.read())
        assert send(site.admin.with_token(host.token), batch(use("w"))).stored == 1


def test_a_read_stops_at_its_limits_and_later_work_has_none(site, monkeypatch):
    send(site.admin, batch(*(use(f"w{number}", gpu=str(number)) for number in range(30))))
    with monkeypatch.context() as patch:
        patch.setattr(turns, "READ_LIMIT_S", 0.2)
        with pytest.raises(Unavailable, match=r"limit of 0\.2 s: choose a shorter period"):
            site.admin.request("GET", "/endless")
    by_workflow = {"month": "2026-01", "by": "workflow"}
    monkeypatch.setattr(turns, "MOST_ROWS", 29)
    with pytest.raises(TooLarge, match="29 rows"):
        site.admin.get("/report", Month, by_workflow)
    with pytest.raises(TooLarge, match="29 rows"):
        site.admin.request("GET", "/endless", params={"rows": True})
    monkeypatch.setattr(turns, "MOST_ROWS", 30)
    assert len(site.admin.get("/report", Month, by_workflow).rows) == 30


def test_ingest_goes_on_while_rules_are_matched_and_its_names_catch_up(database, server, store, monkeypatch):
    send(server, batch(use("old-1")))
    relabelling = labels._relabelling

    def with_an_upload(connection, rules):
        found = relabelling(connection, rules)
        send(server, batch(use("new-1", gpu="1")))
        return found

    monkeypatch.setattr(labels, "_relabelling", with_an_upload)
    labels.set_rules(store, Rules(rename=[Rename(r"(\w+)-\d", r"\1")]))
    assert [row.name for row in server.get("/workflows", Ranking, EVER).rows] == ["new", "old"]


def test_a_stored_rule_with_nested_repeats_does_not_stop_the_server(store, server):
    with store.write() as connection:
        write_state(
            connection, "rules", {"rename": [{"match": r"((?:[a-z0-9]+_?)+)-\d+", "workflow": r"\1"}]}
        )
    send(server, batch(use("a" * 200), use("sweep_lr-12", gpu="1")))
    assert [row.name for row in server.get("/workflows", Ranking, EVER).rows] == ["a" * 200, "sweep_lr"]
