"""Stores and reads which time each GPU has in the store: the runs of daemons, and the spans of loads.

A daemon's GPUs are written only when they change, so its batch costs one row, however many it has.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from ....core.gpu_names import Layout, parse_name
from ....core.intervals import Interval, merged
from ....core.times import MINUTE
from ....core.wire.batch import Span
from ....core.wire.claims import Claim
from ..db.database import is_postgres, lock
from ..db.schema import integers, key, metadata, texts
from ..db.upsert import upsert
from .tables import spans, streams

_LOCKS = 512  # names share locks, since PostgreSQL's lock table is small
_UUIDS_AT_ONCE = 900  # an older SQLite takes 999 values in a statement
JOINED_GAP_MS = MINUTE * 1000  # as a restart leaves, and too short to be worth filling from a recording

# An unbroken stretch in which a daemon sampled one layout of GPUs. A run whose stream is forgotten has "".
runs = sa.Table(
    "runs",
    metadata,
    key("host", sa.Text),
    key("stream", sa.Text),
    key("start_ms"),
    *integers("end_ms", "claimed_ms", "span_ms", "layout", "received"),
)
layouts = sa.Table("layouts", metadata, key("host", sa.Text), key("id"), *texts("gpus"))
# Every host under which a card's or a MIG instance's UUID has been stored.
gpu_hosts = sa.Table("gpu_hosts", metadata, key("uuid", sa.Text), key("host", sa.Text))

# The pairs of those hosts, each way round, with when their daemons last sampled one GPU at once, or 0.
twins = sa.Table("twins", metadata, key("host", sa.Text), key("other", sa.Text), *integers("last_seen"))


class Run(NamedTuple):
    host: str
    stream: str
    start_ms: int
    end_ms: int
    claimed_ms: int  # until its next batch is due, so that no load takes that time meanwhile
    span_ms: int  # the start of the span that the daemon restates with each batch
    layout: int
    received: int  # when, by the server's clock


def lock_claims(connection: sa.Connection, names: Iterable[str]) -> None:
    """Keep other writers from these hosts and UUIDs until the transaction ends."""
    if is_postgres(connection):  # otherwise the names need not even be worked out
        lock(
            connection,
            (f"host {number}" for number in {zlib.crc32(name.encode()) % _LOCKS for name in names}),
        )


def add_gpu_hosts(connection: sa.Connection, seen: Collection[tuple[str, str]]) -> None:
    """Record these pairs of a locked UUID and a host, and the hosts that thereby share a GPU."""
    if not seen:
        return
    hosts: dict[str, set[str]] = defaultdict(set)
    uuids = sorted({uuid for uuid, _ in seen})
    for at in range(0, len(uuids), _UUIDS_AT_ONCE):
        for row in connection.execute(
            gpu_hosts.select().where(gpu_hosts.c.uuid.in_(uuids[at : at + _UUIDS_AT_ONCE]))
        ):
            hosts[row.uuid].add(row.host)
    new = [(uuid, host) for uuid, host in seen if host not in hosts[uuid]]
    pairs = set()
    for uuid, host in new:
        pairs.update(pair for other in hosts[uuid] for pair in ((host, other, 0), (other, host, 0)))
        hosts[uuid].add(host)
    upsert(connection, gpu_hosts, new)
    upsert(connection, twins, pairs)


def hosts_sharing_gpus(connection: sa.Connection, hosts: Collection[str]) -> dict[str, set[str]]:
    """Give, for each of these hosts that has any, the other hosts under which one of its GPUs is stored."""
    sharing: dict[str, set[str]] = defaultdict(set)
    for pair in connection.execute(twins.select().where(twins.c.host.in_(hosts))):
        sharing[pair.host].add(pair.other)
    return sharing


def _hosts_around(connection: sa.Connection, host: str, gpu: str) -> set[str]:
    named = sa.select(gpu_hosts.c.host).where(gpu_hosts.c.uuid.in_(parse_name(host, gpu).uuids))
    hosts = {host, *connection.scalars(named)}
    return hosts.union(*hosts_sharing_gpus(connection, hosts).values())


def read_layouts(connection: sa.Connection, hosts: Collection[str] | None) -> dict[tuple[str, int], Layout]:
    rows = connection.execute(layouts.select().where(*_of(layouts, hosts)))
    return {(host, id_): msgspec.json.decode(gpus, type=Layout) for host, id_, gpus in rows}


def read_spans(
    connection: sa.Connection, hosts: Collection[str] | None, since_ms: int
) -> dict[str, dict[str, list[Interval]]]:
    """Read the spans that reach a moment, by host and GPU."""
    found: dict[str, dict[str, list[Interval]]] = defaultdict(lambda: defaultdict(list))
    query = spans.select().where(*_of(spans, hosts), spans.c.end_ms >= since_ms)
    for host, gpu, start, end in connection.execute(query):
        found[host][gpu].append((start, end))
    return found


def stored_claims(
    connection: sa.Connection, host: str | None, gpu: str = "", since_ms: int = 0
) -> list[Claim]:
    """List the claims that may fall on a host's GPU, or with no host all of them."""
    hosts = None if host is None else _hosts_around(connection, host, gpu)
    ran: dict[tuple[str, int], list[Interval]] = defaultdict(list)
    query = sa.select(runs.c.host, runs.c.layout, runs.c.start_ms, runs.c.claimed_ms).where(*_of(runs, hosts))
    for name, layout, start, end in connection.execute(query.where(runs.c.claimed_ms >= since_ms)):
        ran[name, layout].append((start, end))
    # A layout with no time in the period still says which card has which index.
    claims = [Claim(at[0], gpus, merged(ran[at])) for at, gpus in read_layouts(connection, hosts).items()]
    loaded = read_spans(connection, hosts, since_ms)
    return claims + [
        Claim(name, each, merged(times)) for name in loaded for each, times in loaded[name].items()
    ]


