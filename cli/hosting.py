"""Runs the whole server, with its pages and all chores, for `serve`, `up` and `demo`."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..api.access import LINK_CODE
from ..api.chores.schedule import CHORES
from ..api.server import serving
from ..api.writer import Writer
from ..core.process.home import ADMIN_TOKEN, Address, advertise
from ..core.settings import Settings
from ..dashboards import site


@contextmanager
def hosting(settings: Settings, *, link: bool = False, writer: Writer | None = None) -> Iterator[Address]:
    """Serve until the block ends, and tell this home's commands where.

    The sign-in `link` is printed only if asked for: it is a secret, and many can read a fleet server's log.
    """
    with (
        serving(settings, site.ROUTERS, chores=CHORES, writer=writer) as address,
        advertise(settings, address),
    ):
        print(f"Serving on {address.url}; the admin token is in {settings.home / ADMIN_TOKEN}", flush=True)
        if link:
            print(f"Sign in: {address.url}/signin?code={LINK_CODE}", flush=True)
        yield address
