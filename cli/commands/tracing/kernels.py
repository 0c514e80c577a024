"""`warpwatch kernels`"""

from ....core import display
from ....core.wire.tracing import FleetKernel, Kernels
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render import usage as views
from ...render.terminal import print_table, say

app = new_app()
WORKFLOWS_SHOWN = 2
NAME_WIDTH = 70


@app.command()
def kernels(
    since: options.Since = "7d",
    until: options.Until = None,
    workflow: options.Workflow = None,
    team: options.Team = None,
    user: options.User = None,
    cluster: options.Cluster = None,
    limit: options.Limit = 25,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Rank kernels by estimated GPU hours: their share of a workflow's traces, times its GPU hours."""
    filters = {
        "workflow": workflow,
        "team": team,
        "user": user,
        "cluster": cluster,
        "since": since,
        "until": until,
    }
    with connect() as client:
        ranking = client.get("/kernels", Kernels, filters | {"limit": limit, "offset": offset})
    if views.printed_for_programs(ranking, FleetKernel, "name", as_json, as_csv):
        return
    when = views.period(ranking.since, ranking.until)
    if not ranking.total:
        say(
            f"No trace {when} holds GPU kernels. Take one with `warpwatch trace`, or set WARPWATCH_TRACE_EVERY."
        )
        return
    say(
        f"Estimated from {ranking.traces:,} trace{'s' * (ranking.traces != 1)} {when}, of workflows that hold "
        f"{display.percent(ranking.coverage)} of {display.hours(ranking.gpu_hours)} GPU hours"
        f"{views.origin_note(ranking.origins)}."
    )
    say()
    headers = ["KERNEL", ">~GPU h", ">SHARE", ">MEAN", ">~OCC", ">SM EFF", ">WARPS", "WORKFLOWS"]
    print_table(headers, map(_cells, ranking.rows))
    views.say_if_more(ranking.rows, offset, ranking.total)


def _cells(kernel: FleetKernel) -> list[str]:
    name, users = kernel.short_name, [use.workflow for use in kernel.workflows[:WORKFLOWS_SHOWN]]
    more = kernel.workflow_count - len(users)
    return [
        name if len(name) <= NAME_WIDTH else f"{name[: NAME_WIDTH - 1]}…",
        display.hours(kernel.estimated_gpu_hours),
        display.percent(kernel.gpu_hours_share, 1),
        display.duration(kernel.mean_us / 1e6),
        display.percent(kernel.occupancy),
        display.percent(kernel.measured_sm_efficiency),
        display.number(kernel.measured_active_warps),
        ", ".join(users) + (f" and {more} more" if more else ""),
    ]
