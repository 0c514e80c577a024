"""The arithmetic from samples to figures: time-weighted integer sums in, division last."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from operator import add, is_, is_not, itemgetter, mul, ne
from typing import Any, NamedTuple, TypeVar

from ..records import JobLoad, Reading

US_PER_HOUR = 3_600_000_000


class Metric(NamedTuple):
    id: int  # its place in a row's sums and its bit in `measured`, which stored batches and rows depend on
    name: str  # a field of `Reading` or `JobLoad`, and a column
    most: float = 1  # anything above is a sensor's lie
    scale: float = 1  # a sum is value × GPU-microseconds × scale, so that a fleet-year fits 63 bits


# A new metric takes the next id, up to 62, whichever record it comes from. No id ever changes.
METRICS = (
    Metric(0, "gpu_util"),
    Metric(1, "sm_active"),
    Metric(2, "sm_occupancy"),
    Metric(3, "tensor_active"),
    Metric(4, "dram_active"),
    Metric(5, "power_w", 1e4, 1e-3),
    Metric(6, "memory_used_mib", 1e7, 1e-6),
    Metric(7, "fp64_active"),
    Metric(8, "fp32_active"),
    Metric(9, "fp16_active"),
    Metric(10, "ipc", 16, 1e-1),
    Metric(11, "pcie_tx_mib_s", 1e7, 1e-5),
    Metric(12, "pcie_rx_mib_s", 1e7, 1e-5),
    Metric(13, "nvlink_tx_mib_s", 1e7, 1e-5),
    Metric(14, "nvlink_rx_mib_s", 1e7, 1e-5),
    Metric(15, "temperature_c", 200, 1e-3),
    Metric(16, "sm_clock_mhz", 1e4, 1e-4),
    Metric(17, "throttled"),
    Metric(18, "read_mib_s", 1e7, 1e-3),
    Metric(19, "write_mib_s", 1e7, 1e-3),
    Metric(20, "disk_read_mib_s", 1e7, 1e-3),
    Metric(21, "disk_write_mib_s", 1e7, 1e-3),
    Metric(22, "cpu_cores", 1e5, 1e-2),
    Metric(23, "cpu_saturation"),
    Metric(24, "io_pressure"),
    Metric(25, "network_fs"),
    Metric(26, "io_wait"),
    Metric(27, "worker_busy"),
)
NAMES = tuple(metric.name for metric in METRICS)
BY_NAME = dict(zip(NAMES, METRICS, strict=True))

GPU_UTIL, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, DRAM_ACTIVE, POWER, MEMORY = range(7)
RANKED = POWER + 1  # the ranking needs only this many
# Metrics whose largest sample is kept beside their sum, in whole units. A new one goes at the end.
PEAKS = (METRICS[MEMORY],)
_IN_ID_ORDER = itemgetter(*map((Reading.__struct_fields__ + JobLoad.__struct_fields__).index, NAMES))

T = TypeVar("T")
Values = tuple[float | None, ...]
Sums = Sequence[int | None]


class Judged(NamedTuple):
    """The sums that the server adds to a row when it judges it. Time that is in no state here is unknown."""

    working_us: int = 0
    unused_us: int = 0
    hung_us: int = 0
    underfed_us: int = 0
    spare_us: int = 0  # the part of the underfed time that is recoverable
    flop_us: int = 0  # time × tensor activity × clock / rated clock
    flop_known_us: int = 0

    @property
    def known_us(self) -> int:
        return self.working_us + self.unused_us + self.hung_us + self.underfed_us

    @property
    def recoverable_us(self) -> int:
        return self.unused_us + self.hung_us + self.spare_us


_NOTHING_JUDGED = Judged()
# What follows a row's metrics when it is read: `Judged`, and the longest step that any of it was judged by.
JUDGED_NAMES = (*Judged._fields, "judged_minutes")
# A metric that is known for less of the time than this is too thin to judge all of it by.
LEAST_COVERAGE = 0.2


def values_of(reading: Values, load: Values) -> Values:
    """Put the fields of a `Reading` and of a `JobLoad` in the order of their metrics' ids."""
    return _IN_ID_ORDER(reading + load)


