"""Applies retention while a server runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from .store.retention import expire

EVERY_S = 600

log = logging.getLogger(__name__)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    task = asyncio.create_task(_repeat(app))
    yield
    task.cancel()


async def _repeat(app: FastAPI) -> None:
    while True:
        try:
            await asyncio.to_thread(expire, app.state.store, app.state.settings)
        except Exception:
            log.exception("old rows could not be removed; the next try is in %d s", EVERY_S)
        await asyncio.sleep(EVERY_S)
