"""Watch optimizer steps, NVTX ranges and open annotations, only while a trace is recorded."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..unpatched import thread, time

MAX_STEPS = 1000


@contextmanager
def _replaced(owner: Any, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if getattr(owner, name) is replacement:  # or else the job has since put its own there
            setattr(owner, name, original)


def _hide_from_compiler(*functions: Any) -> None:
    """Or `torch.compile` would spend the job's time on any of these that runs between two graphs."""
    with suppress(LookupError, AttributeError):
        for function in functions:
            sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)


def has_optimizer(torch: Any) -> bool:
    """Say whether the job has made an optimizer. torch marks a class's `step` when the first is made."""

    def used(kind: Any) -> bool:
        return getattr(kind.step, "hooked", False) or any(map(used, kind.__subclasses__()))

    return hasattr(torch.optim.Optimizer, "_optimizer_step_code") and used(torch.optim.Optimizer)


class StepClock:
    """Notes when each step of one optimizer ends. A job with several optimizers steps each once a round."""

    def __init__(self, wanted: int | None, on_enough: Callable[[], None]) -> None:
        self.ends_ns: list[int] = []
        self.thread = 0
        self._wanted, self._on_enough = wanted, on_enough
        self._optimizer: int | None = None

    @property
    def enough(self) -> bool:
        return self._wanted is not None and len(self.ends_ns) > self._wanted

    def restart(self) -> None:
        self.ends_ns = []

    @contextmanager
    def watching(self, torch: Any) -> Iterator[None]:
        # Not a global step hook: removing one from this thread can break the job's loop over them.
        original = getattr(torch.optim.Optimizer, "_optimizer_step_code", None)
        if original is None:
            yield
            return
        is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

        def after_step(optimizer: object) -> None:
            original(optimizer)
            if not is_compiling():
                self._note(id(optimizer))

        _hide_from_compiler(after_step, self._note, StepClock.enough.fget, self._on_enough)
        with _replaced(torch.optim.Optimizer, "_optimizer_step_code", after_step):
            yield

    def _note(self, optimizer: int) -> None:
        self._optimizer = self._optimizer or optimizer
        if optimizer == self._optimizer and not self.enough and len(self.ends_ns) <= MAX_STEPS:
            self.ends_ns.append(time.time_ns())
            self.thread = thread.get_native_id()
            if self.enough:
                self._on_enough()


class NvtxMirror:
    """Stands in for torch's NVTX binding, and notes each range as (name, thread, start, end)."""

    MAX_RANGES = 20_000

    def __init__(self, binding: Any) -> None:
        self.ranges: list[list[Any]] = []
        self._binding = binding
        self._stacks: dict[int, list[list[Any]]] = {}
        self._started: dict[object, list[Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._binding, name)

    @contextmanager
    def watching(self, nvtx: Any) -> Iterator[None]:
        _hide_from_compiler(self.rangePushA, self.rangePop, self.rangeStartA, self.rangeEnd, self._open)
        with _replaced(nvtx, "_nvtx", self):
            yield

    def rangePushA(self, name: str) -> Any:
        depth = self._binding.rangePushA(name)
        self._stacks.setdefault(thread.get_ident(), []).append(self._open(name))
        return depth

    def rangePop(self) -> Any:
        with suppress(LookupError):  # it was pushed before the trace
            self._stacks[thread.get_ident()].pop()[3] = time.time_ns()
        return self._binding.rangePop()

    def rangeStartA(self, name: str) -> Any:
        handle = self._binding.rangeStartA(name)
        self._started[handle] = self._open(name)
        return handle

    def rangeEnd(self, handle: object) -> Any:
        with suppress(LookupError):
            self._started.pop(handle)[3] = time.time_ns()
        return self._binding.rangeEnd(handle)

    def _open(self, name: str) -> list[Any]:
        entry = [str(name)[:256], thread.get_native_id(), time.time_ns(), None]
        if len(self.ranges) < self.MAX_RANGES:
            self.ranges.append(entry)
        return entry


@contextmanager
def closing_annotations(torch: Any) -> Iterator[None]:
    """On exit, end the `record_function` ranges that began meanwhile and are still open.

    Ended during a later trace, one would write to this trace's freed memory.
    """
    kind, lock, still_open = torch.autograd.profiler.record_function, thread.RLock(), {}
    begin, end, watching = kind.__enter__, kind.__exit__, True

    @functools.wraps(begin)
    def noted_begin(annotation: Any) -> Any:
        entered = begin(annotation)
        if watching:
            still_open[id(annotation)] = annotation
        return entered

    @functools.wraps(end)
    def noted_end(annotation: Any, *error: Any) -> Any:
        with lock:
            still_open.pop(id(annotation), None)
        return end(annotation, *error)  # a second end does nothing

    _hide_from_compiler(noted_begin, noted_end)
    with _replaced(kind, "__exit__", noted_end):
        with _replaced(kind, "__enter__", noted_begin):
            yield
        with lock:
            watching = False
            while still_open:
                annotation = still_open.popitem()[1]
                if annotation.run_callbacks_on_exit:
                    torch.ops.profiler._record_function_exit._RecordFunction(annotation.record)
