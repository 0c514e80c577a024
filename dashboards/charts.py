"""Builds Plotly figures as plain data.

A colour named `--x` is the style sheet's, so charts follow the theme.
"""

import html
from collections.abc import Sequence
from datetime import datetime
from typing import Any

Figure = dict[str, Any]
SERIES = tuple(f"--series-{number}" for number in range(1, 7))
PERCENT_AXIS = {"tickformat": ".0%", "hoverformat": ".1%", "range": [-0.02, 1.03]}


def text(name: str, most: int = 80) -> str:
    """Shorten and escape a name, since Plotly reads tags in any text that it draws."""
    return html.escape(name if len(name) <= most else f"{name[: most - 1]}…", quote=False)


def stamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M")


def line(name: str, x: Sequence[Any], y: Sequence[float | None], colour: int, **more: Any) -> Figure:
    """Build one line. An unknown value leaves a gap, and a value between two gaps gets a marker."""
    known = [False, *(value is not None for value in y), False]
    alone = [known[at + 1] and not (known[at] or known[at + 2]) for at in range(len(y))]
    markers = {
        "mode": "lines+markers",
        "marker": {"size": [5 * single for single in alone], "line": {"width": 0}},
    }
    return {
        "type": "scatter",
        "name": text(name, 40),
        "x": x,
        "y": [value if value is None else float(f"{value:.4g}") for value in y],
        "line": {"color": SERIES[colour % len(SERIES)], "width": 1.6},
        **(markers if any(alone) else {"mode": "lines"}),
        **more,
    }


def lines(traces: list[Figure], xaxis: Figure, yaxis: Figure, **layout: Any) -> Figure | None:
    """Build a figure of several lines, or return None if none has a known value."""
    known = [trace for trace in traces if any(value is not None for value in trace["y"])]
    most = max((value for trace in known for value in trace["y"] if value), default=1)
    axes = {"xaxis": xaxis, "yaxis": {"range": [-0.02 * most, 1.2 * most], "fixedrange": True} | yaxis}
    return (
        {"data": known, "layout": {"hovermode": "x unified", "showlegend": len(traces) > 1} | axes | layout}
        if known
        else None
    )


def vertical_line(x: object, label: str) -> Figure:
    return {
        "type": "line",
        "x0": x,
        "x1": x,
        "y0": 0,
        "y1": 1,
        "yref": "paper",
        "line": {"color": "--muted", "dash": "dot", "width": 1.5},
        "label": {"text": label, "textposition": "end", "textangle": 0, "xanchor": "right", "yanchor": "top"},
    }
