"""`warpwatch cache stats` shows the hit rates of a workflow's embedding caches."""

from typing import Annotated

from typer import Argument, Option

from ....core.answers.caches import Caches
from ... import options
from ...command import JsonFlag
from ...render.caches import print_caches
from ...render.terminal import print_json
from .options import read_target


@options.with_filters(without="model")  # a cache's counters belong to no GPU model
def stats(
    name: Annotated[str | None, Argument(metavar="[WORKFLOW]", help="By default every workflow.")] = None,
    *,
    since: options.Since = "7d",
    until: options.Until = None,
    filters: options.Filters,
    rank: Annotated[int | None, Option(help="Only this rank.")] = None,
    target: Annotated[str, Option(help="The hit rate to size caches for.", metavar="RATE")] = "95%",
    limit: options.Limit = 500,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
) -> None:
    """Show a workflow's cache hit rates by table, stage times, and how large each cache should be."""
    from ...connect import connect

    filters["workflow"] = name or filters["workflow"]
    page = {"since": since, "until": until, "target": read_target(target), "limit": limit, "offset": offset}
    with connect() as client:
        answer = client.get("/caches", Caches, filters | {"rank": rank} | page)
    if as_json:
        print_json(answer)
    else:
        print_caches(answer, offset)
