"""Folds batches' rows into the minute, job and label-set tables."""

from collections.abc import Iterable
from functools import lru_cache

import sqlalchemy as sa

from ....core.figures.metrics import NAMES, RANKED
from ....core.times import DAY, HOUR, MINUTE, WEEK
from ....core.wire.batch import Batch
from ..db.upsert import ADD, upsert
from ..rollups.periods import Horizon
from .labels import JobSightings, Labels, job_id, labels_id, owner_names, store_labels
from .tables import gpu_minutes, job_usage, usage

# Without these, a period's ragged start could take 23 hours' rows, and every GPU's rows of 59 minutes.
QUARTER_DAY = 6 * HOUR
FIVE_MINUTES = 5 * MINUTE
SPANS = {usage: (WEEK, DAY, QUARTER_DAY, HOUR, FIVE_MINUTES), job_usage: (DAY, HOUR)}

_SPANS_FROM = {
    finest: {table: [span for span in spans if span >= finest] for table, spans in SPANS.items()}
    for finest in (HOUR, DAY)
}
_MERGE = dict.fromkeys(("gpu_us", *NAMES), ADD)
_RANKED_BITS = (1 << RANKED) - 1

Amounts = list[int | None]  # GPU time, then the sums


class Groups(dict[tuple, list[Amounts]]):
    """Amounts by key, added up once at the end. A key ends with its `measured` bits."""

    def __missing__(self, key: tuple) -> list[Amounts]:
        return self.setdefault(key, [])

    def summed(self) -> Iterable[tuple[tuple, Amounts]]:
        for key, group in self.items():
            yield key, group[0] if len(group) == 1 else list(map(_add, zip(*group, strict=True)))

    def store(self, connection: sa.Connection, table: sa.Table) -> None:
        upsert(connection, table, ((*key, *amounts) for key, amounts in self.summed()), _MERGE)


def _add(column: tuple) -> int | None:
    return None if column[0] is None else sum(column)


@lru_cache(maxsize=4096)
def _measured(kinds: tuple[type, ...]) -> int:
    return sum(1 << index for index, kind in enumerate(kinds) if kind is int)


def store_usage(connection: sa.Connection, batches: list[Batch], horizon: Horizon) -> None:
    width = max([RANKED, *(len(row.sums) for batch in batches for row in batch.rows)])
    minutes, job_hours, sightings = Groups(), Groups(), JobSightings()
    wanted: set[Labels] = set()
    for batch in batches:
        labels = [
            Labels(
                *owner_names(c.owner), c.model, c.source, c.cause, batch.origin, c.max_warps, int(c.shared)
            )
            for c in batch.charges
        ]
        wanted.update(labels)
        ids = [
            (labels_id(names), job_id(c.owner), batch.host)
            for names, c in zip(labels, batch.charges, strict=True)
        ]
        seen: list[list[int]] = [[] for _ in ids]
        for row in batch.rows:
            amounts = [row.gpu_us, *row.sums, *[None] * (width - len(row.sums))]
            measured = _measured(tuple(map(type, row.sums)))
            if row.minute >= horizon.minutes:
                minutes[row.minute, *ids[row.charge], batch.charges[row.charge].gpu, measured].append(amounts)
            job_hours[row.minute - row.minute % HOUR, *ids[row.charge], measured].append(amounts)
            seen[row.charge].append(row.minute)
        for charge, (names, _, _), times in zip(batch.charges, ids, seen, strict=True):
            if times:
                sightings.add(names, charge.owner, min(times), max(times) + MINUTE)

    by_job, by_labels = _roll_up(job_hours, horizon)
    for (minute, names, _, _, _, measured), group in minutes.items():
        key = FIVE_MINUTES, minute - minute % FIVE_MINUTES, names, measured & _RANKED_BITS
        by_labels[key] += [amounts[: 1 + RANKED] for amounts in group]
    store_labels(connection, wanted)
    minutes.store(connection, gpu_minutes)
    by_job.store(connection, job_usage)
    # These rows are shared between hosts, so their locks are taken last.
    sightings.store(connection)
    by_labels.store(connection, usage)


def _roll_up(job_hours: Groups, horizon: Horizon) -> tuple[Groups, Groups]:
    by_job, by_labels = Groups(), Groups()
    for (hour, labels, job, host, measured), amounts in job_hours.summed():
        kept = _SPANS_FROM[HOUR if hour >= horizon.hours else DAY]
        for span in kept[job_usage]:
            by_job[span, hour - hour % span, labels, job, host, measured].append(amounts)
        ranked = amounts[: 1 + RANKED]
        for span in kept[usage]:
            by_labels[span, hour - hour % span, labels, measured & _RANKED_BITS].append(ranked)
    return by_job, by_labels
