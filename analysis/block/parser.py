"""Trace text to events. These are the lines that count:

fio-170 [000] ..... 53.728782: block_rq_issue: 7,0 R 4096 () 64 + 8 be,0,4 [fio]
<idle>-0 [001] ..s.. 53.729804: block_rq_complete: 7,0 R () 64 + 8 be,0,4 [0]
fio-170 [000] ..... 53.728780: nvme_setup_cmd: nvme0: disk=nvme0n1, qid=1, cmdid=9, nsid=1, flags=0x0,
    meta=0x0, cmd=(nvme_cmd_read slba=64, len=7, ctrl=0x0, dsmgmt=0, reftag=0)
<idle>-0 [001] d.h.. 53.729801: nvme_complete_rq: nvme0: disk=nvme0n1, qid=1, cmdid=9, ..., status=0x0
259,0 1 6 0.000001676 170 D RA 64 + 8 [fio]
"""

import re
from typing import NamedTuple

import numpy as np

from ...core.errors import TooLarge
from ...core.text import clean_name
from .columns import COMPLETE, DISCARD, FLUSH, ISSUE, OTHER, READ, REQUEUE, WRITE, Array, Events
from .words import Words

MAX_DEVICES = 256
MAX_PROCESSES = 50_000
MAX_SECTORS = 2**32

_EVENTS = {b"block_rq_issue:": ISSUE, b"block_rq_complete:": COMPLETE, b"block_rq_requeue:": REQUEUE}
_NVME_EVENTS = {b"nvme_setup_cmd:": ISSUE, b"nvme_complete_rq:": COMPLETE}
_ACTIONS = {b"D": ISSUE, b"C": COMPLETE, b"R": REQUEUE}
_NVME_OPERATIONS = {b"read": READ, b"write": WRITE, b"flush": FLUSH, b"dsm": DISCARD}
_TASK = re.compile(rb"(.*?)[- ]+(\d+)(?:/\d+)?(?:\s+\(\s*(?:(\d+)|-+)\))?")
_DEVICE = re.compile(rb"(\d+,\d+)|nvme\d+: disk=([\w.-]+),|(nvme\d+):")


class _Lines(NamedTuple):
    first: Array
    last: Array
    anchor: Array  # the word that names the event
    kind: Array

    def where(self, wanted: Array) -> "_Lines":
        return self if wanted.all() else _Lines(*(column[wanted] for column in self))


