"""Judges batches' rows, and adds them to the sums by GPU, by job and by label set."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import sub
from statistics import median_high
from typing import Any

import sqlalchemy as sa

from ....core.figures.gpu_models import names_mig
from ....core.figures.metrics import GPU_UTIL, PEAKS, RANKED, SM_ACTIVE, Judged, peaks_or_means
from ....core.figures.states import UNUSED, Hardware, Sharing, hardware_of, judge_row
from ....core.intervals import Interval
from ....core.records import Owner
from ....core.times import MINUTE
from ....core.wire.batch import Batch
from ..rollups.definition import COARSE_STEPS, merges_of
from ..rollups.periods import Coverage
from ..rollups.writing import (
    Groups,
    Key,
    add_rows,
    cut_sample,
    merged,
    new_groups,
    stored_amounts,
    table_rows,
    write_sums,
)
from .labels import JobSightings, Labels, job_id, labels_id, labels_of, store_labels
from .revisions import stamp
from .tables import BY_GPU, BY_JOB, BY_LABELS, JOB_GPU_METRICS, coarse_usage, gpu_minutes, job_gpus

# A row's amounts are its peaks, the minutes that it was judged by, `Judged`, its GPU time and its sums.
_MERGES = list(merges_of(gpu_minutes).values())
JUDGED_MINUTES = len(PEAKS)
JUDGED = slice(JUDGED_MINUTES + 1, JUDGED_MINUTES + 1 + len(Judged._fields))
GPU_US = JUDGED.stop
SUMS = slice(GPU_US + 1, None)
_RANKED_AMOUNTS = slice(JUDGED_MINUTES, SUMS.start + RANKED)
_UNJUDGED = Judged()

_LEAST_BY_JOB, _LEAST_BY_LABELS = min(BY_JOB.steps), min(BY_LABELS.steps)
_WHOLE_MINUTE_US = 59_500_000  # a daemon's ticks do not fall exactly on the minute
_SMALLEST_SHARE = 1 / 7
_JOB_GPU_MERGES = list(merges_of(job_gpus).values())
_JOB_GPU_BITS = sum(1 << metric.id for metric in JOB_GPU_METRICS)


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


def sharing_of(shared: bool, model: str, gpu: str, holders: int) -> Sharing:
    """Tell a MIG instance from a GPU with several holders, since a charge calls both shared."""
    if not shared:
        return "whole"
    if names_mig(model) or names_mig(gpu):
        return "slice" if holders == 1 else "shared_slice"
    # The holders of one GPU have all of it between them, so a lone part may be either.
    return "shared" if holders > 1 else "shared_slice"


class UsageWriter:
    """Gathers judged amounts by the keys of each table, and writes them."""

    def __init__(self, coverage: Coverage, width: int) -> None:
        self._coverage, self._first_minute = coverage, coverage.horizon.minutes
        self._job_gpu_sums = [SUMS.start + metric.id for metric in JOB_GPU_METRICS if metric.id < width]
        self._by_gpu, self._job_gpus = new_groups(), new_groups()
        self._coarse: dict[int, Groups] = defaultdict(new_groups)
        self._by_job: dict[int, Groups] = defaultdict(new_groups)
        self._by_labels: dict[int, Groups] = defaultdict(new_groups)

    def add_minute(self, key: Key, amounts: Sequence[Any]) -> None:
        """Add amounts under a key of `gpu_minutes`. They go straight to each table's shortest step."""
        t, labels, job, host, _, measured = key
        if t >= self._first_minute:
            self._by_gpu[key].append(amounts)
        self._by_job[_LEAST_BY_JOB][t - t % _LEAST_BY_JOB, labels, job, host, measured].append(amounts)
        by_labels = t - t % _LEAST_BY_LABELS, labels, measured & BY_LABELS.measured_bits
        self._by_labels[_LEAST_BY_LABELS][by_labels].append(amounts[_RANKED_AMOUNTS])

    def add_sample(self, key: Key, minutes: int, amounts: Sequence[Any]) -> None:
        """Add a sample of several minutes."""
        start, labels, job, host, gpu, measured = key
        step = _coarse_step(minutes)
        if start + minutes * MINUTE > self._coverage.horizon.of(COARSE_STEPS[step]):
            self._coarse[step][start, labels, job, host, gpu, minutes, measured].append(amounts)
        for t, part in cut_sample(start, minutes, amounts, _MERGES, step):
            self.add_step(step, (t, labels, job, host, gpu, measured), part)

    def add_step(self, step: int, key: Key, amounts: Sequence[Any]) -> None:
        """Add amounts to the rollups of this step and longer ones."""
        t, labels, job, host, _, measured = key
        self._by_job[step][t, labels, job, host, measured].append(amounts)
        self._by_labels[step][t, labels, measured & BY_LABELS.measured_bits].append(amounts[_RANKED_AMOUNTS])

    def add_to_job(self, key: Key, minutes: int, amounts: Sequence[Any], *, used: bool) -> None:
        """Add amounts to a job's totals for one GPU."""
        start, labels, job, host, gpu, measured = key
        times = start, start + minutes * MINUTE
        totals = [*times, *(times if used else (None, None)), *amounts[: SUMS.start]]
        totals += [amounts[place] for place in self._job_gpu_sums]
        self._job_gpus[labels, job, host, gpu, measured & _JOB_GPU_BITS].append(totals)

    def write_hosts_rows(self, connection: sa.Connection) -> None:
        """Write the rows that belong to one host each."""
        write_sums(connection, BY_GPU, self._coverage, {MINUTE: self._by_gpu})
        for step, groups in sorted(self._coarse.items()):
            entries = ((key, merged(group, _MERGES)) for key, group in groups.items())
            add_rows(connection, coarse_usage, table_rows(coarse_usage, step, entries))
        write_sums(connection, BY_JOB, self._coverage, self._by_job)
        totals = ((*key, *merged(group, _JOB_GPU_MERGES)) for key, group in self._job_gpus.items())
        add_rows(connection, job_gpus, totals)

    def write_shared_rows(self, connection: sa.Connection) -> None:
        write_sums(connection, BY_LABELS, self._coverage, self._by_labels)
        written = [(MINUTE, self._by_gpu), *self._by_labels.items()]
        stamp(connection, {(step, key[0]) for step, groups in written for key in groups})


