"""One figure for each GPU or host over time, which shows the ranks that idle while others work."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from ...core.answers.usage import Dated
from ...core.figures.metrics import RANKED
from ...core.times import DAY, HOUR, MINUTE, WEEK, to_datetime
from ...core.wire.batch import HostStatus, Origin
from ..store.rollups.periods import Period, read_horizon
from ..store.usage.sums import Selection, select_jobs, totals_by, usage_rows
from ..store.usage.tables import hosts, jobs, labelsets
from .workflows import running_part, series_step

MOST_ROWS = 128
MOST_COLUMNS = 96
MOST_GPU_MINUTES = 40_000  # read for one map
MOST_HOST_HOURS = 150_000  # past which a map of hosts goes by days
LEAST_WINDOW_S = 10 * MINUTE
LAGGING = 0.25  # of its job's busiest row
LEAST_BUSIEST = 0.1  # below which the whole job is idle, and no rank stands out

Shown = Literal["sm_efficiency", "warp_fill", "gpu_util", "tensor_active", "dram_active"]
Level = Literal["gpu", "host"]
_COLUMNS = {"sm_efficiency": "sm_active", "warp_fill": "sm_occupancy"}
_STEPS = (*(n * MINUTE for n in (1, 2, 5, 10, 15, 30)), *(n * HOUR for n in (1, 2, 4, 8, 12)), DAY, WEEK)


class HeatRow(Struct, kw_only=True):
    host: str
    gpu: str | None
    index: int | None = None  # the GPU's, as its host last reported it
    mean: float | None
    lagging: bool  # under a quarter of its job's busiest row
    values: list[float | None]


class Heatmap(Dated, kw_only=True):
    figure: Shown
    by: Level
    step_s: int
    times: list[datetime]
    total: int
    rows: list[HeatRow]  # when there are too many: the lagging ones, then those held longest
    origins: list[Origin]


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
    connection: sa.Connection, selection: Selection, period: Period, figure: Shown, by: Level
) -> Heatmap:
    """GPUs are kept apart only in minute rows, so by `gpu` the map covers the end of the period."""
    window, step = (_gpu_window if by == "gpu" else _host_window)(connection, selection, period)
    stored = usage_rows(connection, selection, window, ["t", "job", *{"host", by}], width=RANKED, step=step)
    keys = [stored.c[name] for name in ("t", "job", "host", by)]
    sums = (
        sa.cast(sa.func.sum(stored.c[name]), sa.BigInteger)
        for name in (_COLUMNS.get(figure, figure), "gpu_us")
    )
    cells: dict[tuple, dict[int, _Mean]] = defaultdict(lambda: defaultdict(_Mean))
    in_jobs: dict[int, dict[tuple, _Mean]] = defaultdict(lambda: defaultdict(_Mean))
    query: sa.Select[*tuple[Any, ...]] = sa.select(*keys, *sums).group_by(*keys, stored.c.measured)
    for t, job, host, unit, amount, gpu_us in connection.execute(query).all():
        cells[host, unit][t].add(amount, gpu_us)
        in_jobs[job][host, unit].add(amount, gpu_us)
    seen = {t for row in cells.values() for t in row}
    times = range(min(seen), max(seen) + step, step) if seen else range(0)
    lagging = {place for places in in_jobs.values() for place in _lagging(places)}
    kept = sorted(cells, key=lambda place: (place not in lagging, -len(cells[place]), place))[:MOST_ROWS]
    rows = [
        _row(host, unit if by == "gpu" else None, cells[host, unit], times, (host, unit) in lagging)
        for host, unit in kept
    ]
    return Heatmap(
        **window.dates(),
        figure=figure,
        by=by,
        step_s=step,
        times=list(map(to_datetime, times)),
        total=len(cells),
        rows=_in_order(connection, rows),
        origins=sorted(connection.scalars(_sightings(selection, window, labelsets.c.origin).distinct())),
    )


def _sightings(selection: Selection, period: Period, column: sa.ColumnElement) -> sa.Select:
    within = jobs.c.last_seen > period.start, jobs.c.first_seen < period.end
    return select_jobs(column).where(*selection.on_jobs(), *within)


def _gpu_window(connection: sa.Connection, selection: Selection, period: Period) -> tuple[Period, int]:
    """As much of the selection's last day as can be read quickly."""
    running_part(connection, selection, period)  # refuses a name that is not known
    last = connection.scalar(_sightings(selection, period, sa.func.max(jobs.c.last_seen))) or period.start
    end = min(period.end, last)
    start = min(end, max(period.start, end - DAY, read_horizon(connection).minutes))
    whole_hours = Period(start - start % HOUR, end + -end % HOUR)
    room = MOST_GPU_MINUTES / 60
    for (hour,), totals in sorted(totals_by(connection, selection, whole_hours, ["t"], step=HOUR).items())[
        ::-1
    ]:
        if totals.gpu_hours > room:
            hour_end = min(end, hour + HOUR)
            fits = hour_end - int((hour_end - hour) * room / totals.gpu_hours) // MINUTE * MINUTE
            start = max(start, min(fits, end - LEAST_WINDOW_S))
            break
        room -= totals.gpu_hours
    first = connection.scalar(_sightings(selection, period, sa.func.min(jobs.c.first_seen))) or start
    return Period(start, end), _step(end - max(start, first), MINUTE)


def _host_window(connection: sa.Connection, selection: Selection, period: Period) -> tuple[Period, int]:
    finest, active = series_step(connection, selection, period)
    gpu_hours = sum(totals.gpu_hours for totals in totals_by(connection, selection, active, []).values())
    if gpu_hours > MOST_HOST_HOURS:
        finest = max(finest, DAY)
    elif gpu_hours > MOST_GPU_MINUTES / 60:
        finest = max(finest, HOUR)
    return active, _step(active.end - active.start, finest)


def _step(length: int, finest: int) -> int:
    fitting = (step for step in _STEPS if step >= finest and length <= step * MOST_COLUMNS)
    return next(fitting, -(-length // (WEEK * MOST_COLUMNS)) * WEEK)


def _lagging(places: dict[tuple, _Mean]) -> list[tuple]:
    means = {place: mean.value for place, mean in places.items() if mean.value is not None}
    busiest = max(means.values(), default=0)
    return [place for place, mean in means.items() if busiest >= LEAST_BUSIEST and mean < LAGGING * busiest]


def _row(host: str, gpu: str | None, cells: dict[int, _Mean], times: range, lagging: bool) -> HeatRow:
    whole = _Mean()
    for cell in cells.values():
        whole.add(cell.sum, cell.measured_us)
    values = [cells[t].value if t in cells else None for t in times]
    return HeatRow(host=host, gpu=gpu, mean=whole.value, lagging=lagging, values=values)


def _in_order(connection: sa.Connection, rows: list[HeatRow]) -> list[HeatRow]:
    named = hosts.c.host.in_({row.host for row in rows if row.gpu})
    indexes = {
        (host, gpu.uuid): gpu.index
        for host, status in connection.execute(sa.select(hosts.c.host, hosts.c.status).where(named))
        if status
        for gpu in msgspec.json.decode(status, type=HostStatus).gpus
    }
    for row in rows:
        row.index = indexes.get((row.host, row.gpu or ""))
    return sorted(rows, key=lambda row: (row.host, row.index or 0, len(row.gpu or ""), row.gpu or ""))
