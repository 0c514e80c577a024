import importlib
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

import warpwatch.api.store
from tests.support.batches import batch, send, use
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.api.store.db.schema import metadata
from warpwatch.core.errors import Unavailable
from warpwatch.core.rules import Rules
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken


def test_migrations_build_the_tables_that_queries_expect(store):
    for module in pkgutil.walk_packages(warpwatch.api.store.__path__, "warpwatch.api.store."):
        if "migrations" not in module.name:
            importlib.import_module(module.name)
    built = sa.inspect(store.engine)
    for name, table in metadata.tables.items():
        assert {column["name"] for column in built.get_columns(name)} == set(table.columns.keys()), name
        if name not in built.get_view_names():
            key = built.get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys(), name


def test_servers_that_start_together_migrate_once(database, start):
    servers = [start("serve", "--port", 0) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda server: server.url, servers))) == 2


def test_a_newer_database_is_left_alone(store):
    with store.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Unavailable, match="newer warpwatch"), closing(Store(database_url(load_settings()))):
        pass


def test_a_store_moves_to_postgres_whole(server, postgres_url, warpwatch, tmp_path):
    send(
        server,
        batch(use('a"\\,{b}', 90, sm_active=0.3, sm_occupancy=0.01), use("NULL", 5, gpu="1", gpu_util=0.0)),
    )
    server.call("PUT", "/rules", Rules, body={"teams": {"": "everyone"}})
    token = server.post("/tokens", NewToken, {"role": "viewer"})
    warpwatch("copy-store", postgres_url)
    assert "already holds data" in warpwatch("copy-store", postgres_url, check=False).stderr

    moved = {"WARPWATCH_DATABASE": postgres_url, "WARPWATCH_HOME": str(tmp_path / "other")}
    query = ("top", "--since", "2026-01-01T00:03", "--json")
    assert warpwatch(*query, env=moved).stdout == warpwatch(*query).stdout
    assert token.id in warpwatch("token", "list", env=moved).stdout
