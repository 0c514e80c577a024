"""Read the JSON that PyTorch's profiler writes through Kineto, in its old and new forms."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import msgspec

from ...compressed import ExpandedFile, starts_as_json
from ..model import (
    ANNOTATION,
    KERNEL,
    MEMCPY,
    MEMSET,
    OPERATOR,
    PYTHON,
    RUNTIME,
    SAMPLED,
    Capture,
    Count,
    Distributed,
    GpuProperties,
    Metadata,
    Trace,
)
from .assemble import assemble
from .chrome_json import NO_ARGS, Event, EventStream, repair
from .columns import EventColumns, as_number
from .kineto_args import Details, stack_source
from .reader import Reader

COUNTERS = ("SM efficiency", "Active warps")
_BATCH = 1024

_RECORDING, _NOT_WORK, _OVERHEAD = -1, -2, -3
_KINDS = {
    **dict.fromkeys(("cpu_op", "operator"), OPERATOR),
    **dict.fromkeys(("gpu_memcpy", "memcpy"), MEMCPY),
    **dict.fromkeys(("gpu_memset", "memset"), MEMSET),
    **dict.fromkeys(("gpu_user_annotation", "cuda_sync", "cuda_event"), _NOT_WORK),
    "overhead": _OVERHEAD,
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
        return assemble(file.path, columns, _read_metadata(stream.before, stream.after), stream.counts)


class _ColumnFiller:
    """Sorts events by category into the columns, a batch at a time, and keeps only what the analysis needs."""

    def __init__(self, columns: EventColumns) -> None:
        self.columns, self._details = columns, Details(columns.details)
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
            aside = {_RECORDING: columns.recording, _OVERHEAD: columns.overhead}
            target = aside.get(kind, columns.gpu if kind >= KERNEL else columns.host)
            target.add(ts=[e.ts for e in events], dur=[e.dur for e in events])
            if kind != _RECORDING:
                names = columns.names
                target.add(name=[names[e.name] for e in events])
            if kind not in aside:
                target.add(kind=[kind] * len(events))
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
        if kind == PYTHON:  # the rough edges of sampled frames would upset the nesting of operators
            thread = [
                threads[(e.pid, e.tid, SAMPLED) if e.args and e.args.sampled else (e.pid, e.tid)]
                for e in events
            ]
        else:
            thread = [threads[e.pid, e.tid] for e in events]
        details = self._details.of_operators(events) if kind <= ANNOTATION else [-1] * len(events)
        self.columns.host.add(thread=thread, link=links, detail=details)
        if kind == OPERATOR:
            self._add_stacks([e for e in events if e.args and len(e.args.call_stack) > len('""')])

    def _add_stacks(self, events: list[Event]) -> None:
        """Before 2022 each operator held its own stack. The user's frame in it counts as a sample."""
        columns = self.columns
        found = [(e, frame) for e in events if e.args and (frame := stack_source(bytes(e.args.call_stack)))]
        columns.host.add(
            ts=[e.ts for e, _ in found],
            dur=[e.dur for e, _ in found],
            name=[columns.names[frame] for _, frame in found],
            thread=[columns.threads[e.pid, e.tid, SAMPLED] for e, _ in found],
            kind=[PYTHON] * len(found),
            link=[math.nan] * len(found),
            detail=[-1] * len(found),
        )

    def _add_gpu(self, events: list[Event]) -> None:
        args = [e.args or NO_ARGS for e in events]
        self.columns.gpu.add(
            device=[e.pid if a.device is None else a.device for e, a in zip(events, args, strict=True)],
            stream=[e.tid if a.stream is None else a.stream for e, a in zip(events, args, strict=True)],
            correlation=[a.correlation for a in args],
            external_id=[a.external_id or a.old_external_id for a in args],
            detail=[self._details.of_message(a) if a.collective else -1 for a in args],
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
