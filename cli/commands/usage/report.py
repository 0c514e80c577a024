"""`warpwatch report` draws up a month's showback."""

from typing import Annotated

from typer import Option

from ....core.answers.month import Month, MonthRow
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render.month import print_month
from ...render.terminal import print_csv, print_json

app = new_app()


@app.command()
@options.with_filters()
def report(
    *,
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="In UTC.  [default: the last that is over]")
    ] = None,
    by: Annotated[str, Option(help="team, user, workflow, cluster, model, package or host.")] = "team",
    filters: options.Filters,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Show a month's held, recoverable and unallocated GPU hours and their cost, and what changed."""
    with connect() as client:
        answer = client.get("/report", Month, filters | {"month": month, "by": by.lower()})
    if as_json:
        print_json(answer)
    elif as_csv:
        print_csv(answer.rows, MonthRow, first="name")
    else:
        print_month(answer)
