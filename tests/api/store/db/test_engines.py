import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support.batches import batch, send, use
from tests.support.postgres import PgBouncer, Postgres, pgbouncer, programs
from warpwatch.api.store.db import engines
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.api.store.db.state import state, write_state
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.errors import Unavailable
from warpwatch.core.process import home as homes
from warpwatch.core.process import mounts
from warpwatch.core.rules import Rules
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken


@pytest.fixture
def pooled(monkeypatch):
    if not (pgbouncer() and programs()):
        pytest.skip("install PostgreSQL and PgBouncer")
    with closing(Postgres(fsync="off")) as cluster, closing(PgBouncer(cluster, sessions=2)) as pooler:
        monkeypatch.setenv("WARPWATCH_DATABASE", pooler.url)
        yield pooler.url


def test_behind_pgbouncer_all_works_and_nothing_leaks_to_its_other_clients(pooled, server):
    import psycopg

    def work(number):
        send(server, batch(use(f"w{number}", 1, gpu=str(number)), host=f"node{number}"))
        viewer = server.with_token(server.post("/tokens", NewToken, {"role": "viewer"}).token)
        viewer.get("/workflows", Ranking, {"since": "all"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(30)))
    server.call("PUT", "/rules", Rules, body={"rename": [{"match": r"w\d+", "workflow": "w"}]})
    rows = server.get("/workflows", Ranking, {"since": "all", "all": True}).rows
    assert [(row.name, row.gpu_hours) for row in rows] == [("w", 0.5)]
    left = """SELECT (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name != 'application_name'),
        (SELECT count(*) FROM pg_prepared_statements)"""
    with psycopg.connect(pooled) as one, psycopg.connect(pooled) as other:
        assert [each.execute(left).fetchone() for each in (one, other)] == [(0, 0)] * 2


def test_a_list_may_be_longer_than_sqlites_limit_on_variables(store):
    hostile = "'); DROP TABLE state; -- ? %s :a"
    with store.write() as connection:
        write_state(connection, hostile, 1)
        listed = state.c.key.in_([hostile, *map(str, range(5000))])
        assert connection.scalars(sa.select(state.c.key).where(listed)).all() == [hostile]


def test_an_sqlite_that_is_too_old_is_refused_at_start(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with pytest.raises(Unavailable, match=r"too old.*3\.26 or later"):
        Store(database_url(load_settings()))


@pytest.fixture
def mount_home(home, tmp_path, monkeypatch):
    """Only the table of mounts is made up: the files and their locks are real."""

    def mount(kind, options="rw"):
        home.mkdir(exist_ok=True)
        (tmp_path / "mounts").write_text(
            f"/dev/a / ext4 rw 0 0\nfiler:/a\\040b {home} {kind} {options} 0 0\n"
        )
        monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")

    return mount


def test_on_a_network_filesystem_one_process_has_the_store_and_maps_no_memory(mount_home, home, request):
    mount_home("nfs4", "rw,local_lock=none")
    server = request.getfixturevalue("server")
    with closing(Store(database_url(load_settings()))) as store, store.read() as reading:
        reading.execute(state.select()).all()
        assert send(server, batch(use("w"))).stored == 1  # a reader does not hold ingest
    assert server.get("/workflows", Ranking, {"since": "all"}).gpu_hours == 1
    assert not (home / "warpwatch.db-shm").exists()
    second = f"""
from warpwatch.api.store.db import database, engines
from warpwatch.core.process import mounts
mounts.MOUNTS, engines.SOLE_USE_WAIT_S = mounts.Path({str(mounts.MOUNTS)!r}), 0
database.Store(database.database_url(database.Settings(home=mounts.Path({str(home)!r}))))"""
    refusal = subprocess.run([sys.executable, "-c", second], capture_output=True, text=True).stderr
    assert "one process at a time" in refusal and "WARPWATCH_HOME" in refusal


@pytest.mark.parametrize(
    "mount", ["nfs rw,nolock", "nfs4 local_lock=all", "lustre localflock", "fuse.sshfs rw"]
)
def test_a_network_filesystem_without_shared_locks_is_refused(mount_home, home, mount):
    mount_home(*mount.split())
    with pytest.raises(Unavailable, match=r"without locks between machines.*local disk"):
        engines.open_engine(database_url(load_settings()))
    assert not list(home.iterdir())


def test_another_machine_of_a_shared_home_sends_its_admin_token_nowhere(mount_home, request, monkeypatch):
    mount_home("gpfs")
    server = request.getfixturevalue("server")
    assert homes.running_server(load_settings()).url == server.url
    monkeypatch.setattr(homes.socket, "gethostname", lambda: "another-node")
    with pytest.raises(Unavailable, match="run this there"):
        homes.running_server(load_settings())
    assert not homes._token_for_named_server(load_settings(server=server.url))
