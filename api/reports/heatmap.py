"""Maps one figure for each GPU or host over time, to show the ranks that idle while others work."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct

from ...core.answers.usage import Dated
from ...core.times import DAY, HOUR, MINUTE, WEEK, to_datetime
from ...core.wire.batch import Origin
from ..store.db.database import Connection
from ..store.rollups.periods import Period, read_horizon
from ..store.usage.gpus import StepSum, metric_by_step
from ..store.usage.hosts import read_hosts
from ..store.usage.jobs import first_to_last_seen, job_origins
from ..store.usage.sums import Selection, totals_by
from .selections import plan_series, require_known

MOST_ROWS = 128
MOST_COLUMNS = 96
MOST_GPU_MINUTES = 40_000  # read for one map
MOST_HOST_HOURS = 150_000  # past which a map of hosts goes by days
LEAST_WINDOW_S = 10 * MINUTE
LAGGING = 0.25  # of its job's busiest row
LEAST_BUSIEST = 0.1  # below which the whole job is idle, and no rank stands out

Shown = Literal["sm_efficiency", "warp_fill", "gpu_util", "tensor_active", "dram_active"]
Level = Literal["gpu", "host"]
_METRIC_OF = {"sm_efficiency": "sm_active", "warp_fill": "sm_occupancy"}
_STEPS = (*(n * MINUTE for n in (1, 2, 5, 10, 15, 30)), *(n * HOUR for n in (1, 2, 4, 8, 12)), DAY, WEEK)


class HeatRow(Struct, kw_only=True):
    host: str  # As in Host
    gpu: str | None  # The GPU's UUID, or its name in a load (null in a map of hosts)
    # The GPU's index, as its host last reported it (null if unknown, and in a map of hosts)
    index: int | None = None
    mean: float | None  # The figure over the whole row (0 to 1; null if not measured)
    lagging: bool  # Whether it is under a quarter of its job's busiest row, whichever figure is shown
    # The figure in each step of `times` (0 to 1; null if not held or not measured)
    values: list[float | None]


class Heatmap(Dated, kw_only=True):
    figure: Shown  # What each cell holds
    by: Level  # What each row is
    step_s: int  # Seconds that each column covers
    times: list[datetime]  # The start of each column
    total: int  # How many rows there are, shown or not
    lagging_total: int  # How many of those are lagging
    # Up to 128, by host and index. Of more, the lagging ones are kept, and then those held longest
    rows: list[HeatRow]
    origins: list[Origin]  # As in Ranking


class _Place(Struct, frozen=True, order=True, gc=False):
    """What a row of the map stands for."""

    host: str
    gpu: str  # empty in a map of hosts


class _Window(NamedTuple):
    """The period that a map covers, and the step of its columns."""

    period: Period
    step: int


class _Mean:
    def __init__(self) -> None:
        self.sum = self.measured_us = 0

    def add(self, amount: int | None, gpu_us: int) -> None:
        if amount is not None:
            self.sum += amount
            self.measured_us += gpu_us

    @property
    def value(self) -> float | None:
        return round(self.sum / self.measured_us, 4) if self.measured_us else None


def heatmap(
    connection: Connection, selection: Selection, period: Period, figure: Shown, by: Level
) -> Heatmap:
    """Map one figure over time, with a row for each of the selection's GPUs or hosts.

    GPUs are kept apart only in minute rows, so by `gpu` the map covers the end of the period.
    """
    by_gpu, metric = by == "gpu", _METRIC_OF.get(figure, figure)
    window, step = (_gpu_window if by_gpu else _host_window)(connection, selection, period)
    cells: dict[_Place, dict[int, _Mean]] = defaultdict(lambda: defaultdict(_Mean))

    @cache
    def read(name: str) -> list[StepSum]:
        return metric_by_step(connection, selection, window, name, step=step, by_gpu=by_gpu)

    for found in read(metric):
        cells[_Place(found.host, found.gpu)][found.t].add(found.amount, found.gpu_us)
    seen = {t for row in cells.values() for t in row}
    times = range(min(seen), max(seen) + step, step) if seen else range(0)
    lagging = _idle_ranks(read)
    kept = sorted(cells, key=lambda place: (place not in lagging, -len(cells[place]), place))[:MOST_ROWS]
    rows = [
        _row(place.host, place.gpu if by_gpu else None, cells[place], times, place in lagging)
        for place in kept
    ]
    return Heatmap(
        **window.dates(),
        figure=figure,
        by=by,
        step_s=step,
        times=list(map(to_datetime, times)),
        total=len(cells),
        lagging_total=len(lagging),
        rows=_in_order(connection, rows),
        origins=job_origins(connection, selection, window),
    )


def _gpu_window(connection: Connection, selection: Selection, period: Period) -> _Window:
    """Choose as much of the selection's last day as can be read quickly."""
    require_known(connection, selection)
    seen = first_to_last_seen(connection, selection, overlapping=period) or Period(period.start, period.start)
    end = min(period.end, seen.end)
    oldest = min(end, max(period.start, read_horizon(connection).minutes))
    hours = totals_by(connection, selection, Period(oldest, end), ["t"], step=HOUR) if oldest < end else {}
    # A requeued job, or work with no job id, may have paused long before the period's end.
    end = min(end, max(hours, default=(end,))[0] + HOUR)
    start, room = max(oldest, end - DAY), MOST_GPU_MINUTES / 60
    for (hour,), totals in sorted(hours.items(), reverse=True):
        if totals.gpu_hours > room:
            hour_end = min(end, hour + HOUR)
            fits = hour_end - int((hour_end - hour) * room / totals.gpu_hours) // MINUTE * MINUTE
            start = max(start, min(fits, end - LEAST_WINDOW_S))
            break
        room -= totals.gpu_hours
    return _Window(Period(start, end), _step(end - max(start, seen.start), MINUTE))


