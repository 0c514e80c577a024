"""Applies retention while a server runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from ..store.retention import expire
from .runner import repeat

EVERY_S = 600


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async def remove_old_rows() -> None:
        await asyncio.to_thread(expire, app.state.store, app.state.settings)

    task = asyncio.create_task(repeat(remove_old_rows, EVERY_S))
    yield
    task.cancel()
