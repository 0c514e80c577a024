"""`warpwatch sessions` lists and ends browser sessions."""

from typing import Annotated

from typer import Argument, Option

from ....core.errors import BadInput
from ....core.process.client import path_segment
from ....core.wire.access import Sessions
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.admin import print_ended, print_sessions
from ...render.terminal import print_json

app = new_app("List and end browser sessions.")


@app.command("list")
def list_sessions(limit: options.Limit = 100, offset: options.Offset = 0, as_json: JsonFlag = False) -> None:
    """List who is signed in, newest first."""
    with connect() as client:
        sessions = client.get("/sessions", Sessions, {"limit": limit, "offset": offset})
    if as_json:
        print_json(sessions)
    else:
        print_sessions(sessions, offset)


@app.command()
def revoke(
    session: Annotated[str | None, Argument(metavar="[ID|NAME]")] = None,
    everybody: Annotated[bool, Option("--all", help="End every session.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """End one session, or all that have a name."""
    if everybody == (session is not None):
        raise BadInput("say which sessions to end", "give either an id or a name, or --all")
    path = "/sessions" if session is None else f"/sessions/{path_segment(session)}"
    with connect() as client:
        ended = client.call("DELETE", path, Sessions)
    if as_json:
        print_json(ended)
    else:
        print_ended(ended)
