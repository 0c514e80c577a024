"""Keeps what was revoked in the server's home too, so that a database restored from a backup revives nothing."""

import logging
import os
import threading
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from .store.access.sessions import end_sessions
from .store.access.tokens import revoke_digests, revoked_digests
from .store.db.database import Connection, Store

FILE_NAME = "revoked.txt"
_AT_ONCE = 5000

log = logging.getLogger(__name__)


class Revocations:
    """The hashes of revoked tokens and ended sessions, one on each line of a file."""

    def __init__(self, home: Path) -> None:
        self._path, self._writing = home / FILE_NAME, threading.Lock()
        self._digests = set(self._path.read_text(errors="replace").split()) if self._path.exists() else set()

    def add(self, digests: Iterable[str]) -> None:
        with self._writing:
            if not (new := set(digests) - self._digests):
                return
            try:
                with self._path.open("a") as file:
                    print("", *new, sep="\n", end="", file=file, flush=True)  # a torn line spoils no other
                    os.fsync(file.fileno())
                self._digests |= new
            except OSError as error:  # the revocation itself holds
                log.error("cannot note a revocation in %s: %s", self._path, error.strerror)

    def copy_from(self, connection: Connection) -> None:
        """Add the tokens that the database has as revoked, by whichever server."""
        self.add(revoked_digests(connection))

    def apply(self, store: Store) -> None:
        """Revoke again whatever the database takes for active."""
        digests, revived = iter(self._digests), 0
        while some := list(islice(digests, _AT_ONCE)):
            with store.write() as connection:
                revived += len(revoke_digests(connection, some)) + end_sessions(connection, some)
        if revived:
            log.warning("revoked again %d tokens and sessions that a restored database had revived", revived)
