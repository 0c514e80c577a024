"""Records each daemon run's last batch, so that a batch which is sent twice is stored once."""

import sqlalchemy as sa

from ....core.wire.batch import Batch, Mark, Receipt, Upload
from ..db.upsert import GREATEST, upsert
from .tables import streams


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
