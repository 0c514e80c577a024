"""Keeps the store current with a Prometheus, for `import --follow` and for a server."""

import logging
import time
from collections.abc import Iterator

from ...core.errors import BadInput
from ...core.times import MINUTE
from ..slurm.accounting import Accounting
from .history import SETTLE_S, STEP_S, History

ROUND_S = MINUTE
_LOOK_BACK_S = 10 * MINUTE  # for samples that arrive late, as through remote write
_LONGEST_BY_MINUTE_S = 30 * MINUTE

log = logging.getLogger(__name__)


class Follower:
    """Loads the time after `reached`, and none before `start`, round after round.

    A round that fails is made up for by the next.
    """

    def __init__(self, history: History, accounting: Accounting | None, start: int, *, reached: int) -> None:
        self._history, self._accounting, self._start = history, accounting, start
        self._reached = reached
        self._round: Iterator[object] | None = None
        self._must_name = True

    def advance(self) -> bool:
        """Load one chunk, and return whether this round has more."""
        round_, self._round = self._round or self._one_round(), None
        if next(round_, None) is not None:
            self._round = round_
        return self._round is not None

    def _one_round(self) -> Iterator[float]:
        history, end = self._history, int(time.time()) - SETTLE_S
        try:
            self._must_name |= bool(self._accounting and self._accounting.reload())
        except (BadInput, OSError) as error:
            log.warning("the last dump stays in use: %s", error)
        start = max(self._start, self._reached - _LOOK_BACK_S)
        # Waiting for windows of five minutes to end would leave the store seven behind.
        by_minute = end - start < _LONGEST_BY_MINUTE_S and history.scrape_interval_s <= MINUTE
        step = MINUTE if by_minute else max(STEP_S, history.last_step_s)
        yield from history.load(max(self._start, start - start % step), end, step)
        self._reached = end - end % step
        if self._must_name:
            history.name_stored_time()
            self._must_name = False
