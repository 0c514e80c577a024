"""Stores uploads: all or nothing, and each batch once."""

import time

from ...core.wire.batch import Batch, Receipt, Upload
from .caches.rows import store_caches
from .db.database import Store
from .retention import declared_rollups
from .rollups.backfill import hold_coverage
from .rollups.periods import cover_coarse
from .usage.claims import lock_claims
from .usage.hosts import store_hosts, store_twins
from .usage.ledger import Ledger
from .usage.overlap import Overlaps, uuids_in
from .usage.partitions import add_partitions
from .usage.rows import coarse_samples, store_usage


def ingest(store: Store, uploads: list[Upload]) -> list[Receipt]:
    """Store the uploads' new batches in one transaction, and give each upload's receipt."""
    batches = [batch for upload in uploads for batch in upload.batches]
    add_partitions(store, {row.minute for batch in batches for row in batch.rows if row.minutes == 1})
    now = time.time()
    skews = {b.host: upload.sent_at - now for upload in uploads if upload.sent_at for b in upload.batches}
    with store.write() as connection:
        lock_claims(connection, (name for batch in batches for name in (batch.host, *uuids_in(batch))))
        ledger = Ledger(connection, uploads)
        admitted = [ledger.admit(upload) for upload in uploads]
        ledger.store(connection, int(now))
        fresh = [batch for new, _ in admitted for batch in new]
        overlaps = Overlaps(connection, fresh, now)
        counted: list[Batch] = []
        for new, receipt in admitted:
            for batch in new:
                counted.append(rest := overlaps.claim(batch, skews.get(batch.host, 0)))
                if rest is not batch:
                    receipt.skipped_us += _gpu_us(batch) - _gpu_us(rest)
        overlaps.store()
        store_hosts(connection, fresh, skews, now)
        store_twins(connection, overlaps.twins, now)
        coverage = hold_coverage(connection, declared_rollups())
        cover_coarse(connection, coverage, coarse_samples(counted, coverage))
        store_caches(connection, fresh, coverage)
        store_usage(connection, counted, coverage)
    return [receipt for _, receipt in admitted]


def _gpu_us(batch: Batch) -> int:
    return sum(row.gpu_us for row in batch.rows)
