"""Split a block of text into words, and read their numbers eight digits at a time for all lines at once."""

from collections.abc import Callable

import numpy as np

from .columns import MIX, Array, grouped

_MARGIN = b"\n" * 24
_ALL = 2**64 - 1
_FIRST = np.array([_ALL >> 8 * (8 - count) for count in range(9)], np.uint64)  # masks, by count of bytes
_LAST = ~_FIRST[::-1]
_ZEROS = np.uint64(0x3030303030303030)
_POWERS = 10 ** np.arange(10, dtype=np.int64)


class Words:
    """The words of a block, numbered through it. A number past either end means the nearest word."""

    def __init__(self, text: bytes) -> None:
        self.text = b"".join((_MARGIN, text, _MARGIN))
        self.bytes = np.frombuffer(self.text, np.uint8)
        self._eights = np.ndarray(len(self.text) - 7, "<u8", self.text, strides=(1,))
        blank = self.bytes <= 32
        edges = np.flatnonzero(blank[1:] != blank[:-1])
        self.starts, self.ends = edges[::2] + 1, edges[1::2] + 1
        self.initials = self.bytes.take(self.starts)
        self._breaks = np.flatnonzero((self.bytes == ord("\n")) | (self.bytes == ord("\r")))

    def start(self, words: Array) -> Array:
        return self.starts.take(words, mode="clip")

    def end(self, words: Array) -> Array:
        return self.ends.take(words, mode="clip")

    def initial(self, words: Array) -> Array:
        return self.initials.take(words, mode="clip")

    def lines(self) -> tuple[Array, Array]:
        """The first and last word of each line that has any."""
        bounds = np.searchsorted(self.starts, self._breaks)
        filled = bounds[1:] > bounds[:-1]
        return bounds[:-1][filled], bounds[1:][filled] - 1

    def eight(self, offsets: Array) -> Array:
        """The eight bytes at each offset, as a little-endian number."""
        return self._eights[offsets]

    def has(self, offsets: Array, text: bytes) -> Array:
        """Whether `text` stands at each offset."""
        found = np.ones(len(offsets), bool)
        for skip in range(0, len(text), 8):
            part = text[skip : skip + 8]
            found &= self._eights[offsets + skip] & _FIRST[len(part)] == int.from_bytes(part, "little")
        return found

    def number(self, words: Array, prefix: bytes = b"", suffix: int = 0) -> Array:
        """Read each word as `prefix`, up to 16 digits and `suffix` more characters. Any other gives -1."""
        start = self.start(words)
        values = self._digits(start + len(prefix), self.end(words) - suffix)
        return np.where(self.has(start, prefix), values, -1) if prefix else values

    def nanoseconds(self, start: Array, end: Array) -> Array:
        """Read seconds with up to nine decimals as nanoseconds. Anything else gives -1."""
        decimals = np.zeros(len(start), np.int64)
        for count in (6, 9, 3, 1, 2, 4, 5, 7, 8):
            if decimals.all():
                break
            decimals[(self.bytes.take(end - count - 1) == ord(".")) & (end - count > start)] = count
        whole, fraction = self._digits(start, end - decimals - 1), self._digits(end - decimals, end)
        valid = (whole >= 0) & (whole < 2**33) & (fraction >= 0)
        return np.where(valid, whole * 10**9 + fraction * _POWERS.take(9 - decimals), -1)

    def decode(self, start: Array, end: Array, meaning: Callable[[bytes], int]) -> Array:
        """Call `meaning` once for each different text, of which the first 48 bytes count."""
        length = np.clip(end - start, 0, 48)
        hashes = length.astype(np.uint64)
        for skip in range(0, int(length.max(initial=0)), 8):
            eight = self._eights[np.minimum(start + skip, end)] & _FIRST.take(length - skip, mode="clip")
            hashes = (hashes ^ hashes >> np.uint64(29) ^ eight) * MIX
        order, continues = grouped(hashes)
        samples = order[~continues]
        bounds = zip(start[samples].tolist(), length[samples].tolist(), strict=True)
        meanings = np.array([meaning(self.text[first : first + size]) for first, size in bounds], np.int64)
        decoded = np.empty(len(start), np.int64)
        decoded[order] = meanings.take(np.cumsum(~continues) - 1)
        return decoded

    def _digits(self, start: Array, end: Array) -> Array:
        length = end - start
        values, valid = self._eight_digits(end, length)
        if length.max(initial=0) > 8:
            upper, upper_valid = self._eight_digits(end - 8, length - 8)
            values += upper * 10**8
            valid &= upper_valid & (length <= 16)
        return np.where(valid & (length > 0), values, -1)

    def _eight_digits(self, end: Array, length: Array) -> tuple[Array, Array]:
        """Neighbouring digits combine into pairs, then fours, then all eight."""
        digits = (self._eights[end - 8] ^ _ZEROS) & _LAST.take(length, mode="clip")
        valid = (digits | digits + 0x7676767676767676) & 0x8080808080808080 == 0
        digits = digits * (10 << 8 | 1) >> 8 & 0x00FF00FF00FF00FF
        digits = digits * (100 << 16 | 1) >> 16 & 0x0000FFFF0000FFFF
        return (digits * (10000 << 32 | 1) >> 32).view(np.int64), valid
