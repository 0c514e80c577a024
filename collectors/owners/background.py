"""Runs reads that can hang on threads of their own, so that sampling never waits long for one."""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

MAX_RESULTS = 512
MAX_THREADS = 256

log = logging.getLogger(__name__)


class BackgroundReads:
    """Runs reads that may never return, each on its own thread, and remembers their results."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._results: OrderedDict[Hashable, tuple[Any, float]] = OrderedDict()
        self._running: dict[Hashable, tuple[threading.Thread, float]] = {}

    def get(self, key: Hashable, read: Callable[[], Any], keep: float, wait: float) -> tuple[Any, bool]:
        """Return the read's result and whether there is one. An expired result serves while it is read again.

        `wait` counts from the start of the read, so a stuck one costs its callers time only once.
        """
        with self._lock:
            value, read_at = self._results.get(key, (None, -math.inf))
            if time.monotonic() - read_at >= keep:
                self._start(key, read)
            if key in self._results:
                self._results.move_to_end(key)
                return value, True
            running = self._running.get(key)
        if running:
            thread, started = running
            thread.join(max(0.0, started + wait - time.monotonic()))
        result = self._results.get(key)
        return (result[0], True) if result else (None, False)

    def stuck(self, seconds: float) -> list[Hashable]:
        """List the keys of reads that have run for longer than `seconds`."""
        with self._lock:
            return [
                key for key, (_, started) in self._running.items() if time.monotonic() - started > seconds
            ]

    def _start(self, key: Hashable, read: Callable[[], Any]) -> None:
        if key not in self._running and len(self._running) < MAX_THREADS:
            thread = threading.Thread(target=self._run, args=(key, read), name="owners", daemon=True)
            thread.start()
            self._running[key] = (thread, time.monotonic())

    def _run(self, key: Hashable, read: Callable[[], Any]) -> None:
        try:
            value = read()
        except Exception:
            log.exception("could not read %s", key)
            value = None
        with self._lock:
            self._results[key] = (value, time.monotonic())
            if len(self._results) > MAX_RESULTS:
                self._results.popitem(last=False)
            del self._running[key]
