"""Batches on disk until the server has them, one file each, within a size limit."""

import errno
import gzip
import logging
import os
import secrets
import sys
import threading
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec

from ..core.errors import BadInput, Unavailable
from ..core.process.home import try_lock
from ..core.records import Health
from ..core.wire.batch import Batch, Mark

KEPT_SENT = 6_000  # two days or more, to refill a database that was restored from a backup
KEPT_REJECTED = 100
MOST_IN_MEMORY_BYTES = 8 << 20
_BLOCK = 4096
_SUMS, _EXTRA = "sums", "extra"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NOT_THE_FILES_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_STATES = ("waiting", "sent", "rejected")

log = logging.getLogger(__name__)


class Entry(msgspec.Struct, gc=False, eq=False):
    """One spooled batch."""

    sequence: int
    stream: str
    kind: str
    size: int
    host: str = ""  # known once it has been read
    unsaved: bytes | None = None  # the compressed batch, while the disk refuses it

    @property
    def name(self) -> str:
        """The name of its file."""
        return f"{self.sequence:012d}-{self.stream}-{self.kind}.json.gz"

    @property
    def mark(self) -> Mark:
        """Its place in its stream, by which the server knows a batch that is sent twice."""
        return Mark(self.stream, self.sequence)


class _Addressed(msgspec.Struct):
    host: str


