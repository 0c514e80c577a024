"""The server's chore that follows the Prometheus in its settings."""

import asyncio
import time

from ..api.chores.runner import Chore
from ..api.services import Services
from ..core.process.client import Client
from ..core.settings import Settings
from ..core.times import DAY
from ..importers.prometheus.client import Prometheus
from ..importers.prometheus.following import ROUND_S, Follower
from ..importers.prometheus.history import History
from ..importers.slurm.accounting import Accounting

FIRST_LOAD_S = 30 * DAY


class Following:
    """Imports through the server's own API. Making one checks the URL and the dump."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._prometheus = settings, Prometheus(settings.prometheus, settings)
        self._accounting = Accounting(settings.sacct_file) if settings.sacct_file else None
        self._follower: Follower | None = None
        self.chore = Chore("follow Prometheus", lambda _: ROUND_S, self._advance)

    def begin(self, client: Client) -> None:
        """Let the chore go ahead, now that the server answers."""
        history = History(self._prometheus, client, self._settings, self._accounting)
        start = int(time.time() - FIRST_LOAD_S) // DAY * DAY
        self._follower = Follower(history, self._accounting, start, reached=start)

    async def _advance(self, _: Services) -> bool:
        return self._follower is None or await asyncio.to_thread(self._follower.advance)
