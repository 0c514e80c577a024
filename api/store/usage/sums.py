"""Sums GPU use over a period, for a selection, grouped by some keys. Every figure comes from this one query."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from ....core.figures.metrics import JUDGED_NAMES, NAMES, RANKED, Totals
from ....core.times import DAY
from ..db.database import STATEMENTS_KEPT, fetch_all, once_for_a_read
from ..rollups.periods import Period, read_coverage
from ..rollups.tiling import Tile, select_tiles, tiles_for
from .tables import BY_LABELS, USAGE_SUMS, jobs, labelsets, usage

LABEL_FILTERS = ("workflow", "team", "user", "package", "model", "cluster")
_AMOUNTS = frozenset(("gpu_us", *NAMES, *JUDGED_NAMES))
_FIRST_AND_LAST_DAY = sa.select(
    *(
        sa.select(end(usage.c.t)).where(usage.c.step == DAY).scalar_subquery()
        for end in (sa.func.min, sa.func.max)
    )
)


class Selection(Struct, frozen=True, kw_only=True):
    """Exact names. `None` selects everything, and "" selects what has no such name."""

    workflow: str | None = None
    team: str | None = None
    user: str | None = None
    package: str | None = None
    model: str | None = None
    cluster: str | None = None
    host: str | None = None
    job: str | None = None  # its id, its alias or its array's id

    @property
    def narrows_labels(self) -> bool:
        return any(getattr(self, name) is not None for name in (*LABEL_FILTERS, "job"))

    @property
    def only_held(self) -> bool:
        """Time that nobody holds has no owner either, but it is not the work of an owner with no name."""
        return self.workflow is None and "" in (self.team, self.user, self.package)

    def on_labels(self) -> list[sa.ColumnElement[bool]]:
        given = [(name, value) for name in LABEL_FILTERS if (value := getattr(self, name)) is not None]
        held = [labelsets.c.workflow != ""] if self.only_held else []
        return [labelsets.c[name] == value for name, value in given] + held

    def on_jobs(self) -> list[sa.ColumnElement[bool]]:
        """Conditions on `jobs` joined with `labelsets`."""
        return self.on_labels() + ([] if self.job is None else [named_job(self.job)])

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


class Among(Selection, frozen=True, kw_only=True):
    """A selection that is narrowed to several workflows too, or to some label sets."""

    workflows: tuple[str, ...] | None = None
    label_sets: tuple[int, ...] | None = None

    @classmethod
    def of(cls, selection: Selection, workflows: Collection[str]) -> "Among":
        return replace(cls(**asdict(selection)), workflows=tuple(sorted(workflows)))

    @classmethod
    def of_label_sets(cls, selection: Selection, ids: Collection[int]) -> "Among":
        return replace(cls(**asdict(selection)), label_sets=tuple(sorted(ids)))

    @property
    def narrows_labels(self) -> bool:
        return True

    def on_labels(self) -> list[sa.ColumnElement[bool]]:
        listed = (labelsets.c.workflow, self.workflows), (labelsets.c.id, self.label_sets)
        return super().on_labels() + [column.in_(values) for column, values in listed if values is not None]


def named_job(name: str, id_column: Any = jobs.c.name, alias: Any = jobs.c.alias) -> sa.ColumnElement[bool]:
    """Pick a job by its id or alias, or an array's tasks by the id that their aliases start with."""
    # Spelt out in each branch, this lets the partial index serve.
    has_alias = alias != sa.literal_column("''")
    ways = [id_column == name, sa.and_(alias == name, has_alias)]
    if name.isascii() and name.isdecimal():
        # The range lets the index serve, under any collation.
        starts = sa.func.substr(alias, 1, len(name) + 1) == f"{name}_"
        ways.append(sa.and_(alias > name, alias < f"{name}z", starts, has_alias))
    return sa.or_(*ways)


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
    """Select the stored rows that tile the period: `keys`, `labels`, `measured`, `gpu_us` and the sums.

    The sums are those of `width` metrics, and `JUDGED_NAMES`.

    Keys may be `job`, `host`, `gpu` (from minute rows alone) and, with a step in seconds, `t`.
    """
    period = within_data(connection, period) if selection.narrows_labels else period
    needed = {
        *keys,
        *NAMES[:width],
        *(name for name in ("host", "job") if getattr(selection, name) is not None),
    }
    sums = next(sums for sums in reversed(USAGE_SUMS) if needed.issubset(sums.table.c.keys()))
    tiles = tiles_for(sums, read_coverage(connection), period, step)
    return _select(selection, tiles, tuple(keys), width, step, None if job_ids is None else tuple(job_ids))


