"""Takes out of a daemon's late batches the time that a recording of its host has already filled."""

from collections import defaultdict

import sqlalchemy as sa
from msgspec.structs import replace

from ....core.intervals import Interval, common, length, merged
from ....core.wire.batch import Batch, UsageRow
from .tables import spans


def without_replayed_time(connection: sa.Connection, batches: list[Batch]) -> list[Batch]:
    live = [batch for batch in batches if batch.origin == "live" and batch.rows]
    if not live:
        return batches
    query = sa.select(spans.c.host, spans.c.gpu, spans.c.start_ms, spans.c.end_ms).where(
        spans.c.host.in_({batch.host for batch in live}),
        spans.c.gpu != "",
        spans.c.end_ms > min(row.minute for batch in live for row in batch.rows) * 1000,
    )
    replayed: dict[str, dict[str, list[Interval]]] = defaultdict(lambda: defaultdict(list))
    for host, gpu, start_ms, end_ms in connection.execute(query):
        replayed[host][gpu].append((start_ms, end_ms))
    return [_trim(b, replayed[b.host]) if b.origin == "live" and b.host in replayed else b for b in batches]


def _trim(batch: Batch, replayed: dict[str, list[Interval]]) -> Batch:
    ran = merged((span.start_ms, span.end_ms) for span in batch.spans)
    taken = {charge.gpu: merged(replayed[charge.gpu]) for charge in batch.charges}
    rows = (_rest(row, ran, taken[batch.charges[row.charge].gpu]) for row in batch.rows)
    return replace(batch, rows=[row for row in rows if row.gpu_us])


def _rest(row: UsageRow, ran: list[Interval], replayed: list[Interval]) -> UsageRow:
    """A row does not say which of its seconds it holds, so it gives up the share that was replayed."""
    covered = [(row.minute * 1000, row.end * 1000)]
    sampled = common(covered, ran) or covered
    whole = length(sampled)
    kept = whole - length(common(sampled, replayed))
    sums = [None if value is None else value * kept // whole for value in row.sums]
    return replace(row, gpu_us=row.gpu_us * kept // whole, sums=sums)
