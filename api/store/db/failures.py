"""Tells the database's failures from bugs, for code outside the store."""

from sqlalchemy import exc

from .database import reason

DATABASE_FAILURES = (exc.DBAPIError, exc.TimeoutError)


def failure_cause(error: Exception) -> str:
    """Say in one line why the database failed, without the statement and its values."""
    return reason(error) if isinstance(error, exc.DBAPIError) else "all its connections are in use"


def is_outage(error: Exception) -> bool:
    """Tell whether the database itself is in trouble, so that other rows would fare no better."""
    return isinstance(error, exc.OperationalError)
