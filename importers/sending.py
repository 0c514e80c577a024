"""Sends a load's batches to the server, within its limits."""

from collections.abc import Iterable
from functools import partial

from ..core.intervals import Interval
from ..core.process.client import Client
from ..core.wire.batch import MAX_BATCHES, Receipt, encode_upload
from .stored import patiently

BYTES_PER_REQUEST = 1 << 20


class Uploader:
    """Gathers encoded batches into uploads. `history` is the whole load's period, in Unix seconds."""

    def __init__(self, client: Client, history: Interval | None) -> None:
        self._client, self._history = client, history
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self.skipped_us = 0  # that the server had from another source

    def add(self, batches: Iterable[bytes]) -> None:
        """Queue batches that must be stored together, and send what is queued once that fills an upload."""
        for batch in batches:
            self._waiting.append(batch)
            self._waiting_bytes += len(batch)
        if self._waiting_bytes >= BYTES_PER_REQUEST or len(self._waiting) >= MAX_BATCHES // 2:
            self.flush()

    def flush(self) -> None:
        batches, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if batches:
            upload = encode_upload(batches, history=self._history)
            self.skipped_us += patiently(partial(self._client.post, "/ingest", Receipt, upload)).skipped_us