def peaks_or_means(peaks: Sums, sums: Sums, gpu_us: int) -> Sums:
    """Give a row's peaks. Where its sender kept none, the row's mean is the most that is known to have been reached."""
    if len(peaks) == len(PEAKS):
        return peaks
    filled = list(peaks)
    for metric_id, _, most, scale in PEAKS[len(peaks) :]:
        total = sums[metric_id] if metric_id < len(sums) else None
        filled.append(None if total is None else round(min(total / scale / gpu_us, most)))
    return filled


def fold(
    minutes: Sequence[int], weights_us: Sequence[int], samples: Sequence[Values]
) -> Iterator[tuple[int, int, list[int | None], Sums]]:
    """Yield (minute, GPU time, sums, peaks) for each run of samples that share a minute and a set of known metrics.

    Every known sum then covers all of its row's time, so the row needs no further denominators.
    """
    columns = list(zip(*samples, strict=True))
    unknown = [column.count(None) for column in columns]
    for column, count in zip(columns, unknown, strict=True):
        if 0 < count < len(column):
            for test in (is_not, is_):
                chosen = list(map(test, column, repeat(None)))
                yield from fold(_only(minutes, chosen), _only(weights_us, chosen), _only(samples, chosen))
            return
    while unknown and unknown[-1]:
        unknown.pop()
    starts = [0, *compress(range(1, len(minutes)), map(ne, minutes, minutes[1:]))]
    runs = list(map(slice, starts, [*starts[1:], None]))

    def by_run(amounts: Iterable) -> Iterable:
        return amounts if len(runs) == len(minutes) else map(sum, map(list(amounts).__getitem__, runs))

    sums = (
        repeat(None) if count else _scaled(by_run(map(mul, weights_us, column)), metric.scale)
        for metric, column, count in zip(METRICS, columns, unknown, strict=False)
    )
    peaks = (
        map(round, map(max, map(columns[metric.id].__getitem__, runs)))
        if metric.id < len(unknown) and not unknown[metric.id]
        else repeat(None)
        for metric in PEAKS
    )
    for start, peak, gpu_us, *row in zip(
        starts, zip(*peaks, strict=False), by_run(weights_us), *sums, strict=False
    ):
        yield minutes[start], gpu_us, row, peak


def _only(items: Sequence[T], chosen: list[bool]) -> list[T]:
    return list(compress(items, chosen))


def _scaled(amounts: Iterable[float], scale: float) -> Iterator[int]:
    return map(float.__round__, map(mul, amounts, repeat(float(scale))))  # twice as fast as `round`


