"""Trace requests against a real server, with daemons played call by call."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.block_traces import request, text_of
from tests.support.traces import training
from tests.support.tracing import PlayedDaemon, ended, target
from tests.support.waiting import wait_for
from warpwatch.api.chores import periodic_traces
from warpwatch.api.server import serving
from warpwatch.api.store.traces import captures, targets
from warpwatch.api.store.traces.expiry import delete_traces
from warpwatch.api.store.traces.targets import Process, live_jobs
from warpwatch.api.store.usage.sums import Selection
from warpwatch.api.tracing import dispatcher
from warpwatch.api.tracing.requests import spread
from warpwatch.core.errors import BadInput, Conflict, Forbidden, NotFound, RateLimited
from warpwatch.core.records import Owner
from warpwatch.core.rules import Rename, Rules
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken, TokenRequest
from warpwatch.core.wire.tracing import Outcome, Targets, Trace, Traces


def ask(client, **body):
    return client.post("/traces", Trace, body)


def places(trace):
    return [(capture.host, capture.pid) for capture in trace.captures]


def as_role(server, role, subject=""):
    return server.with_token(server.post("/tokens", NewToken, TokenRequest(role, subject=subject)).token)


@given(st.integers(1, 300), st.integers(1, 12))
def test_a_few_ranks_are_spread_from_first_to_last(world, wanted):
    ranks = [
        p.rank for p in spread([Process("h", 1, True, 0, r, 1, 0) for r in reversed(range(world))], wanted)
    ]
    assert len(set(ranks)) == len(ranks) == min(world, wanted)
    assert ranks[0] == 0 and (wanted == 1 or ranks[-1] == world - 1)


def test_choosing_what_to_trace(server, database):
    small = target(50, job="8", alias="8_1")
    PlayedDaemon(server, "a", small, *(target(10 + rank, rank=rank, parent=9) for rank in range(4)))
    PlayedDaemon(server, "b", *(target(10 + rank, rank=rank) for rank in range(4, 8)))
    assert places(ask(server, workflow="train")) == [("a", 10), ("a", 12), ("b", 14), ("b", 17)]
    assert len(ask(server, workflow="train", ranks="all").captures) == 8
    assert places(ask(server, job=8)) == places(ask(server, job="8_1")) == [("a", 50)]
    assert places(ask(server, host="a", pid=11)) == [("a", 11)]
    assert places(ask(server, host="a", pid=9)) == [
        ("a", pid) for pid in range(10, 14)
    ]  # the launcher's workers

    PlayedDaemon(server, "c", target(5, job="9", user="bob"))
    with pytest.raises(Conflict, match=r"ann, bob.*--user or --job"):
        ask(server, workflow="train")
    assert ask(server, workflow="train", user="bob").job == "9"
    with pytest.raises(NotFound, match="did you mean 'train'"):
        ask(server, workflow="trian")
    with pytest.raises(NotFound, match="no daemon on 'z'"):
        ask(server, host="z", pid=1)
    for bad in (
        {},
        {"pid": 1},
        {"job": "7", "pid": 1},
        {"job": "7", "steps": 1, "duration_ms": 5},
        {"jbo": "7"},
    ):
        with pytest.raises(BadInput):
            ask(server, **bad)

    server.call("PUT", "/rules", Rules, body=Rules([Rename("tr.*", "renamed")]))
    assert ask(server, workflow="renamed", user="bob").workflow == "renamed"
    assert server.get("/traces", Traces, {"workflow": "renamed"}).total == 8


def test_live_jobs_follow_their_daemons(server, store, monkeypatch):
    def running():
        with store.read() as connection:
            return [(job.owner.job, job.traceable, job.hosts) for job in live_jobs(connection, Selection())]

    PlayedDaemon(server, "a", target(1), target(2, job="8", probe=False))
    PlayedDaemon(server, "b", target(1))
    assert running() == [("7", True, ["a", "b"]), ("8", False, ["a"])]
    PlayedDaemon(server, "a", target(1))
    server.post("/daemon/targets", bool, Targets("b", [], leaving=True))
    assert running() == [("7", True, ["a"])]
    monkeypatch.setattr(targets, "GONE_AFTER_S", -1)
    assert running() == []


def test_polling_alone_keeps_a_host_alive(server, monkeypatch):
    monkeypatch.setattr(dispatcher, "REFRESH_S", 0)
    settings = load_settings(port=0)
    with serving(settings) as address:
        client = address.client(server.token)
        assert not client.get("/daemon/orders", bool, {"host": "quiet"})

        def is_known():
            try:
                return ask(client, host="quiet", pid=1)
            except NotFound:
                return None

        assert wait_for(is_known).state == "queued"


def test_two_servers_share_requests_and_files(server, database, tmp_path):
    training(loader_us=8000).write(file := tmp_path / "trace.json")
    with serving(load_settings(port=0)) as address, ThreadPoolExecutor() as threads:
        other = address.client(server.token)
        first, second = (
            PlayedDaemon(other, "a", target(1, rank=0)),
            PlayedDaemon(other, "b", target(2, rank=1)),
        )
        assert not first.poll(0.3)
        polls = [threads.submit(daemon.poll) for daemon in (first, second)]
        asked = ask(server, workflow="train", duration_ms=500)
        assert asked.state == "queued" and all(poll.result() for poll in polls)
        starts = []
        for daemon in (first, second):
            before, (order,) = time.time(), daemon.claim()
            starts.append(
                (before + order.delay_s, time.time() + order.delay_s) if order.delay_s else (0, 1e12)
            )
        assert max(earliest for earliest, _ in starts) <= min(latest for _, latest in starts)
        assert not second.claim(order) and order.options.duration_ms == 500
        assert server.get(f"/traces/{asked.id}", Trace).state == "recording"
        second.deliver(order, file, method="probe", recent_gpu_util=0.99, notes=["it ended early"])
        other.post(
            f"/daemon/captures/{asked.id}/0/outcome", bool, Outcome(reason="it died", remedy="trace again")
        )
        trace = ended(server, asked.id)
        with pytest.raises(Conflict):
            second.deliver(order, file)
    failed, done = trace.captures
    assert (trace.state, trace.verdict, trace.requested_by) == ("done", "cpu_bound", "admin")
    assert (failed.state, failed.reason, failed.remedy) == ("failed", "it died", "trace again")
    assert (
        "was 99% in the job's recent counters" in done.report.notes[0]
        and "It ended early." in done.report.notes
    )
    assert server.request("GET", done.file.removeprefix("/api/v1")).data == file.read_bytes()


@pytest.mark.parametrize(
    ("state", "reason"),
    [("queued", "did not take"), ("recording", "daemon on a stopped"), ("analyzing", "server stopped")],
)
def test_every_request_ends_whoever_dies(server, store, monkeypatch, state, reason):
    daemon = PlayedDaemon(server, "a", target(1))
    key = captures.CaptureKey(ask(server, workflow="train").id, 0)
    monkeypatch.setattr(captures, "SILENCE_S", -2)
    with store.write() as connection:
        captures.set_state(connection, key, state)
    trace = server.get(f"/traces/{key.trace}", Trace)
    assert trace.state == trace.captures[0].state == "failed" and reason in trace.reason and trace.remedy
    assert daemon.claim(key) == []
    assert server.get("/traces", Traces).rows[0].state == "failed"


def test_tokens_reach_only_their_own(server, tmp_path, caplog):
    caplog.set_level("INFO", "warpwatch")
    ann, bob, host = (
        as_role(server, "user", "ann"),
        as_role(server, "user", "bob"),
        as_role(server, "host", "a"),
    )
    daemon = PlayedDaemon(host, "a", target(1))
    for body in ({"workflow": "train"}, {"job": "7", "user": "ann"}, {"host": "a", "pid": 1}):
        with pytest.raises(Forbidden):
            ask(bob, **body)
    asked = ask(ann, workflow="train", io=True)
    assert f"'ann' asked for trace {asked.id}" in caplog.text
    assert [len(client.get("/traces", Traces).rows) for client in (ann, bob, server)] == [1, 0, 1]

    stranger = PlayedDaemon(as_role(server, "host", "b"), "b")
    assert stranger.claim() == []
    timeline, io = daemon.claim()
    stranger.host = "a"
    for attempt in (
        stranger.claim,
        stranger.poll,
        lambda: stranger.deliver(io),
        lambda: PlayedDaemon(stranger.client, "a"),
    ):
        with pytest.raises(Forbidden):
            attempt()

    events = request(0, 0, name="mine", pid=1) + request(500, 800, name="secret", pid=2)
    (file := tmp_path / "io.txt").write_text(text_of(events))
    daemon.deliver(timeline, reason="no", remedy="retry")
    daemon.deliver(io, file, own_pids=[1])
    assert "secret" in str(ended(server, asked.id).io[0].report)
    seen = ann.request("GET", f"/traces/{asked.id}").data.decode()
    assert "mine" in seen and "secret" not in seen
    download = f"/traces/{asked.id}/captures/1/file"
    assert b"secret" in server.request("GET", download).data
    for client, method, path in (
        (ann, "GET", download),
        (bob, "GET", f"/traces/{asked.id}"),
        (bob, "DELETE", f"/traces/{asked.id}"),
    ):
        with pytest.raises(Forbidden):
            client.request(method, path)

    # A pid that the server does not know is left to the daemon, which is told whose it must be.
    unknown = ask(bob, host="a", pid=99)
    (order,) = daemon.claim()
    assert order.user == "bob"
    daemon.deliver(order, owner=Owner(workflow="late", job="3", user="bob"))
    assert bob.get(f"/traces/{unknown.id}", Trace).workflow == "late"


def test_open_requests_are_limited(server, monkeypatch):
    monkeypatch.setattr("warpwatch.api.tracing.requests.MAX_OPEN_TRACES", 1)
    PlayedDaemon(server, "a", target(1))
    ask(server, workflow="train")
    with pytest.raises(RateLimited):
        ask(server, workflow="train")


def test_periodic_traces_keep_to_their_budget(server, store, monkeypatch):
    jobs = target(1), target(2), target(3, job="8"), target(4, "bare", "9", probe=False)
    daemon = PlayedDaemon(server, "a", *jobs)
    assert periodic_traces.queue_periodic_traces(store, 3600) == []  # it has only just started
    assert len(periodic_traces.queue_periodic_traces(store, 1e-9)) == 1
    (order,) = daemon.claim()
    assert (order.pid, order.probe_only, order.options.duration_ms) == (1, True, 500)
    daemon.deliver(order, cost_ms=2000)
    for later_s, due in ((0, 0), (1900, 0), (2100, 1)):
        if later_s == 1900:
            with store.write() as connection:
                delete_traces(connection, [order.trace])
        clock = type("Clock", (), {"time": staticmethod(lambda later_s=later_s: time.time() + later_s)})
        monkeypatch.setattr(periodic_traces, "time", clock)
        assert len(periodic_traces.queue_periodic_traces(store, 1e-9)) == due


def test_of_two_equal_jobs_the_one_with_the_probe_is_traced(server):
    PlayedDaemon(server, "a", target(1, job="1", probe=False), target(2, job="2"))
    assert server.post("/traces", Trace, {"workflow": "train"}).job == "2"