class Parser:
    """Parses a trace block by block, and numbers the devices and processes that it meets."""

    def __init__(self) -> None:
        self.devices: dict[str, int] = {}
        self.processes: list[tuple[int | None, str]] = [(None, "")]
        self.unreadable_lines = 0
        self._process_numbers: dict[int, int] = {}
        self._place = 0

    def parse(self, text: bytes) -> tuple[Events, list[bytes]]:
        """Return the events in whole lines of text, and the lines that may be remarks on the trace."""
        words = Words(text)
        if not len(words.starts):
            return Events.empty(), []
        first, last = words.lines()
        initials = words.initial(first)
        comment = (initials == ord("#")) & (words.end(first) - words.start(first) == 1)
        remark = comment.copy()
        for opening in (b"CPU:", b"Skips:"):
            rows = np.flatnonzero(initials == opening[0])
            remark[rows] = words.has(words.start(first[rows]), opening)
        bounds = zip(words.start(first[remark]).tolist(), words.end(last[remark]).tolist(), strict=True)
        remarks = [words.text[start:end] for start, end in bounds]
        readers = (
            (self._block, _ftrace_lines(words, first, last, comment, _EVENTS)),
            (self._nvme, _ftrace_lines(words, first, last, comment, _NVME_EVENTS)),
            (self._blkparse, _blkparse_lines(words, first, last)),
        )
        events = Events.join(
            [Events.empty(), *(read(words, lines) for read, lines in readers if len(lines.kind))]
        )
        valid = (events.time >= 0) & (events.device >= 0) & (events.operation >= 0) & (events.sectors >= 0)
        valid &= (events.sectors < MAX_SECTORS) & ((events.sector >= 0) | (events.sectors == 0))
        self.unreadable_lines += len(valid) - int(np.count_nonzero(valid))
        events.place = events.place + self._place
        self._place += len(words.starts)
        return events.take(valid), remarks

    def _block(self, words: Words, lines: _Lines) -> Events:
        plus = lines.anchor + np.where(lines.kind == ISSUE, 6, 5)
        if (odd := words.initial(plus) != ord("+")).any():  # a passed-through command's bytes take more words
            pluses = np.append(np.flatnonzero(words.initials == ord("+")), len(words.initials))
            plus[odd] = pluses[np.searchsorted(pluses, lines.anchor[odd])]
        sectors = np.where((plus < lines.last) & _bracketed(words, lines.last), words.number(plus + 1), -1)
        return Events(
            lines.anchor,
            words.nanoseconds(words.start(lines.anchor - 1), words.end(lines.anchor - 1) - 1),
            words.decode(words.start(lines.anchor + 1), words.end(lines.anchor + 1), self._device),
            lines.kind,
            _operations(words, lines.anchor + 2, sectors),
            words.number(plus - 1),
            sectors,
            self._ftrace_processes(words, lines),
            (lines.kind == COMPLETE) & ~words.has(words.start(lines.last), b"[0]"),
            np.full(len(plus), -1),
        )

    def _blkparse(self, words: Words, lines: _Lines) -> Events:
        sectors = np.where(words.initial(lines.anchor + 3) == ord("+"), words.number(lines.anchor + 4), 0)
        sectors[lines.anchor + 3 > lines.last] = 0
        sectors[~_bracketed(words, lines.last)] = -1
        issues = lines.where(lines.kind == ISSUE)
        brackets = np.append(np.flatnonzero(words.initials == ord("[")), len(words.initials))
        name = brackets[np.searchsorted(brackets, issues.anchor)]
        process = np.zeros(len(sectors), np.int64)
        process[lines.kind == ISSUE] = self._named(words, words.number(issues.anchor - 1), name, issues.last)
        return Events(
            lines.anchor,
            words.nanoseconds(words.start(lines.anchor - 2), words.end(lines.anchor - 2)),
            words.decode(words.start(lines.first), words.end(lines.first), self._device),
            lines.kind,
            _operations(words, lines.anchor + 1, sectors),
            words.number(lines.anchor + 2),
            sectors,
            process,
            (lines.kind == COMPLETE) & ~words.has(words.start(lines.last), b"[0]"),
            np.full(len(sectors), -1),
        )

    def _nvme(self, words: Words, lines: _Lines) -> Events:
        """Addresses and lengths are in the namespace's own blocks."""
        has_disk = words.initial(lines.anchor + 2) == ord("d")
        at_queue = lines.anchor + 2 + has_disk
        queue, command = words.number(at_queue, b"qid=", 1), words.number(at_queue + 1, b"cmdid=", 1)
        operation = words.decode(words.start(at_queue + 5), words.end(at_queue + 5), _nvme_operation)
        operation[lines.kind != ISSUE] = OTHER
        moves_data = operation <= WRITE
        lba, more_blocks = words.number(at_queue + 6, b"slba=", 1), words.number(at_queue + 7, b"len=", 1)
        sectors = np.where(moves_data, more_blocks + 1, 0)
        sectors[(moves_data & (more_blocks < 0)) | (queue < 0) | (queue >= 2**16) | (command < 0)] = -1
        events = Events(
            lines.anchor,
            words.nanoseconds(words.start(lines.anchor - 1), words.end(lines.anchor - 1) - 1),
            words.decode(words.start(lines.anchor + 1), words.end(at_queue - 1), self._device),
            lines.kind,
            operation,
            lba,
            sectors,
            self._ftrace_processes(words, lines),
            (lines.kind == COMPLETE) & ~words.has(words.end(lines.last) - 4, b"=0x0"),
            queue << 16 | command & 0xFFFF,
        )
        return events.take(queue != 0)  # the admin queue belongs to no disk

    def _ftrace_processes(self, words: Words, lines: _Lines) -> Array:
        """Only an issue says whose request it is: a completion's task is whatever was running."""
        issues = lines.where(lines.kind == ISSUE)
        cpu = issues.anchor - np.where(words.initial(issues.anchor - 2) == ord("["), 2, 3)
        process = np.zeros(len(lines.kind), np.int64)
        process[lines.kind == ISSUE] = words.decode(words.start(issues.first), words.end(cpu - 1), self._task)
        for row in self._first_nameless(process):
            line = words.text[words.starts[lines.anchor[row]] : words.ends[lines.last[row]]]
            if name := line.partition(b" [")[2][:-1]:
                self.processes[process[row]] = (self.processes[process[row]][0], _text(name))
        return process

    def _first_nameless(self, process: Array) -> list[int]:
        """A row of each process whose name ftrace had forgotten, and printed as `<...>`."""
        numbers = np.flatnonzero(np.bincount(process)).tolist()
        return [
            int(np.argmax(process == number)) for number in numbers if self.processes[number][1] == "<...>"
        ]

    def _named(self, words: Words, pids: Array, first: Array, last: Array) -> Array:
        different, rows, inverse = np.unique(pids, return_index=True, return_inverse=True)
        bounds = zip(
            different.tolist(), words.start(first[rows]).tolist(), words.end(last[rows]).tolist(), strict=True
        )
        numbers = [self._process(pid, words.text[start + 1 : end - 1]) for pid, start, end in bounds]
        return np.array(numbers, np.int64).take(inverse)

    def _task(self, text: bytes) -> int:
        if not (found := _TASK.fullmatch(text)):
            return 0
        return self._process(int((found[3] or found[2])[:10]), found[1])

    def _process(self, pid: int, name: bytes) -> int:
        if pid not in self._process_numbers and pid >= 0 and len(self.processes) < MAX_PROCESSES:
            self._process_numbers[pid] = len(self.processes)
            self.processes.append((pid, _text(name)))
        return self._process_numbers.get(pid, 0)

    def _device(self, text: bytes) -> int:
        if not (found := _DEVICE.fullmatch(text)):
            return -1
        number = self.devices.setdefault((found[1] or found[2] or found[3]).decode(), len(self.devices))
        if number >= MAX_DEVICES:
            raise TooLarge(f"the trace has more than {MAX_DEVICES} devices", "record fewer at a time")
        return number


