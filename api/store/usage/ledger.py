"""Records what has been stored already: each daemon run's last batch, and each GPU's spans."""

from collections import defaultdict
from itertools import groupby

import sqlalchemy as sa

from ....core.errors import Conflict
from ....core.intervals import Interval, common, length, merged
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
        """Pick out the batches that are new, and say what became of the upload."""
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
    """Record the batches' spans. A daemon restates its run's span with each batch. A replayed span must be new time."""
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
    stored: dict[tuple[str, str], list[Interval]] = defaultdict(list)
    for host, gpu, start, end in connection.execute(nearby):
        stored[host, gpu].append((start, end))
    # A span that starts where a stored one ends lengthens that row.
    starts = {(*key, end): start for key, own in stored.items() for start, end in own}
    ends = {}
    for (host, gpu), group in groupby(sorted(replayed, key=_place), _place):
        given = [(span.start_ms, span.end_ms) for _, span in group]
        new = merged(given)
        if length(new) < length(given) or common(new, merged(stored[host, gpu] + stored[host, ""])):
            raise Conflict(f"time for GPU {gpu} of {host} was stored meanwhile", "replay the file again")
        for start, end in new:
            ends[host, gpu, starts.get((host, gpu, start), start)] = end
    return ends


def _place(entry: tuple[str, Span]) -> tuple[str, str]:
    return entry[0], entry[1].gpu
