"""Read a plain or gzipped file, told apart by content, up to a size limit."""

import codecs
import os
from collections.abc import Callable, Generator, Iterator
from io import BufferedReader
from typing import cast

from isal import isal_zlib

from ..core import display
from ..core.errors import BadInput, TooLarge

MAX_BYTES = 8 * 2**30
CHUNK_BYTES = 2**18
HEAD_BYTES = 2**16
GZIP_MAGIC = b"\x1f\x8b"

# After this much, the rate of expansion says well enough how large the whole will be.
_ENOUGH_TO_PROJECT = 64 * 2**20
_PROJECTION_MARGIN = 1.25
_DAMAGED = cast(type[Exception], isal_zlib.error)  # its stub calls the class an instance

Progress = Callable[[float], None]


def starts_as_json(head: bytes) -> bool:
    """Say whether these bytes can open a JSON array or object in UTF-8."""
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    return not text or text.startswith(b"[") or (text.startswith(b"{") and text[1:2] != b"\0")


class ExpandedFile:
    """Yields a file's bytes once, in chunks. Afterwards `cut_short` says whether its gzip stream broke off."""

    def __init__(
        self, path: str | os.PathLike[str], max_bytes: int = MAX_BYTES, progress: Progress | None = None
    ) -> None:
        self.path = os.fspath(path)
        self.max_bytes = max_bytes
        self.progress = progress
        self.cut_short = False
        self._unread = self._chunks()
        self._peeked: list[bytes] = []

    def head(self) -> bytes:
        """Return the first `HEAD_BYTES` and leave them to be read, since a pipe cannot be opened twice."""
        while sum(map(len, self._peeked)) < HEAD_BYTES and (chunk := next(self._unread, b"")):
            self._peeked.append(chunk)
        return b"".join(self._peeked)[:HEAD_BYTES]

    def close(self) -> None:
        """Close the file before all of it has been read."""
        self._unread.close()

    def __iter__(self) -> Iterator[bytes]:
        while self._peeked:
            yield self._peeked.pop(0)
        yield from self._unread

    def _chunks(self) -> Generator[bytes, None, None]:
        try:
            with open(self.path, "rb") as file:
                yield from self._within_limit(file)
        except OSError as error:
            raise BadInput(f"cannot read {self.path}: {error.strerror}", "check the path") from error

    def _within_limit(self, file: BufferedReader) -> Iterator[bytes]:
        stored = os.fstat(file.fileno()).st_size if file.seekable() else 0
        gzipped = file.peek(2).startswith(GZIP_MAGIC)
        expanded = 0
        for chunk in self._inflate(file) if gzipped else iter(lambda: file.read(CHUNK_BYTES), b""):
            expanded += len(chunk)
            done = min(1.0, file.tell() / stored) if stored else 1.0
            projected = expanded / done / _PROJECTION_MARGIN if expanded > _ENOUGH_TO_PROJECT else 0
            if max(stored, expanded, projected) > self.max_bytes:
                limit = display.size(self.max_bytes)
                raise TooLarge(
                    f"{self.path} expands past the size limit of {limit}", "record a shorter trace"
                )
            if self.progress and stored:
                self.progress(done)
            yield chunk

    def _inflate(self, file: BufferedReader) -> Iterator[bytes]:
        """Unlike `gzip.open`, keeps all that precedes a break."""
        packed = file.read(2**16)
        while packed:  # one turn for each of the file's gzip members
            member = isal_zlib.decompressobj(wbits=31)
            while not member.eof:
                try:
                    chunk = member.decompress(packed, CHUNK_BYTES)
                except _DAMAGED as error:
                    raise BadInput(f"{self.path} is a damaged gzip file", "copy it again") from error
                if chunk:
                    yield chunk
                packed = member.unconsumed_tail or (b"" if member.eof else file.read(2**16))
                if not (chunk or packed or member.eof):
                    self.cut_short = True
                    return
            packed = member.unused_data + file.read(2)
            if not packed.startswith(GZIP_MAGIC):
                return  # as gzip does, ignore padding after the last member
