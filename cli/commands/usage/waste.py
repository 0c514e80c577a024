"""`warpwatch waste` lists the GPU hours that can be recovered."""

from typing import Annotated

from typer import Option

from ....core.answers.waste import Waste, WasteRow
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect, only_work_of
from ...render.terminal import print_csv, print_json
from ...render.waste import print_waste

app = new_app()


@app.command()
@options.with_filters()
def waste(
    *,
    since: options.Since = "7d",
    until: options.Until = None,
    by: Annotated[
        str, Option(help="workflow, job, user, team, package, model, host or cluster.")
    ] = "workflow",
    filters: options.Filters,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List the GPU hours that can be recovered, with their cost, their cause and what to do."""
    page = {"since": since, "until": until, "by": by.lower(), "limit": limit, "offset": offset}
    with connect() as client:
        answer = client.get("/waste", Waste, filters | page)
        only = only_work_of(client) if as_csv else ""
    if as_json:
        print_json(answer)
    elif as_csv:
        print_csv(answer.rows, WasteRow, first="name", only=only)
    else:
        print_waste(answer, offset)