def _host_window(connection: Connection, selection: Selection, period: Period) -> _Window:
    """Choose all the time in which the selection ran, in longer steps if there is much to read."""
    plan = plan_series(connection, selection, period)
    finest, covered = plan.step, plan.covered
    gpu_hours = sum(totals.gpu_hours for totals in totals_by(connection, selection, covered, []).values())
    if gpu_hours > MOST_HOST_HOURS:
        finest = max(finest, DAY)
    elif gpu_hours > MOST_GPU_MINUTES / 60:
        finest = max(finest, HOUR)
    return _Window(covered, _step(covered.end - covered.start, finest))


def _step(length: int, finest: int) -> int:
    fitting = (step for step in _STEPS if step >= finest and length <= step * MOST_COLUMNS)
    return next(fitting, -(-length // (WEEK * MOST_COLUMNS)) * WEEK)


def _idle_ranks(read: Callable[[str], list[StepSum]]) -> set[_Place]:
    """Judge each job by SM efficiency, or else by utilisation. Work with no job id may be unrelated runs."""
    sums = read("sm_active")
    uncounted = {each.job for each in sums} - {0, *(each.job for each in sums if each.amount is not None)}
    by_utilisation = [each for each in read("gpu_util") if each.job in uncounted] if uncounted else []
    jobs: dict[int, list[StepSum]] = defaultdict(list)
    for each in (*sums, *by_utilisation):
        if each.job and each.amount is not None:
            jobs[each.job].append(each)
    return {place for job in jobs.values() for place in _lagging(job)}


def _lagging(job: list[StepSum]) -> Iterator[_Place]:
    """Compare each place with the job's busiest in the same steps, since a requeued job moves."""
    busiest: dict[int, float] = defaultdict(float)
    for each in job:
        busiest[each.t] = max(busiest[each.t], (each.amount or 0) / each.gpu_us)
    places: dict[_Place, tuple[_Mean, _Mean]] = defaultdict(lambda: (_Mean(), _Mean()))
    for each in job:
        own, best = places[_Place(each.host, each.gpu)]
        own.add(each.amount, each.gpu_us)
        best.add(round(busiest[each.t] * each.gpu_us), each.gpu_us)
    for place, (own, best) in places.items():
        if best.sum >= LEAST_BUSIEST * best.measured_us and own.sum < LAGGING * best.sum:
            yield place


def _row(host: str, gpu: str | None, cells: dict[int, _Mean], times: range, lagging: bool) -> HeatRow:
    whole = _Mean()
    for cell in cells.values():
        whole.add(cell.sum, cell.measured_us)
    values = [cells[t].value if t in cells else None for t in times]
    return HeatRow(host=host, gpu=gpu, mean=whole.value, lagging=lagging, values=values)


def _in_order(connection: Connection, rows: list[HeatRow]) -> list[HeatRow]:
    """Give each GPU its index, and sort by host and index."""
    hosts = read_hosts(connection, {row.host for row in rows if row.gpu})
    indexes = {(name, gpu.uuid): gpu.index for name, host in hosts.items() for gpu in host.status.gpus}
    for row in rows:
        row.index = indexes.get((row.host, row.gpu or ""))
    return sorted(rows, key=lambda row: (row.host, row.index or 0, len(row.gpu or ""), row.gpu or ""))
