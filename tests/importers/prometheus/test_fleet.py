"""A simulated fleet, imported from real servers, against what its daemons store."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

import msgspec
import pytest

from tests.support.exporter import STOCK, exporter_series, sacct_dump
from tests.support.prometheus import VictoriaMetrics, prometheus_with
from warpwatch.api.server import serving
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.answers.waste import Waste
from warpwatch.core.process.home import admin_token
from warpwatch.core.settings import Settings, load_settings
from warpwatch.core.times import HOUR
from warpwatch.core.wire.batch import Receipt, Upload
from warpwatch.importers.prometheus.client import Prometheus
from warpwatch.importers.prometheus.history import History
from warpwatch.importers.slurm.accounting import Accounting
from warpwatch.workloads.fleet import Fleet, catalog
from warpwatch.workloads.fleet.hardware import A100, H100, MIG, V100, Block

END = 1_774_951_200  # 2026-03-31T10:00Z
START = END - 5 * HOUR
BLOCKS = (
    Block(H100, (8,), catalog.IDLE_RANKS),
    Block(A100, (4, 2, 1, 1)),
    Block(V100, (4, 2)),
    Block(H100, (1, 1), parts=MIG, cluster="serve"),
)
PROGRAMS = {"promtool": prometheus_with, "victoria-metrics": VictoriaMetrics}
STATES = ("gpu_hours", "unused_gpu_hours", "working_gpu_hours", "underfed_gpu_hours", "recoverable_gpu_hours")


@contextmanager
def new_server(home):
    settings = Settings(home=home, port=0)
    with serving(settings) as address:
        yield address.client(admin_token(settings))


@pytest.fixture(scope="module")
def batches():
    fleet = Fleet(24, days=1, now=END + HOUR, blocks=BLOCKS, tempo=12)
    return list(fleet.batches(START, END))


@pytest.fixture(scope="module")
def live(batches, tmp_path_factory):
    with new_server(home := tmp_path_factory.mktemp("live")) as client:
        client.post("/ingest", Receipt, Upload(batches=batches))
        return hours(client), waste(client), pages(home)


def pages(home):
    with closing(sqlite3.connect(home / "warpwatch.db")) as store:
        return store.execute("PRAGMA page_count").fetchone()[0]


@pytest.fixture(scope="module", params=PROGRAMS)
def url(request, batches, tmp_path_factory):
    if not shutil.which(request.param):
        pytest.skip(f"install {request.param}")
    series = exporter_series(batches, (*STOCK, 1002, 1003), renamed_at=START + 2 * HOUR + 420)
    with closing(PROGRAMS[request.param](series, tmp_path_factory.mktemp("tsdb"))) as server:
        yield server.url


@pytest.fixture
def dump(batches, tmp_path):
    (tmp_path / "sacct").write_text(sacct_dump(batches))
    return tmp_path / "sacct"


def hours(client):
    """By workflow, without a pod's namespace."""
    rows = client.get("/workflows", Ranking, {"since": "all", "all": True, "limit": 1000}).rows
    return dict(sum((Counter({row.name.rpartition("/")[2]: row.gpu_hours}) for row in rows), Counter()))


def waste(client, **more):
    return client.get("/waste", Waste, {"since": "all", **more})


def load(url, client, dump=None, start=START - HOUR, end=END + HOUR, **settings):
    settings = load_settings(**settings)
    history = History(Prometheus(url, settings), client, settings, dump and Accounting(dump))
    list(history.load(start, end))
    history.name_stored_time()
    return history.result


@pytest.mark.parametrize("keep_minutes", ["2d", "1m"])  # the second joins like windows into hours
def test_hours_and_states_are_those_that_daemons_store(url, server, dump, live, home, keep_minutes):
    result = load(url, server, dump, keep_minutes=keep_minutes)
    assert len(live[0]) > 8
    assert hours(server) == pytest.approx(live[0], rel=1e-4)
    imported = waste(server)
    assert live[1].unused_gpu_hours > 30
    assert imported.judged_step_s == 300
    for state in STATES:
        assert getattr(imported, state) == pytest.approx(
            getattr(live[1], state), abs=0.02 * live[1].gpu_hours
        )
    assert imported.unallocated_gpu_hours == pytest.approx(live[1].unallocated_gpu_hours, rel=1e-4)
    assert (result.gpu_hours, result.gap_gpu_hours) == pytest.approx((24 * 5, 0), rel=1e-6)
    assert pages(home) < live[2]
    assert (result.hosts, result.gpus, result.unnamed_jobs) == (4, 28, 0)
    assert (result.since, result.until, imported.origins) == (START, END, ["imported"])


def test_an_import_in_parts_or_again_counts_each_second_once(url, server, dump, live):
    load(url, server, dump, START + HOUR + 600, START + 2 * HOUR + 900)
    assert load(url, server, dump).skipped_gpu_hours == pytest.approx(24 * 65 / 60)
    assert load(url, server, dump).gpu_hours == 0
    assert hours(server) == pytest.approx(live[0], rel=1e-4)


def test_a_later_dump_names_stored_time_as_if_it_had_come_first(url, database, server, dump, tmp_path):
    assert load(url, server, keep_minutes="2h").unnamed_jobs == len(dump.read_text().splitlines()) - 1
    assert load(url, server, dump).renamed_jobs == len(dump.read_text().splitlines()) - 1
    assert load(url, server, dump).renamed_jobs == 0
    job = dump.read_text().splitlines()[-1].partition("|")[0]
    asked = [
        ("/waste", {"since": "all", "by": "team"}),
        ("/waste", {"since": START + 4 * HOUR + 420, "by": "job"}),
        ("/workflows", {"since": "all", "all": True}),
        ("/jobs", {"since": "all", "job": job}),
        (f"/jobs/{job}", {}),
    ]
    with new_server(tmp_path / "at once") as other:
        load(url, other, dump, keep_minutes="2h")
        for path, params in asked:
            assert server.get(path, dict, params) == other.get(path, dict, params)


def test_the_command_says_what_it_found_and_ends_with_waste(url, warpwatch, dump, live):
    printed = " ".join(warpwatch("import", url, "--since", "all", "--sacct", dump).stdout.split())
    assert "28 GPUs on 4 hosts" in printed
    assert "(imported data)" in printed
    assert "held by pods and Slurm's jobs" in printed
    assert live[1].rows[0].name in printed
    again = json.loads(warpwatch("import", url, "--since", "2026-03-31", "--json").stdout)
    assert (again["gpu_hours"], again["skipped_gpu_hours"]) == pytest.approx((0, 120))
    nothing = warpwatch("import", url, "--since", "2026-01-01", "--until", "2026-01-02", check=False)
    assert (nothing.returncode, "has no samples" in nothing.stderr) == (1, True)


def test_time_that_daemons_reported_is_skipped(url, server, batches, dump, live):
    reported = [msgspec.structs.replace(b, origin="live") for b in batches if b.host == batches[0].host]
    server.post("/ingest", Receipt, Upload(batches=reported))
    assert load(url, server, dump).skipped_gpu_hours == pytest.approx(8 * 5)
    assert hours(server) == pytest.approx(live[0], rel=1e-4)
