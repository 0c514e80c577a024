"""Hold a trace back until it is safe and useful to begin."""

from __future__ import annotations

import sys
from collections.abc import Callable

from ..unpatched import time
from .guards import Refusal

STARTING_S = 20.0
SETTLE_S = 0.3
RETURN_WAIT_S = 5.0
MAX_START_DELAY_S = 5.0
LOOK_EVERY_S = 0.01


class Readiness:
    """What a job's next trace must wait for."""

    def __init__(self, main_thread: int) -> None:
        self._main_thread = main_thread
        self.exiting = False  # ends every wait, so that none holds up the job
        self.unfinished_operators: list[Callable[[], bool]] = []  # each says whether its operator is over
        self._attached = time.monotonic()

    def wait(self, start_at: float) -> None:
        """Wait for the job's imports, for the last trace's operators, and then for the Unix time `start_at`."""
        self._await_imports()
        self._await_operators()
        self._sleep(min(start_at - time.time(), MAX_START_DELAY_S))

    def _await_imports(self) -> None:
        """Wait for a new job to stop importing.

        A job's first optimizer imports for seconds, and a trace of that would show nothing.
        """
        settled = self._attached + SETTLE_S
        while (now := time.monotonic()) < self._attached + STARTING_S:
            if _is_importing(self._main_thread):
                settled = now + SETTLE_S
            elif now >= settled:
                return
            self._sleep(LOOK_EVERY_S)

    def _await_operators(self) -> None:
        """Wait for the operators that the last trace left unfinished. operators.py says why."""
        deadline = time.monotonic() + RETURN_WAIT_S
        while self.unfinished_operators:
            if self.unfinished_operators[-1]():
                self.unfinished_operators.pop()
            elif time.monotonic() < deadline:
                self._sleep(LOOK_EVERY_S)
            else:
                raise Refusal(
                    "an operator that began in the last trace has not been seen to return, "
                    "and torch could crash if it did during another",
                    "trace again once the job has moved on",
                )

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.exiting and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, LOOK_EVERY_S))
        if self.exiting:
            raise Refusal("the job exited before its trace began", "trace a job that is still running")


def _is_importing(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
