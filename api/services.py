"""Holds what a running server's routes, pages and chores share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from ..core.process.home import admin_token
from ..core.settings import Settings
from .access import Authenticator
from .revocations import Revocations
from .store.access.sight import PrivateStore
from .store.db.async_store import AsyncStore
from .store.db.database import Store
from .tracing.service import TraceService
from .turns import Turns
from .writer import Writer

if TYPE_CHECKING:
    from .openid import Provider


class Services:
    """One server's services. A `def` route uses `store`; code on the event loop uses `database`.

    A person's GET of a `def` route waits for one of `turns`, so anything that may read much belongs in one.
    """

    def __init__(self, settings: Settings, store: Store, writer: Writer | None = None) -> None:
        self.settings = settings
        self.is_private = settings.private
        self.store = PrivateStore(store) if self.is_private else store
        self.database = AsyncStore(self.store)
        self.stopping = threading.Event()  # ends long polls, which would hold up a shutdown
        self.turns = Turns()
        self.revocations = Revocations(settings.home)
        self.revocations.apply(store)
        # Every upload needs its token checked, so that too has capacity of its own.
        for_callers = AsyncStore(store.reserved(), ThreadPoolExecutor(2, "callers"))
        self.authenticator = Authenticator(for_callers, admin_token(settings), self.revocations)
        self.provider = _provider(settings)
        self.writer = writer or Writer(store)
        self.tracing = TraceService(store, settings, self.stopping.is_set, self.store)


def _provider(settings: Settings) -> "Provider | None":
    if not settings.oidc_issuer:
        return None
    from .openid import Provider  # late, since Authlib is slow to load

    return Provider(settings)


async def _services(request: Request) -> Services:
    return request.state.services  # from the application's lifespan


TheServices = Annotated[Services, Depends(_services)]
