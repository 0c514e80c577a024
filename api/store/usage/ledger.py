"""What has been stored already: each daemon run's last batch, and each GPU's stretches of time."""

from bisect import bisect_left
from collections import defaultdict

import sqlalchemy as sa

from ....core.errors import Conflict
from ....core.wire.batch import Batch, Mark, Receipt, Span, Upload
from ..db.upsert import GREATEST, REPLACE, upsert
from .tables import spans, streams


class Ledger:
    """The marks of some hosts, which the transaction has locked."""

    def __init__(self, connection: sa.Connection, uploads: list[Upload]) -> None:
        batches = [batch for upload in uploads for batch in upload.batches if batch.mark]
        query = sa.select(streams.c.host, streams.c.stream, streams.c.sequence)
        rows = connection.execute(query.where(streams.c.host.in_({batch.host for batch in batches})))
        self._sequences = {(host, stream): sequence for host, stream, sequence in rows}
        self._advanced: set[tuple[str, str]] = set()

    def admit(self, upload: Upload) -> tuple[list[Batch], Receipt]:
        """The batches that are new."""
        if upload.after and upload.batches and not self._has(upload.batches[0].host, upload.after):
            return [], Receipt(rewind=True)
        fresh = []
        for batch in upload.batches:
            if batch.mark:
                if self._has(batch.host, batch.mark):
                    continue
                self._sequences[batch.host, batch.mark.stream] = batch.mark.sequence
                self._advanced.add((batch.host, batch.mark.stream))
            fresh.append(batch)
        return fresh, Receipt(stored=len(fresh), repeated=len(upload.batches) - len(fresh))

    def _has(self, host: str, mark: Mark) -> bool:
        return mark.sequence <= self._sequences.get((host, mark.stream), -1)

    def store(self, connection: sa.Connection, now: int) -> None:
        rows = ((*key, self._sequences[key], now, now) for key in self._advanced)
        upsert(connection, streams, rows, {"sequence": GREATEST, "last_seen": GREATEST})


def stored_spans(connection: sa.Connection, host: str) -> list[Span]:
    query = sa.select(spans.c.gpu, spans.c.start_ms, spans.c.end_ms).where(spans.c.host == host)
    return [Span(*row) for row in connection.execute(query.order_by(spans.c.gpu, spans.c.start_ms))]


def store_spans(connection: sa.Connection, batches: list[Batch]) -> None:
    """A daemon restates its run's span with each batch. A replayed span must be new time."""
    ends = {(b.host, span.gpu, span.start_ms): span.end_ms for b in batches if b.mark for span in b.spans}
    replayed = [(batch.host, span) for batch in batches if not batch.mark for span in batch.spans]
    if replayed:
        ends |= _join_replayed(connection, replayed)
    upsert(connection, spans, ((*key, end) for key, end in ends.items()), {"end_ms": REPLACE})


def _join_replayed(
    connection: sa.Connection, replayed: list[tuple[str, Span]]
) -> dict[tuple[str, str, int], int]:
    nearby = spans.select().where(
        spans.c.host.in_({host for host, _ in replayed}),
        spans.c.end_ms >= min(s.start_ms for _, s in replayed),
    )
    stored: dict[tuple[str, str], list[list[int]]] = defaultdict(list)
    for host, gpu, start, end in connection.execute(nearby.order_by(spans.c.start_ms)):
        stored[host, gpu].append([start, end])
    ends = {}
    for host, span in replayed:
        own = stored[host, span.gpu]
        place = bisect_left(own, [span.end_ms])
        neighbours = [*own[max(place - 1, 0) : place], *stored[host, ""]]
        if any(start < span.end_ms and span.start_ms < end for start, end in neighbours):
            raise Conflict(f"time for GPU {span.gpu} of {host} was stored meanwhile: replay the file again")
        if place and own[place - 1][1] == span.start_ms:
            place -= 1
            own[place][1] = span.end_ms
        else:
            own.insert(place, [span.start_ms, span.end_ms])
        ends[host, span.gpu, own[place][0]] = span.end_ms
    return ends
