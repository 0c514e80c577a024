"""`warpwatch report` draws up a month's showback."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ....core.answers.month import Month, MonthRow
from ....core.errors import BadInput
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect, only_work_of
from ...render.month import print_month
from ...render.terminal import print_csv, print_json, say

app = new_app()


@app.command()
@options.with_filters()
def report(
    *,
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="In UTC.  [default: the last that is over]")
    ] = None,
    by: Annotated[str, Option(help="team, user, workflow, cluster, model, package or host.")] = "team",
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE.html", help="Write one HTML file, to mail or print."),
    ] = None,
    filters: options.Filters,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Show a month's held, recoverable and unallocated GPU hours and their cost, and what changed."""
    if output and (as_json or as_csv or output.suffix.lower() in (".csv", ".json", ".pdf")):
        raise BadInput("--output writes only HTML", "name a .html file, or redirect --csv or --json with >")
    with connect() as client:
        answer = client.get("/report", Month, filters | {"month": month, "by": by.lower()})
        only = only_work_of(client)
    if output:
        from ....dashboards.report import report_file  # slow to load

        output.write_text(report_file(answer, filters | {"the work of": only or None}), "utf-8")
        say(f"Wrote the report for {answer.month} to {output}.")
    elif as_json:
        print_json(answer)
    elif as_csv:
        print_csv(answer.rows, MonthRow, first="name", only=only)
    else:
        print_month(answer)
