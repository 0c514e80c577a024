"""Draws a month's report, as a page and as one file that can be mailed or printed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from dateutil.relativedelta import relativedelta
from fastapi import Query, Request, Response

from ..api.auth import Viewer
from ..api.http import Selected
from ..api.reports.names import list_names
from ..api.reports.recovery.month import draw_up_month
from ..api.services import TheServices
from ..core.answers.month import Month, MonthGrouping, MonthRow
from .frame import Format, csv_download, fill, page_router, render

router = page_router()
_STYLE_SHEETS = ("site.css", "figures.css")


@router.get("/report")
def report(
    caller: Viewer,
    request: Request,
    services: TheServices,
    selection: Selected,
    month: Annotated[str | None, Query(max_length=16)] = None,
    by: MonthGrouping = "team",
    format: Format = "html",
) -> Response:
    with services.store.read() as connection:
        found, names = draw_up_month(connection, selection, month, by), list_names(connection)
    if format == "csv":
        return csv_download(f"report-{found.month}", MonthRow, found.rows, "name")
    following = found.since + relativedelta(months=1)
    return render(
        request,
        "report",
        caller,
        origins=found.origins or names.origins,
        month=found,
        names=names,
        earlier=f"{found.previous_since:%Y-%m}",
        later=f"{following:%Y-%m}" if found.until == following else None,
    )


def report_file(month: Month, filters: Mapping[str, object]) -> str:
    """Write the Report page as one HTML document, which has no script or link and fetches nothing."""
    style = "".join((Path(__file__).with_name("static") / name).read_text("utf-8") for name in _STYLE_SHEETS)
    given = {name: value for name, value in filters.items() if value is not None}
    return fill("report_file", month=month, filters=given, style=style, links=None)
