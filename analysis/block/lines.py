"""A trace file as blocks of whole lines. Refuses what is not text."""

import codecs
from collections.abc import Iterator

from ...core.errors import BadInput
from ..compressed import ExpandedFile

BLOCK_BYTES = 2**20  # small enough to stay in the CPU's cache
EXPECTED = "give ftrace text with block_rq_* or nvme_* events, or the text that blkparse prints"
_BLKTRACE_MAGIC = b"tae"  # after the version byte


def line_blocks(file: ExpandedFile) -> Iterator[bytes]:
    """Whole lines, about `BLOCK_BYTES` at a time."""
    parts, size = [], 0
    for number, chunk in enumerate(file):
        parts.append(chunk if number else _first_chunk(file.path, chunk))
        if (size := size + len(chunk)) >= BLOCK_BYTES:
            lines, found, rest = b"".join(parts).rpartition(b"\n")
            if not found:
                raise BadInput(f"{file.path} has a line longer than 1 MiB: {EXPECTED}")
            yield lines
            parts, size = [rest], 0
    yield b"".join(parts)


def _first_chunk(path: str, chunk: bytes) -> bytes:
    if chunk[1:4] == _BLKTRACE_MAGIC:
        raise BadInput(f"{path} is blktrace's binary output: convert it with `blkparse -i FILE`")
    if b"\0" in chunk[:64]:
        raise BadInput(f"{path} is binary or UTF-16, not plain text: {EXPECTED}")
    return chunk.removeprefix(codecs.BOM_UTF8)
