"""Lets code on the event loop use the store without blocking it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from .database import Store

T = TypeVar("T")


class AsyncStore:
    """Calls `action(connection, *arguments)` on a worker thread, in its own transaction and the caller's context."""

    def __init__(self, store: Store, threads: Executor | None = None) -> None:
        self._store, self._threads = store, threads

    async def read(self, action: Callable[..., T], *arguments: Any) -> T:
        return await self._run(self._store.read, action, *arguments)

    async def write(self, action: Callable[..., T], *arguments: Any) -> T:
        return await self._run(self._store.write, action, *arguments)

    async def _run(self, *call: Any) -> Any:
        work = partial(_within, *call)
        return await asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, work)


def _within(transaction: Callable[[], Any], action: Callable[..., T], *arguments: Any) -> T:
    with transaction() as connection:
        return action(connection, *arguments)
