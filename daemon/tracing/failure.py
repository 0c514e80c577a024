"""How a capture fails, and what the server is told of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ...core import display
from ...core.errors import WarpwatchError
from ...core.text import printable
from ...core.wire.tracing import Outcome

log = logging.getLogger(__name__)


class CaptureFailed(WarpwatchError):
    """A capture cannot be made. Whoever asked for the trace sees the reason and the remedy."""


def job_ended() -> CaptureFailed:
    """Return the error for a process that ended during its capture."""
    return CaptureFailed(
        "the process ended before its trace was complete", "trace a job that is still running"
    )


def too_large(limit: int) -> CaptureFailed:
    """Return the error for a capture of more than `limit` bytes."""
    return CaptureFailed(
        f"the trace is larger than {display.size(limit)}", "use a shorter --duration, without --stacks"
    )


@contextmanager
def as_capture_failure() -> Iterator[None]:
    """Pass a collector's error on to whoever asked for the trace."""
    try:
        yield
    except WarpwatchError as error:
        raise CaptureFailed(error.reason, error.remedy) from error


def failed_outcome(error: Exception) -> Outcome:
    """Turn an error into a capture's outcome. Any but a `CaptureFailed` is the daemon's own, and is logged."""
    if not isinstance(error, CaptureFailed):
        log.warning("a capture failed: %s", error, exc_info=not isinstance(error, OSError | WarpwatchError))
        error = CaptureFailed(f"the daemon failed: {error}", "see its log, and trace again")
    return Outcome(reason=printable(error.reason)[:1000], remedy=printable(error.remedy)[:1000])