def _text(name: bytes) -> str:
    return clean_name(name.decode(errors="replace"))


def _bracketed(words: Words, last: Array) -> Array:
    """A line that lacks its closing bracket was cut, perhaps in the middle of a number."""
    return words.bytes.take(words.end(last) - 1) == ord("]")


def _ftrace_lines(
    words: Words, first: Array, last: Array, comment: Array, events: dict[bytes, int]
) -> _Lines:
    anchor = np.flatnonzero(words.initials == next(iter(events))[0])
    anchor = anchor[words.end(anchor) - words.start(anchor) >= min(map(len, events))]
    end = words.end(anchor)
    kind, endings = np.full(len(anchor), -1), words.eight(end - 8)
    for name, meaning in events.items():  # by its end, since perf puts `block:` before it
        rows = np.flatnonzero(endings == int.from_bytes(name[-8:], "little"))
        kind[rows[words.has(end[rows] - len(name), name[:-8])]] = meaning
    line = np.searchsorted(first, anchor, "right") - 1
    return _Lines(first[line], last[line], anchor, kind).where((kind >= 0) & ~comment[line])


def _blkparse_lines(words: Words, first: Array, last: Array) -> _Lines:
    lines = _Lines(first, last, first + 5, first).where(last > first + 5)
    for number in (0, 1, 3):  # device, CPU and time, unlike an ftrace line from a task such as 7z
        lines = lines.where(words.initial(lines.first + number) - ord("0") < 10)
    kind = np.full(len(lines.first), -1)
    action = np.where(
        words.end(lines.anchor) - words.start(lines.anchor) == 1, words.initial(lines.anchor), 0
    )
    for letter, meaning in _ACTIONS.items():
        kind[action == ord(letter)] = meaning
    return lines._replace(kind=kind).where(kind >= 0)


def _operations(words: Words, flags: Array, sectors: Array) -> Array:
    codes = words.decode(words.start(flags), words.end(flags), _operation)
    return np.where(codes < 0, -1, np.where(sectors == 0, codes >> 3, codes & 7))


def _operation(flags: bytes) -> int:
    """The operation without data << 3 | the operation with. A leading F is a flush before the rest."""
    if not (flags.isalpha() and flags.isupper()):
        return -1
    operation = {b"R": READ, b"W": WRITE, b"D": DISCARD, b"F": FLUSH}.get(flags.removeprefix(b"F")[:1], OTHER)
    return (FLUSH if flags.startswith(b"F") else OTHER) << 3 | operation


def _nvme_operation(word: bytes) -> int:
    return _NVME_OPERATIONS.get(word.removeprefix(b"cmd=(nvme_cmd_").rstrip(b")"), OTHER)
