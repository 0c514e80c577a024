"""Stores uploads: all or nothing, and each batch once."""

import time

from ...core.wire.batch import Batch, Receipt, Upload
from .caches.rows import store_caches
from .db.database import Store, content_id, lock
from .retention import declared_rollups
from .rollups.backfill import hold_coverage
from .rollups.periods import cover_coarse
from .usage.hosts import store_hosts
from .usage.ledger import Ledger, store_spans
from .usage.overlap import without_replayed_time
from .usage.partitions import add_partitions
from .usage.rows import coarse_samples, store_usage

_HOST_LOCKS = 512  # hosts share locks, since PostgreSQL's lock table is small


def ingest(store: Store, uploads: list[Upload]) -> list[Receipt]:
    """Store the uploads' new batches in one transaction, and give each upload's receipt."""
    batches = [batch for upload in uploads for batch in upload.batches]
    add_partitions(store, {row.minute for batch in batches for row in batch.rows if row.minutes == 1})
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
        coverage = hold_coverage(connection, declared_rollups())
        cover_coarse(connection, coverage, coarse_samples(fresh, coverage))
        store_caches(connection, fresh, coverage)
        store_usage(connection, without_replayed_time(connection, fresh), coverage)
    return receipts
