"""The server as `serve`, `up` and `demo` run it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

from ..api.auth import LINK_CODE
from ..api.chores import retention as housekeeping
from ..api.server import serving
from ..core.process.home import ADMIN_TOKEN, Address, advertise
from ..core.settings import Settings
from ..dashboards import site


@contextmanager
def hosting(settings: Settings, extra: Sequence[ModuleType] = (), *, link: bool = False) -> Iterator[Address]:
    """The sign-in `link` is a secret, and a fleet's server has a log that many can read."""
    with serving(settings, [housekeeping, site, *extra]) as address, advertise(settings, address):
        print(f"Serving on {address.url}; the admin token is in {settings.home / ADMIN_TOKEN}", flush=True)
        if link:
            print(f"Sign in: {address.url}/signin?code={LINK_CODE}", flush=True)
        yield address