@lru_cache(maxsize=STATEMENTS_KEPT)
def _select(
    selection: Selection,
    tiles: tuple[Tile, ...],
    keys: tuple[str, ...],
    width: int,
    step: int | None,
    job_ids: tuple[int, ...] | None,
) -> sa.Subquery:
    return select_tiles(
        tiles,
        [*keys, "labels", "measured", "gpu_us", *NAMES[:width], *JUDGED_NAMES],
        lambda table: selection.on_rows(table) + ([] if job_ids is None else [table.c.job.in_(job_ids)]),
        step=step,
        measured_bits=(1 << width) - 1,
        probe=selection.narrows_labels,
    )


@once_for_a_read
def stored_days(connection: sa.Connection) -> Period | None:
    """Give the days from the first with any GPU time to the last."""
    first, last = list(connection.execute(_FIRST_AND_LAST_DAY).one())
    return None if first is None else Period(first, last + DAY)


def within_data(connection: sa.Connection, period: Period) -> Period:
    """Narrow a period to the time in which anything is stored."""
    start, end = stored_days(connection) or Period(0, 0)
    longest = max(BY_LABELS.steps)  # whose whole rows then serve at both ends
    return Period(max(period.start, start - start % longest), min(period.end, end + -end % longest))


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
    """Sum by some keys, into (their values, GPU time, sums, max warps).

    Keys are label columns or those of `usage_rows`.
    Values repeat where rows differ in what was measured, so add each group up in a `Totals`.
    """
    row_keys = [key for key in keys if key not in labelsets.c]
    rows = usage_rows(connection, selection, period, row_keys, width=width, step=step, job_ids=job_ids)
    count = len(keys)
    return [
        (row[:count], row[count + 1], row[count + 2 :], row[count])
        for row in fetch_all(connection, _grouped(rows, tuple(keys)))
    ]


@lru_cache(maxsize=STATEMENTS_KEPT)
def _grouped(rows: sa.Subquery, keys: tuple[str, ...]) -> sa.Select[*tuple[Any, ...]]:
    summed = by_label_set(rows)
    return regroup(summed, [summed.c[key] if key in summed.c else labelsets.c[key] for key in keys])


def by_label_set(rows: sa.Subquery, only: Collection[str] = _AMOUNTS) -> sa.Subquery:
    """Sum rows for each label set, which leaves one row to join for each, not one for each hour."""
    keys = [column for column in rows.c if column.name not in _AMOUNTS]
    return (
        sa.select(*keys, *(total for total in _totals(rows) if total.name in only)).group_by(*keys).subquery()
    )


def regroup(summed: sa.Subquery, keys: Sequence[Any], *facts: Any) -> sa.Select[*tuple[Any, ...]]:
    """Selects the keys, the facts, max warps, GPU time and the sums. Keys and facts may use `labelsets`."""
    return (
        sa.select(*keys, *facts, labelsets.c.max_warps, *_totals(summed))
        .join_from(summed, labelsets, summed.c.labels == labelsets.c.id)
        .group_by(*keys, labelsets.c.max_warps, summed.c.measured)
    )


def _totals(rows: sa.Subquery) -> list[sa.Label[int]]:
    totals = {c.name: sa.func.max(c) if c.name == "judged_minutes" else sa.func.sum(c) for c in rows.c}
    return [sa.cast(total, sa.BigInteger).label(name) for name, total in totals.items() if name in _AMOUNTS]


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
