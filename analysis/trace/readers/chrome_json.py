"""Decode Chrome's trace event JSON a chunk at a time, and repair the invalid JSON that profilers write.

Memory does not grow with the file, and damage costs only the events that it touches.
"""

import codecs
import json
import re
from collections.abc import Iterator
from math import nan
from typing import Any, Generic, TypeVar

import msgspec

from ....core import display
from ....core.errors import TooLarge
from ...compressed import ExpandedFile
from .assemble import ReadCounts
from .reader import Reader, not_a_trace

MAX_VALUE_BYTES = 32 * 2**20  # for one event, and for the metadata on either side of the events
MAX_JUNK = 20_000  # unreadable values in a row
_JUNK_BYTES, _JUNK_VALUES = 2**20, 1000  # this much before the first event is not a trace
_NEAR_BYTES = 2**16

_NEXT_EVENT = rb'\s*+,?\s*+\{\s*+(?:"[^"]{1,40}"\s*:|\})'
_ARRAY_END = rb'\s*+,?\s*+\]\s*+(?:,\s*"|\}?\s*\Z)'
_BETWEEN_EVENTS = re.compile(rb"\}(?=%b)" % _NEXT_EVENT)
_EVENT_END = re.compile(rb"\}(?=%b|%b)" % (_NEXT_EVENT, _ARRAY_END))
_OBJECT = re.compile(rb'\{\s*+"')
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_SEPARATOR = re.compile(rb"[\s,]*")

