"""Prints block I/O reports, one column for each device of each trace."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.display import DASH, duration, number, size
from ...core.io_report import DeviceIo, Direction, IoReport
from .terminal import print_table, say

MOST_COLUMNS = 4
TOP_PROCESSES = 5
TOP_PAYLOADS = 3
SPARK_WIDTH = 24
SPARKS = "▁▂▃▄▅▆▇█"


class _Column(NamedTuple):
    report: IoReport
    device: DeviceIo

    @property
    def label(self) -> str:
        return f"{self.device.name} ({self.device.device})" if self.device.name else self.device.device


def print_io_reports(reports: Sequence[IoReport], *, show_slices: bool = False) -> None:
    """Print reports side by side, then each device's processes. A report's `file` heads its columns."""
    columns = [_Column(report, device) for report in reports for device in report.devices]
    for first in range(0, len(columns), MOST_COLUMNS):
        _print_figures(columns[first : first + MOST_COLUMNS])
        say()
    for column in columns:
        _print_details(column, show_slices)
    for report in reports:
        for warning in report.warnings:
            say(f"{report.file}: {warning}")


def _print_figures(columns: list[_Column]) -> None:
    figures = [_figures(column) for column in columns]
    rows = [[label, *(cells[label] for cells in figures)] for label in figures[0]]
    titles = [column.report.file.removesuffix(".gz").removesuffix(".txt") for column in columns]
    print_table(["", *titles], [row for row in rows if set(row[1:]) != {DASH}])


def _figures(column: _Column) -> dict[str, str]:
    report, device = column
    depth = f"{number(device.queue_depth_mean)} / {number(device.queue_depth_mean_busy)}"
    apart = {"flushes": device.flushes, "discards": device.discards, "other": device.other_requests}
    trouble = {"errors": device.errors, "requeues": device.requeues}
    unmatched = device.unmatched_issues + device.unmatched_completions
    sliced = len(device.slices.queue_depth) > 1
    return {
        "Device": column.label,
        "Run time": duration(device.span_s or None),
        "Read volume (requests)": f"{_pct(device.read_volume_pct)} ({_pct(device.read_requests_pct)})",
        "Queue depth mean / busy / max": f"{depth} / {number(device.queue_depth_max, 0)}",
        "  per slice, p5-p95": _range(device.queue_depth_p5, device.queue_depth_p95) if sliced else DASH,
        "  over time": _spark(device.timeline.queue_depth),
        **_direction("Read", device.read, device.timeline.read_mb_s, sliced, report.persistence),
        **_direction("Write", device.write, device.timeline.write_mb_s, sliced, report.persistence),
        "Queue limit, KiB": number(device.limits.get("max_sectors_kb"), 0),
        "Queue limit, segments": number(device.limits.get("max_segments"), 0),
        "Requests without data": _counts(apart),
        "Trouble": _counts(trouble),
        "Lost events / unmatched": f"{report.lost_events:,} / {unmatched:,}",
    }


def _direction(
    name: str, sums: Direction, mb_s: list[float], sliced: bool, persistence: int
) -> dict[str, str]:
    latency = sums.latency_us
    percentiles = (latency.p50, latency.p99, latency.max) if latency else ()
    payloads = [payload for payload in sums.payloads[:TOP_PAYLOADS] if payload.requests_pct >= 1]
    runs = f", runs: {sums.sequential_streams:,}" if sums.sequential_streams else ""
    cells = {
        "requests": f"{sums.requests:,} ({size(sums.bytes)})",
        "MB/s": number(sums.mb_s),
        "MB/s per slice, p5-p95": _range(sums.mb_s_p5, sums.mb_s_p95) if sliced else DASH,
        "MB/s over time": _spark(mb_s),
        "payload, KiB": ", ".join(
            f"{p.kib:g} ({p.requests_pct:.0f}%)" for p in payloads or sums.payloads[:1]
        ),
        f"sequential volume (>{persistence})": _pct(sums.sequential_volume_pct) + runs,
        "latency p50 / p99 / max": " / ".join(duration(value / 1e6) for value in percentiles),
    }
    return {f"{name} {label}": cell if sums.requests else DASH for label, cell in cells.items()}


def _print_details(column: _Column, show_slices: bool) -> None:
    device = column.device
    if not device.processes:
        return
    say(f"{column.report.file}, {column.label}")
    print_table(
        ["Process", ">PID", ">Requests", ">Read", ">Written"],
        [
            [
                p.name,
                DASH if p.pid is None else str(p.pid),
                f"{p.requests:,}",
                size(p.read_bytes),
                size(p.write_bytes),
            ]
            for p in device.processes[:TOP_PROCESSES]
        ],
    )
    if device.queues:
        say(
            "Requests by queue: " + ", ".join(f"{queue.queue}: {queue.requests:,}" for queue in device.queues)
        )
    if show_slices:
        slices = device.slices
        values = enumerate(zip(slices.read_mb_s, slices.write_mb_s, slices.queue_depth, strict=True))
        print_table(
            [">From (s)", ">Read MB/s", ">Write MB/s", ">Queue depth"],
            [[f"{index * slices.slice_s:g}", *map(number, row)] for index, row in values],
        )
    say()


def _pct(value: float | None) -> str:
    return DASH if value is None else f"{value:.1f}%"


def _range(low: float | None, high: float | None) -> str:
    return f"{number(low)}-{number(high)}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count) or DASH


def _spark(values: list[float]) -> str:
    if not any(values):
        return DASH
    width = min(SPARK_WIDTH, len(values))
    groups = [
        values[len(values) * step // width : len(values) * (step + 1) // width] for step in range(width)
    ]
    means = [sum(group) / len(group) for group in groups]
    return "".join(SPARKS[round(mean / max(means) * (len(SPARKS) - 1))] for mean in means)
