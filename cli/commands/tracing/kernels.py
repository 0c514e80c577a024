"""`warpwatch kernels` ranks kernels across the fleet."""

from ....core.wire.tracing import FleetKernel, Kernels
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render.kernels import print_kernels
from ...render.terminal import print_csv, print_json

app = new_app()


@app.command()
@options.with_filters()
def kernels(
    *,
    since: options.Since = "7d",
    until: options.Until = None,
    filters: options.Filters,
    limit: options.Limit = 25,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Rank kernels by estimated GPU hours: their share of a workflow's traces, times its GPU hours."""
    page = {"since": since, "until": until, "limit": limit, "offset": offset}
    with connect() as client:
        ranking = client.get("/kernels", Kernels, filters | page)
    if as_json:
        print_json(ranking)
    elif as_csv:
        print_csv(ranking.rows, FleetKernel, first="name")
    else:
        print_kernels(ranking, offset)