# Kineto does not escape strings, so one ends only at a quote that the next key or a brace follows.
_VALUE = re.compile(
    r"""(?<=")\s*:\s*(?:
        "(?P<text>.*?)(?:"(?=\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:[,}\]]|\Z)))|\Z)
      | (?:[-+]?(?:inf(?:inity)?|nan)\s*)?(?=[,}])
    )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_NOT_FINITE = re.compile(r"(?<=[\[,])\s*[-+]?(?:inf(?:inity)?|nan)(?=\s*[,\]])", re.IGNORECASE)  # in a list
_LAST_ARGS = re.compile(rb',\s*"args"\s*:\s*\{')
_UNICODE = r"\\u(?i:d[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|(?!d[89a-f])[\da-f]{4})"  # no lone surrogate
_BACKSLASH = re.compile(rf'(\\["\\/bfnrt]|{_UNICODE})|\\')
_CONTROL = re.compile(r"[\x00-\x1f]")
_ABSENT = msgspec.Raw()


class Args(msgspec.Struct, frozen=True, gc=False):
    """An event's arguments. Any type may turn up here, since users' own annotations share these keys."""

    correlation: Any = nan
    external_id: Any = msgspec.field(default=0, name="External id")
    old_external_id: Any = msgspec.field(default=nan, name="external id")
    device: Any = None
    stream: Any = None
    registers: Any = msgspec.field(default=nan, name="registers per thread")
    shared_memory: Any = msgspec.field(default=nan, name="shared memory")
    blocks_per_sm: Any = msgspec.field(default=nan, name="blocks per SM")
    warps_per_sm: Any = msgspec.field(default=nan, name="warps per SM")
    grid: Any = None
    block: Any = None
    bytes: Any = nan
    name: Any = None
    value: Any = None
    sampled: Any = None
    call_stack: msgspec.Raw = msgspec.field(default=_ABSENT, name="Call stack")
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")  # decoded for a few operators only
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    values: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")
    collective: Any = msgspec.field(default=None, name="Collective name")
    in_elements: Any = msgspec.field(default=0, name="In msg nelems")
    out_elements: Any = msgspec.field(default=0, name="Out msg nelems")
    dtype: Any = ""
    group_size: Any = msgspec.field(default=0, name="Group size")
    group: Any = msgspec.field(default="", name="Process Group Name")
    group_description: Any = msgspec.field(default="", name="Process Group Description")


NO_ARGS = Args()
Arguments = TypeVar("Arguments")


class Event(msgspec.Struct, Generic[Arguments], gc=False):
    """The fields of an event that the analysis reads. The decoder skips the rest."""

    ph: str
    cat: str | None = None
    name: str = ""
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: Arguments | None = None


_scan_value = json.JSONDecoder(strict=False).raw_decode
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)


class EventStream:
    """Yields lists of events. Afterwards its fields hold the text around them and what was lost."""

    def __init__(self, file: ExpandedFile, reader: Reader, arguments: Any = Args) -> None:
        event = Event[arguments]  # pyright: ignore[reportInvalidTypeForm]
        events = list[event]  # pyright: ignore[reportInvalidTypeForm]
        self._decode_one = msgspec.json.Decoder(event, strict=False).decode
        self._decode_many = msgspec.json.Decoder(events, strict=False).decode
        self.file, self._reader = file, reader
        self.before = self.after = b""
        self.closed = False
        self.count = self.repaired = self.dropped = self.dropped_bytes = 0
        self._junk_in_a_row = 0
        self._chunks = iter(file)
        self._buffer = b""

    def __iter__(self) -> Iterator[list[Event]]:
        self._find_events()
        while not self.closed:
            more = self._read_more()
            events = (more and self._take_quickly()) or self._take_carefully(at_end=not more)
            self.count += len(events)
            if not self.count and self.dropped_bytes > _JUNK_BYTES:
                break
            yield events
            if not more:
                break
        if not self.count and (self.dropped or not (self.before and self.closed)):
            raise not_a_trace(self.file.path, "it holds no whole trace event", self._reader)
        while self._read_more():
            pass
        self.after = self._buffer

    @property
    def truncated(self) -> bool:
        """Say whether the file ended before its JSON did."""
        unclosed_object = bool(self.before) and not self.after.rstrip().endswith(b"}")
        return self.file.cut_short or not self.closed or unclosed_object

    @property
    def counts(self) -> ReadCounts:
        """Return what was read, repaired and lost."""
        return ReadCounts(self.count, self.repaired, self.dropped, self.dropped_bytes, self.truncated)

    def _read_more(self) -> bool:
        """Read at least as much as is held, so that a long value is not scanned again for every chunk."""
        held = len(self._buffer)
        if held > MAX_VALUE_BYTES:
            limit = display.size(MAX_VALUE_BYTES)
            raise TooLarge(
                f"{self.file.path} has over {limit} without a trace event",
                f"give a {self._reader.profiler} trace",
            )
        parts, added = [self._buffer], 0
        while added <= held and (chunk := next(self._chunks, b"")):
            parts.append(chunk)
            added += len(chunk)
        self._buffer = b"".join(parts)
        return added > 0

    def _find_events(self) -> None:
        while self._read_more():
            self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
            text = self._buffer.lstrip()
            if text.startswith(b"["):
                self._buffer = text[1:]
                return
            if key := _EVENTS_KEY.search(text):
                self.before, self._buffer = text[: key.end()], text[key.end() :]
                return
            if len(self._buffer) > MAX_VALUE_BYTES:
                break
        raise not_a_trace(
            self.file.path, 'it has no "traceEvents"' if self._buffer else "it is empty", self._reader
        )

    def _take_quickly(self) -> list[Event]:
        """Cut where an event seems to end. The text decodes only if one really does."""
        buffer = self._buffer
        cut = _BETWEEN_EVENTS.search(buffer, max(0, len(buffer) - 8192))
        if not cut:
            return []
        try:
            events = self._decode_many(
                b"".join((b"[", memoryview(buffer)[_skip(buffer, 0) : cut.end()], b"]"))
            )
        except _UNREADABLE:
            return []
        self._buffer, self._junk_in_a_row = buffer[cut.end() :], 0
        return events

    def _take_carefully(self, at_end: bool) -> list[Event]:
        buffer, events = self._buffer, []
        position = _skip(buffer, 0)
        while position < len(buffer):
            if buffer.startswith(b"]", position):
                self.closed, position = True, position + 1
                break
            end = self._take_one(position, at_end, events)
            if end is None:
                break
            position = _skip(buffer, end)
        self._buffer = buffer[position:]
        return events

    def _take_one(self, start: int, at_end: bool, events: list[Event]) -> int | None:
        """Keep or drop the event at `start`. Returns its end, or None if more must be read first."""
        guess = _EVENT_END.search(self._buffer, start)
        if guess and self._keep(self._buffer[start : guess.end()], events):
            return guess.end()
        if not (guess or at_end):
            return None
        limit = guess.end() if guess else len(self._buffer)
        if not self._buffer.startswith(b"{", start):
            return self._drop_junk(start, limit, events)
        text = self._buffer[start:].decode("latin-1")  # one character a byte, so that offsets agree
        try:
            end = start + _scan_value(text)[1]
        except (ValueError, RecursionError) as error:
            if _ran_out(error) and not at_end:
                return None
            end = limit
        if not self._keep(event := self._buffer[start:end], events):
            if (bare := _without_arguments(event)) and self._keep(bare, events, repaired=True):
                return end
            self._drop(start, end, events)
        rest = _skip(self._buffer, end)
        if rest < limit and not self._buffer.startswith(b"]", rest):
            return self._drop_junk(rest, limit, events)
        return end

    def _drop_junk(self, start: int, limit: int, events: list[Event]) -> int:
        """Up to the next object. A long stretch goes at once, so that it is not searched for each piece."""
        following = limit - start < _NEAR_BYTES and _OBJECT.search(self._buffer, start, limit)
        end = following.start() if following else limit
        if end > start:
            self._drop(start, end, events)
        return end

    def _keep(self, text: bytes, events: list[Event], repaired: bool = False) -> bool:
        try:
            event = self._decode_one(text)
        except _UNREADABLE:
            try:
                event, repaired = self._decode_one(repair(text)), True
            except _UNREADABLE:
                return False
            if '"' in f"{event.ph}{event.cat}":
                return False  # the repair took broken keys for part of a string
        events.append(event)
        self.repaired += repaired
        self._junk_in_a_row = 0
        return True

    def _drop(self, start: int, end: int, events: list[Event]) -> None:
        self._junk_in_a_row += 1
        if self._junk_in_a_row > _JUNK_VALUES and not (self.count or events):
            raise not_a_trace(self.file.path, "it holds no whole trace event", self._reader)
        if self._junk_in_a_row > MAX_JUNK:
            raise TooLarge(
                f"{self.file.path} has over {MAX_JUNK:,} values in a row that are not events",
                "export it again",
            )
        if self._buffer[start:end] != b"{}":  # some writers end the array with one
            self.dropped += 1
            self.dropped_bytes += end - start


def _skip(buffer: bytes, position: int) -> int:
    separator = _SEPARATOR.match(buffer, position)
    return separator.end() if separator else position


def _ran_out(error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16


def repair(damaged: bytes) -> str:
    """Mend the invalid JSON that Kineto is known to write."""
    text = _NOT_FINITE.sub("null", _VALUE.sub(_valid_value, damaged.decode(errors="replace")))
    return _CONTROL.sub(" ", _BACKSLASH.sub(lambda match: match[1] or r"\\", text))


def _without_arguments(event: bytes) -> bytes | None:
    """The last resort, for an event whose arguments come last and are beyond repair."""
    found = _LAST_ARGS.search(event)
    whole = event.endswith(b"}") and event[:-1].rstrip().endswith(b"}")
    return event[: found.start()] + b"}" if found and whole else None


def _valid_value(match: re.Match[str]) -> str:
    text = match["text"]
    if text is None:
        return ":null"
    try:
        json.loads(f'"{text}"')
    except ValueError:
        return f":{json.dumps(text)}"
    return f':"{text}"'
