"""The API, the CLI, the page and the metrics agree on a host's health."""

import time

import pytest

from tests.support.batches import batch, send
from tests.support.daemons import CARDS, daemon_run, instances
from warpwatch.api.reports.hosts import list_hosts
from warpwatch.api.store.ingest import ingest
from warpwatch.core.answers.usage import Hosts, Ranking
from warpwatch.core.errors import BadInput
from warpwatch.core.times import DAY
from warpwatch.core.wire.batch import HostStatus, Upload, Xid


def report(client, host, gpus):
    send(client, *daemon_run(host, 0, 60, gpus, stopped=False))


def states(client, **filters):
    return [(host.host, host.state) for host in client.get("/hosts", Hosts, filters).rows]


def test_a_host_that_lost_gpus_has_failed_until_they_are_back_or_it_is_forgotten(database, server):
    for gpus, state in ((CARDS, "ok"), ([], "failed"), (CARDS, "ok"), (CARDS[:7], "failed")):
        report(server, "a", gpus)
        assert states(server) == [("a", state)]
    assert "7 of the 8 GPUs" in server.get("/hosts", Hosts).rows[0].health[0].detail
    server.call("DELETE", "/hosts/a", Hosts)
    for gpus in (CARDS[:7], [*instances(CARDS[0]), *CARDS[1:7]], CARDS[:7]):
        report(server, "a", gpus)
        assert states(server) == [("a", "ok")]


def test_xids_decide_the_state_by_what_they_mean(database, server):
    now = int(time.time())
    flood = [Xid(now - second, "GPU-a", 13) for second in range(50)]
    for host, xids in {
        "buggy-job": flood,
        "mended": [Xid(now - 2 * DAY, "GPU-a", 48)],
        "none": [],
        "strange": [Xid(now, "GPU-a", 9999)],
        "worn": [Xid(now - 600, "GPU-a", 48), *flood],
    }.items():
        send(server, batch(host=host, status=HostStatus(version="1"), xids=xids))
    worn, strange, *well = server.get("/hosts", Hosts).rows
    assert [worn.state, strange.state, *{host.state for host in well}] == ["failed", "warning", "ok"]
    assert [len(host.health) for host in (worn, strange, *well)] == [1, 1, 0, 0, 0]
    assert "ECC cannot correct" in worn.health[0].detail
    assert states(server, xid="48") == [("worn", "failed"), ("mended", "ok")]
    assert len(states(server, xid="any")) == 4
    with pytest.raises(BadInput, match="not an Xid"):
        states(server, xid="4x")


def test_a_forgotten_host_keeps_its_hours_and_cannot_double_them(server, warpwatch):
    run = daemon_run("rack/1", 0, 360, stopped=False)
    send(server, *run)
    assert "Forgot rack/1" in warpwatch("hosts", "forget", "rack/1").stdout
    assert states(server) == []
    assert "no host 'rack/1'" in warpwatch("hosts", "forget", "rack/1", check=False).stderr
    assert "name one host" in warpwatch("hosts", "forget", check=False).stderr
    send(server, *run, *daemon_run("rack/1", 0, 360))
    assert server.get("/workflows", Ranking, {"since": "all"}).gpu_hours == pytest.approx(0.1)


def test_hosts_without_gpus_are_not_failed(store):
    ingest(store, [Upload(batches=daemon_run("login", 0, 5, [], stopped=False))])
    with store.read() as connection:
        assert [host.state for host in list_hosts(connection).rows] == ["ok"]
