"""`warpwatch token` creates, lists and revokes access tokens."""

from typing import Annotated

from typer import Argument, Option

from ....core.process.client import path_segment
from ....core.wire.access import NewToken, Token, Tokens
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.admin import print_new_token, print_revoked, print_tokens
from ...render.terminal import print_json

app = new_app("Create, list and revoke access tokens.")


@app.command()
def create(
    name: Annotated[str, Argument(metavar="[NAME]", help="What the token is for.")] = "",
    role: Annotated[str, Option(help="viewer, user, admin, host or join.")] = "viewer",
    user: Annotated[str, Option(help="Whose jobs a `user` token may trace.")] = "",
    host: Annotated[str, Option(help="The host that a `host` token speaks for.")] = "",
    expires: Annotated[str, Option(help="When it ends: 90d from now, or a date.  [default: never]")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Print a new token. It is shown this once."""
    wanted = {"role": role, "name": name, "subject": user or host} | ({"expires": expires} if expires else {})
    with connect(create=True) as client:
        token = client.post("/tokens", NewToken, wanted)
    if as_json:
        print_json(token)
    else:
        print_new_token(token)


@app.command("list")
def list_tokens(limit: options.Limit = 100, offset: options.Offset = 0, as_json: JsonFlag = False) -> None:
    """List tokens, without their secrets."""
    with connect(create=True) as client:
        tokens = client.get("/tokens", Tokens, {"limit": limit, "offset": offset})
    if as_json:
        print_json(tokens)
    else:
        print_tokens(tokens, offset)


@app.command()
def revoke(token: Annotated[str, Argument(metavar="ID|NAME")], as_json: JsonFlag = False) -> None:
    """Stop accepting a token."""
    with connect() as client:
        revoked = client.call("DELETE", f"/tokens/{path_segment(token)}", Token)
    if as_json:
        print_json(revoked)
    else:
        print_revoked(revoked)
