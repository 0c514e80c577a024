"""`warpwatch top`"""

from typing import Annotated

from typer import Option

from ....core import display
from ....core.answers.usage import RankedRow, Ranking
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render import usage as views
from ...render.terminal import print_table, say

app = new_app()
CAUSES_SHOWN = 4


@app.command()
def top(
    since: options.Since = "7d",
    until: options.Until = None,
    by: Annotated[str, Option(help="workflow, team, user, package, model, host or cluster.")] = "workflow",
    verdict: Annotated[
        list[str] | None, Option(help="Only idle, underfed, low_occupancy, saturated, healthy or unmeasured.")
    ] = None,
    sort: Annotated[
        str, Option(help="gpu_hours, idle_gpu_hours, or another figure of --json.")
    ] = "gpu_hours",
    reverse: Annotated[bool, Option("--reverse", help="Smallest first.")] = False,
    everything: Annotated[bool, Option("--all", help="Drop the threshold.")] = False,
    below: Annotated[float | None, Option(help="The warp fill threshold.  [default: 0.125]")] = None,
    workflow: options.Workflow = None,
    team: options.Team = None,
    user: options.User = None,
    package: options.Package = None,
    model: options.Model = None,
    host: options.Host = None,
    cluster: options.Cluster = None,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Rank the workflows that keep under 8 of 64 warps active, by the GPU hours they hold."""
    filters = {"workflow": workflow, "team": team, "user": user, "package": package}
    filters |= {"model": model, "host": host, "cluster": cluster, "since": since, "until": until}
    order = {
        "by": by.lower(),
        "verdict": [word for given in verdict or () for word in given.lower().replace(",", " ").split()],
        "sort": sort.lower(),
        "reverse": reverse,
        "all": everything,
        "below": below,
    }
    with connect() as client:
        ranking = client.get("/workflows", Ranking, filters | order | {"limit": limit, "offset": offset})
    if not views.printed_for_programs(ranking, RankedRow, "name", as_json, as_csv):
        _print(ranking, offset)


def _print(ranking: Ranking, offset: int) -> None:
    when = views.period(ranking.since, ranking.until)
    if not ranking.gpu_hours:
        say(
            f"No GPU time was found {when}. `--since all` includes older data; `warpwatch hosts` shows who reports."
        )
        return
    total, held = display.hours(ranking.gpu_hours), display.hours(ranking.held_gpu_hours)
    say(f"{total} GPU hours {when}, {held} held by jobs{views.origin_note(ranking.origins)}.")
    say()
    if ranking.rows:
        hours, *others = views.FIGURE_HEADERS
        print_table([ranking.by.upper(), hours, ">SHARE", *others], map(_cells, ranking.rows))
    elif ranking.total:
        say(f"--offset {offset} is past the last of {ranking.total:,} rows.")
    else:
        threshold = f" under {display.percent(ranking.below, 1)} warp fill: --all drops the threshold"
        say(f"No {ranking.by} matches{threshold if ranking.below else ''}.")
    views.say_if_more(ranking.rows, offset, ranking.total)
    _print_footer(ranking)


def _cells(row: RankedRow) -> list[str]:
    hours, *others = views.figure_cells(row)
    name = (row.name or display.DASH) + " (shared GPUs)" * row.shared
    return [name, hours, display.percent(row.gpu_hours_share, 1), *others]


def _print_footer(ranking: Ranking) -> None:
    if ranking.idle_above_threshold or ranking.unjudged:
        say()
    if holders := [
        f"{r.name or display.DASH} ({display.hours(r.idle_gpu_hours)})" for r in ranking.idle_above_threshold
    ]:
        say(f"Most idle GPU hours above the threshold: {', '.join(holders)}.")
    if ranking.unjudged:
        causes = [
            f"{u.model or 'unknown model'}, {u.cause} ({display.hours(u.gpu_hours)})"
            for u in ranking.unjudged
        ]
        listed = "; ".join(causes[:CAUSES_SHOWN]) + "; more in --json" * (len(causes) > CAUSES_SHOWN)
        say(
            f"Not judged, for want of SM counters: {display.hours(ranking.unjudged_gpu_hours)} GPU hours. {listed}."
        )
