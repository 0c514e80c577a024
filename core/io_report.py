"""The report on a block I/O trace. Shares named `_pct` run from 0 to 100, and a MB is 10^6 bytes."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

OTHER_PROCESSES = "(other processes)"


class Payload(Struct):
    kib: float
    requests_pct: float
    bytes_pct: float


class Latency(Struct, kw_only=True):
    """From issue to completion, in microseconds. Percentiles have three significant digits."""

    mean: float
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


class Direction(Struct, kw_only=True):
    """A device's reads or its writes."""

    requests: int = 0
    bytes: int = 0
    iops: float | None = None
    mb_s: float | None = None
    mb_s_p5: float | None = None  # over the slices
    mb_s_p95: float | None = None
    payload_mode_kib: float | None = None
    payload_mode_pct: float | None = None
    payload_mode_by_bytes_kib: float | None = None
    payload_mode_by_bytes_pct: float | None = None
    payloads: list[Payload] = []  # the most frequent first
    sequential_volume_pct: float | None = None
    sequential_requests_pct: float | None = None
    sequential_streams: int = 0
    latency_us: Latency | None = None


class Slices(Struct, kw_only=True):
    """One value for each `slice_s` from the first issue. A rest under half as long joins the last."""

    slice_s: float = 1.0
    read_mb_s: list[float] = []
    write_mb_s: list[float] = []
    queue_depth: list[float] = []


class LbaMap(Struct, kw_only=True):
    """Where requests began, and when. A cell is (column, row, bytes); empty cells are left out."""

    column_s: float = 1.0
    first_sector: int = 0  # of row 0, in 512-byte sectors
    row_sectors: int = 1
    read: list[tuple[int, int, int]] = []
    write: list[tuple[int, int, int]] = []


class ProcessIo(Struct, kw_only=True):
    pid: int | None  # a thread's id where the trace has no process ids
    name: str
    requests: int
    read_bytes: int
    write_bytes: int


class QueueIo(Struct, kw_only=True):
    queue: int
    requests: int
    bytes: int


class DeviceIo(Struct, kw_only=True):
    device: str  # "259,0", or "nvme0n1" from nvme events alone
    name: str = ""
    limits: dict[str, int] = {}  # the queue's, where the trace records them
    span_s: float = 0.0
    read_volume_pct: float | None = None
    read_requests_pct: float | None = None
    queue_depth_mean: float | None = None
    queue_depth_mean_busy: float | None = None
    queue_depth_max: int | None = None
    queue_depth_p5: float | None = None  # over the slices
    queue_depth_p95: float | None = None
    busy_pct: float | None = None
    read: Direction
    write: Direction
    flushes: int = 0
    discards: int = 0
    other_requests: int = 0  # empty, administrative or passed through
    requeues: int = 0
    errors: int = 0
    unmatched_issues: int = 0
    unmatched_completions: int = 0
    processes: list[ProcessIo] = []  # the most bytes first
    queues: list[QueueIo] = []
    slices: Slices
    timeline: Slices  # the same figures at a resolution that suits a chart
    lba_map: LbaMap


class IoReport(Struct, kw_only=True):
    file: str = ""
    events: int = 0
    lost_events: int = 0
    unreadable_lines: int = 0
    persistence: int = 50  # a run of more requests than this is sequential
    warnings: list[str] = []
    devices: list[DeviceIo] = []


def hide_processes(report: IoReport, visible_pids: Collection[int]) -> IoReport:
    """Return a copy of the report in which all but the visible processes are one nameless row."""
    devices = [
        replace(device, processes=fold_processes(device.processes, visible_pids)) for device in report.devices
    ]
    return replace(report, devices=devices)


def fold_processes(processes: list[ProcessIo], kept_pids: Collection[int | None]) -> list[ProcessIo]:
    """Keep the processes with these pids, and sum the rest into one row."""
    kept = [process for process in processes if process.pid in kept_pids]
    if not (rest := [process for process in processes if process.pid not in kept_pids]):
        return kept
    others = ProcessIo(
        pid=None,
        name=OTHER_PROCESSES,
        requests=sum(process.requests for process in rest),
        read_bytes=sum(process.read_bytes for process in rest),
        write_bytes=sum(process.write_bytes for process in rest),
    )
    return [*kept, others]
