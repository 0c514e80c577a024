"""`warpwatch jobs` lists jobs by the GPU hours they hold."""

from typing import Annotated

from typer import Argument

from ....core.answers.usage import Job, Jobs
from ....core.errors import BadInput
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect, only_work_of
from ...render.terminal import print_csv, print_json
from ...render.usage import print_jobs

app = new_app()


@app.command()
@options.with_filters()
def jobs(
    name: Annotated[str | None, Argument(metavar="[WORKFLOW]", help="By default every workflow.")] = None,
    *,
    since: options.Since = "7d",
    until: options.Until = None,
    filters: options.Filters,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List jobs, largest first, and say which can be traced now."""
    if name and filters["workflow"] not in (None, name):
        raise BadInput(f"{name!r} and --workflow name different workflows", "give only one")
    filters["workflow"] = name or filters["workflow"]
    page = {"since": since, "until": until, "limit": limit, "offset": offset}
    with connect() as client:
        answer = client.get("/jobs", Jobs, filters | page)
        only = only_work_of(client) if as_csv else ""
    if as_json:
        print_json(answer)
    elif as_csv:
        print_csv(answer.rows, Job, first="job", only=only)
    else:
        print_jobs(answer, offset)
