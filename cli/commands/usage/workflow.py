"""`warpwatch workflow`"""

from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from ....core import display
from ....core.answers.usage import Comparison, WorkflowDetail
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render import usage as views
from ...render.terminal import print_json, print_table, say

app = new_app()
POINTS_SHOWN = 12


@app.command()
def workflow(
    name: Annotated[str, Argument(metavar="WORKFLOW", help="Its name, as `top` lists it.")],
    since: Annotated[
        str | None, Option(metavar="TIME", help="As for `top`.  [default: 7d, or all with --compare]")
    ] = None,
    until: options.Until = None,
    compare: Annotated[
        str | None,
        Option(metavar="TIME", help="Compare before and after this time, such as 2h."),
    ] = None,
    job: options.Job = None,
    user: options.User = None,
    cluster: options.Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a workflow's figures over time, and what it asks of CPUs and storage."""
    params = {"since": since, "until": until, "at": compare, "job": job, "user": user, "cluster": cluster}
    # Dots are escaped so that the name ".." is not taken for a step in the path.
    path = quote(name, safe="", errors="replace").replace(".", "%2E")
    with connect() as client:
        if compare:
            answer = client.get(f"/comparisons/{path}", Comparison, params)
        else:
            answer = client.get(f"/workflows/{path}", WorkflowDetail, params)
    if as_json:
        print_json(answer)
    elif isinstance(answer, Comparison):
        _print_comparison(answer)
    else:
        _print_detail(answer)


def _print_comparison(comparison: Comparison) -> None:
    before, after = (
        views.period(p.since, p.until) for p in (comparison.before_period, comparison.after_period)
    )
    say(
        f"{comparison.name}{views.origin_note(comparison.origins)}: before is {before}, and after is {after}."
    )
    say()
    sides = [
        ["before", *views.figure_cells(comparison.before)],
        ["after", *views.figure_cells(comparison.after)],
    ]
    print_table(["", *views.FIGURE_HEADERS], sides)
    efficiency, warps = comparison.change["sm_efficiency"], comparison.change["active_warps"]
    empty = [side for side in ("before", "after") if not getattr(comparison, side).gpu_hours]
    if empty:
        say()
        say(f"No GPU time is stored {' or '.join(empty)} that time, so there is nothing to compare.")
    elif efficiency is not None and warps is not None:
        say()
        say(f"SM efficiency changed by {efficiency * 100:+.1f} points, and active warps by {warps:+.1f}.")


def _print_detail(detail: WorkflowDetail) -> None:
    say(f"{detail.name} {views.period(detail.since, detail.until)}{views.origin_note(detail.origins)}")
    if not detail.series:
        say("It held no GPU in this period. `--since all` includes older data.")
        return
    facts = {
        "Users": detail.users,
        "Teams": detail.teams,
        "Packages": detail.packages,
        "Models": detail.models,
    }
    for title, names in facts.items():
        if names:
            say(f"{title}: {', '.join(names[:5])}{f' and {len(names) - 5} more' * (len(names) > 5)}")
    say()
    latest = [
        [display.moment(p.time), display.number(p.gpus), *views.figure_cells(p)]
        for p in detail.series[-POINTS_SHOWN:]
    ]
    step = f"LATEST, BY {display.duration(detail.step_s)}"
    print_table(
        [step, ">GPUS", *views.FIGURE_HEADERS], [*latest, ["whole period", "", *views.figure_cells(detail)]]
    )
    _print_load(detail)


def _print_load(detail: WorkflowDetail) -> None:
    means, load = detail.means, detail.io
    if load:
        say()
        read, written = display.size(load.read_bytes), display.size(load.write_bytes)
        from_cache = (
            "unknown on a network filesystem" if load.network_fs else display.percent(load.page_cache_share)
        )
        _say_known({"Read": read, "Written": written, "From the page cache": from_cache})
        cores, pressure = display.number(means["cpu_cores"]), display.percent(means["io_pressure"])
        _say_known({"CPU cores for each GPU": cores, "I/O pressure": pressure})
    if cause := detail.likely_cause:
        say(f"Likely cause: {cause.cause}: {cause.evidence}. {cause.fix}")


def _say_known(figures: dict[str, str]) -> None:
    if known := [f"{title}: {value}." for title, value in figures.items() if value != display.DASH]:
        say(" ".join(known))
