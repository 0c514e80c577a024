"""Draws the charts of one disk in a block I/O trace."""

from ..core.io_report import DeviceIo
from .charts import SERIES, Figure, line, lines

SECTORS_PER_GIB = 2**30 // 512
PAYLOADS_SHOWN = 8
_SECONDS = {"ticksuffix": " s", "showgrid": False}


def _over_time(device: DeviceIo, **series: list[float]) -> Figure | None:
    traces = [
        line(
            name.replace("_", " "),
            [round(at * device.timeline.slice_s, 6) for at in range(len(values))],
            values,
            colour,
        )
        for colour, (name, values) in enumerate(series.items())
    ]
    return lines(traces, _SECONDS, {"hoverformat": ",.1f"})


def bandwidth(device: DeviceIo) -> Figure | None:
    return _over_time(device, Read=device.timeline.read_mb_s, Write=device.timeline.write_mb_s)


def queue_depth(device: DeviceIo) -> Figure | None:
    return _over_time(device, Queue_depth=device.timeline.queue_depth)


def payloads(device: DeviceIo) -> Figure | None:
    directions = {
        "Read": device.read.payloads[:PAYLOADS_SHOWN],
        "Write": device.write.payloads[:PAYLOADS_SHOWN],
    }
    sizes = sorted({payload.kib for found in directions.values() for payload in found})
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": [f"{payload.kib:g} KiB" for payload in found],
            "y": [payload.requests_pct for payload in found],
            "marker": {"color": colour, "line": {"width": 0}},
        }
        for colour, (name, found) in zip(SERIES, directions.items(), strict=False)
    ]
    xaxis = {"type": "category", "categoryarray": [f"{kib:g} KiB" for kib in sizes]}
    return lines(traces, xaxis, {"ticksuffix": "%", "hoverformat": ".1f"}, bargap=0.5)


def lba_map(device: DeviceIo) -> Figure | None:
    """Chart where on the disk requests went over time, coloured by the share of bytes written."""
    found = device.lba_map
    read, written = (
        {(column, row): size for column, row, size in cells} for cells in (found.read, found.write)
    )
    shares = {
        cell: written.get(cell, 0) / (read.get(cell, 0) + written.get(cell, 0) or 1)
        for cell in read | written
    }
    if not shares:
        return None
    columns, rows = (range(max(places) + 1) for places in zip(*shares, strict=True))
    cells = {
        "type": "heatmap",
        "x": [round(column * found.column_s, 6) for column in range(len(columns) + 1)],
        "y": [
            (found.first_sector + row * found.row_sectors) / SECTORS_PER_GIB for row in range(len(rows) + 1)
        ],
        "z": [[shares.get((column, row)) for column in columns] for row in rows],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, SERIES[0]], [1, SERIES[1]]],
        "colorbar": {"tickvals": [0, 1], "ticktext": ["Read", "Write"], "thickness": 10, "outlinewidth": 0},
        "hoverongaps": False,
        "hovertemplate": "%{x}, %{y}: %{z:.0%} written<extra></extra>",
    }
    return {
        "data": [cells],
        "layout": {"xaxis": _SECONDS, "yaxis": {"ticksuffix": " GiB", "zeroline": False}},
    }
