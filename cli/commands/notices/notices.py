"""`warpwatch notices` lists what was sent."""

from typing import Annotated

from typer import Option

from ....core.answers.notices import Notices
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.notices import print_notices
from ...render.terminal import print_json

app = new_app()


@app.command()
def notices(
    user: options.User = None,
    state: Annotated[
        str | None, Option(metavar="NAME", help="Only sent, pending, failed, withdrawn or unconfirmed ones.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Print each one's text.")] = False,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
) -> None:
    """List notices, newest first. A user sees only their own."""
    wanted = {"user": user, "state": state and state.lower(), "limit": limit, "offset": offset}
    with connect() as client:
        answer = client.get("/notices", Notices, wanted)
    if as_json:
        print_json(answer)
    else:
        print_notices(answer, offset, full=full)
