"""Turns an error into the status and the words that a caller gets."""

import logging

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from ..core.errors import HTTP_STATUS, BadInput, Unavailable, WarpwatchError
from ..core.text import printable
from .store.db.failures import DATABASE_FAILURES, failure_cause

EXPECTED_ERRORS = (WarpwatchError, RequestValidationError, ClientDisconnect, *DATABASE_FAILURES)

log = logging.getLogger(__name__)


class Problem(msgspec.Struct):
    """Why a request was refused, and what to do about it. `detail` holds both, in one line."""

    detail: str  # The reason and the remedy, in one line
    reason: str  # What went wrong
    remedy: str  # What to do about it (empty if there is nothing)


def explain(error: Exception) -> tuple[int, Problem]:
    """Return the HTTP status and the answer for one of `EXPECTED_ERRORS`. Any other error is a bug."""
    ours = _as_ours(error)
    status = next((HTTP_STATUS[kind] for kind in type(ours).__mro__ if kind in HTTP_STATUS), 422)
    problem = Problem(printable(str(ours)), printable(ours.reason), printable(ours.remedy))
    return 400 if isinstance(error, ClientDisconnect) else status, problem


def _as_ours(error: Exception) -> WarpwatchError:
    if isinstance(error, WarpwatchError):
        return error
    if isinstance(error, RequestValidationError):
        return BadInput("; ".join(f"{'.'.join(map(str, e['loc'][1:2]))}: {e['msg']}" for e in error.errors()))
    if isinstance(error, ClientDisconnect):
        return BadInput("the request was cut short")
    cause = failure_cause(error)
    log.error("the database failed: %s", cause)
    return Unavailable(f"the server's database failed ({cause})", "try again, or see the server's log")
