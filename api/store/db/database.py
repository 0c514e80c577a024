"""Opens the database, and gives connections, transactions and locks, on SQLite and PostgreSQL."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
import sqlalchemy as sa
from sqlalchemy import exc

from ....core.errors import BadInput, Unavailable
from ....core.settings import Settings
from .budget import current_budget
from .engines import open_engine
from .migrate import is_current, migrate

Connection = sa.Connection  # for code outside the store, which only hands it on
STATEMENTS_KEPT = 64  # building one takes as long as a small fleet takes to answer it
T = TypeVar("T")
_remembered: WeakKeyDictionary[sa.Connection, dict[Callable, Any]] = WeakKeyDictionary()


class Store:
    """An open, migrated database."""

    def __init__(self, url: sa.URL, *, create: bool = True) -> None:
        if not create and url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
            raise Unavailable(f"there is no database at {url.database}", "check WARPWATCH_DATABASE")
        self.engine = open_engine(url)
        self._engines = [self.engine]
        try:
            with self.read() as connection:
                current = is_current(connection)
            if not current:
                with self.write() as connection:
                    lock(connection, ["migrations"])
                    migrate(connection)
        except exc.DBAPIError as error:
            raise Unavailable(f"cannot open the database {url}: {reason(error)}") from error

    def reserved(self) -> "Store":
        """Return the same store with connections of its own, which no other work can use up."""
        other = copy.copy(self)
        other.engine = open_engine(self.engine.url)
        self._engines.append(other.engine)
        return other

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                _remembered[connection] = {}
                if not is_postgres(connection):
                    connection.exec_driver_sql("BEGIN")
                yield connection
        except exc.OperationalError:
            if budget := current_budget():
                budget.check_time()  # which is then why the database stopped
            raise

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a transaction that commits at the end of the block."""
        with self.engine.begin() as connection:
            if not is_postgres(connection):
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        for engine in self._engines:
            engine.dispose()


def once_for_a_read(query: Callable[[sa.Connection], T]) -> Callable[[sa.Connection], T]:
    """Have a query run once in each `Store.read`, however often the answer needs it. Writers always ask anew."""

    @wraps(query)
    def remembered(connection: sa.Connection) -> T:
        known = _remembered.get(connection, {})
        if query not in known:
            known[query] = query(connection)
        return known[query]

    return remembered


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
    budget = current_budget()
    if budget:
        query = _at_most(query, budget.most_rows + 1)
    if is_postgres(connection):
        return list(map(tuple, connection.execute(query).all()))
    count, rows = connection.execute(_as_json(query)).one()
    if budget:
        budget.check_rows(count)
    return msgspec.json.decode(rows, type=list[tuple])


@lru_cache(maxsize=STATEMENTS_KEPT)
def _at_most(query: sa.Select[*tuple[Any, ...]], rows: int) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*query.subquery().c).limit(rows)


@lru_cache(maxsize=STATEMENTS_KEPT)
def _as_json(query: sa.Select[*tuple[Any, ...]]) -> sa.Select[int, Any]:
    return sa.select(sa.func.count(), sa.func.json_group_array(sa.func.json_array(*query.subquery().c)))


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
