"""Add up one device's figures as its events arrive."""

import numpy as np

from ...core.io_report import DeviceIo, Direction, Latency, Payload, ProcessIo, QueueIo, fold_processes
from .columns import DISCARD, FLUSH, ISSUE, OTHER, READ, SECTOR_BYTES, WRITE, Array, Events, Requests
from .pairing import Pairing
from .runs import Runs
from .series import Grid, Series

MAX_SLICES = 7200
CHART_POINTS = 400
CHART_FIRST_WIDTH_NS = 125_000  # doubles through 1 ms
TOP_PAYLOADS = 12
TOP_PROCESSES = 32

_DECADES = 10 ** np.arange(19, dtype=np.int64)


class Tally:
    """Sums by key, for keys that repeat."""

    def __init__(self, sums: int = 1) -> None:
        self.keys = np.zeros(0, np.int64)
        self.sums = np.zeros((sums, 0), np.int64)

    def add(self, keys: Array, *weights: Array | None) -> None:
        """Add each row's weights under its key, a small number such as an id. A weight of `None` counts rows."""
        size = max(int(keys.max()), int(self.keys.max(initial=0))) + 1
        sums = np.array([np.bincount(keys, weight, size) for weight in weights], np.int64)
        sums[:, self.keys] += self.sums
        self.keys = np.flatnonzero(sums[0])
        self.sums = sums[:, self.keys]

    def rows(self) -> list[list[int]]:
        return np.vstack([self.keys, self.sums]).T.tolist()


