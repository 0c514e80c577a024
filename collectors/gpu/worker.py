"""Threads for calls that may never return."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
_TURN_S = 0.01


class Worker:
    """Runs one call at a time, so a call that hangs costs one thread and no more."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._results: SimpleQueue[Any] = SimpleQueue()
        self._waiting = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def stuck(self) -> bool:
        """Whether the last call still runs."""
        return self._waiting and self._results.empty()

    def start(self, call: Callable[[], Any]) -> bool:
        """Start a call, or return False while an earlier one still runs. A late result is thrown away."""
        if self.stuck:
            return False
        if self._waiting:
            self._results.get()
        self._waiting = True
        self._calls.put(call)
        return True

    def result(self, deadline: float) -> Any:
        """Return what the call returned or raised, or a `TimeoutError` if it still runs at `deadline`."""
        try:
            result = self._results.get(timeout=max(0.0, deadline - time.monotonic()))
        except Empty:
            return TimeoutError("no answer")
        self._waiting = False
        return result

    def call(self, call: Callable[[], Any], seconds: float) -> Any:
        """Start a call, and wait up to `seconds` for its `result`."""
        return self.result(time.monotonic() + seconds) if self.start(call) else TimeoutError("no answer")

    def stop(self) -> None:
        """Let the thread end after its current call."""
        self._calls.put(None)

    def _run(self) -> None:
        while call := self._calls.get():
            self._results.put(_outcome(call))


class WorkerPool:
    """Runs a set of calls on one thread, which is cheapest, and adds threads while any call is slow."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._workers: list[Worker] = []
        self._running: set[Hashable] = set()

    @property
    def stuck(self) -> bool:
        """Whether any call still runs."""
        return bool(self._running)

    def run(self, calls: Mapping[K, Callable[[], Any]], seconds: float) -> dict[K, Any]:
        """Make the calls, and return what each returned or raised. One that still hangs is not made again."""
        results: dict[K, Any] = {key: TimeoutError("no answer") for key in calls}
        queue = deque((key, call) for key, call in calls.items() if key not in self._running)
        deadline, slow = time.monotonic() + seconds, set[Worker]()
        while queue and time.monotonic() < deadline:
            worker = self._free_worker(most=len(self._running) + len(queue))
            if worker and worker.start(partial(self._drain, queue, results)):
                slow.add(worker)
                if not isinstance(worker.result(time.monotonic() + _TURN_S), TimeoutError):
                    slow.remove(worker)
            else:
                time.sleep(_TURN_S)
        for worker in slow:
            worker.result(deadline)
        queue.clear()
        return dict(results)

    def stop(self) -> None:
        """Let every thread end after its current call."""
        for worker in self._workers:
            worker.stop()

    def _free_worker(self, most: int) -> Worker | None:
        free = next((worker for worker in self._workers if not worker.stuck), None)
        if not free and len(self._workers) < most:
            self._workers.append(free := Worker(self._name))
        return free

    def _drain(self, queue: deque[tuple[K, Callable[[], Any]]], results: dict[K, Any]) -> None:
        with suppress(IndexError):
            while True:
                key, call = queue.popleft()
                self._running.add(key)
                results[key] = _outcome(call)
                self._running.remove(key)


def _outcome(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        return error