def stored_spans(connection: sa.Connection, host: str) -> list[Span]:
    """List the time that is stored under a host's own name. A daemon's is for all of its GPUs."""
    return [
        Span(claim.gpu if isinstance(claim.gpu, str) else "", *interval)
        for claim in stored_claims(connection, host)
        if claim.host == host
        for interval in claim.times
    ]


def hosts_with_old_streams(connection: sa.Connection, before: int, limit: int) -> list[str]:
    return list(connection.scalars(sa.select(streams.c.host).where(*_old(before)).distinct().limit(limit)))


def forget_streams(connection: sa.Connection, hosts: Collection[str], before: int) -> None:
    """Delete these locked hosts' old streams, and join their runs.

    Their time stays claimed for as long as its sums, which is for good, so a batch that comes again adds nothing.
    """
    connection.execute(streams.delete().where(streams.c.host.in_(hosts), *_old(before)))
    known = sa.exists().where(streams.c.host == runs.c.host, streams.c.stream == runs.c.stream)
    orphans = sa.and_(runs.c.host.in_(hosts), ~known)
    ordered = runs.select().where(orphans).order_by(runs.c.host, runs.c.start_ms)
    joined = _joined(Run(*row)._replace(stream="") for row in connection.execute(ordered))
    connection.execute(runs.delete().where(orphans))
    if joined:
        connection.execute(runs.insert(), [run._asdict() for run in joined])


def _joined(ordered: Iterable[Run]) -> list[Run]:
    joined: list[Run] = []
    for run in ordered:
        last = joined[-1] if joined and joined[-1].host == run.host else None
        if last and last.layout == run.layout and run.start_ms <= last.end_ms + JOINED_GAP_MS:
            joined[-1] = last._replace(
                end_ms=max(last.end_ms, run.end_ms),
                claimed_ms=max(last.claimed_ms, run.claimed_ms),
                received=max(last.received, run.received),
            )
        else:  # the start is part of the key
            joined.append(run._replace(start_ms=max(run.start_ms, last.start_ms + 1)) if last else run)
    return joined


def _old(before: int) -> list[sa.ColumnElement[bool]]:
    """A host's latest stream stays, since a daemon that comes back names it."""
    later = streams.alias()
    followed = sa.exists().where(later.c.host == streams.c.host, later.c.last_seen > streams.c.last_seen)
    return [streams.c.last_seen < before, followed]


def _of(table: sa.Table, hosts: Collection[str] | None) -> list[sa.ColumnElement[bool]]:
    return [] if hosts is None else [table.c.host.in_(hosts)]
