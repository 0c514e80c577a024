"""What each release stored still opens whole. A release's folder never changes."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from warpwatch.core.answers.usage import Hosts, Ranking, WorkflowDetail
from warpwatch.daemon.sender import Sender
from warpwatch.daemon.spool import Spool


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def test_its_store_and_spool_open(release, home, request):
    (home / "spool/waiting").mkdir(parents=True)
    with closing(sqlite3.connect(home / "warpwatch.db")) as database:
        database.executescript((release / "store.sql").read_text())
    for batch in release.glob("*.json"):
        (home / f"spool/waiting/{batch.name}.gz").write_bytes(gzip.compress(batch.read_bytes()))

    server = request.getfixturevalue("server")
    with closing(Spool(home / "spool", 1 << 20)) as spool:
        Sender(spool, server, "node1").close(60)

    viewer, ever = server.with_token("ww_viewer_example"), {"since": "all"}
    rows = viewer.get("/workflows", Ranking, ever).rows
    assert [(row.name, row.team) for row in rows] == [("spooled", "vision"), ("stored", "vision")]
    for row in rows:
        detail = viewer.get(f"/workflows/{row.name}", WorkflowDetail, ever)
        assert (row.gpu_hours, row.sm_efficiency, row.power_w) == pytest.approx((0.05, 0.25, 300))
        assert (len(detail.series), detail.means["worker_busy"]) == (3, 0.5)
        assert detail.likely_cause.cause == "cache_misses"
    assert viewer.get("/hosts", Hosts).rows[0].gpus[0].model == "H100"
