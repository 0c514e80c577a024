"""Split a trace file into blocks of whole lines, and read the lines in which it describes itself."""

import codecs
import re
from collections.abc import Iterator

from ...core.errors import BadInput
from ..compressed import ExpandedFile

BLOCK_BYTES = 2**20  # small enough to stay in the CPU's cache
EXPECTED = "give ftrace text with block_rq_* or nvme_* events, or the text that blkparse prints"
_BLKTRACE_MAGIC = b"tae"  # after the version byte

_OVERWRITTEN = re.compile(r"# entries-in-buffer/entries-written: (\d{1,19})/(\d{1,19})")
_LOST = re.compile(r"CPU:\s*\d+ \[(?:LOST )?(?:(\d{1,19}) )?EVENTS|Skips: \d+ forward \(([\d,]{1,25}) ")
_DEVICE = re.compile(r"# device (\S{1,64}) (\S{1,64})(.*)")
_LIMIT = re.compile(r"(\w{1,32})=(\d{1,18})")


def line_blocks(file: ExpandedFile) -> Iterator[bytes]:
    """Yield whole lines, about `BLOCK_BYTES` at a time. Refuses what is not text."""
    parts, size = [], 0
    for number, chunk in enumerate(file):
        parts.append(chunk if number else _first_chunk(file.path, chunk))
        if (size := size + len(chunk)) >= BLOCK_BYTES:
            lines, found, rest = b"".join(parts).rpartition(b"\n")
            if not found:
                raise BadInput(f"{file.path} has a line longer than 1 MiB", EXPECTED)
            yield lines
            parts, size = [rest], 0
    yield b"".join(parts)


def _first_chunk(path: str, chunk: bytes) -> bytes:
    if chunk[1:4] == _BLKTRACE_MAGIC:
        raise BadInput(f"{path} is blktrace's binary output", "convert it with `blkparse -i FILE`")
    if b"\0" in chunk[:64]:
        raise BadInput(f"{path} is binary or UTF-16, not plain text", EXPECTED)
    return chunk.removeprefix(codecs.BOM_UTF8)


class Remarks:
    """What a trace says about itself in headers, footers and markers."""

    def __init__(self) -> None:
        self.lost_events = 0
        self.is_trace = False  # even if it has no events
        self.stopped_early = False
        self.names: dict[str, str] = {}
        self.limits: dict[str, dict[str, int]] = {}

    def read(self, line: str) -> None:
        """Note what one line says, if anything."""
        if found := _OVERWRITTEN.match(line):
            self.is_trace = True
            self.lost_events += max(0, int(found[2]) - int(found[1]))
        elif found := _LOST.match(line):
            self.lost_events += int((found[1] or found[2] or "1").replace(",", "") or 0)
        elif (found := _DEVICE.match(line)) and len(self.names) < 4096:
            self.names[found[1]] = found[2]
            self.limits[found[1]] = {name: int(value) for name, value in _LIMIT.findall(found[3])[:16]}
        self.is_trace |= line.startswith(("# tracer:", "# warpwatch block trace"))
        self.stopped_early |= line.startswith("# stopped at the size limit")
