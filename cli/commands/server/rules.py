"""`warpwatch rules`"""

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument

from ....core.errors import BadInput
from ....core.rules import Rules
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.terminal import print_json, print_table, say

app = new_app("Rename workflows and map users to teams, in all history too.")


@app.command("set")
def set_rules(
    file: Annotated[Path, Argument(metavar="FILE", help="TOML with [[rename]] and [teams].")],
) -> None:
    """Replace the rules with those in a file. An empty file removes them all."""
    try:
        rules = msgspec.toml.decode(file.read_text("utf-8-sig"), type=Rules)
    except ValueError as error:
        raise BadInput(f"{file} does not hold valid rules ({error}): see docs/operating.md") from error
    with connect() as client:
        client.call("PUT", "/rules", Rules, body=rules)
    say(
        f"The rules now apply to all history. Renames: {len(rules.rename)}. Users with a team: {len(rules.teams)}."
    )


@app.command()
def show(as_json: JsonFlag = False) -> None:
    """Print the rules in force."""
    with connect() as client:
        rules = client.get("/rules", Rules)
    if as_json:
        print_json(rules)
        return
    print_table(["WORKFLOWS MATCHING", "ARE NAMED"], ([rule.match, rule.workflow] for rule in rules.rename))
    say()
    print_table(["USER", "TEAM"], sorted(rules.teams.items()))
