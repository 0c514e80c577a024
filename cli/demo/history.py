"""Loads a simulated fleet's past into an empty store."""

from collections.abc import Callable, Iterable, Iterator

from ...api.store.db.database import Store
from ...api.store.db.state import write_state
from ...api.store.ingest import ingest
from ...api.store.rollups.periods import HORIZON, Horizon
from ...api.store.usage.hosts import store_hosts
from ...core.times import DAY, HOUR, MINUTE
from ...core.wire.batch import MAX_BATCHES, MAX_ROWS, Batch, Upload
from ...workloads.fleet import Fleet


def load_history(
    store: Store,
    fleet: Fleet,
    send: Callable[[Upload], object] | None = None,
    *,
    minutes_for: int = 2 * HOUR,
    hours_for: int | None = None,
) -> None:
    """Store a simulated fleet's history.

    The last `minutes_for` seconds come by the minute, the last `hours_for` by the hour, and the rest by the day.
    A host-day is more than the API takes in one row, so `hours_for` goes with `send` only if GPUs are kept apart.
    """
    hours = fleet.start if hours_for is None else (fleet.now - hours_for) // DAY * DAY
    minutes = (fleet.now - minutes_for) // HOUR * HOUR
    with store.write() as connection:
        write_state(connection, HORIZON, Horizon(minutes, 0 if hours_for is None else hours))
    for start, end, step in ((fleet.start, hours, DAY), (hours, minutes, HOUR), (minutes, fleet.now, MINUTE)):
        for upload in uploads(fleet.batches(start, end, step)):
            send(upload) if send else ingest(store, [upload])
    if fleet.silent_host:
        # Contact is dated by the server's clock, which would make it as recent as this load.
        last = fleet.batch(fleet.silent_host, fleet.silent_since - MINUTE, fleet.silent_since)
        with store.write() as connection:
            store_hosts(connection, [last], {}, fleet.silent_since)


def uploads(batches: Iterable[Batch]) -> Iterator[Upload]:
    group: list[Batch] = []
    rows = 0
    for batch in batches:
        group.append(batch)
        rows += len(batch.rows)
        if rows >= MAX_ROWS // 2 or len(group) == MAX_BATCHES:
            yield Upload(batches=group)
            group, rows = [], 0
    if group:
        yield Upload(batches=group)
