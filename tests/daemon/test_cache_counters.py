import os
import socket
from contextlib import closing

import msgspec
import pytest

from warpwatch.collectors.owners.attribution import Identity
from warpwatch.core.errors import BadInput, NotFound
from warpwatch.core.records import UNATTRIBUTED, Gpu, GpuSample, Owner, Reading
from warpwatch.core.wire.cache import MAX_COUNT
from warpwatch.core.wire.gpu_sums import GpuSums
from warpwatch.daemon import cache_counters
from warpwatch.daemon.cache_counters import CacheCounters
from warpwatch.daemon.gpu_sums import RunningSums
from warpwatch.daemon.local_socket import LocalSocket, Peer, request


@pytest.fixture(autouse=True)
def one_minute(monkeypatch):
    monkeypatch.setattr(cache_counters, "time", type("Clock", (), {"time": staticmethod(lambda: 6001.0)}))


def identify(pid):
    owner = Owner(workflow="ads\x1b", job="1")
    return Identity(pid=pid, owner=owner, uid=0, rank=2, cgroup="", evidence={}, details={}, complete=True)


def send(counters, *tables, uid=os.geteuid()):  # noqa: B008
    ours, theirs = socket.socketpair()
    with ours, theirs:
        peer = Peer(ours)
        peer.uid = uid
        counters.handlers["cache"](
            peer, {"tables": [{"elapsed_us": 10, **table} for table in tables], "owner": "other"}
        )


def test_messages_add_up_under_the_owner_that_the_daemon_finds():
    counters = CacheCounters(identify)
    curve = {"lookups": 9, "first_sightings": 2, "reuses": [7], "sample_rate": 1}
    send(
        counters, {"name": "a\n", "tiers": {"l1": [1, 2]}, "stages": {"miss": [1, MAX_COUNT]}, "curve": curve}
    )
    send(counters, {"name": "a\n", "tiers": {"l1": [10, 20], "dram": [3, 4]}, "stages": {"miss": [1, 5]}})
    (row,) = counters.take()
    (table,) = row.tables
    assert (row.minute, row.owner.workflow, row.rank, table.name) == (6000, "ads\ufffd", 2, "a\ufffd")
    assert (table.tiers, table.stages) == ({"l1": (11, 22), "dram": (3, 4)}, {"miss": (2, MAX_COUNT)})
    assert (table.elapsed_us, table.curve.lookups, counters.health()[0].state) == (20, 9, "ok")
    assert counters.take() == [] and counters.health() == []


def test_a_process_that_is_gone_is_unattributed():
    counters = CacheCounters(lambda _: None)
    send(counters, {"name": "a", "tiers": {"l1": [1, 2]}})
    assert counters.take()[0].owner == UNATTRIBUTED


@pytest.mark.parametrize(
    "fields", [{"tiers": {"l1": [-1, 2]}}, {"tiers": {"hbm": [1, 2]}}, {"name": "x" * 300}]
)
def test_bad_counters_are_refused(fields):
    counters = CacheCounters(identify)
    with pytest.raises(BadInput, match="not valid"):
        send(counters, {"name": "a"} | fields)
    assert counters.take() == []


def test_one_user_cannot_fill_the_daemon_or_crowd_out_another():
    counters = CacheCounters(identify)
    for number in range(100):
        send(counters, {"name": str(number), "tables": ["x" * 200] * 200}, uid=1000)
    send(counters, {"name": "modest", "tiers": {"l1": [1, 2]}}, uid=1001)
    rows = counters.take()
    assert len(msgspec.json.encode(rows)) < cache_counters.MAX_BYTES_PER_USER + 1000
    assert rows[0].tables[-1].name == "modest" and "uid 1000" in counters.health()[0].detail


def test_a_profiler_learns_how_its_gpu_did_during_its_run(tmp_path):
    counters = RunningSums()

    def tick(seconds, **reading):
        counters.observe(
            [GpuSample(gpu=Gpu(uuid="GPU-ab", index=0), source="gpm", reading=Reading(**reading))], seconds
        )
        return msgspec.convert(request(tmp_path / "s", {"type": "gpu_sums", "gpu": "ab"}), GpuSums)

    with closing(LocalSocket(tmp_path / "s", counters.handlers)):
        before = tick(1, gpu_util=0.0, sm_active=0.0)
        assert tick(1, gpu_util=0.2, sm_active=0.1).since(before) is None
        tick(2, gpu_util=0.8)
        figures = tick(1, gpu_util=0.2, sm_active=0.3).since(before)
        with pytest.raises(NotFound):
            request(tmp_path / "s", {"type": "gpu_sums", "gpu": "other"})
    assert msgspec.structs.astuple(figures) == (
        4,
        pytest.approx(0.5),
        pytest.approx(0.2),
        None,
        None,
        None,
        None,
    )
