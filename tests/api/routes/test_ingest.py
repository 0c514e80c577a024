import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.batches import START, batch, send, use
from warpwatch.core.answers.usage import Hosts, Ranking
from warpwatch.core.errors import BadInput, Conflict, TooLarge
from warpwatch.core.records import Health
from warpwatch.core.wire.batch import MAX_UPLOAD_BYTES, GpuStatus, HostStatus, Mark, Receipt, Span, Xid


def stored_hours(client):
    return client.get("/workflows", Ranking, {"since": "all"}).gpu_hours


def test_each_batch_counts_once_however_many_send_it_at_once(database, server):
    sent = [batch(use("w", 60), host=f"node{number}") for number in range(12)]
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda one: send(server, one), sent * 3))
    assert (sum(r.stored for r in receipts), sum(r.repeated for r in receipts)) == (12, 24)
    assert stored_hours(server) == 12


def test_a_store_that_lacks_an_acknowledged_batch_asks_for_a_rewind(server):
    first, second, third = (batch(use("w", 60), mark=Mark("run", number)) for number in (1, 2, 3))
    send(server, first)
    assert send(server, third, after=second.mark) == Receipt(rewind=True)
    assert send(server, first, second, third) == Receipt(stored=2, repeated=1)
    assert stored_hours(server) == 3


def test_replayed_time_is_refused_where_it_overlaps(database, server):
    def replayed(start_s, end_s):
        spans = [Span("0", start_s * 1000, end_s * 1000)]
        return replace(batch(use("w", (end_s - start_s) / 60), spans=spans, origin="replayed"), mark=None)

    send(server, replayed(0, 1800), replayed(1800, 3600), replayed(5400, 7200))
    for overlap in ((3599, 3700), (5000, 8000), (6000, 6001)):
        with pytest.raises(Conflict):
            send(server, replayed(*overlap))
    assert server.get("/spans", list[Span], {"host": "node1"}) == [
        Span("0", 0, 3600_000),
        Span("0", 5400_000, 7200_000),
    ]
    assert stored_hours(server) == 1.5


def test_a_late_batch_leaves_out_what_a_recording_of_its_host_gave(database, server):
    recorded = Span("0", (START + 90) * 1000, (START + 270) * 1000)
    send(server, replace(batch(use("w", 3, at=START + 90), spans=[recorded], origin="replayed"), mark=None))
    ran = Span("", (START + 75) * 1000, (START + 675) * 1000)
    send(server, batch(*(use("w", 10, at=START + 75, gpu=gpu, sm_active=0.5) for gpu in "01"), spans=[ran]))
    (row,) = server.get("/workflows", Ranking, {"since": "all", "all": True}).rows
    assert (row.gpu_hours * 60, row.sm_efficiency) == pytest.approx((20, 0.5))


def test_bad_uploads_store_nothing(server):
    good = batch(use("w", 1, sm_active=1.0))
    row = good.rows[0]
    for change in (
        {"rows": [replace(row, charge=5)]},
        {"rows": [replace(row, gpu_us=1)]},
        {"rows": [replace(row, minute=START + 1)]},
        {"rows": [replace(row, sums=[-1])]},
        {"charges": batch(use("a\0b", 1)).charges},
        {"charges": batch(use("x" * 300, 1)).charges},
        {"mark": None},
        {"host": ""},
    ):
        with pytest.raises(BadInput):
            send(server, good, replace(good, **change))
    for body in (b"", b"{", b"\xff", b'{"x":' + b"[" * 100_000):
        with pytest.raises(BadInput):
            server.post("/ingest", Receipt, body)
    with pytest.raises(TooLarge):
        server.post("/ingest", Receipt, b" " * (MAX_UPLOAD_BYTES + 1))
    with pytest.raises(Conflict, match="upgrade the server"):
        server.post(
            "/ingest", Receipt, msgspec.json.encode({"batches": [{"version": 99, "rows": "new shape"}]})
        )
    assert stored_hours(server) == 0


def test_hosts_show_health_xids_clock_skew_and_silence(database, server, monkeypatch):
    now = time.time()
    status = HostStatus(version="9.9", gpus=[GpuStatus("GPU-a", 0, "H100", "gpm")])
    failed = replace(status, health=[Health(collector="nvml", state="failed", detail='GPU "0" is lost\\\n')])
    send(
        server,
        batch(host="fine", status=status),
        batch(host="left", status=replace(status, stopped=True)),
        sent_at=now,
    )
    send(server, batch(host="broken", status=failed, xids=[Xid(int(now), "GPU-a", 79)] * 2), sent_at=now)
    send(server, batch(host="late", status=status), sent_at=now - 600)

    broken, late, fine, left = server.get("/hosts", Hosts).rows
    assert [(h.host, h.state) for h in (broken, late, fine, left)] == [
        ("broken", "failed"),
        ("late", "warning"),
        ("fine", "ok"),
        ("left", "stopped"),
    ]
    assert (broken.health[:1], [xid.code for xid in broken.xids]) == (failed.health, [79])
    assert "10 min behind" in late.health[0].detail
    assert (fine.version, fine.gpus) == ("9.9", status.gpus)

    monkeypatch.setattr(time, "time", lambda: now + 3600)
    assert [host.host for host in server.get("/hosts", Hosts, {"state": "silent"}).rows] == [
        "broken",
        "fine",
        "late",
    ]


def test_two_daemons_under_one_name_both_count_and_are_flagged(server, monkeypatch):
    now = time.time()
    for number in (1, 2):
        monkeypatch.setattr(time, "time", lambda number=number: now + 60 * number)
        for stream in ("original", "clone"):
            send(
                server,
                batch(use("w", 60, gpu=stream), mark=Mark(stream, number), status=HostStatus(version="1")),
            )
    (host,) = server.get("/hosts", Hosts).rows
    assert (host.state, host.health[0].collector, stored_hours(server)) == ("warning", "identity", 4)
