"""`warpwatch top` ranks low-occupancy workflows by GPU hours."""

from typing import Annotated

from typer import Option

from ....core.answers.usage import RankedRow, Ranking
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect, only_work_of
from ...render.terminal import print_csv, print_json
from ...render.usage import print_ranking

app = new_app()


@app.command()
@options.with_filters()
def top(
    *,
    since: options.Since = "7d",
    until: options.Until = None,
    by: Annotated[str, Option(help="workflow, team, user, package, model, host or cluster.")] = "workflow",
    verdict: Annotated[
        list[str] | None,
        Option(
            help="Only idle, partly_idle, hung, underfed, low_occupancy, saturated, healthy or unmeasured."
        ),
    ] = None,
    sort: Annotated[
        str, Option(help="gpu_hours, idle_gpu_hours, or another figure of --json.")
    ] = "gpu_hours",
    reverse: Annotated[bool, Option("--reverse", help="Smallest first.")] = False,
    everything: Annotated[bool, Option("--all", help="Drop the threshold.")] = False,
    below: Annotated[float | None, Option(help="The warp fill threshold.  [default: 0.125]")] = None,
    filters: options.Filters,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Rank the workflows that keep under 8 of 64 warps active, by the GPU hours they hold."""
    page = {"since": since, "until": until, "limit": limit, "offset": offset}
    order = {
        "by": by.lower(),
        "verdict": [word for given in verdict or () for word in given.lower().replace(",", " ").split()],
        "sort": sort.lower(),
        "reverse": reverse,
        "all": everything,
        "below": below,
    }
    with connect() as client:
        ranking = client.get("/workflows", Ranking, filters | order | page)
        only = only_work_of(client) if as_csv else ""
    if as_json:
        print_json(ranking)
    elif as_csv:
        print_csv(ranking.rows, RankedRow, first="name", only=only)
    else:
        print_ranking(ranking, offset)
