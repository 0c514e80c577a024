"""Read the JSON that PyTorch's profiler writes through Kineto, in its old and new forms."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import msgspec

from ...compressed import ExpandedFile
from ..model import (
    ANNOTATION,
    KERNEL,
    MEMCPY,
    MEMSET,
    OPERATOR,
    PYTHON,
    RUNTIME,
    Capture,
    Count,
    Distributed,
    GpuProperties,
    Metadata,
    Trace,
)
from .assemble import ReadCounts, assemble
from .chrome_json import NO_ARGS, Event, EventStream, repair, starts_as_json
from .columns import EventColumns, as_number
from .reader import Reader

COUNTERS = ("SM efficiency", "Active warps")
_BATCH = 1024

_RECORDING, _NOT_WORK = -1, -2
_KINDS = {
    **dict.fromkeys(("cpu_op", "operator"), OPERATOR),
    **dict.fromkeys(("gpu_memcpy", "memcpy"), MEMCPY),
    **dict.fromkeys(("gpu_memset", "memset"), MEMSET),
    **dict.fromkeys(("gpu_user_annotation", "cuda_sync", "cuda_event", "overhead"), _NOT_WORK),
    "cuda_profiler_range": _NOT_WORK,
    "kernel": KERNEL,
    "python_function": PYTHON,
    "trace": _RECORDING,
}

_LONGEST_SALVAGED = 2**22
_LOG_LINE = re.compile(r"^[ \t]*(?:[A-Za-z]{1,9}[:\d]|\[[A-Z\d]+[ :\-]).*$", re.MULTILINE)
_scan_value = json.JSONDecoder(strict=False).raw_decode


class KinetoReader(Reader):
    """Takes any JSON, since the keys that mark a trace may come late in the file, or not at all."""

    profiler = "PyTorch"
    encoding = "JSON in UTF-8"
    exporter = "export_chrome_trace"
    suffixes = (".json", ".gz")

    def recognises(self, head: bytes) -> bool:
        return starts_as_json(head)

    def read(self, file: ExpandedFile) -> Trace:
        stream, columns = EventStream(file, self), EventColumns()
        _ColumnFiller(columns).read(stream)
        counts = ReadCounts(
            stream.count, stream.repaired, stream.dropped, stream.dropped_bytes, stream.truncated
        )
        return assemble(file.path, columns, _read_metadata(stream.before, stream.after), counts)


class _ColumnFiller:
    """Sorts events by category into the columns, a batch at a time, and keeps only what the analysis needs."""

    def __init__(self, columns: EventColumns) -> None:
        self.columns = columns
        self._waiting: defaultdict[str | None, list[Event]] = defaultdict(list)
        self._begun: defaultdict[Hashable, list[Event]] = defaultdict(list)

    def read(self, batches: Iterable[list[Event]]) -> None:
        waiting = self._waiting
        for events in batches:
            for event in events:
                phase = event.ph
                if phase == "X":
                    waiting[event.cat].append(event)
                elif phase not in "sf":  # flows, a third of a trace, repeat what correlation ids say
                    self._add_other(event)
            if sum(map(len, waiting.values())) > _BATCH:
                self._flush()
        self._flush()

    def _add_other(self, event: Event) -> None:
        args, thread = event.args or NO_ARGS, (event.pid, event.tid)
        if event.ph == "C" and event.name in COUNTERS and 0 <= (device := as_number(event.pid)) < 2**31:
            self.columns.counters[int(device), event.name].add(ts=[event.ts], dur=[0], value=[args.value])
        elif event.ph == "M" and event.name == "thread_name" and isinstance(args.name, str):
            self.columns.thread_names[thread] = args.name.strip()
        elif event.ph == "B":
            self._begun[thread].append(event)
        elif event.ph == "E" and self._begun[thread]:
            begun = self._begun[thread].pop()
            begun.dur = as_number(event.ts) - as_number(begun.ts)
            self._waiting[begun.cat].append(begun)

    def _flush(self) -> None:
        columns = self.columns
        for category, events in self._waiting.items():
            kind = _kind(category)
            if kind == _NOT_WORK:
                continue
            target = (
                columns.recording if kind == _RECORDING else columns.gpu if kind >= KERNEL else columns.host
            )
            target.add(ts=[e.ts for e in events], dur=[e.dur for e in events])
            if kind != _RECORDING:
                names = columns.names
                target.add(name=[names[e.name] for e in events], kind=[kind] * len(events))
                self._add_gpu(events) if kind >= KERNEL else self._add_host(events, kind)
        self._waiting.clear()

    def _add_host(self, events: list[Event], kind: int) -> None:
        """`link` is what a GPU event knows this one by."""
        if kind == RUNTIME:
            links = [e.args and e.args.correlation for e in events]
        elif kind == OPERATOR:
            links = [e.args and e.args.external_id for e in events]
        else:
            links = [math.nan] * len(events)
        threads = self.columns.threads
        self.columns.host.add(thread=[threads[e.pid, e.tid] for e in events], link=links)

    def _add_gpu(self, events: list[Event]) -> None:
        args = [e.args or NO_ARGS for e in events]
        self.columns.gpu.add(
            device=[e.pid if a.device is None else a.device for e, a in zip(events, args, strict=True)],
            stream=[e.tid if a.stream is None else a.stream for e, a in zip(events, args, strict=True)],
            correlation=[a.correlation for a in args],
            external_id=[a.external_id or a.old_external_id for a in args],
            size=[a.bytes for a in args],
            blocks=[_product(a.grid) for a in args],
            threads=[_product(a.block) for a in args],
            registers=[a.registers for a in args],
            shared_memory=[a.shared_memory for a in args],
            blocks_per_sm=[a.blocks_per_sm for a in args],
            warps_per_sm=[a.warps_per_sm for a in args],
        )


@cache
def _kind(category: str | None) -> int:
    category = (category or "").lower()
    return _KINDS.get(category, RUNTIME if category.endswith(("runtime", "_driver")) else ANNOTATION)


def _product(sizes: Any) -> float:
    try:
        x, y, z = sizes
        return float(x) * float(y) * float(z)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _read_metadata(before: bytes, after: bytes) -> Metadata:
    """Read the top-level keys from the text on either side of the events, even if it is damaged."""
    text = (before + b"]" + after).decode(errors="replace") if before else "{}"
    try:
        keys, damaged = json.loads(text, strict=False), False
    except (ValueError, RecursionError):
        keys, damaged = _salvage(text), True

    def read(key: str, kind: Any) -> Any:
        nonlocal damaged
        try:
            return msgspec.convert(keys.get(key), kind | None, strict=False)
        except msgspec.ValidationError:
            damaged = True
            return None

    return Metadata(
        gpus={gpu.id: gpu for gpu in read("deviceProperties", list[GpuProperties]) or []},
        distributed=read("distributedInfo", Distributed) or Distributed(),
        capture=read("warpwatch", Capture),
        base_time_ns=read("baseTimeNanoseconds", Count) or 0,
        damaged=damaged,
    )


def _salvage(text: str) -> dict[str, Any]:
    text, keys = _LOG_LINE.sub("", text), {}
    for key in ("deviceProperties", "distributedInfo", "warpwatch", "baseTimeNanoseconds"):
        if found := re.search(rf'"{key}"\s*:\s*', text):
            rest = text[found.end() : found.end() + _LONGEST_SALVAGED]
            keys[key] = _first_value(rest) or _first_value(repair(rest.encode()))
    return keys


def _first_value(text: str) -> Any:
    try:
        value, end = _scan_value(text)
    except (ValueError, RecursionError):
        return None
    return value if end < len(text) else None  # a number at the very end may have lost digits
