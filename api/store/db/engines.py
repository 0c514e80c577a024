"""Sets up connections to SQLite, old or on a network filesystem too, and to PostgreSQL, behind a pooler too."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import event, exc
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler

from ....core.errors import Unavailable
from ....core.process.mounts import mount_of
from .budget import Budget, current_budget

OLDEST_SQLITE = (3, 26)  # RHEL 8's
SOLE_USE_WAIT_S = 10.0
_USUAL_VARIABLES = 32_766  # in one statement; before SQLite 3.32, 999
_STEPS_BETWEEN_CHECKS = 2_000_000  # about 50 ms, since each check queues for the GIL
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "cache_size=-32768", "journal_size_limit=67108864")
_ELSEWHERE = "set WARPWATCH_HOME to a folder on a local disk, or WARPWATCH_DATABASE to PostgreSQL"


def open_engine(url: sa.URL) -> sa.Engine:
    """Make a pool of connections, whose queries stop when the current budget is spent."""
    engine = _sqlite(url) if url.get_backend_name() == "sqlite" else _postgres(url)

    @event.listens_for(engine, "before_cursor_execute")
    def check_time(*_: Any) -> None:
        if budget := current_budget():
            budget.check_time()

    return engine


class _ListsAsLiterals(SQLiteCompiler):
    """Writes the values of an IN list into the statement, quoted, so that a list may have any length."""

    def visit_bindparam(self, bindparam: Any, *arguments: Any, **options: Any) -> str:
        if bindparam.expanding:
            options["literal_execute"] = True
        return super().visit_bindparam(bindparam, *arguments, **options)


def _sqlite(url: sa.URL) -> sa.Engine:
    variables = _check_library()
    address = _address_of(Path(url.database or "").absolute())

    def connect() -> sqlite3.Connection:
        # The driver's own transaction handling is off, because it cannot begin as a writer.
        connection = sqlite3.connect(address, 60, isolation_level=None, check_same_thread=False, uri=True)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    engine = sa.create_engine(url, creator=connect, pool_size=8, max_overflow=40)
    if variables < _USUAL_VARIABLES:
        engine.dialect.statement_compiler = _ListsAsLiterals

    @event.listens_for(engine, "checkout")
    def limit(connection: sqlite3.Connection, *_: Any) -> None:
        budget = current_budget()
        is_spent = (lambda: budget.left_s <= 0) if budget else None
        connection.set_progress_handler(is_spent, _STEPS_BETWEEN_CHECKS)
        connection.row_factory = _counting_rows(budget) if budget else None

    return engine


def _counting_rows(budget: Budget) -> Callable[[sqlite3.Cursor, Any], Any]:
    """Make a row factory that checks how many rows the latest query has given."""
    latest, count = None, 0

    def counted(cursor: sqlite3.Cursor, row: Any) -> Any:
        nonlocal latest, count
        latest, count = cursor, count + 1 if cursor is latest else 1
        budget.check_rows(count)
        return row

    return counted


def _check_library() -> int:
    """Refuse an SQLite that lacks what the queries use. Return how many variables a statement may have."""
    remedy = "use a Python with SQLite 3.26 or later and its JSON functions, or PostgreSQL"
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise Unavailable(f"this Python's SQLite {sqlite3.sqlite_version} is too old", remedy)
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT json_array()")
        except sqlite3.OperationalError as error:
            raise Unavailable("this Python's SQLite has no JSON functions", remedy) from error
        return connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)


def _address_of(path: Path) -> str:
    """Return the URI under which the file is safe to use.

    Processes share the log's index through mapped memory, which a network filesystem does not keep alike
    (sqlite.org/wal.html). There, `unix-excl` locks the file for one process, and keeps the index in its heap.
    """
    mount = mount_of(path)
    if not mount.is_network:
        return path.as_uri()
    if not mount.shares_locks:
        raise Unavailable(
            f"{path} is on {mount.kind} without locks between machines, where two could corrupt it",
            _ELSEWHERE,
        )
    address = f"{path.as_uri()}?vfs=unix-excl"
    try:
        with closing(sqlite3.connect(address, SOLE_USE_WAIT_S, uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        raise Unavailable(
            f"{path} is on {mount.kind}, where it serves one process at a time, and cannot be had ({error})",
            f"stop the warpwatch that uses it, {_ELSEWHERE}",
        ) from error
    return address


def _postgres(url: sa.URL) -> sa.Engine:
    # Behind a pooler, each transaction may get another session. So nothing is prepared or set beyond one.
    options = {"connect_timeout": 10, "prepare_threshold": None}
    try:
        engine = sa.create_engine(url, pool_pre_ping=True, pool_use_lifo=True, connect_args=options)
    except ImportError as error:
        raise Unavailable(
            "PostgreSQL needs its driver", "install warpwatch with the `postgres` extra"
        ) from error

    @event.listens_for(engine, "begin")
    def prepare(connection: sa.Connection) -> None:
        # Compiling a ranking takes longer than running it, and its groups should fit in memory.
        _set_locally(connection, "jit = off", "work_mem = '64MB'")

    @event.listens_for(engine, "before_cursor_execute")
    def shorten_timeout(connection: sa.Connection, *_: Any) -> None:
        # The timeout is for each statement, and the budget for all of them.
        if (budget := current_budget()) and connection.info.get("timeout_s", 0) > budget.left_s + 1:
            _set_locally(connection)

    @event.listens_for(engine, "after_cursor_execute")
    def check_rows(_: sa.Connection, cursor: Any, *__: Any) -> None:
        if budget := current_budget():
            budget.check_rows(cursor.rowcount)

    return engine


def _set_locally(connection: sa.Connection, *settings: str) -> None:
    """Apply settings, and what is left of the budget's time, until the transaction ends."""
    if budget := current_budget():
        connection.info["timeout_s"] = left_s = max(budget.left_s, 0)
        settings += (f"statement_timeout = {int(left_s * 1000) + 2}",)  # 0 would mean none
    driver: Any = connection.connection.driver_connection
    try:
        driver.execute("; ".join(f"SET LOCAL {setting}" for setting in settings))
    except connection.dialect.loaded_dbapi.Error as error:
        connection.invalidate(error)
        raise exc.OperationalError(None, None, error) from error
