"""The one exception tree. An error says what went wrong and what to do, and prints as one line."""

TYPE_CHECKING = False  # `warpwatch --help` loads this module, and starts sooner without `typing`
if TYPE_CHECKING:
    from typing import Self


class WarpwatchError(Exception):
    """A failure that the user can act on. The CLI prints it without a traceback."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(f"{reason}: {remedy}" if remedy else reason)
        self.reason, self.remedy = reason, remedy

    def at(self, place: object) -> "Self":
        """Return the same error with the file, line or setting that it is about in front."""
        return type(self)(f"{place}: {self.reason}", self.remedy)


class BadInput(WarpwatchError):
    """A file, flag, setting or request that cannot be used as given."""


class TooLarge(BadInput):
    """Input past a stated limit."""


class Unauthorized(WarpwatchError):
    """No token, or one that the server does not know."""


class Forbidden(WarpwatchError):
    """The caller is known but may not do this."""


class NotFound(WarpwatchError):
    """The workflow, job, host or trace does not exist."""


class Conflict(WarpwatchError):
    """The request disagrees with what is stored."""


class RateLimited(WarpwatchError):
    """Too many requests; the same one may succeed later."""


class Unavailable(WarpwatchError):
    """A server, daemon, driver or optional package is missing or not answering."""


HTTP_STATUS: dict[type[WarpwatchError], int] = {
    BadInput: 422,
    TooLarge: 413,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    RateLimited: 429,
    Unavailable: 503,
}
