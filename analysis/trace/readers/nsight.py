"""Read the SQLite file that `nsys export` writes, which covers any CUDA program."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from ...compressed import ExpandedFile
from ..model import (
    ANNOTATION,
    KERNEL,
    MEMCPY,
    MEMSET,
    OPERATOR,
    RUNTIME,
    Call,
    Column,
    GpuProperties,
    Metadata,
    Trace,
)
from ..work.classes import WHOLE_GRAPH
from ..work.flops import COUNTERS
from .assemble import ReadCounts, assemble
from .columns import EventColumns
from .reader import Reader, not_a_trace

if TYPE_CHECKING:
    from .nsight_file import Export

MAGIC = b"SQLite format 3\0"
ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_BATCH = 16384
_ID_BITS = 24  # a global id ends with the process's number and the thread's, of this many bits each
_CORRELATIONS = 2**29  # ids repeat between processes, and a float holds this many for each
_YEAR_2010_NS = 1.26e18
_RANGES = "59, 60, 70, 71"  # NVTX's event types for push/pop and start/end ranges
_DIRECTIONS = {
    1: "HtoD",
    2: "DtoH",
    3: "HtoA",
    4: "AtoH",
    8: "DtoD",
    9: "HtoH",
    10: "PtoP",
    11: "HtoD",
    12: "DtoH",
}
_MEMORY = {0: "Pageable", 1: "Pinned", 2: "Device", 3: "Array", 4: "Managed", 5: "Device", 6: "Managed"}
_VERSION = re.compile(r"(?:_v\d+|_pt[sd][zs])+$")
# torch's `emit_nvtx` writes "aten::add, seq = 7, op_id = 31, sizes = [[2, 3], [2, 3]], input_op_ids = [...]".
_SERIALS = re.compile(r", (?:seq = \d+(?:, op_id = \d+)?|op_id = \d+|input_op_ids = [^\x1f]*)")
_OPERATOR = "\x1e"  # stands for those serial numbers
_SIZES = re.compile(r"sizes = (\[[\[\]\d, ]*\])")


class NsightReader(Reader):
    """Reads kernels, copies, CUDA calls and NVTX ranges, of every process in the file."""

    profiler = "Nsight Systems"
    encoding = "SQLite"
    exporter = "`nsys export --type sqlite`"
    suffixes = (".sqlite", ".sqlite3", ".db", ".gz")

    def recognises(self, head: bytes) -> bool:
        return head.startswith(MAGIC)

    def read(self, file: ExpandedFile) -> Trace:
        from .nsight_file import open_export  # late, since other traces need no SQLite

        with open_export(file) as export:
            if not export.columns:
                raise not_a_trace(file.path, "it is a database of some other kind", self)
            filler = _ColumnFiller(export)
            filler.read()
        return assemble(file.path, filler.columns, filler.metadata, ReadCounts(filler.count))


def _translate(values: Column, convert: Callable[[int], int]) -> Column:
    """Convert each distinct value once."""
    distinct, place = np.unique(values, return_inverse=True)
    return np.array([convert(value) for value in distinct.tolist()], dtype=np.int32)[place]


def _process(global_id: Column | int) -> Column | int:
    return (global_id >> _ID_BITS) % 2**_ID_BITS


def _link(global_id: Column, correlation: Column) -> Column:
    return np.where(
        correlation >= 0, _process(global_id) * _CORRELATIONS + correlation % _CORRELATIONS, np.nan
    )


def _known(values: Column) -> Column:
    return np.where(values >= 0, values, np.nan)


class _ColumnFiller:
    def __init__(self, export: "Export") -> None:
        self.export, self.columns, self.count = export, EventColumns(), 0
        started = [
            ns for (ns,) in export.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs") if isinstance(ns, int)
        ]
        self.metadata = Metadata(base_time_ns=max([0, *started[:1]]), framework="cuda")
        self._calls: dict[tuple[str, str], int] = {}
        self._cards = self._read_gpus()

    def read(self) -> None:
        self._read_kernels()
        self._read_copies()
        self._read_calls()
        self._read_ranges()
        for thread, name in self.export.rows("ThreadNames", "globalTid", "nameId"):
            if isinstance(thread, int) and (key := self._thread_key(thread)) in self.columns.threads:
                self.columns.thread_names[key] = f"{self.export.string(name)} {key[1]}"

    def _read_gpus(self) -> dict[int, int]:
        """Return each process's numbers for GPUs, if processes give the same number to different ones."""
        export, table, gpus = self.export, "TARGET_INFO_GPU", {}
        figures = "id computeMajor computeMinor smCount maxWarpsPerSm maxRegistersPerSm maxShmemPerSm"
        if export.has(table, "name"):
            listed = ", ".join(f"max(0, {export.number(table, column)})" for column in figures.split())
            for name, *row in export.database.execute(f"SELECT CAST(name AS TEXT), {listed} FROM {table}"):
                number, major, minor, sms, warps, registers, shared = row
                gpus[number] = GpuProperties(
                    number, name, major, minor, sms, 32, warps * 32, 0, registers, shared
                )
        seen = export.rows("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")
        seen = [
            row for row in seen if all(isinstance(value, int) and 0 <= value < 2**_ID_BITS for value in row)
        ]
        if len({row[1:] for row in seen}) > len({row[1] for row in seen}):  # by CUDA_VISIBLE_DEVICES
            self.metadata.gpus = gpus
            return {pid << _ID_BITS | own: card for pid, own, card in seen}
        self.metadata.gpus = gpus | {own: gpus[card] for _, own, card in seen if card in gpus}
        return {}

    def _times(self, start: Column, end: Column) -> dict[str, Column]:
        """An export with `--ts-normalize` has Unix times, which need all of an integer's digits."""
        self.count += len(start)
        since = np.where(start > _YEAR_2010_NS, start - self.metadata.base_time_ns, start)
        return {"ts": since / 1000, "dur": (end - start) / 1000}

    def _batches(self, kind: str, *names: str) -> Iterator[tuple[dict[str, Column], Column]]:
        """Yield an activity table's times, and the named columns, with -1 for what it lacks."""
        if not self.export.has(table := ACTIVITY + kind, "start", "end"):
            return
        listed = [self.export.number(table, name) for name in ("start", "end", *names)]
        values = chain.from_iterable(self.export.database.execute(f"SELECT {', '.join(listed)} FROM {table}"))
        while len(batch := np.fromiter(islice(values, _BATCH * len(listed)), np.int64)):
            columns = batch.reshape(-1, len(listed)).T
            yield self._times(columns[0], columns[1]), columns[2:]

    def _gpu_batches(self, kind: str, *names: str) -> Iterator[tuple[dict[str, Column], Column]]:
        for times, (device, stream, correlation, pid, *rest) in self._batches(
            kind, "deviceId", "streamId", "correlationId", "globalPid", *names
        ):
            if self._cards:
                keys = _process(pid) << _ID_BITS | device % 2**_ID_BITS
                device = _translate(keys, lambda key: self._cards.get(key, key % 2**_ID_BITS))
            place = {"device": device.clip(min=0), "stream": stream, "correlation": _link(pid, correlation)}
            yield times | place, np.array(rest)

    def _named(self, values: Column, name: Callable[[int], str]) -> Column:
        return _translate(values, lambda value: self.columns.names[name(value)])

    def _read_kernels(self) -> None:
        name = "demangledName" if self.export.has(ACTIVITY + "KERNEL", "demangledName") else "shortName"
        sizes = [f"{part}{axis}" for part in ("grid", "block") for axis in "XYZ"]
        resources = ("registersPerThread", "staticSharedMemory", "dynamicSharedMemory")
        for common, columns in self._gpu_batches("KERNEL", name, *sizes, *resources):
            figures = _known(columns[1:]).clip(max=2**32)
            self.columns.gpu.add_arrays(
                **common,
                kind=KERNEL,
                name=self._named(columns[0], self.export.string),
                blocks=figures[:3].prod(axis=0),
                threads=figures[3:6].prod(axis=0),
                registers=figures[6],
                shared_memory=figures[7] + figures[8],
            )
        for common, (graph,) in self._gpu_batches("GRAPH_TRACE", "graphId"):
            names = self._named(graph, lambda number: f"{WHOLE_GRAPH} {max(number, 0)}")
            self.columns.gpu.add_arrays(**common, kind=KERNEL, name=names)

    def _read_copies(self) -> None:
        for common, (size, *kinds) in self._gpu_batches("MEMCPY", "bytes", "copyKind", "srcKind", "dstKind"):
            direction, source, target = (kind % 256 for kind in kinds)
            names = self._named(direction << 16 | source << 8 | target, _copy_name)
            self.columns.gpu.add_arrays(**common, kind=MEMCPY, name=names, size=_known(size))
        for common, (size,) in self._gpu_batches("MEMSET", "bytes"):
            name = self.columns.names["Memset (Device)"]
            self.columns.gpu.add_arrays(**common, kind=MEMSET, name=name, size=_known(size))

    def _thread_key(self, thread: int) -> tuple[Column | int, int]:
        return _process(thread), thread % 2**_ID_BITS

    def _threads(self, threads: Column) -> Column:
        return _translate(threads, lambda thread: self.columns.threads[self._thread_key(thread)])

    def _read_calls(self) -> None:
        for times, (thread, correlation, name) in self._batches(
            "RUNTIME", "globalTid", "correlationId", "nameId"
        ):
            self.columns.host.add_arrays(
                **times,
                kind=RUNTIME,
                name=self._named(name, lambda number: _VERSION.sub("", self.export.string(number))),
                thread=self._threads(thread),
                link=_link(thread, correlation),
            )
        for times, (name,) in self._batches("OVERHEAD", "nameId"):
            self.columns.overhead.add_arrays(**times, name=self._named(name, self.export.string))

    def _read_ranges(self) -> None:
        """Nearly every range has a text of its own, so a batch of them is fetched and cut as one string."""
        export, table = self.export, "NVTX_EVENTS"
        if not export.has(table, "start", "end"):
            return
        numbers = [export.number(table, name) for name in ("start", "end", "globalTid", "textId")]
        text = "replace(ifnull(CAST(text AS TEXT), ''), char(31), ' ')" if export.has(table, "text") else "''"
        listed = ", ".join(f"{value} AS c{place}" for place, value in enumerate([*numbers, text]))
        ranges = f'"end" IS NOT NULL AND {export.number(table, "eventType", 59)} IN ({_RANGES})'
        batch = f"SELECT rowid AS row, {listed} FROM {table} WHERE rowid > ? AND {ranges} ORDER BY 1 LIMIT {_BATCH}"
        joined = ", ".join(f"group_concat(c{place})" for place in range(len(numbers)))
        query, last = f"SELECT max(row), {joined}, group_concat(c4, char(31)) FROM ({batch})", -1
        while (found := export.database.execute(query, (last,)).fetchone())[0] is not None:
            last, *figures, texts = found
            start, end, thread, text_id = (np.fromstring(values, np.int64, sep=",") for values in figures)
            distinct = defaultdict(count().__next__)
            place = np.array(
                list(map(distinct.__getitem__, _SERIALS.sub(_OPERATOR, texts or "").split("\x1f")))
            )
            name, kind, detail = np.array([self._range(text) for text in distinct])[place].T
            if "" in distinct:  # a registered string
                name[place == distinct[""]] = self._named(text_id[place == distinct[""]], export.string)
            self.columns.host.add_arrays(
                **self._times(start, end), kind=kind, name=name, thread=self._threads(thread), detail=detail
            )

    def _range(self, text: str) -> tuple[int, int, int]:
        """Its name, kind and detail."""
        name, is_operator, inputs = text.partition(_OPERATOR)
        if is_operator:
            self.metadata.framework = "torch"
        detail = self._call(name, inputs) if name in COUNTERS else -1
        return self.columns.names[name], OPERATOR if is_operator else ANNOTATION, detail

    def _call(self, operator: str, text: str) -> int:
        if not (sizes := _SIZES.search(text)):
            return -1
        if (key := (operator, sizes[1])) not in self._calls:
            self._calls[key] = len(self.columns.details)
            try:
                self.columns.details.append(
                    Call(operator, msgspec.json.decode(sizes[1], type=list[list[int]]))
                )
            except msgspec.DecodeError:
                self.columns.details.append(None)
        return self._calls[key]


def _copy_name(kinds: int) -> str:
    """Name a copy as Kineto does."""
    source, target = (_MEMORY.get(kind % 256, "Unknown") for kind in (kinds >> 8, kinds))
    return f"Memcpy {_DIRECTIONS.get(kinds >> 16, 'other')} ({source} -> {target})"
