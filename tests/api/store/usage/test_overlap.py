"""Each second of a GPU counts once, whoever reports it and by whichever name."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batches import START, batch, send, use
from tests.support.daemons import CARDS, daemon_run, instances
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.retention import expire
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.rollups.writing import delete_rows
from warpwatch.api.store.usage import claims, tables
from warpwatch.api.store.usage.sums import Selection, totals_by
from warpwatch.core.answers.usage import Hosts, Ranking
from warpwatch.core.errors import Forbidden
from warpwatch.core.intervals import length, merged
from warpwatch.core.settings import load_settings
from warpwatch.core.times import DAY
from warpwatch.core.wire.access import NewToken
from warpwatch.core.wire.batch import Upload
from warpwatch.importers import stored
from warpwatch.importers.replay import replay

A, B = CARDS[0].uuid, CARDS[1].uuid
SLICES = instances(CARDS[0])


def seconds(client):
    return pytest.approx(client.get("/workflows", Ranking, {"since": "all"}).gpu_hours * 3600)


def seconds_in(store):
    with store.read() as connection:
        return (
            sum(totals.gpu_us for totals in totals_by(connection, Selection(), Period(), []).values()) / 1e6
        )


def upload(store, *batches, **fields):
    return ingest(store, [Upload(batches=list(batches), **fields)])


@pytest.fixture
def load(server, tmp_path):
    """Replay the first hour, or another stretch, of some (host, GPU) pairs. Gives the hours loaded and skipped."""

    def run(*places, start_s=0, end_s=3600):
        rows = (
            f"{START + t},{host},{gpu},w,0.5" for t in range(start_s, end_s + 1, 60) for host, gpu in places
        )
        (tmp_path / "r.csv").write_text("\n".join(["timestamp,host,gpu,workflow,gpu_util", *rows, ""]))
        done = replay(tmp_path / "r.csv", server)
        return pytest.approx((done.gpu_hours, done.skipped_gpu_hours))

    return run


stretches = st.tuples(st.integers(0, 200), st.integers(1, 150))
daemons = st.tuples(
    st.sampled_from("ab"),
    stretches,
    st.sets(st.sampled_from(CARDS[:2]), min_size=1),
    st.sampled_from([7, 60, 120]),
)


@settings(max_examples=20)
@given(st.lists(daemons, min_size=2, max_size=3), st.booleans(), st.booleans(), st.randoms())
def test_daemons_in_any_order_store_the_union_of_their_time(store, ran, stopped, at_once, random):
    with store.write() as connection:
        for table in (tables.usage, claims.runs, claims.gpu_hosts, claims.layouts):
            delete_rows(connection, table, [])
    queues = [
        daemon_run(host, start, start + span, list(gpus), flush=flush, stopped=stopped)
        for host, (start, span), gpus, flush in ran
    ]
    turns = [queue for queue in queues for _ in queue]
    random.shuffle(turns)
    sent = [queue.pop(0) for queue in turns]
    for group in [sent] if at_once else [sent[at : at + 5] for at in range(0, len(sent), 5)]:
        upload(store, *group)
    each_gpu = (
        [(start, start + span) for _, (start, span), gpus, _ in ran if card in gpus] for card in CARDS
    )
    assert seconds_in(store) == sum(length(merged(times)) for times in each_gpu)


def test_servers_that_race_for_one_gpu_count_it_once(store):
    runs = [daemon_run(f"name{number}", 0, 300) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: [upload(store, each) for each in run], runs))
    assert seconds_in(store) == 300


@pytest.mark.parametrize("released", [(False, False), (True, True), (True, False)])
def test_hosts_that_report_one_gpu_name_each_other(server, released):
    for host, old in zip("ab", released, strict=True):
        send(server, *daemon_run(host, 0, 112, [*SLICES, CARDS[1]], stopped=False, released=old))
    first, second = server.get("/hosts", Hosts).rows
    assert (first.state, second.state, seconds(server)) == ("warning", "warning", 224)
    assert "reported by b," in first.health[0].detail
    assert "reported by a," in second.health[0].detail


def test_a_renamed_host_a_moved_card_and_a_namesake_lose_nothing(server):
    send(server, *daemon_run("old", 0, 90, stopped=False))  # killed, so it claims two minutes more
    send(server, *daemon_run("new", 90, 300, lambda second: CARDS[: 2 if second < 180 else 1], stopped=False))
    send(server, *daemon_run("third", 180, 300, CARDS[1:2], stopped=False))
    assert {host.host: host.state for host in server.get("/hosts", Hosts).rows} == {
        "old": "ok",
        "new": "failed",
        "third": "ok",
    }
    send(server, *daemon_run("old", 0, 90, instances(CARDS[2]), released=True))
    assert seconds(server) == 300 + 210 + 90


def test_a_restart_with_the_clock_set_back_loses_nothing(store):
    now = int(time.time()) // 60 * 60
    upload(store, *daemon_run("a", -7200, -7080, at=now), sent_at=now)
    with store.write() as connection:
        connection.execute(claims.runs.update().values(received=now - 7080))
    upload(store, *daemon_run("a", -7200, -7080, at=now), sent_at=now - 7080)
    assert seconds_in(store) == 240


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (("a", "0"), ("a", A), True),
        (("a", A), ("a", "0"), True),
        (("a", A), ("b", A[4:].upper()), True),
        (("a", f"{A}/1"), ("b", A), True),
        (("a", f"{A}/1"), ("a", SLICES[0].uuid), True),
        (("a", f"{A}/1"), ("b", f"{A}/2"), False),
        (("a", "0"), ("b", "0"), False),
        (("a", "0"), ("a", "1"), False),
        (("a", A), ("a", B), False),
    ],
)
def test_an_hour_replayed_under_another_name(load, server, first, second, same):
    load(first)
    assert load(second) == ((0, 1) if same else (1, 0))
    assert seconds(server) == (3600 if same else 7200)


def test_an_index_resolves_to_the_uuid_that_a_daemon_reported(load, server):
    send(server, *daemon_run("a", 7200, 7260, CARDS[:2]))
    assert load(("a", "0")) == (1, 0)
    assert load(("a", B), ("renamed", A)) == (1, 1)


@pytest.mark.parametrize("daemon_first", [True, False])
@pytest.mark.parametrize("released", [True, False])
@pytest.mark.parametrize("names", [["0"], [A], [f"{A}/1", f"{A}/2"], [each.uuid for each in SLICES]])
def test_a_load_and_a_daemon_share_no_second_of_a_mig_card(load, server, names, released, daemon_first):
    run = daemon_run("a", 0, 120, [*SLICES, CARDS[1]], released=released)
    if daemon_first:
        send(server, *run)
    load(*(("a", name) for name in names), end_s=120)
    send(server, *run)
    assert seconds(server) == 120 + 120 * (1 if daemon_first else len(names))  # the file gives no shares


def test_one_file_with_a_gpu_under_two_hosts_and_with_mig_beside_whole_cards(load, server):
    load(("a", A), ("b", A), ("c", B), ("c", instances(CARDS[2])[0].uuid))
    assert seconds(server) == 3 * 3600


def test_a_large_load_asks_once_about_the_fleet(server, monkeypatch):
    send(server, *daemon_run("a", 0, 60))
    monkeypatch.setattr(stored, "SINGLE_QUESTIONS", 2)
    own = server.with_token(server.post("/tokens", NewToken, {"role": "host", "subject": "b"}).token)
    asked, get = [], server.get
    monkeypatch.setattr(server, "get", lambda *arguments: asked.append(arguments) or get(*arguments))
    for client in (server, own):
        known = stored.StoredTime(client)
        assert [known.of("b", str(index)) for index in range(8)] == [[]] * 8
        assert known.of("b", A) == [(START * 10**6, (START + 60) * 10**6)]
    assert len(asked) == 3
    with pytest.raises(Forbidden):
        stored.StoredTime(own).of("a", A)


def test_old_streams_are_pruned_and_their_batches_still_count_once(store, monkeypatch):
    runs = [daemon_run("a", 10 + 100 * number, 100 + 100 * number) for number in range(3)]
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: START + 300)
        upload(store, *(each for run in runs for each in run))
    upload(store, *daemon_run("a", 0, 60, at=START + 100 * DAY), batch(use("w", 1), host="retired"))
    expire(store, load_settings())
    with store.read() as connection:
        assert sorted(connection.scalars(sa.select(tables.streams.c.host))) == ["a", "retired"]
        assert connection.scalar(sa.select(sa.func.count()).select_from(claims.runs)) == 2
    upload(store, *(each for run in runs for each in run))
    assert seconds_in(store) == 270 + 120
