"""A thread for calls that may never return."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any


class Worker:
    """Runs one call at a time, so a call that hangs costs one thread and no more."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._results: SimpleQueue[Any] = SimpleQueue()
        self._waiting = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def stuck(self) -> bool:
        return self._waiting and self._results.empty()

    def start(self, call: Callable[[], Any]) -> bool:
        """False while an earlier call still runs. A result that came too late is thrown away."""
        if self.stuck:
            return False
        if self._waiting:
            self._results.get()
        self._waiting = True
        self._calls.put(call)
        return True

    def result(self, deadline: float) -> Any:
        """What the call returned or raised, or a `TimeoutError` if it still runs at `deadline`."""
        try:
            result = self._results.get(timeout=max(0.0, deadline - time.monotonic()))
        except Empty:
            return TimeoutError("no answer")
        self._waiting = False
        return result

    def call(self, call: Callable[[], Any], seconds: float) -> Any:
        return self.result(time.monotonic() + seconds) if self.start(call) else TimeoutError("no answer")

    def stop(self) -> None:
        self._calls.put(None)

    def _run(self) -> None:
        while call := self._calls.get():
            try:
                self._results.put(call())
            except Exception as error:
                self._results.put(error)