class _Direction:
    def __init__(self, persistence: int) -> None:
        self.requests = self.sectors = self.latency_ns = self._longest_ns = 0
        self._sizes: dict[int, int] = {}
        self._latencies = Tally()  # by 1000 × the power of ten + the three digits before it
        self._runs = Runs(persistence)

    def add(self, sector: Array, sectors: Array, latency: Array) -> None:
        self.requests += len(sectors)
        self.sectors += int(sectors.sum())
        self.latency_ns += int(latency.sum(dtype=float))
        self._longest_ns = max(self._longest_ns, int(latency.max()))
        for size, count in np.transpose(np.unique(sectors, return_counts=True)).tolist():
            self._sizes[size] = self._sizes.get(size, 0) + count
        power = np.maximum(np.log10(latency + 0.5).astype(np.int64) - 2, 0)
        self._latencies.add(power * 1000 + np.minimum(latency // _DECADES.take(power), 999), None)
        self._runs.add(sector, sectors)

    def report(self, duration_s: float, slice_s: float, mb_s: list[float]) -> Direction:
        if not self.requests:
            return Direction(iops=_ratio(0, duration_s), mb_s=_ratio(0, duration_s))
        payloads = [
            Payload(
                size * SECTOR_BYTES / 1024, 100 * count / self.requests, 100 * size * count / self.sectors
            )
            for size, count in sorted(self._sizes.items(), key=lambda item: item[::-1], reverse=True)
        ]
        heaviest = max(payloads, key=lambda payload: (payload.bytes_pct, payload.kib))
        low, high = _spread(mb_s, duration_s / slice_s)
        self._runs.settle()
        return Direction(
            requests=self.requests,
            bytes=self.sectors * SECTOR_BYTES,
            iops=_ratio(self.requests, duration_s),
            mb_s=_ratio(self.sectors * SECTOR_BYTES / 1e6, duration_s),
            mb_s_p5=low,
            mb_s_p95=high,
            payload_mode_kib=payloads[0].kib,
            payload_mode_pct=payloads[0].requests_pct,
            payload_mode_by_bytes_kib=heaviest.kib,
            payload_mode_by_bytes_pct=heaviest.bytes_pct,
            payloads=payloads[:TOP_PAYLOADS],
            sequential_volume_pct=100 * self._runs.sectors / self.sectors,
            sequential_requests_pct=100 * self._runs.requests / self.requests,
            sequential_streams=self._runs.streams,
            latency_us=self._latency(),
        )

    def _latency(self) -> Latency:
        ranks = [-(-self.requests * thousandths // 1000) for thousandths in (500, 900, 990, 999)]
        keys = self._latencies.keys[np.searchsorted(np.cumsum(self._latencies.sums[0]), ranks)]
        p50, p90, p99, p999 = (key % 1000 * 10 ** (key // 1000) / 1000 for key in keys.tolist())
        mean = self.latency_ns / self.requests / 1000
        return Latency(mean=mean, p50=p50, p90=p90, p99=p99, p999=p999, max=self._longest_ns / 1000)


class Device:
    """The running figures of one device. `add` its events in order, and then take its `report`."""

    def __init__(self, slice_ns: int, persistence: int) -> None:
        self._pairing = Pairing()
        self._directions = (_Direction(persistence), _Direction(persistence))
        self._slices = Series(slice_ns, MAX_SLICES)
        self._timeline = Series(CHART_FIRST_WIDTH_NS, CHART_POINTS)
        self._grid = Grid()
        self._processes, self._queues = Tally(3), Tally(2)
        self._issues = np.zeros(OTHER + 1, np.int64)
        self._origin: int | None = None
        self._duration_ns = self._busy_ns = self._deepest = self._errors = 0
        self._in_flight = np.zeros(0, np.int64)  # the places of their completions

    def add(self, events: Events) -> None:
        self._issues += np.bincount(events.operation[events.kind == ISSUE], minlength=OTHER + 1)
        self._errors += int(np.count_nonzero(events.failed))
        self._count(self._pairing.add(events))

    def _count(self, requests: Requests) -> None:
        if not len(requests):
            return
        if self._origin is None:
            self._origin = int(requests.issued.min())
        issued, completed = (
            np.maximum(times - self._origin, 0) for times in (requests.issued, requests.completed)
        )
        operation, sectors = requests.operation, requests.sectors
        latency = completed - issued
        for direction, sums in enumerate(self._directions):
            if len(rows := np.flatnonzero(operation == direction)):
                sums.add(requests.sector.take(rows), sectors.take(rows), latency.take(rows))
        self._slices.add(issued, completed, operation, sectors)
        self._timeline.add(issued, completed, operation, sectors)
        self._grid.add(issued, operation, requests.sector, sectors)
        self._processes.add(
            requests.process, None, sectors * (operation == READ), sectors * (operation == WRITE)
        )
        if requests.command[0] >= 0:
            self._queues.add(requests.command >> 16, None, sectors)
        reach = np.maximum.accumulate(np.append(self._duration_ns, completed))
        self._busy_ns += int(np.maximum(completed - np.maximum(issued, reach[:-1]), 0).sum())
        self._duration_ns = int(reach[-1])
        self._measure_depth(requests)

    def _measure_depth(self, requests: Requests) -> None:
        endings = np.sort(np.append(self._in_flight, requests.complete_place))
        ended = np.searchsorted(endings, requests.issue_place)
        depths = len(self._in_flight) + np.arange(1, len(requests) + 1) - ended
        self._deepest = max(self._deepest, int(depths.max()))
        self._in_flight = endings[ended[-1] :].copy()

    def report(self, label: str, processes: list[tuple[int | None, str]]) -> DeviceIo:
        self._count(self._pairing.finish())
        reads, writes = self._directions
        duration_s = self._duration_ns / 1e9
        slices = self._slices.slices(self._duration_ns)
        low, high = _spread(slices.queue_depth, duration_s / slices.slice_s)
        return DeviceIo(
            device=label,
            span_s=duration_s,
            read_volume_pct=_ratio(100 * reads.sectors, reads.sectors + writes.sectors),
            read_requests_pct=_ratio(100 * reads.requests, reads.requests + writes.requests),
            queue_depth_mean=_ratio(reads.latency_ns + writes.latency_ns, self._duration_ns),
            queue_depth_mean_busy=_ratio(reads.latency_ns + writes.latency_ns, self._busy_ns),
            queue_depth_max=self._deepest or None,
            queue_depth_p5=low,
            queue_depth_p95=high,
            busy_pct=_ratio(100 * self._busy_ns, self._duration_ns),
            read=reads.report(duration_s, slices.slice_s, slices.read_mb_s),
            write=writes.report(duration_s, slices.slice_s, slices.write_mb_s),
            flushes=int(self._issues[FLUSH]),
            discards=int(self._issues[DISCARD]),
            other_requests=int(self._issues[OTHER]),
            requeues=self._pairing.requeues,
            errors=self._errors,
            unmatched_issues=self._pairing.unmatched_issues,
            unmatched_completions=self._pairing.unmatched_completions,
            processes=self._top_processes(processes),
            queues=[
                QueueIo(queue=q, requests=n, bytes=size * SECTOR_BYTES) for q, n, size in self._queues.rows()
            ],
            slices=slices,
            timeline=self._timeline.slices(self._duration_ns),
            lba_map=self._grid.lba_map(),
        )

    def _top_processes(self, processes: list[tuple[int | None, str]]) -> list[ProcessIo]:
        rows = [
            ProcessIo(
                pid=processes[number][0],
                name=processes[number][1],
                requests=requests,
                read_bytes=read * SECTOR_BYTES,
                write_bytes=written * SECTOR_BYTES,
            )
            for number, requests, read, written in self._processes.rows()
        ]
        rows.sort(key=lambda row: (-row.read_bytes - row.write_bytes, row.pid or 0))
        return fold_processes(rows, {row.pid for row in rows[:TOP_PROCESSES]} - {None})


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _spread(values: list[float], duration_in_slices: float) -> tuple[float | None, float | None]:
    """The 5th and 95th percentiles over time, in which the last slice counts by its length."""
    if not values:
        return None, None
    lengths = np.append(np.ones(len(values) - 1), duration_in_slices - len(values) + 1)
    low, high = np.percentile(values, [5, 95], weights=lengths, method="inverted_cdf").tolist()
    return low, high
