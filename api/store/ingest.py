"""Stores uploads: all or nothing, and each batch once."""

import time

from ...core.wire.batch import Batch, Receipt, Upload
from .caches.rows import store_caches
from .db.database import Store, content_id, lock
from .rollups.periods import read_horizon
from .usage.hosts import store_hosts
from .usage.ledger import Ledger, store_spans
from .usage.overlap import without_replayed_time
from .usage.partitions import add_partitions
from .usage.rows import store_usage

_HOST_LOCKS = 512  # hosts share locks, since PostgreSQL's lock table is small


def ingest(store: Store, uploads: list[Upload]) -> list[Receipt]:
    batches = [batch for upload in uploads for batch in upload.batches]
    add_partitions(store, {row.minute for batch in batches for row in batch.rows})
    now = time.time()
    with store.write() as connection:
        lock(connection, (f"host {content_id(batch.host) % _HOST_LOCKS}" for batch in batches))
        ledger = Ledger(connection, uploads)
        fresh: list[Batch] = []
        receipts = []
        for upload in uploads:
            admitted, receipt = ledger.admit(upload)
            fresh += admitted
            receipts.append(receipt)
        ledger.store(connection, int(now))
        store_spans(connection, fresh)
        store_hosts(
            connection, fresh, {b.host: u.sent_at - now for u in uploads if u.sent_at for b in u.batches}, now
        )
        horizon = read_horizon(connection)
        store_caches(connection, fresh, horizon)
        store_usage(connection, without_replayed_time(connection, fresh), horizon)
    return receipts
