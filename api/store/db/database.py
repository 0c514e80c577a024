"""Opens the database, and gives connections, transactions and locks, on SQLite and PostgreSQL."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import event, exc

from ....core.errors import BadInput, Unavailable
from ....core.settings import Settings
from .migrate import is_current, migrate

Connection = sa.Connection  # for code outside the store, which only hands it on
STATEMENTS_KEPT = 64  # building one takes as long as a small fleet takes to answer it


class Store:
    """An open, migrated database."""

    def __init__(self, url: sa.URL, *, create: bool = True) -> None:
        if not create and url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
            raise Unavailable(f"there is no database at {url.database}", "check WARPWATCH_DATABASE")
        self.engine = _sqlite(url) if url.get_backend_name() == "sqlite" else _postgres(url)
        try:
            with self.read() as connection:
                current = is_current(connection)
            if not current:
                with self.write() as connection:
                    lock(connection, ["migrations"])
                    migrate(connection)
        except exc.DBAPIError as error:
            raise Unavailable(f"cannot open the database {url}: {reason(error)}") from error

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            if not is_postgres(connection):
                connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a transaction that commits at the end of the block."""
        with self.engine.begin() as connection:
            if not is_postgres(connection):
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def database_url(settings: Settings) -> sa.URL:
    named = settings.database or str(settings.default_database)
    if "://" not in named:
        return sa.URL.create("sqlite", database=str(Path(named).expanduser().absolute()))
    try:
        url = sa.make_url(named)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise BadInput("the database must be a file's path, sqlite:///PATH or postgresql://USER@HOST/NAME")


def is_postgres(connection: sa.Connection) -> bool:
    return connection.dialect.name == "postgresql"


def fetch_all(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[tuple]:
    """Fetch a query's rows of integers and text, in no order.

    SQLite's driver queues for the GIL after every row, which on a busy server takes many times as long as
    the query. So they come as one value.
    """
    if is_postgres(connection):
        return list(map(tuple, connection.execute(query).all()))
    return msgspec.json.decode(connection.execute(_as_json(query)).scalar_one(), type=list[tuple])


@lru_cache(maxsize=STATEMENTS_KEPT)
def _as_json(query: sa.Select[*tuple[Any, ...]]) -> sa.Select[Any]:
    return sa.select(sa.func.json_group_array(sa.func.json_array(*query.subquery().c)))


def reason(error: exc.DBAPIError) -> str:
    """Give the driver's own words for an error, without the statement and its values."""
    return str(error.orig).partition("\n")[0]


def content_id(*parts: object) -> int:
    """Hash some values to an id that every server derives alike, with no look-up."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def lock(connection: sa.Connection, names: Iterable[str], *, shared: bool = False) -> None:
    """Hold these names until the transaction ends. SQLite has one writer, so it needs no more."""
    if is_postgres(connection):
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        keys = sorted({content_id(name) for name in names})
        connection.exec_driver_sql(f"SELECT count({function}(key)) FROM unnest(%s::bigint[]) AS key", (keys,))


def _sqlite(url: sa.URL) -> sa.Engine:
    # The driver's own transaction handling is off, because it cannot begin as a writer.
    engine = sa.create_engine(
        url, connect_args={"timeout": 60, "isolation_level": None}, pool_size=8, max_overflow=40
    )

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "cache_size=-32768",
            "journal_size_limit=67108864",
        ):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(url: sa.URL) -> sa.Engine:
    try:
        engine = sa.create_engine(
            url, pool_pre_ping=True, pool_use_lifo=True, connect_args={"connect_timeout": 10}
        )
    except ImportError as error:
        raise Unavailable(
            "PostgreSQL needs its driver", "install warpwatch with the `postgres` extra"
        ) from error

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        # Compiling a ranking takes longer than running it, and its groups should fit in memory.
        connection.execute("SET jit = off; SET work_mem = '64MB'")
        connection.commit()

    return engine
