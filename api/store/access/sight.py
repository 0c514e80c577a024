"""Keeps other people's rows from a user of a private server, in every query that their request makes.

Such a request uses an engine of its own, whose compiler reads each table through a filter. So no route, page or error
message has to ask, and a table that has no filter cannot be read at all. SQL that is written as text gets none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from ....core.errors import Forbidden
from ..db.database import Connection, Store

# They hold no row of any user's. What names users in `state` and `hosts` is withheld by `api.privacy`.
OPEN_TABLES = frozenset(("state", "hosts", "streams", "gpu_counts", "twins", "xids", "target_hosts"))


class Sight(NamedTuple):
    """Whose rows a request may read: one user's, and those of the teams that they lead."""

    user: str
    teams: tuple[str, ...] = ()


_current: ContextVar[Sight | None] = ContextVar("sight", default=None)


def current_sight() -> Sight | None:
    """Return the present request's sight, or None if it may see everything."""
    return _current.get()


@contextmanager
def seeing(sight: Sight | None) -> Iterator[None]:
    """Set the sight of every `PrivateStore` in the block, and in the threads that it hands work to."""
    outer = _current.set(sight)
    try:
        yield
    finally:
        _current.reset(outer)


class PrivateStore(Store):
    """A store that gives only the rows in the current sight."""

    def __init__(self, whole: Store) -> None:
        vars(self).update(vars(whole))
        self._whole, self._filtered = whole, whole.reserved()
        dialect = self._filtered.engine.dialect
        dialect.statement_compiler = type("Compiler", (_Filtering, dialect.statement_compiler), {})

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._in_sight().read() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._in_sight().write() as connection:
            yield connection

    def _in_sight(self) -> Store:
        return self._filtered if current_sight() else self._whole


class _Filtering(SQLCompiler):
    def visit_table(self, table: sa.TableClause, *arguments: Any, **options: Any) -> str:
        text = super().visit_table(table, *arguments, **options)
        if not options.get("asfrom") or table.name in OPEN_TABLES or isinstance(table, _Whole):
            return text
        if self.stack and getattr(self.stack[-1]["selectable"], "table", None) is table:
            return text  # the one that an UPDATE or DELETE changes
        whole = _Whole.of(table.name, *table.c.keys())
        rows = self.process(sa.select(*whole.c).where(_in_sight(whole)).correlate(None), asfrom=True)
        alias = options.get("enclosing_alias")
        return f"({rows})" if alias is not None and alias.element is table else f"({rows}) AS {text}"


class _Whole(sa.TableClause):
    """A table without its filter, for use inside filters."""

    inherit_cache = True

    @classmethod
    def of(cls, name: str, *columns: str) -> "_Whole":
        return cls(name, *map(sa.column, columns))


# Compiled statements serve all users, so the values are looked up at each execution.
def _sight() -> Sight:
    sight = current_sight()
    assert sight is not None
    return sight


_USER = sa.bindparam("sight_user", type_=sa.Text, callable_=lambda: _sight().user)
_TEAMS = sa.bindparam("sight_teams", type_=sa.Text, callable_=lambda: list(_sight().teams), expanding=True)


def _in_sight(table: _Whole) -> sa.ColumnElement[bool]:
    """Return the condition that a table's row may be seen."""
    row, labels = table.c, _Whole.of("labelsets", "id", "user", "team", "reported_team")
    in_teams = labels.c.team.in_(_TEAMS)
    if table.name == "labelsets":
        return sa.or_(row.user == _USER, row.team.in_(_TEAMS))
    if "labels" in row:
        return row.labels.in_(_seen(labels, "id"))
    if "trace" in row:
        return row.trace.in_(_seen(_Whole.of("traces", "id", "user"), "id"))
    if table.name == "kernel_names":
        return row.id.in_(_seen(_Whole.of("trace_kernels", "kernel", "trace"), "kernel"))
    if table.name == "targets":  # whose team is the reported one
        members = sa.select(labels.c.user, labels.c.reported_team).where(in_teams)
        return sa.or_(row.user == _USER, sa.tuple_(row.user, row.team).in_(members))
    if table.name == "owner_exemptions":  # without which a lead's figures of waste would be too high
        return sa.or_(row.user == _USER, row.user.in_(sa.select(labels.c.user).where(in_teams)))
    if "user" in row:
        return row.user == _USER
    raise Forbidden("this server is private, and this is not known to be yours", "ask an admin")


def _seen(table: _Whole, column: str) -> sa.Select[Any]:
    return sa.select(table.c[column]).where(_in_sight(table))
