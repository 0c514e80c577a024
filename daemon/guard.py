"""Keeps a fault in one part of the daemon from stopping the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.records import Health

log = logging.getLogger(__name__)


class Guard:
    """Catches, logs and reports the faults of the daemon's parts."""

    def __init__(self) -> None:
        self._unreported: dict[str, Health] = {}
        self._logged: set[tuple[str, type]] = set()

    @contextmanager
    def around(self, part: str) -> Iterator[None]:
        """Catch any exception of the block. Each kind of fault in a part is logged once."""
        try:
            yield
        except Exception as error:
            if (part, type(error)) not in self._logged:
                self._logged.add((part, type(error)))
                log.exception("%s failed, and the daemon goes on", part)
            detail = f"{part} failed with {error!r}: see the daemon's log"
            self._unreported[part] = Health(collector="daemon", state="failed", detail=detail)

    def health(self) -> list[Health]:
        """Return the faults since the last call."""
        found, self._unreported = self._unreported, {}
        return list(found.values())
