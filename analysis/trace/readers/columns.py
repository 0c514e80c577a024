"""Gather a stream's events into columns, keeping only what the analysis needs."""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import numpy as np

from ..model import ANNOTATION, KERNEL, MEMCPY, MEMSET, OPERATOR, PYTHON, RUNTIME, Column
from .events import NO_ARGS, Event

COUNTERS = ("SM efficiency", "Active warps")
_LONGEST_US = 1e16  # centuries: a larger time is damage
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


@cache
def _kind(category: str | None) -> int:
    category = (category or "").lower()
    return _KINDS.get(category, RUNTIME if category.endswith(("runtime", "_driver")) else ANNOTATION)


def _numbering() -> defaultdict[Any, int]:
    return defaultdict(itertools.count().__next__)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _product(sizes: Any) -> float:
    try:
        x, y, z = sizes
        return float(x) * float(y) * float(z)
    except (TypeError, ValueError, OverflowError):
        return math.nan


class Table:
    """Columns that grow in place."""

    def __init__(self, **type_codes: str) -> None:
        self._columns = {name: array(code) for name, code in type_codes.items()}

    def add(self, **columns: list[Any]) -> None:
        for name, values in columns.items():
            try:
                self._columns[name].fromlist(values)
            except (TypeError, OverflowError):
                self._columns[name].fromlist(list(map(_number, values)))

    def finish(self) -> tuple[dict[str, Column], int]:
        """The rows whose times make sense, and the number of others."""
        columns = {name: np.asarray(values) for name, values in self._columns.items()}
        self._columns = {}
        sound = (np.abs(columns["ts"]) < _LONGEST_US) & (columns["dur"] >= 0) & (columns["dur"] < _LONGEST_US)
        if sound.all():
            return columns, 0
        return {name: column[sound] for name, column in columns.items()}, int((~sound).sum())


class Columns:
    def __init__(self) -> None:
        self.names = _numbering()
        self.threads = _numbering()
        self.thread_names: dict[Hashable, str] = {}
        self.host = Table(ts="d", dur="d", name="i", kind="b", thread="i", link="d")
        self.gpu = Table(
            **dict.fromkeys(("ts", "dur", "device", "stream", "correlation", "external_id", "size"), "d"),
            **dict.fromkeys(("blocks", "threads", "registers", "shared_memory", "blocks_per_sm"), "f"),
            name="i",
            kind="b",
            warps_per_sm="f",
        )
        self.recording = Table(ts="d", dur="d")
        self.counters: defaultdict[tuple[int, str], Table] = defaultdict(
            lambda: Table(ts="d", dur="d", value="d")
        )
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
        if event.ph == "C" and event.name in COUNTERS and 0 <= (device := _number(event.pid)) < 2**31:
            self.counters[int(device), event.name].add(ts=[event.ts], dur=[0], value=[args.value])
        elif event.ph == "M" and event.name == "thread_name" and isinstance(args.name, str):
            self.thread_names[thread] = args.name.strip()
        elif event.ph == "B":
            self._begun[thread].append(event)
        elif event.ph == "E" and self._begun[thread]:
            begun = self._begun[thread].pop()
            begun.dur = _number(event.ts) - _number(begun.ts)
            self._waiting[begun.cat].append(begun)

    def _flush(self) -> None:
        for category, events in self._waiting.items():
            kind = _kind(category)
            if kind == _NOT_WORK:
                continue
            table = self.recording if kind == _RECORDING else self.gpu if kind >= KERNEL else self.host
            table.add(ts=[e.ts for e in events], dur=[e.dur for e in events])
            if kind != _RECORDING:
                names = self.names
                table.add(name=[names[e.name] for e in events], kind=[kind] * len(events))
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
        threads = self.threads
        self.host.add(thread=[threads[e.pid, e.tid] for e in events], link=links)

    def _add_gpu(self, events: list[Event]) -> None:
        args = [e.args or NO_ARGS for e in events]
        self.gpu.add(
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
