"""`warpwatch rules` sets and shows renames, teams, prices and exemptions."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument

from ....core.answers.usage import Ranking
from ....core.errors import BadInput
from ....core.rules import Rules
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.admin import print_rules, print_rules_applied, print_unpriced
from ...render.terminal import print_json

app = new_app("Set renames, teams, prices and exemptions, for all history too.")


@app.command("set")
def set_rules(
    file: Annotated[
        Path, Argument(metavar="FILE", help="TOML with [[rename]], [teams], [[price]] and [[exempt]].")
    ],
) -> None:
    """Replace the rules with those in a file. An empty file removes them all.

    \b
    currency = "USD"
    [[price]]
    model = "H100"
    per_hour = 2.50
    """
    rules = read_rules(file)
    with connect() as client:
        client.call("PUT", "/rules", Rules, body=rules)
        print_rules_applied(rules)
        if rules.price:
            print_unpriced(
                rules, client.get("/workflows", Ranking, {"by": "model", "all": True, "since": "30d"})
            )


def read_rules(file: Path) -> Rules:
    """Read a rules file. A price may be in quotes, and a job's number without them."""
    try:
        written = tomllib.loads(file.read_text("utf-8-sig"))
        for each in exempt if isinstance(exempt := written.get("exempt"), list) else ():
            if isinstance(each, dict) and type(each.get("job")) is int:
                each["job"] = str(each["job"])
        return msgspec.convert(written, Rules, strict=False)
    except ValueError as error:
        raise BadInput(f"{file} does not hold valid rules ({error})", "see docs/rules.md") from error


@app.command()
def show(as_json: JsonFlag = False) -> None:
    """Print the rules in force."""
    with connect() as client:
        rules = client.get("/rules", Rules)
    if as_json:
        print_json(rules)
    else:
        print_rules(rules)
