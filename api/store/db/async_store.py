"""Lets code on the event loop use the store without blocking it."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from .database import Store

T = TypeVar("T")


class AsyncStore:
    """Calls `action(connection, *arguments)` on a worker thread, in a transaction of its own."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, action: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.to_thread(_within, self._store.read, action, *arguments)

    async def write(self, action: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.to_thread(_within, self._store.write, action, *arguments)


def _within(transaction: Callable[[], Any], action: Callable[..., T], *arguments: Any) -> T:
    with transaction() as connection:
        return action(connection, *arguments)
