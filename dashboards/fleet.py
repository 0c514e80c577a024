"""Draws the Fleet page, with what can be recovered and the ranking, and the Waste page with all of the former."""

from collections import defaultdict
from typing import NamedTuple

from fastapi import Request, Response
from msgspec.structs import replace

from ..api.auth import Viewer
from ..api.http import Limit, Offset, Selected, Since, Until
from ..api.reports.names import list_names
from ..api.reports.periods import read_period
from ..api.reports.ranking import RankingOptions, SummedGroups, rank
from ..api.reports.recovery.waste import list_waste
from ..api.routes.workflows import Ranked
from ..api.services import TheServices
from ..api.store.traces.targets import live_workflows
from ..api.store.usage.sums import Selection
from ..core import display
from ..core.answers.usage import Grouping, RankedRow, Ranking
from ..core.answers.waste import WasteGrouping, WasteRow
from ..core.figures.verdicts import LOW_WARP_FILL
from . import charts
from .frame import MOST_CSV_ROWS, Format, csv_download, links_of, page_router, render
from .glossary import VERDICTS
from .links import Links

router = page_router()
MOST_POINTS = 1000
WASTE_SHOWN = 8
WARP_SLOTS = 64


class Stage(NamedTuple):
    term: str
    gpu_hours: float | None


@router.get("/")
def fleet(
    caller: Viewer,
    request: Request,
    services: TheServices,
    selection: Selected,
    options: Ranked,
    since: Since = "7d",
    until: Until = None,
    format: Format = "html",
) -> Response:
    with services.store.read() as connection:
        period = read_period(connection, since, until)
        if format == "csv":
            whole = rank(connection, selection, period, replace(options, limit=MOST_CSV_ROWS, offset=0))
            return csv_download("ranking", RankedRow, whole.rows, "name")
        waste = list_waste(connection, selection, period, limit=WASTE_SHOWN)
        summed = SummedGroups(connection, selection, period, options.by)
        ranking = summed.ranking(options)
        largest = summed.ranking(RankingOptions(by=options.by, below=None, limit=MOST_POINTS))
        names = list_names(connection)
        lists_all = options.by == "workflow" and selection == Selection() and largest.total <= MOST_POINTS
        running = live_workflows(connection) if lists_all and until is None else set()
    links = links_of(request)
    # Time that nobody holds has no team, user or package.
    of_owner = caller.private or any(
        getattr(selection, key) is not None for key in ("workflow", "job", "team", "user", "package")
    )
    return render(
        request,
        "fleet",
        caller,
        origins=ranking.origins or names.origins,
        since=since,
        waste=waste,
        ranking=ranking,
        options=options,
        names=names,
        stages=_stages(ranking)[of_owner:],
        largest=largest,
        unranked=sorted(running - {"", *(row.name for row in largest.rows)}),
        scatter=_scatter(largest, options.below or LOW_WARP_FILL, links),
        row_link=lambda row: _row_link(links, options.by, row),
    )


@router.get("/waste")
def all_waste(
    caller: Viewer,
    request: Request,
    services: TheServices,
    selection: Selected,
    by: WasteGrouping = "workflow",
    since: Since = "7d",
    until: Until = None,
    limit: Limit = 50,
    offset: Offset = 0,
    format: Format = "html",
) -> Response:
    with services.store.read() as connection:
        period = read_period(connection, since, until)
        if format == "csv":
            whole = list_waste(connection, selection, period, by, MOST_CSV_ROWS)
            return csv_download("waste", WasteRow, whole.rows, "name")
        waste, names = list_waste(connection, selection, period, by, limit, offset), list_names(connection)
    values = {"since": since, "waste": waste, "names": names, "limit": limit, "offset": offset}
    return render(request, "waste", caller, origins=waste.origins or names.origins, **values)


def _stages(ranking: Ranking) -> list[Stage]:
    return [
        Stage("installed", ranking.gpu_hours),
        Stage("allocated", ranking.held_gpu_hours),
        Stage("busy", ranking.busy_gpu_hours),
        Stage("sm_active", ranking.sm_active_gpu_hours),
        Stage("warp_active", ranking.warp_active_gpu_hours),
    ]


def _row_link(links: Links, by: Grouping, row: RankedRow) -> str:
    if by == "workflow":
        return links.within("/workflow", workflow=row.name)
    return links.here(by=None, **{by: row.name or ""})


def _scatter(ranking: Ranking, threshold: float, links: Links) -> charts.Figure | None:
    by_verdict = defaultdict(list)
    for row in ranking.rows:
        if row.warp_fill is not None:
            by_verdict[row.verdict].append(row)
    if not by_verdict:
        return None
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": term.label,
            "x": [round(row.warp_fill * WARP_SLOTS, 2) for row in rows],
            "y": [float(f"{row.gpu_hours_share:.3g}") for row in rows],
            "text": list(map(_describe, rows)),
            "customdata": [_row_link(links, ranking.by, row) for row in rows],
            "hoverinfo": "text",
            "cliponaxis": False,
            "marker": {
                "color": f"--dot-{verdict}",
                "size": 9 if len(ranking.rows) < 200 else 6,
                "opacity": 0.85,
            },
        }
        for verdict, term in VERDICTS.items()
        if (rows := by_verdict.get(verdict))
    ]
    edge = threshold * WARP_SLOTS
    band = {"type": "rect", "x0": -1, "x1": edge, "y0": 0, "y1": 1, "yref": "paper", "layer": "below"}
    layout = {
        "showlegend": True,
        "hovermode": "closest",
        "xaxis": {
            "title": {"text": f"Average active warps, of {WARP_SLOTS}"},
            "range": [-1, min(WARP_SLOTS, max(32, edge, *(max(trace["x"]) for trace in traces)) + 2)],
            "dtick": 8,
        },
        "yaxis": {"title": {"text": "Share of GPU hours"}, "tickformat": "~%", "rangemode": "tozero"},
        "shapes": [
            band | {"fillcolor": "--band", "line": {"width": 0}},
            charts.vertical_line(edge, f"under {edge:g} warps "),
        ],
    }
    return {"data": traces, "layout": layout}


def _describe(row: RankedRow) -> str:
    return (
        f"<b>{charts.text(row.name or '(none)')}</b><br>"
        f"{display.hours(row.gpu_hours)} GPU hours ({display.percent(row.gpu_hours_share, 1)})<br>"
        f"{display.number(row.active_warps)} active warps, SM efficiency {display.percent(row.sm_efficiency)}"
    )
