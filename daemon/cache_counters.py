"""Sums the cache counters that jobs send, by owner, rank and minute."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from ..collectors.owners.attribution import Identity
from ..core.errors import BadInput
from ..core.records import UNATTRIBUTED, Health, Owner
from ..core.text import clean_name
from ..core.times import MINUTE
from ..core.wire.batch import clean_owner
from ..core.wire.cache import MAX_COUNT, MAX_RANK, MAX_STAGES, MAX_TABLES, CacheRow, TableReport
from ..probe.wire import Message
from .local_socket import Handler, Peer

# What may wait for the next flush, as JSON. In memory it takes about five times as much.
MAX_BYTES_PER_USER = 1 << 20
MAX_BYTES = 2 << 20
ROW_BYTES = 2048  # charged for each process, which bounds the owners that one user can make up

Key = TypeVar("Key")
Source = tuple[Owner, int | None]  # and its rank
Reports = Annotated[list[TableReport], msgspec.Meta(max_length=MAX_TABLES)]


class CacheCounters:
    """Receives jobs' cache counters from the local socket, and holds their sums until the next flush."""

    def __init__(self, identify: Callable[[int], Identity | None]) -> None:
        self.handlers: dict[str, Handler] = {"cache": self._receive}
        self._identify = identify
        self._sources: dict[tuple[int, int], tuple[int, Source]] = {}  # by pid and uid
        self._minute = 0  # in which those that have fallen silent were last dropped
        self._lock = threading.Lock()
        self._rows: dict[tuple[int, Source], dict[str, TableReport]] = {}
        self._bytes: Counter[int] = Counter()
        self._refused: set[int] = set()
        self._health = Health(collector="caches", state="no_data")

    def take(self) -> list[CacheRow]:
        """Return what has come since the last call. Each count is handed over once."""
        with self._lock:
            rows, refused = self._rows, self._refused
            self._rows, self._bytes, self._refused = {}, Counter(), set()
        detail = (
            f"uid {min(refused)} reported too many tables, so some were dropped: combine tables"
            if refused
            else ""
        )
        self._health = Health(
            collector="caches", state="warning" if refused else "ok" if rows else "no_data", detail=detail
        )
        return [
            CacheRow(minute=minute, owner=owner, rank=rank, tables=list(tables.values()))
            for (minute, (owner, rank)), tables in rows.items()
        ]

    def health(self) -> list[Health]:
        """Say how things stood at the last `take`. Most hosts run no cache, and say nothing."""
        return [] if self._health.state == "no_data" else [self._health]

    def _receive(self, peer: Peer, message: Message) -> None:
        try:
            reports = msgspec.convert(message.get("tables"), Reports)
        except msgspec.ValidationError as error:
            raise BadInput(f"the cache counters are not valid: {error}") from error
        minute = int(time.time()) // MINUTE * MINUTE
        key = minute, self._source(peer, minute)
        with self._lock:
            for report in map(_clean, reports):
                self._add(peer.uid, key, report)

    def _source(self, peer: Peer, minute: int) -> Source:
        """Find a peer's owner and rank.

        Asked once a minute, since a name can come late. A process that has just ended keeps its last.
        """
        asked, source = self._sources.get((peer.pid, peer.uid), (None, (UNATTRIBUTED, None)))
        if asked != minute:
            if identity := self._identify(peer.pid):
                rank = identity.rank if identity.rank is not None and 0 <= identity.rank <= MAX_RANK else None
                source = clean_owner(identity.owner), rank
            if self._minute != minute:
                self._minute = minute
                self._sources = {
                    key: kept for key, kept in self._sources.items() if kept[0] >= minute - MINUTE
                }
            self._sources[peer.pid, peer.uid] = minute, source
        return source

    def _add(self, uid: int, key: tuple[int, Source], report: TableReport) -> None:
        tables = self._rows.get(key, {})
        old = tables.get(report.name)
        merged = _merge(old, report) if old else report
        growth = _size(merged) - (_size(old) if old else 0) + (0 if tables else ROW_BYTES)
        full = self._bytes[uid] + growth > MAX_BYTES_PER_USER or self._bytes.total() + growth > MAX_BYTES
        if full or (not old and len(tables) >= MAX_TABLES):
            self._refused.add(uid)
        else:
            self._bytes[uid] += growth
            self._rows.setdefault(key, tables)[report.name] = merged


def _size(report: TableReport) -> int:
    return len(msgspec.json.encode(report))


def _clean(report: TableReport) -> TableReport:
    report.name = clean_name(report.name)
    report.tables = [clean_name(name) for name in report.tables]
    report.stages = {clean_name(name): sums for name, sums in report.stages.items()}
    return report


def _merge(old: TableReport, new: TableReport) -> TableReport:
    return replace(
        new,
        elapsed_us=min(MAX_COUNT, old.elapsed_us + new.elapsed_us),
        default_rows=min(MAX_COUNT, old.default_rows + new.default_rows),
        tiers=_add_pairs(old.tiers, new.tiers),
        stages=_add_pairs(old.stages, new.stages),
        curve=new.curve or old.curve,
    )


def _add_pairs(
    old: dict[Key, tuple[int, int]], new: dict[Key, tuple[int, int]]
) -> dict[Key, tuple[int, int]]:
    sums = dict(old)
    for name, (first, second) in new.items():
        if name in sums or len(sums) < MAX_STAGES:
            old_first, old_second = sums.get(name, (0, 0))
            sums[name] = min(MAX_COUNT, old_first + first), min(MAX_COUNT, old_second + second)
    return sums
