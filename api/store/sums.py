"""The one query behind every figure: sums over a period, for a selection, grouped by some keys."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from ...core.metrics import NAMES, RANKED, Totals
from ...core.times import MINUTE, WEEK
from .periods import Period, cover
from .rollups import SPANS
from .tables import gpu_minutes, job_usage, jobs, labelsets, usage

LABEL_FILTERS = ("workflow", "team", "user", "package", "model", "cluster")
_MOST_PROBES = 1500


class Selection(Struct, frozen=True, kw_only=True):
    """Exact names. `None` selects everything, and "" selects what has no such name."""

    workflow: str | None = None
    team: str | None = None
    user: str | None = None
    package: str | None = None
    model: str | None = None
    cluster: str | None = None
    host: str | None = None
    job: str | None = None  # its id or its alias

    def on_labels(self) -> list[sa.ColumnElement[bool]]:
        return [
            labelsets.c[name] == value for name in LABEL_FILTERS if (value := getattr(self, name)) is not None
        ]

    def on_jobs(self) -> list[sa.ColumnElement[bool]]:
        """Conditions on `jobs` joined with `labelsets`."""
        # Spelt out, the second condition lets the partial index serve.
        by_alias = sa.and_(jobs.c.alias == self.job, jobs.c.alias != sa.literal_column("''"))
        return self.on_labels() + ([] if self.job is None else [sa.or_(jobs.c.name == self.job, by_alias)])

    def on_rows(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        """Conditions on a table with `labels` and, if the selection needs them, `job` and `host` columns."""
        conditions = [] if self.host is None else [table.c.host == self.host]
        if self.job is not None:
            conditions += [
                table.c[key].in_(select_jobs(jobs.c[key]).where(*self.on_jobs())) for key in ("labels", "job")
            ]
        elif on_labels := self.on_labels():
            conditions.append(table.c.labels.in_(sa.select(labelsets.c.id).where(*on_labels)))
        return conditions


def select_jobs(*columns: Any) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*columns).join_from(jobs, labelsets, jobs.c.labels == labelsets.c.id).correlate(None)


def usage_rows(
    connection: sa.Connection,
    selection: Selection,
    period: Period,
    keys: Sequence[str],
    *,
    width: int = RANKED,
    step: int | None = None,
    job_ids: Sequence[int] | None = None,
) -> sa.Subquery:
    """Stored rows that tile the period: `keys`, `labels`, `measured`, `gpu_us` and `width` sums.

    Keys may be `job`, `host`, `gpu` (from minute rows alone) and, with a step in seconds, `t`.
    """
    by_job = {"job", "host"} & set(keys) or width > RANKED or (selection.host, selection.job) != (None, None)
    rollup = job_usage if by_job else usage
    spans = [span for span in SPANS[rollup] if "gpu" not in keys and (step or span) % span == 0]
    narrow = selection.job is not None or bool(selection.on_labels())
    start, end = _within_data(connection, period) if narrow else period
    pieces = []
    for span, first, last in list(cover(start, end, [*spans, MINUTE])) or [(MINUTE, 0, 0)]:
        table = gpu_minutes if span == MINUTE else rollup
        columns = [table.c.t - table.c.t % step if key == "t" else table.c[key] for key in keys]
        measured = table.c.measured.op("&")(sa.literal_column(str((1 << width) - 1)))
        piece = sa.select(
            *(column.label(key) for key, column in zip(keys, columns, strict=True)),
            table.c.labels,
            measured.label("measured"),
            *(table.c[name] for name in ("gpu_us", *NAMES[:width])),
        ).where(*selection.on_rows(table))
        times = range(first, last, span)
        # Naming each time lets the primary key lead straight to the selected label sets.
        probe = narrow and len(times) <= _MOST_PROBES
        piece = piece.where(table.c.t.in_(times) if probe else table.c.t.between(first, last - 1))
        piece = piece if span == MINUTE else piece.where(table.c.span == span)
        pieces.append(piece if job_ids is None else piece.where(table.c.job.in_(job_ids)))
    return sa.union_all(*pieces).subquery()


def _within_data(connection: sa.Connection, period: Period) -> Period:
    ends = (
        sa.select(end(usage.c.t)).where(usage.c.span == WEEK).scalar_subquery()
        for end in (sa.func.min, sa.func.max)
    )
    first, last = list(connection.execute(sa.select(*ends)).one())
    return Period(max(period.start, first or 0), min(period.end, (last or 0) + WEEK))


def grouped_sums(
    connection: sa.Connection,
    selection: Selection,
    period: Period,
    keys: Sequence[str],
    *,
    width: int = RANKED,
    step: int | None = None,
    job_ids: Sequence[int] | None = None,
) -> list[tuple[tuple, int, tuple, int]]:
    """(values of the keys, GPU time, sums, max warps). Keys are label columns or those of `usage_rows`.

    Values repeat where rows differ in what was measured, so add each group up in a `Totals`.
    """
    row_keys = [key for key in keys if key not in labelsets.c]
    rows = usage_rows(connection, selection, period, row_keys, width=width, step=step, job_ids=job_ids)
    amounts = ("gpu_us", *NAMES[:width])
    # Summing before the join leaves one row to join for each label set, not one for each hour.
    groups = [rows.c[key] for key in ("labels", "measured", *row_keys)]
    summed = (
        sa.select(*groups, *(_total(rows.c[name]).label(name) for name in amounts))
        .group_by(*groups)
        .subquery()
    )
    groups = [summed.c[key] if key in row_keys else labelsets.c[key] for key in keys]
    query = (
        sa.select(*groups, labelsets.c.max_warps, *(_total(summed.c[name]) for name in amounts))
        .join_from(summed, labelsets, summed.c.labels == labelsets.c.id)
        .group_by(*groups, labelsets.c.max_warps, summed.c.measured)
    )
    count = len(keys)
    return [
        (row[:count], row[count + 1], row[count + 2 :], row[count]) for row in connection.execute(query).all()
    ]


def _total(column: sa.ColumnElement[Any]) -> sa.Cast[int]:
    return sa.cast(sa.func.sum(column), sa.BigInteger)


def totals_by(
    connection: sa.Connection,
    selection: Selection,
    period: Period,
    keys: Sequence[str],
    *,
    width: int = RANKED,
    step: int | None = None,
) -> dict[tuple, Totals]:
    groups: dict[tuple, Totals] = {}
    for values, gpu_us, sums, max_warps in grouped_sums(
        connection, selection, period, keys, width=width, step=step
    ):
        (groups.get(values) or groups.setdefault(values, Totals(width))).add(gpu_us, sums, max_warps)
    return groups
