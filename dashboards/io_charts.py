"""The charts of one disk in a block I/O trace."""

from ..core import display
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
    return lines(traces, xaxis, {"ticksuffix": "%", "hoverformat": ".1f"})


def lba_map(device: DeviceIo) -> Figure | None:
    """Sequential streams show as slopes, and random access as a cloud."""
    found = device.lba_map
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": [round(column * found.column_s, 6) for column, _, _ in cells],
            "y": [
                round((found.first_sector + row * found.row_sectors) / SECTORS_PER_GIB, 6)
                for _, row, _ in cells
            ],
            "text": [display.size(size) for _, _, size in cells],
            "marker": {"color": colour, "size": 3, "symbol": "square", "opacity": 0.75},
        }
        for colour, name, cells in zip(SERIES, ("Read", "Write"), (found.read, found.write), strict=False)
    ]
    yaxis = {"ticksuffix": " GiB", "rangemode": "normal", "fixedrange": False}
    return lines(traces, _SECONDS, yaxis, hovermode="closest")
