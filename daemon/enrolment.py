"""How a daemon comes by the token that it sends with."""

import hashlib
from collections.abc import Callable

from ..core.process.client import Client
from ..core.process.home import secret_file
from ..core.settings import Settings
from ..core.wire.access import JOIN_PREFIX, Enrolment, Token


def host_client(settings: Settings, given: Client) -> tuple[Client, Callable[[], None] | None]:
    """With a join token: a client with this host's own token, and the call that registers it."""
    if not given.token.startswith(JOIN_PREFIX):
        return given, None
    # Named for the host, so that a clone of this machine makes its own.
    name = hashlib.sha256(settings.host.encode()).hexdigest()[:12]
    secret = secret_file(settings.make_home() / f"host-{name}.token", "host")

    def enrol() -> None:
        given.post("/enrolments", Token, Enrolment(settings.host, secret))

    return given.with_token(secret), enrol