class Spool:
    """Keeps batches on disk: waiting, sent or rejected.

    Each run of the daemon is a new stream, so a wiped or cloned spool never reuses a mark.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes
        for state in _STATES:
            (folder / state).mkdir(parents=True, exist_ok=True)
        self._owner = os.open(folder, os.O_RDONLY)
        if not try_lock(self._owner):
            self.close()
            raise Unavailable(
                f"another daemon uses {folder.parent}",
                "one daemon samples all of a host's GPUs: use that one, or stop it",
            )
        self._lock = threading.RLock()
        self._queues = {state: deque(self._scan(state)) for state in _STATES}
        self._bytes = sum(entry.size for queue in self._queues.values() for entry in queue)
        self.stream = secrets.token_hex(8)
        self._sequence = max((queue[-1].sequence for queue in self._queues.values() if queue), default=0)
        self._unsaved: list[Entry] = []
        self._disk_error = ""
        self._dropped = {_SUMS: 0, _EXTRA: 0}

    def _scan(self, state: str) -> list[Entry]:
        entries = []
        for path in sorted((self._folder / state).glob("[0-9]*-*-*.json.gz")):
            with suppress(ValueError):
                sequence, stream, kind = path.name.removesuffix(".json.gz").split("-")
                entries.append(Entry(int(sequence), stream, kind, _on_disk(path.stat().st_size)))
        return entries

    def put(self, batch: Batch, *, expendable: bool = False) -> None:
        """Give a batch its mark and save it. Expendable batches give way to GPU sums when the spool is full."""
        with self._lock:
            self._sequence += 1
            batch.mark = Mark(self.stream, self._sequence)
            packed = gzip.compress(msgspec.json.encode(batch), compresslevel=3)
            kind = _EXTRA if expendable else _SUMS
            entry = Entry(self._sequence, self.stream, kind, _on_disk(len(packed)), unsaved=packed)
            self._queues["waiting"].append(entry)
            self._unsaved.append(entry)
            self._bytes += entry.size
            self._save()
            self._make_room()

    def _save(self) -> None:
        while self._unsaved:
            entry, draft = self._unsaved[0], self._folder / "draft"
            try:
                (self._folder / "waiting").mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    file.write(entry.unsaved or b"")
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._path("waiting", entry))
            except OSError as error:
                if error.errno in _NO_ROOM and self._queues["sent"]:
                    self._discard("sent", self._queues["sent"][0])
                    continue
                self._disk_error = f"cannot write to {self._folder} ({error.strerror})"
                return
            self._unsaved.pop(0).unsaved = None
        self._disk_error = ""

    def _make_room(self) -> None:
        for state, most in (("sent", KEPT_SENT), ("rejected", KEPT_REJECTED)):
            queue = self._queues[state]
            while queue and (len(queue) > most or self._bytes > self._limit_bytes):
                self._discard(state, queue[0])
        while self._bytes > self._limit_bytes:
            self._give_up_one(self._queues["waiting"])
        while sum(len(entry.unsaved or b"") for entry in self._unsaved) > MOST_IN_MEMORY_BYTES:
            self._give_up_one(self._unsaved)

    def _give_up_one(self, entries: deque[Entry] | list[Entry]) -> None:
        entry = next((entry for entry in entries if entry.kind == _EXTRA), entries[0])
        self._dropped[_EXTRA if entry.kind == _EXTRA else _SUMS] += 1
        self._discard("waiting", entry)

    def _discard(self, state: str, entry: Entry) -> None:
        self._queues[state].remove(entry)
        self._bytes -= entry.size
        if entry in self._unsaved:
            self._unsaved.remove(entry)
        with suppress(OSError):
            self._path(state, entry).unlink()

    def _path(self, state: str, entry: Entry) -> Path:
        return self._folder / state / entry.name

    def oldest(self, count: int, most_bytes: int) -> list[tuple[Entry, bytes]]:
        """Return the first waiting batches as JSON. A file that cannot be read is set aside."""
        found: list[tuple[Entry, bytes]] = []
        with self._lock:
            waiting = self._queues["waiting"]
            while len(found) < min(count, len(waiting)):
                entry = waiting[len(found)]
                try:
                    body = self._read("waiting", entry)
                except BadInput as error:
                    self.reject(entry, str(error))
                    continue
                most_bytes -= len(body)
                if found and most_bytes < 0:
                    break
                found.append((entry, body))
        return found

    def _read(self, state: str, entry: Entry) -> bytes:
        path = self._path(state, entry)
        try:
            body = gzip.decompress(entry.unsaved or path.read_bytes())
            entry.host = sys.intern(msgspec.json.decode(body, type=_Addressed).host)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            if isinstance(error, OSError) and error.errno in _NOT_THE_FILES_FAULT:
                raise Unavailable(f"cannot read {path} for now ({error.strerror})") from error
            raise BadInput(f"it cannot be read ({error})") from error
        return body

    def acknowledge(self, entry: Entry) -> None:
        """Note that the server has stored a batch."""
        self._move(entry, "waiting", "sent")

    def reject(self, entry: Entry, why: str) -> None:
        """Set aside a batch that can never be stored."""
        log.error("set aside the batch %s: %s", self._path("rejected", entry), why)
        self._move(entry, "waiting", "rejected")

    def rewind(self) -> None:
        """Queue the kept batches again, ahead of the others."""
        with self._lock:
            for entry in reversed(list(self._queues["sent"])):
                self._move(entry, "sent", "waiting")

    def _move(self, entry: Entry, source: str, target: str) -> None:
        with self._lock:
            if entry not in self._queues[source]:
                return  # dropped for room while it was being sent
            if entry.unsaved:
                self._discard(source, entry)
                return
            with suppress(OSError):
                (self._folder / target).mkdir(parents=True, exist_ok=True)
                self._path(source, entry).replace(self._path(target, entry))
            self._queues[source].remove(entry)
            (self._queues[target].appendleft if target == "waiting" else self._queues[target].append)(entry)

    def acknowledged(self, host: str) -> Mark | None:
        """Return the mark of the last batch that the server took, unless this host had another name then."""
        with self._lock, suppress(IndexError, BadInput):
            last = self._queues["sent"][-1]
            if not last.host:
                self._read("sent", last)
            return last.mark if last.host == host else None
        return None

    @property
    def waiting(self) -> int:
        """How many batches are yet to be sent."""
        return len(self._queues["waiting"])

    def health(self) -> Health:
        """Say whether any batch was dropped, set aside or kept in memory."""
        sums, extra, rejected = self._dropped[_SUMS], self._dropped[_EXTRA], len(self._queues["rejected"])
        problems = [
            self._disk_error
            and f"{self._disk_error}, so batches wait in memory: free some space, or mend its rights",
            sums + extra and f"was full and dropped {sums} batches of GPU sums and {extra} of cache counters",
            rejected
            and f"set aside {rejected} batches in {self._folder / 'rejected'}: the daemon's log says why",
        ]
        detail = "; ".join(problem for problem in problems if problem)
        return Health(
            collector="spool", state="failed" if sums else "warning" if detail else "ok", detail=detail
        )

    def close(self) -> None:
        os.close(self._owner)


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK
