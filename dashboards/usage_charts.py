"""Draws the charts of a workflow or job."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any

from ..api.reports.heatmap import Heatmap, HeatRow
from ..core.answers.caches import Caches
from ..core.answers.usage import Comparison, WorkflowDetail
from .charts import PERCENT_AXIS, SERIES, Figure, line, lines, stamp, text, vertical_line
from .glossary import TERMS

Reader = Callable[[Any], float | None]
_LABELLED_ROWS = 32


class TimeAxis:
    """One range for all of a page's charts, with the compared moment marked."""

    def __init__(self, detail: WorkflowDetail, comparison: Comparison | None) -> None:
        self._axis: Figure = {"type": "date", "hoverformat": "%Y-%m-%d %H:%M UTC", "showgrid": False}
        if detail.series:
            margin = timedelta(seconds=detail.step_s if len(detail.series) == 1 else 0)
            self._axis["range"] = [
                stamp(detail.series[0].time - margin),
                stamp(detail.series[-1].time + margin),
            ]
        change = comparison and comparison.before_period.until
        self._shapes = [vertical_line(stamp(change), "change ")] if change else []

    def chart(
        self, points: Sequence[Any], step_s: int, series: Mapping[str, Reader], yaxis: Figure
    ) -> Figure | None:
        """Chart series over time. Steps without a point are gaps, not lines from one job to the next."""
        step, times, spaced = timedelta(seconds=step_s), [], []
        for point, following in zip(points, [*points[1:], None], strict=False):
            times.append(stamp(point.time))
            spaced.append(point)
            if following and following.time > point.time + step:
                times.append(stamp(point.time + step))
                spaced.append(None)
        traces = [
            line(name, times, [point and read(point) for point in spaced], colour)
            for colour, (name, read) in enumerate(series.items())
        ]
        return lines(traces, self._axis, yaxis, shapes=self._shapes)


def _figures(*keys: str) -> dict[str, Reader]:
    return {TERMS[key].label: attrgetter(key) for key in keys}


def _means(**labels: str) -> dict[str, Reader]:
    return {label: lambda point, name=name: point.means[name] for name, label in labels.items()}


def over_time(detail: WorkflowDetail, caches: Caches, axis: TimeAxis) -> dict[str, Figure | None]:
    def chart(series: Mapping[str, Reader], yaxis: Figure) -> Figure | None:
        return axis.chart(detail.series, detail.step_s, series, yaxis)

    plain = {"hoverformat": ",.1f"}
    traffic = _means(disk_read_mib_s="From disk", disk_write_mib_s="To disk")
    waits = _means(io_pressure="I/O pressure", cpu_saturation="CPU limit used", worker_busy="Feeders busy")
    rates = _figures("sm_efficiency", "miss_time_share", "l1_hit_rate", "dram_hit_rate")
    return {
        "activity": chart(_figures("sm_efficiency", "gpu_util", "warp_fill"), PERCENT_AXIS),
        "limits": chart(
            _figures("tensor_active", "flop_util", "dram_active", "achieved_occupancy"), PERCENT_AXIS
        ),
        "gpus": chart({"GPUs held": attrgetter("gpus")}, plain),
        "power": chart(_figures("power_w"), plain | {"ticksuffix": " W"}),
        "traffic": chart(traffic, plain),
        "waits": chart(waits, PERCENT_AXIS),
        "hits": axis.chart(caches.series, caches.step_s or 0, rates, PERCENT_AXIS),
    }


def row_name(row: HeatRow) -> str:
    if row.gpu is None:
        return row.host
    return f"{row.host} GPU {row.gpu.removeprefix('GPU-')[:12] if row.index is None else row.index}"


def heat(found: Heatmap) -> Figure | None:
    if all(row.mean is None for row in found.rows):
        return None
    count = len(found.rows)
    names = [text(row_name(row), 40) for row in found.rows]
    # Parts of one GPU share its index, and equal names would share a row.
    names = [name + "\u200b" * names[:at].count(name) for at, name in enumerate(names)]
    edges = [*found.times, found.times[-1] + timedelta(seconds=found.step_s)]
    cells = {
        "type": "heatmap",
        "x": list(map(stamp, edges)),
        "y": names,
        "z": [row.values for row in found.rows],
        "zmin": 0,
        "zmax": 1,
        "ygap": int(count <= _LABELLED_ROWS),
        "colorscale": [[0, "--heat-idle"], [0.08, "--heat-low"], [0.4, "--heat-mid"], [1, "--heat-high"]],
        "colorbar": {"tickformat": ".0%", "thickness": 10, "outlinewidth": 0, "ypad": 6},
        "hoverongaps": False,
        "hovertemplate": "%{y}<br>%{x|%Y-%m-%d %H:%M} UTC: %{z:.0%}<extra></extra>",
    }
    yaxis = {
        "type": "category",
        "range": [count - 0.5, -0.5],
        "showgrid": False,
        "fixedrange": True,
        "ticks": "",
        "tickfont": {"size": 11},
    }
    idle = [name for name, row in zip(names, found.rows, strict=True) if row.lagging]
    marks = {
        "type": "scatter",
        "mode": "markers",
        "x": [stamp(edges[0])] * len(idle),
        "y": idle,
        "marker": {"symbol": "triangle-right", "size": 9, "color": "--text"},
        "cliponaxis": False,
        "hovertemplate": "%{y}: an idle rank<extra></extra>",
    }
    xaxis = {"type": "date", "showgrid": False, "range": [stamp(edges[0]), stamp(edges[-1])]}
    return {
        "data": [cells, marks] if idle else [cells],
        "layout": {"xaxis": xaxis, "yaxis": yaxis, "showlegend": False},
        "height": 50 + min(max(80, 15 * count), 15 * _LABELLED_ROWS),
    }


def miss_curves(caches: Caches) -> Figure | None:
    traces = []
    tables = [(table, table.curve.points) for table in caches.rows if table.curve and table.curve.points]
    for colour, (table, points) in enumerate(tables[: len(SERIES)]):
        traces.append(line(table.name, [p.rows for p in points], [1 - p.hit_rate for p in points], colour))
        if table.capacity_rows and table.l1_hit_rate is not None:
            now = line(
                f"{table.name} now", [table.capacity_rows], [1 - table.l1_hit_rate], colour, showlegend=False
            )
            traces.append(now | {"marker": {"size": 9, "color": SERIES[colour]}})
    xaxis = {"type": "log", "title": {"text": "Cache rows for each rank"}, "dtick": 1, "hoverformat": ",d"}
    return lines(traces, xaxis, PERCENT_AXIS, hovermode="closest")
