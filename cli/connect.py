"""Connects a command to the API: a named server, the one running from its home, or the home's database."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from ..core.errors import Unavailable, WarpwatchError
from ..core.export import whose_work
from ..core.process.client import Client
from ..core.process.home import admin_token, give_back, running_server
from ..core.settings import Settings, load_settings, misspelt_variables
from ..core.wire.access import USER_PREFIX, Caller, ServerInfo
from .render.terminal import warn

SERVICE_HOME = "/var/lib/warpwatch"


@contextmanager
def connect(settings: Settings | None = None, *, create: bool = False) -> Iterator[Client]:
    """Give a client. If no server runs, one is started for this block alone."""
    settings = settings or load_settings()
    for line in misspelt_variables():
        warn(f"warpwatch: {line}")
    if client := running_server(settings, for_person=True):
        yield client
        _say_if_private(client)
        return
    if not create and not settings.database and not settings.default_database.exists():
        raise Unavailable(
            f"no server runs from {settings.home} and it has no database",
            "start one with `warpwatch up`, or reach the system service with "
            f"WARPWATCH_SERVER=http://127.0.0.1:{settings.port} and WARPWATCH_TOKEN "
            f"(the first token is in {SERVICE_HOME}/admin.token)",
        )
    # Imported late: with a running server, a command needs none of this.
    from ..api.server import serving

    private = replace(settings, bind="127.0.0.1", port=0, tls_cert=None, tls_key=None)
    try:
        with serving(private, chores=(), quiet=True, create=create) as address:
            yield address.client(admin_token(settings))
    finally:
        give_back(settings.home)


def _say_if_private(client: Client) -> None:
    """Warn a user of a private server that the figures are not the whole fleet's."""
    with suppress(WarpwatchError):
        if caller := _private_caller(client):
            warn(caller.scope)


def only_work_of(client: Client) -> str:
    """Name whose work the client's figures cover, or give "" if they cover everybody's."""
    caller = _private_caller(client)
    return whose_work(caller.subject, caller.leads) if caller else ""


def _private_caller(client: Client) -> Caller | None:
    if client.token and not client.token.startswith(USER_PREFIX):
        return None
    caller = client.get("/server", ServerInfo, timeout=10).caller
    return caller if caller.private else None
