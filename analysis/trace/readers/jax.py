"""Read the `trace.json.gz` that JAX's profiler writes, and the same as xprof converts it."""

import math
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec

from ...compressed import ExpandedFile, starts_as_json
from ..model import ANNOTATION, KERNEL, MEMCPY, MEMSET, PYTHON, RUNTIME, Metadata, Trace
from .assemble import assemble
from .chrome_json import Event, EventStream
from .columns import EventColumns, as_number
from .reader import Reader

_SIGNS = re.compile(rb'"name"\s*:\s*"[^"]{0,200}/(?:device:[GT]PU:\d|host:CPU)|"highres-ticks"')
_GPU = re.compile(r"/device:GPU:(\d{1,9})")
_FIGURE = re.compile(r"(\w+):(\S+)")
_FRAME = re.compile(r"\$(\S+\.py):(\d+) (.*)")
_DIRECTION = re.compile(r"([HDP])(?:2|to)([HDP])")
# A frame has only its file's base name, so JAX's own are known by theirs.
_JAX_FILES = frozenset(
    """abstract_arrays ad api api_util array array_methods basearray batching cache_key compilation_cache compiler
    core custom_derivatives deprecations dispatch dtypes indexing lax lax_numpy linear_util mesh mlir
    named_sharding partial_eval pjit prng profiler pxla reductions sharding sharding_impls slicing
    source_info_util stages traceback_util tree tree_util ufunc_api ufuncs util xla xla_bridge __init__ _base
    config""".split()  # noqa: SIM905
)


class _Args(msgspec.Struct, frozen=True, gc=False):
    name: Any = None
    correlation_id: Any = None
    step_num: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None
    memset_details: Any = None


_NO_ARGS = _Args()


class JaxReader(Reader):
    """Its events have no category: the names of their process and thread say what they are."""

    profiler = "JAX"
    encoding = "JSON in UTF-8"
    exporter = "jax.profiler.trace"
    suffixes = (".json", ".gz")

    def recognises(self, head: bytes) -> bool:
        return starts_as_json(head) and _SIGNS.search(head) is not None

    def read(self, file: ExpandedFile) -> Trace:
        stream, filler = EventStream(file, self, _Args), _ColumnFiller()
        unplaced = [event for events in stream for event in filler.add(events)]
        filler.add(unplaced, names_are_complete=True)
        return assemble(file.path, filler.columns, Metadata(framework="jax"), stream.counts)


class _ColumnFiller:
    def __init__(self) -> None:
        self.columns = EventColumns()
        self._devices: dict[Hashable, int | None] = {}  # by process; -1 for the host, None for a TPU

    def add(self, events: list[Event], names_are_complete: bool = False) -> list[Event]:
        """Add events to the columns, and return those whose process or thread has no name yet."""
        on_host, on_gpu, unplaced, threads = [], [], [], self.columns.thread_names
        for event in events:
            if event.ph == "M":
                self._name(event)
            elif event.ph == "X":
                device = self._devices.get(event.pid, -1)
                named = event.pid in self._devices and (device == -1 or (event.pid, event.tid) in threads)
                if not (named or names_are_complete):
                    unplaced.append(event)
                elif device == -1:
                    on_host.append(event)
                # A GPU's other lines, such as "XLA Ops", repeat the time of its streams.
                elif device is not None and threads.get((event.pid, event.tid), "").startswith("Stream"):
                    on_gpu.append(event)
        self._add_host(on_host)
        self._add_gpu(on_gpu)
        return unplaced

    def _name(self, event: Event) -> None:
        name = str((event.args or _NO_ARGS).name)
        if event.name == "thread_name":
            self.columns.thread_names[event.pid, event.tid] = name
        elif event.name == "process_name":
            gpu = _GPU.search(name)
            self._devices[event.pid] = int(gpu[1]) if gpu else None if "/device:" in name else -1

    def _add_host(self, events: list[Event]) -> None:
        columns, found = self.columns, list(map(_on_host, events))
        columns.host.add(
            ts=[e.ts for e in events],
            dur=[e.dur for e in events],
            name=[columns.names[name] for name, _, _ in found],
            kind=[kind for _, kind, _ in found],
            link=[link for _, _, link in found],
            thread=[columns.threads[e.pid, e.tid] for e in events],
        )

    def _add_gpu(self, events: list[Event]) -> None:
        args = [e.args or _NO_ARGS for e in events]
        found = [
            _on_gpu(e.name, str(a.kernel_details or ""), str(a.memcpy_details or a.memset_details or ""))
            for e, a in zip(events, args, strict=True)
        ]
        self.columns.gpu.add(
            ts=[e.ts for e in events],
            dur=[e.dur for e in events],
            device=[self._devices[e.pid] for e in events],
            stream=[e.tid for e in events],
            correlation=[as_number(a.correlation_id) for a in args],
            name=[self.columns.names[name] for name, _, _ in found],
            kind=[kind for _, kind, _ in found],
            size=[size for _, _, size in found],
        )


def _on_host(event: Event) -> tuple[str, int, float]:
    args = event.args or _NO_ARGS
    if args.correlation_id is not None:
        return event.name, RUNTIME, as_number(args.correlation_id)
    if args.step_num is not None:
        return f"ProfilerStep#{args.step_num}", ANNOTATION, math.nan
    if event.name.startswith("$"):
        return _frame(event.name), PYTHON, math.nan
    return event.name, ANNOTATION, math.nan


@lru_cache(maxsize=4096)
def _frame(name: str) -> str:
    """Spell a Python frame as torch does."""
    if not (found := _FRAME.match(name)):
        return f"<built-in {name[1:]}>"
    file, line, function = found.groups()
    return f"{'jax/' * (file.removesuffix('.py') in _JAX_FILES)}{file}({line}): {function}"


@lru_cache(maxsize=4096)
def _on_gpu(name: str, kernel_details: str, copy_details: str) -> tuple[str, int, float]:
    """The name as Kineto would give it, the kind of event, and a copy's size."""
    if kernel_details or not (copy_details or name.startswith(("Memcpy", "Memset"))):
        return name.removesuffix(".kd"), KERNEL, math.nan
    figures = dict(_FIGURE.findall(copy_details))
    size = as_number(figures.get("size") or figures.get("num_bytes")) or math.nan
    if "memset" in name.lower():
        return "Memset", MEMSET, size
    if direction := _DIRECTION.search(name):
        name = f"Memcpy {direction[1]}to{direction[2]}"
    if "kind_src" in figures and "kind_dst" in figures:
        name += f" ({figures['kind_src'].title()} -> {figures['kind_dst'].title()})"
    return name, MEMCPY, size