def is_use(amounts: Sequence[Any], minutes: int, shared: bool) -> bool:
    """Say whether a row shows that its GPU was used, or cannot show that it was not.

    The bar is a share of the whole minute, so that a part which passes it decides as the whole would.
    """
    least_us = UNUSED * minutes * MINUTE * 1e6 * (_SMALLEST_SHARE if shared else 1)
    active_us = max(amounts[SUMS.start + GPU_UTIL] or 0, amounts[SUMS.start + SM_ACTIVE] or 0)
    return active_us >= least_us or not Judged(*amounts[JUDGED]).known_us


def _holders_at_once(batch: Batch) -> Counter[str]:
    """Count each shared GPU's holders in its usual row. One job after another meets the next only in a row or two."""
    owners: dict[str, dict[int, set[Owner]]] = defaultdict(lambda: defaultdict(set))
    for row in batch.rows:
        if (charge := batch.charges[row.charge]).shared:
            owners[charge.gpu][row.minute].add(charge.owner)
    return Counter({gpu: median_high(map(len, by_minute.values())) for gpu, by_minute in owners.items()})


class _Arrivals:
    """Batches' rows by their length in minutes and their key, with what judging each needs."""

    def __init__(self, batches: list[Batch]) -> None:
        self.width = max([RANKED, *(len(row.sums) for batch in batches for row in batch.rows)])
        self.labels: dict[int, Labels] = {}
        self.hardware: dict[tuple[int, str], Hardware] = {}  # by label set and GPU
        self.sightings = JobSightings()
        self.rows: dict[int, Groups] = defaultdict(new_groups)
        for batch in batches:
            self._add(batch)

    def _add(self, batch: Batch) -> None:
        holders = (
            _holders_at_once(batch) if any(charge.shared for charge in batch.charges) else Counter[str]()
        )
        ids = []
        for charge in batch.charges:
            labels = labels_of(charge, batch.origin)
            self.labels[id_ := labels_id(labels)] = labels
            sharing = sharing_of(charge.shared, charge.model, charge.gpu, holders[charge.gpu])
            self.hardware[id_, charge.gpu] = hardware_of(charge.model, sharing)
            ids.append((id_, job_id(charge.owner), batch.host, charge.gpu))
        seen: list[list[int]] = [[] for _ in ids]
        unknown = [None] * self.width
        for row in batch.rows:
            sums = row.sums
            judged_by = min(row.minutes, batch.sample_minutes or row.minutes)
            amounts = [*peaks_or_means(row.peaks, sums, row.gpu_us), judged_by, *_UNJUDGED, row.gpu_us, *sums]
            amounts += unknown[len(sums) :]
            self.rows[row.minutes][row.minute, *ids[row.charge], _measured(tuple(map(type, sums)))].append(
                amounts
            )
            seen[row.charge] += row.minute, row.end
        for charge, (id_, *_), times in zip(batch.charges, ids, seen, strict=True):
            if times:
                self.sightings.add(id_, charge.owner, min(times), max(times))


def store_usage(connection: sa.Connection, batches: list[Batch], coverage: Coverage) -> None:
    """Judge the batches' rows, and write them to every rollup that keeps their time. Their hosts are locked."""
    arrivals = _Arrivals(batches)
    writer = UsageWriter(coverage, arrivals.width)
    for minutes, groups in arrivals.rows.items():
        rows: dict[Key, Any] = {key: merged(group, _MERGES) for key, group in groups.items()}
        earlier = _stored_parts(connection, rows, coverage, arrivals.width) if minutes == 1 else {}
        for key, amounts in rows.items():
            labels, stored = arrivals.labels[key[1]], earlier.get(key)
            whole: Any = merged([stored, amounts], _MERGES) if stored else amounts
            whole[JUDGED] = judged = judge_row(whole[GPU_US], whole[SUMS], arrivals.hardware[key[1], key[4]])
            if stored:  # the minute's new state takes the place of its old one
                amounts[JUDGED] = map(sub, judged, stored[JUDGED])
            if minutes == 1:
                writer.add_minute(key, amounts)
            else:
                writer.add_sample(key, minutes, amounts)
            if labels.workflow:
                # A part from before states were kept is not in the job's totals yet.
                new = whole if stored and stored[JUDGED_MINUTES] is None else amounts
                used = is_use(whole, whole[JUDGED_MINUTES], bool(labels.shared))
                writer.add_to_job(key, minutes, new, used=used)
    store_labels(connection, arrivals.labels.values())
    writer.write_hosts_rows(connection)
    # These rows are shared between hosts, so their locks are taken last.
    arrivals.sightings.store(connection)
    writer.write_shared_rows(connection)


def _stored_parts(
    connection: sa.Connection, rows: dict[Key, Any], coverage: Coverage, width: int
) -> dict[Key, Sequence[Any]]:
    """Read what is stored already of the minutes of which only a part has arrived."""
    first = coverage.horizon.minutes
    keys = [key for key, amounts in rows.items() if amounts[GPU_US] < _WHOLE_MINUTE_US and key[0] >= first]
    return stored_amounts(connection, gpu_minutes, keys, SUMS.start + width)
