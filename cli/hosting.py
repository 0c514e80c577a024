"""Runs the whole server, with its pages and all chores, for `serve`, `up` and `demo`."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..api.chores.schedule import CHORES
from ..api.server import serving
from ..api.writer import Writer
from ..core.process.home import ADMIN_TOKEN, Address, admin_token, advertise
from ..core.settings import Settings
from ..core.wire.access import SignInLink
from ..dashboards import site

# Set by systemd and Kubernetes, whose logs others can read.
_OF_A_SERVICE = ("JOURNAL_STREAM", "INVOCATION_ID", "NOTIFY_SOCKET", "KUBERNETES_SERVICE_HOST")


@contextmanager
def hosting(settings: Settings, *, link: bool = False, writer: Writer | None = None) -> Iterator[Address]:
    """Serve until the block ends, and tell this home's commands where.

    The sign-in `link` is printed only if asked for, and never to a service's log: it is a secret.
    """
    gc.set_threshold(200_000)  # uploads that wait for their commit hold no cycles, and need no searching
    following = None
    if settings.prometheus:
        from .following import Following  # late, since it loads numpy

        following = Following(settings)
    chores = (*CHORES, following.chore) if following else CHORES
    with (
        serving(settings, site.ROUTERS, chores=chores, writer=writer) as address,
        advertise(settings, address),
    ):
        print(f"Serving on {address.url}; the admin token is in {settings.home / ADMIN_TOKEN}", flush=True)
        if link and (sys.stdout.isatty() or not any(name in os.environ for name in _OF_A_SERVICE)):
            path = address.client(admin_token(settings)).post("/signin-links", SignInLink, None).path
            print(f"Sign in: {address.url}{path}", flush=True)
        else:
            print(f"For a sign-in link, run: WARPWATCH_HOME={settings.home} warpwatch signin", flush=True)
        if following:
            following.begin(address.client(admin_token(settings)))
        yield address
