"""`warpwatch token`"""

from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from ....core import display
from ....core.wire.access import NewToken, Token, Tokens
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render import usage as views
from ...render.terminal import print_json, print_table, say, warn

app = new_app("Create, list and revoke access tokens.")


@app.command()
def create(
    name: Annotated[str, Argument(metavar="[NAME]", help="What the token is for.")] = "",
    role: Annotated[str, Option(help="viewer, user, admin, host or join.")] = "viewer",
    user: Annotated[str, Option(help="Whose jobs a `user` token may trace.")] = "",
    host: Annotated[str, Option(help="The host that a `host` token speaks for.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Print a new token. It is shown this once."""
    with connect(create=True) as client:
        token = client.post("/tokens", NewToken, {"role": role, "name": name, "subject": user or host})
    if as_json:
        print_json(token)
    else:
        warn(f"Created the {token.role} token {token.id}. It cannot be shown again.")
        say(token.token)


@app.command("list")
def list_tokens(limit: options.Limit = 100, offset: options.Offset = 0, as_json: JsonFlag = False) -> None:
    """List tokens, without their secrets."""
    with connect(create=True) as client:
        tokens = client.get("/tokens", Tokens, {"limit": limit, "offset": offset})
    if as_json:
        print_json(tokens)
        return
    cells = (
        [
            t.id,
            t.name,
            t.role,
            t.subject or display.DASH,
            display.moment(t.created),
            display.moment(t.revoked),
        ]
        for t in tokens.rows
    )
    print_table(["ID", "NAME", "ROLE", "FOR", "CREATED", "REVOKED"], cells)
    views.say_if_more(tokens.rows, offset, tokens.total)


@app.command()
def revoke(token: Annotated[str, Argument(metavar="ID|NAME")], as_json: JsonFlag = False) -> None:
    """Stop accepting a token."""
    with connect() as client:
        revoked = client.call("DELETE", f"/tokens/{quote(token, safe='')}", Token)
    if as_json:
        print_json(revoked)
    else:
        say(f"Revoked the {revoked.role} token {revoked.id} ({revoked.name}).")
