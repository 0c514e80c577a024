"""Adds batches' rows to the sums by GPU, by job and by label set."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import sqlalchemy as sa

from ....core.figures.metrics import PEAKS, RANKED, peaks_or_means
from ....core.intervals import Interval
from ....core.times import MINUTE
from ....core.wire.batch import Batch
from ..rollups.definition import COARSE_STEPS, merges_of
from ..rollups.periods import Coverage
from ..rollups.writing import Groups, add_rows, cut_sample, merged, new_groups, table_rows, write_sums
from .labels import JobSightings, Labels, job_id, labels_id, labels_of, store_labels
from .tables import BY_GPU, BY_JOB, BY_LABELS, coarse_usage

_MERGES = list(merges_of(coarse_usage).values())
_RANKED_AMOUNTS = slice(len(PEAKS), len(PEAKS) + 1 + RANKED)
_LEAST_BY_JOB, _LEAST_BY_LABELS = min(BY_JOB.steps), min(BY_LABELS.steps)


@lru_cache(maxsize=4096)
def _measured(kinds: tuple[type, ...]) -> int:
    return sum(1 << metric_id for metric_id, kind in enumerate(kinds) if kind is int)


@lru_cache(maxsize=2048)
def _coarse_step(minutes: int) -> int:
    return next(step for step in COARSE_STEPS if minutes * MINUTE <= step)


def coarse_samples(batches: list[Batch], coverage: Coverage) -> Iterator[tuple[int, Interval]]:
    """Yield the step and the time of each row that the coarse table will keep."""
    for row in (row for batch in batches for row in batch.rows if row.minutes > 1):
        step = _coarse_step(row.minutes)
        if row.end > coverage.horizon.of(COARSE_STEPS[step]):
            yield step, (row.minute, row.end)


class _Folded:
    """Batches' rows, grouped by the keys of each table, and by step."""

    def __init__(self, coverage: Coverage, width: int) -> None:
        self._horizon, self._unknown = coverage.horizon, [None] * width
        self.labels: set[Labels] = set()
        self.sightings = JobSightings()
        self.by_gpu = new_groups()
        self.coarse: dict[int, Groups] = defaultdict(new_groups)
        self.by_job: dict[int, Groups] = defaultdict(new_groups)
        self.by_labels: dict[int, Groups] = defaultdict(new_groups)

    def add(self, batch: Batch) -> None:
        labels = [labels_of(charge, batch.origin) for charge in batch.charges]
        self.labels.update(labels)
        ids = [
            (labels_id(each), job_id(charge.owner))
            for each, charge in zip(labels, batch.charges, strict=True)
        ]
        seen: list[list[int]] = [[] for _ in ids]
        host, first_minute, bits = batch.host, self._horizon.minutes, BY_LABELS.measured_bits
        by_job, by_labels = self.by_job[_LEAST_BY_JOB], self.by_labels[_LEAST_BY_LABELS]
        for row in batch.rows:
            (labels_, job), gpu, start = ids[row.charge], batch.charges[row.charge].gpu, row.minute
            amounts = [*peaks_or_means(row.peaks, row.sums, row.gpu_us), row.gpu_us, *row.sums]
            amounts += self._unknown[len(row.sums) :]
            measured = _measured(tuple(map(type, row.sums)))
            if row.minutes == 1:  # nearly all rows, so they go straight to each table's shortest step
                if start >= first_minute:
                    self.by_gpu[start, labels_, job, host, gpu, measured].append(amounts)
                by_job[start - start % _LEAST_BY_JOB, labels_, job, host, measured].append(amounts)
                by_labels[start - start % _LEAST_BY_LABELS, labels_, measured & bits].append(
                    amounts[_RANKED_AMOUNTS]
                )
            else:
                step = _coarse_step(row.minutes)
                if row.end > self._horizon.of(COARSE_STEPS[step]):
                    self.coarse[step][start, labels_, job, host, gpu, row.minutes, measured].append(amounts)
                for t, part in cut_sample(start, row.minutes, amounts, _MERGES, step):
                    self.by_job[step][t, labels_, job, host, measured].append(part)
                    self.by_labels[step][t, labels_, measured & bits].append(part[_RANKED_AMOUNTS])
            seen[row.charge] += start, start + row.minutes * MINUTE
        for charge, (labels_, _), times in zip(batch.charges, ids, seen, strict=True):
            if times:
                self.sightings.add(labels_, charge.owner, min(times), max(times))


def store_usage(connection: sa.Connection, batches: list[Batch], coverage: Coverage) -> None:
    """Write the batches' rows to every rollup that keeps their time."""
    folded = _Folded(coverage, max([RANKED, *(len(row.sums) for batch in batches for row in batch.rows)]))
    for batch in batches:
        folded.add(batch)
    store_labels(connection, folded.labels)
    write_sums(connection, BY_GPU, coverage, {MINUTE: folded.by_gpu})
    for step, groups in sorted(folded.coarse.items()):
        entries = ((key, merged(group, _MERGES)) for key, group in groups.items())
        add_rows(connection, coarse_usage, table_rows(coarse_usage, step, entries))
    write_sums(connection, BY_JOB, coverage, folded.by_job)
    # These rows are shared between hosts, so their locks are taken last.
    folded.sightings.store(connection)
    write_sums(connection, BY_LABELS, coverage, folded.by_labels)
