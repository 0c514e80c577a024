"""Reads a plain or gzipped text file a line at a time."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..core.errors import BadInput

LONGEST_LINE = 65_536
MOST_TITLE_LINES = 100


class TextFile:
    """One pass over a file, which may be a pipe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._raw: io.BufferedReader | None = None
        self._size = 0

    @property
    def done(self) -> float:
        """The fraction that has been read, or 0 if the size is unknown."""
        if not (self._raw and self._size):
            return 0
        return 1 if self._raw.closed else self._raw.tell() / self._size

    def lines(self, errors: str = "strict") -> Iterator[str]:
        """Yield the lines with their ends. One longer than `LONGEST_LINE` comes in pieces of that length."""
        try:
            with self._path.open("rb") as self._raw:
                self._size = self._path.stat().st_size
                unpacked = (
                    gzip.GzipFile(fileobj=self._raw) if self._path.suffix.lower() == ".gz" else self._raw
                )
                with io.TextIOWrapper(unpacked, "utf-8-sig", errors, newline="") as file:
                    yield from iter(partial(file.readline, LONGEST_LINE), "")
        except UnicodeDecodeError:
            raise BadInput("it is not UTF-8 text", "unpack it, or save it as CSV UTF-8") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(f"it is not a whole gzip file ({error})", "copy it again, or rename it") from None
