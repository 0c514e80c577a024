"""Work that a server repeats in the background."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)


async def repeat(chore: Callable[[], Awaitable[object]], every_s: float) -> None:
    """Until cancelled. A failure is logged, and does not end it."""
    while True:
        try:
            await chore()
        except Exception:
            log.exception("%s failed; the next try is in %g s", chore.__name__, every_s)
        await asyncio.sleep(every_s)