class Totals:
    """Sums over any set of rows, each with the time for which it was measured.

    Figures choose only through `ratio` and `first`, so that a subclass can work them out for arrays of groups.
    """

    __slots__ = (
        "_judged",
        "gpu_us",
        "judged_minutes",
        "measured_us",
        "paired_active",
        "paired_occupancy",
        "sums",
        "warps",
    )

    def __init__(self, width: int = RANKED) -> None:
        self.gpu_us = self.warps = self.paired_active = self.paired_occupancy = self.judged_minutes = 0
        self.sums = [0] * width
        self.measured_us = [0] * width
        self._judged: Sequence[Any] = _NOTHING_JUDGED

    def add(self, gpu_us: int, sums: Sums, max_warps: int) -> None:
        """Add a row, whose sums are this many metrics', followed by `JUDGED_NAMES` if it has been stored."""
        self.gpu_us += gpu_us
        width = len(self.sums)
        for index, value in enumerate(sums[:width]):
            if value is not None:
                self.sums[index] += value
                self.measured_us[index] += gpu_us
        if len(sums) > width:
            self._judged = list(map(add, self._judged, sums[width:]))
            self.judged_minutes = max(self.judged_minutes, sums[-1] or 0)
        active, occupancy = sums[SM_ACTIVE], sums[SM_OCCUPANCY]
        if occupancy is not None:
            self.warps += occupancy * max_warps
            if active is not None:
                self.paired_active += active
                self.paired_occupancy += occupancy

    def merge(self, other: "Totals") -> None:
        self.gpu_us += other.gpu_us
        self.warps += other.warps
        self.paired_active += other.paired_active
        self.paired_occupancy += other.paired_occupancy
        self.sums = list(map(add, self.sums, other.sums))
        self.measured_us = list(map(add, self.measured_us, other.measured_us))
        self._judged = list(map(add, self._judged, other._judged))
        self.judged_minutes = max(self.judged_minutes, other.judged_minutes)

    @property
    def judged(self) -> Judged:
        return Judged._make(self._judged)

    @staticmethod
    def ratio(amount: Any, whole: Any) -> Any:
        """Divide, or give no figure if the whole is 0."""
        return amount / whole if whole else None

    @staticmethod
    def first(*choices: tuple[Any, Any], otherwise: Any = None) -> Any:
        """Give the value of the first (test, value) whose test holds."""
        for test, value in choices:
            if test:
                return value
        return otherwise

    @property
    def flop_util(self) -> float | None:
        judged = self.judged
        return self.ratio(judged.flop_us, judged.flop_known_us)

    def mean(self, index: int) -> float | None:
        return self.ratio(self.sums[index] / METRICS[index].scale, self.measured_us[index])

    def _covers(self, index: int) -> bool:
        measured_us = self.measured_us[index]
        return (measured_us != 0) & (measured_us >= LEAST_COVERAGE * self.gpu_us)

    def level(self, index: int) -> float | None:
        """Give a fraction's mean for a threshold, or None if too little of the time has it.

        It has six places, since the rounding of sums must not put a steady 0.5 under 0.5.
        """
        millionths = self.ratio(self.sums[index] * 1e6, self.measured_us[index] * self._covers(index))
        return None if millionths is None else self._rounded(millionths) / 1e6

    @staticmethod
    def _rounded(value: Any) -> Any:
        return round(value)

    def integral(self, index: int) -> float | None:
        """Value × GPU-seconds, over the time it was measured: MiB for a rate, joules for power."""
        return self.sums[index] / METRICS[index].scale / 1e6 if self.measured_us[index] else None

    @property
    def gpu_hours(self) -> float:
        return self.gpu_us / US_PER_HOUR

    @property
    def idle_gpu_hours(self) -> float | None:
        measured_us = self.measured_us[SM_ACTIVE]
        return self.first((measured_us != 0, (measured_us - self.sums[SM_ACTIVE]) / US_PER_HOUR))

    @property
    def active_warps(self) -> float | None:
        return self.ratio(self.warps, self.measured_us[SM_OCCUPANCY])

    @property
    def achieved_occupancy(self) -> float | None:
        # Counters that are rounded apart can put occupancy a little above activity.
        occupancy, active = self.paired_occupancy, self.paired_active
        return self.ratio(self.first((occupancy < active, occupancy), otherwise=active), active)

    @property
    def coverage(self) -> float | None:
        active_us, occupancy_us = self.measured_us[SM_ACTIVE], self.measured_us[SM_OCCUPANCY]
        return self.ratio(
            self.first((active_us > occupancy_us, active_us), otherwise=occupancy_us), self.gpu_us
        )

    @property
    def has_counters(self) -> bool:
        """Whether enough of the time has SM counters to go by."""
        return self._covers(SM_ACTIVE) | self._covers(SM_OCCUPANCY)

    @property
    def warp_fill_bound(self) -> float | None:
        """Warp fill, or else the tightest known figure that it cannot exceed."""
        return self.first(
            *((self._covers(each), self.level(each)) for each in (SM_OCCUPANCY, SM_ACTIVE, GPU_UTIL))
        )
