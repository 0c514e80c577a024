"""The report on a block I/O trace. Shares named `_pct` run from 0 to 100, and a MB is 10^6 bytes."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

OTHER_PROCESSES = "(other processes)"


class Payload(Struct):
    kib: float  # A request size, in KiB
    requests_pct: float  # Its share of the requests (0 to 100)
    bytes_pct: float  # Its share of the bytes (0 to 100)


class Latency(Struct, kw_only=True):
    """From issue to completion, in microseconds. Percentiles have three significant digits."""

    mean: float  # The mean, in microseconds
    p50: float  # The median, in microseconds
    p90: float  # The 90th percentile, in microseconds
    p99: float  # The 99th percentile, in microseconds
    p999: float  # The 99.9th percentile, in microseconds
    max: float  # The longest, in microseconds


class Direction(Struct, kw_only=True):
    """A device's reads or its writes."""

    requests: int = 0  # How many were issued and completed
    bytes: int = 0  # The bytes that they moved
    iops: float | None = None  # Requests a second (null if the device's trace has no length)
    mb_s: float | None = None  # Throughput, in 10^6 bytes a second (null likewise)
    mb_s_p5: float | None = None  # The 5th percentile of the slices' throughput (null without requests)
    mb_s_p95: float | None = None  # Its 95th percentile (null without requests)
    payload_mode_kib: float | None = None  # The most frequent request size, in KiB (null without requests)
    payload_mode_pct: float | None = None  # Its share of the requests (0 to 100, or null)
    # The request size that moved most bytes, in KiB (null without requests)
    payload_mode_by_bytes_kib: float | None = None
    payload_mode_by_bytes_pct: float | None = None  # Its share of the bytes (0 to 100, or null)
    payloads: list[Payload] = []  # Up to 12 request sizes, the most frequent first
    # Share of bytes in long runs of adjacent requests (0 to 100; null without requests)
    sequential_volume_pct: float | None = None
    # Share of requests in such runs (0 to 100; null without requests)
    sequential_requests_pct: float | None = None
    sequential_streams: int = 0  # How many such runs there were
    latency_us: Latency | None = None  # Time from issue to completion (null without requests)


class Slices(Struct, kw_only=True):
    """One value for each `slice_s` from the first issue. A rest under half as long joins the last."""

    slice_s: float = 1.0  # Seconds in a slice
    read_mb_s: list[float] = []  # Reads completed in each slice, in 10^6 bytes a second
    write_mb_s: list[float] = []  # Writes completed in each slice, in 10^6 bytes a second
    queue_depth: list[float] = []  # The mean number of requests in flight in each slice


class LbaMap(Struct, kw_only=True):
    """Where requests began, and when. A cell is (column, row, bytes); empty cells are left out."""

    column_s: float = 1.0  # Seconds in a column
    first_sector: int = 0  # Where row 0 begins, in 512-byte sectors
    row_sectors: int = 1  # Sectors in a row
    read: list[tuple[int, int, int]] = []  # The cells of reads
    write: list[tuple[int, int, int]] = []  # The cells of writes


class ProcessIo(Struct, kw_only=True):
    # The process, or a thread where the trace has no process ids (null if unknown, or for several)
    pid: int | None
    name: str  # The name of the task that issued the requests
    requests: int  # How many reads and writes it issued
    read_bytes: int  # The bytes that it read
    write_bytes: int  # The bytes that it wrote


class QueueIo(Struct, kw_only=True):
    queue: int  # The NVMe queue's number
    requests: int  # As in Direction
    bytes: int  # As in Direction


class DeviceIo(Struct, kw_only=True):
    device: str  # Its major and minor number, as `259,0`, or `nvme0n1` from NVMe events alone
    name: str = ""  # Its name, such as `nvme0n1` (empty if unknown)
    limits: dict[str, int] = {}  # Its queue's limits by name, where the trace records them
    span_s: float = 0.0  # Seconds from the first issue to the last completion
    read_volume_pct: float | None = None  # Reads as a share of all bytes moved (0 to 100; null if none was)
    # Reads as a share of reads and writes (0 to 100; null without any)
    read_requests_pct: float | None = None
    queue_depth_mean: float | None = None  # The mean number of requests in flight (null without requests)
    queue_depth_mean_busy: float | None = None  # The same while there was at least one
    queue_depth_max: int | None = None  # The most in flight at once (null without requests)
    queue_depth_p5: float | None = None  # The 5th percentile of the slices' depth (null without requests)
    queue_depth_p95: float | None = None  # Its 95th percentile (null without requests)
    # Share of the time with a request in flight (0 to 100; null without requests)
    busy_pct: float | None = None
    read: Direction  # Its reads
    write: Direction  # Its writes
    flushes: int = 0  # How many flushes were issued
    discards: int = 0  # How many discards were issued
    other_requests: int = 0  # Requests that were empty, administrative or passed through
    requeues: int = 0  # Requests that were put back in the queue
    errors: int = 0  # Requests that completed with an error
    unmatched_issues: int = 0  # Issues with no completion, which are left out
    unmatched_completions: int = 0  # Completions with no issue, which are left out
    # Who issued the requests, with the most bytes first. One row sums those past the first 32
    processes: list[ProcessIo] = []
    queues: list[QueueIo] = []  # The NVMe queues that were used (empty without NVMe events)
    slices: Slices  # Throughput and depth over time
    timeline: Slices  # The same at a resolution that suits a chart
    lba_map: LbaMap  # Bytes by time and address


class IoReport(Struct, kw_only=True):
    file: str = ""  # As in Recording
    events: int = 0  # As in Recording
    lost_events: int = 0  # Events that the kernel dropped while recording
    unreadable_lines: int = 0  # Lines that could not be read, and were left out
    persistence: int = 50  # A run of more adjacent requests than this is sequential
    warnings: list[str] = []  # What limits the figures, in words
    devices: list[DeviceIo] = []  # Each block device in the trace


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
