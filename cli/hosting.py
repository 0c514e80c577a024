"""The server as `serve`, `up` and `demo` run it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..api import housekeeping
from ..api.server import serving
from ..core.home import ADMIN_TOKEN, Address, advertise
from ..core.settings import Settings


@contextmanager
def hosting(settings: Settings) -> Iterator[Address]:
    with serving(settings, [housekeeping]) as address, advertise(settings, address):
        print(f"Serving on {address.url}; the admin token is in {settings.home / ADMIN_TOKEN}", flush=True)
        yield address
