"""Lets the servers of one database take turns at a piece of work.

A lease is a row, so it needs no connection of its own and works through a pooler. Its times are the
database's, so the servers' clocks do not matter.
"""

import time

import msgspec
import sqlalchemy as sa

from .database import is_postgres, lock
from .state import read_state, write_state

LEASE_S = 30.0  # a holder that has not renewed for this long is taken for dead


class _Lease(msgspec.Struct):
    holder: str = ""
    renewed: float = 0
    finished: float = 0  # when the work was last complete


def take_lease(connection: sa.Connection, name: str, holder: str, every_s: float) -> float:
    """Take the lease if it is free and its work is due. Return 0 if so, or else the seconds to wait."""
    lease, now = _locked_lease(connection, name)
    # A time in the future was written under a wrong clock, and must not stop the work until it comes.
    if lease.holder and abs(now - lease.renewed) < LEASE_S:
        return min(every_s, LEASE_S)
    if lease.finished <= now < lease.finished + every_s:
        return lease.finished + every_s - now
    write_state(connection, _key(name), _Lease(holder, now))
    return 0


def renew_lease(connection: sa.Connection, name: str, holder: str) -> bool:
    """Keep the lease for another `LEASE_S`. Return False if someone else has taken it over."""
    lease, now = _locked_lease(connection, name)
    if lease.holder == holder:
        write_state(connection, _key(name), _Lease(holder, now))
    return lease.holder == holder


def release_lease(connection: sa.Connection, name: str, holder: str, finished: bool) -> None:
    """Give the lease up. Work that is not `finished` stays due."""
    lease, now = _locked_lease(connection, name)
    if lease.holder == holder:
        write_state(connection, _key(name), _Lease(finished=now if finished else 0))


def _locked_lease(connection: sa.Connection, name: str) -> tuple[_Lease, float]:
    lock(connection, [_key(name)])
    return read_state(connection, _key(name), _Lease()), _database_time(connection)


def _database_time(connection: sa.Connection) -> float:
    if not is_postgres(connection):
        return time.time()  # SQLite's servers share a host, and so its clock
    return float(connection.execute(sa.select(sa.extract("epoch", sa.func.clock_timestamp()))).scalar_one())


def _key(name: str) -> str:
    return f"lease {name}"
