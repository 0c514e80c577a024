"""Counts each second of a GPU once: the first source to deliver it keeps it, and later batches give it up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ....core.errors import Conflict
from ....core.gpu_names import Directory, GpuName, Layout, layout_of, names_in, parse_name
from ....core.intervals import Interval, common, length, merged
from ....core.times import LAST_MOMENT, MINUTE
from ....core.wire.batch import Batch, UsageRow
from ....core.wire.claims import CLAIMED_FLUSHES
from ..db.database import content_id
from ..db.upsert import REPLACE, upsert
from .claims import Run, add_gpu_hosts, hosts_sharing_gpus, layouts, read_layouts, read_spans, runs
from .hosts import MAX_SKEW_S
from .tables import spans

_RUN_CHANGES = {column.name: REPLACE for column in runs.columns if not column.primary_key}


def uuids_in(batch: Batch) -> set[str]:
    """Return the UUIDs of the cards and MIG instances that a batch claims time on."""
    if not batch.spans:
        return set()
    gpus = {charge.gpu for charge in batch.charges} | {span.gpu for span in batch.spans}
    for status in batch.status.gpus if batch.status else ():
        gpus.update((status.uuid, status.parent))
    return {uuid for gpu in gpus for uuid in parse_name("", gpu).uuids}


class Overlaps:
    """The stored time that some new batches may meet. The transaction has locked their hosts and UUIDs."""

    def __init__(self, connection: sa.Connection, batches: list[Batch], now: float) -> None:
        self._connection, self._now = connection, int(now)
        self.twins: set[tuple[str, str]] = set()  # hosts whose daemons sampled one GPU at one time
        hosts = {batch.host for batch in batches}
        starts = [row.minute * 1000 for batch in batches for row in batch.rows]
        starts += [span.start_ms for batch in batches if not batch.mark for span in batch.spans]
        since_ms = min(starts, default=LAST_MOMENT * 1000) - MINUTE * 1000
        self._runs: dict[str, dict[tuple[str, int], Run]] = defaultdict(dict)
        own = runs.c.stream.in_({batch.mark.stream for batch in batches if batch.mark})
        self._read_runs(hosts, sa.or_(runs.c.end_ms >= since_ms, own))
        self._new_layouts: dict[tuple[str, int], Layout] = {}
        self._layout_ids = {id(batch): self._note_layout(batch) for batch in batches if batch.mark}
        self._register(batches)
        self._sharing = hosts_sharing_gpus(connection, hosts)
        self._hosts = hosts.union(*self._sharing.values())
        if others := self._hosts - hosts:
            self._read_runs(others, runs.c.end_ms >= since_ms)
        self._spans = read_spans(connection, self._hosts, since_ms)
        self._changed_runs: dict[tuple[str, str, int], Run] = {}
        self._changed_spans: dict[tuple[str, str, int], int] = {}

    def _read_runs(self, hosts: set[str], wanted: sa.ColumnElement[bool]) -> None:
        for row in self._connection.execute(runs.select().where(runs.c.host.in_(hosts), wanted)):
            run = Run(*row)
            self._runs[run.host][run.stream, run.start_ms] = run

    def _note_layout(self, batch: Batch) -> int:
        if not batch.spans:
            return 0
        layout = _layout(batch)
        layout_id = content_id(sorted(layout.items()))
        if all(run.layout != layout_id for run in self._runs[batch.host].values()):
            self._new_layouts[batch.host, layout_id] = layout
        return layout_id

    def _register(self, batches: list[Batch]) -> None:
        """Record which host has which GPUs, where that may be news."""
        encoded = ((*at, msgspec.json.encode(layout).decode()) for at, layout in self._new_layouts.items())
        upsert(self._connection, layouts, encoded)
        news = (b for b in batches if not b.mark or (b.host, self._layout_ids[id(b)]) in self._new_layouts)
        add_gpu_hosts(self._connection, {(uuid, batch.host) for batch in news for uuid in uuids_in(batch)})

    @cached_property
    def _names(self) -> dict[tuple[str, int], dict[str, GpuName]]:
        return {
            at: names_in(at[0], layout) for at, layout in read_layouts(self._connection, self._hosts).items()
        }

    @cached_property
    def _directory(self) -> Directory:
        return Directory(name for names in self._names.values() for name in names.values())

    def claim(self, batch: Batch, skew_s: float) -> Batch:
        """Record a batch's time, and return the batch without what was stored already.

        `skew_s` is how far its sender's clock is ahead.
        """
        hosts = {batch.host, *self._sharing.get(batch.host, ())}
        return self._claim_sampled(batch, hosts, skew_s) if batch.mark else self._claim_loaded(batch, hosts)

    def _claim_sampled(self, batch: Batch, hosts: set[str], skew_s: float) -> Batch:
        stream = batch.mark.stream if batch.mark else ""
        sampled = self._extend_runs(batch, stream)
        if not batch.rows:
            return batch
        within = sampled or [
            (min(r.minute for r in batch.rows) * 1000, max(r.end for r in batch.rows) * 1000)
        ]
        rivals = [
            run for run in self._runs_within(hosts, within) if (run.host, run.stream) != (batch.host, stream)
        ]
        if skew_s < -MAX_SKEW_S:
            # A clock that was set back names seconds again. What arrived before they truly began is other time.
            began = within[0][0] / 1000 - skew_s
            rivals = [run for run in rivals if run.received > began - MAX_SKEW_S]
        loaded = list(self._spans_within(hosts, within))
        if not rivals and not loaded:
            return batch
        taken = {}
        for gpu, name in names_in(batch.host, _layout(batch)).items():
            twins = [run for run in rivals if self._also_sampled(run, name)]
            self.twins.update((batch.host, run.host) for run in twins if run.host != batch.host)
            taken[gpu] = merged([*((run.start_ms, run.end_ms) for run in twins), *self._on(name, loaded)])
        return _trimmed(batch, dict.fromkeys(taken, sampled), taken)

    def _extend_runs(self, batch: Batch, stream: str) -> list[Interval]:
        """Lengthen or open the runs of a daemon's spans, and return the time that its rows cover."""
        known, layout, sampled = self._runs[batch.host], self._layout_ids[id(batch)], []
        for span in batch.spans:
            reached = span.end_ms - (_claimed_ahead_ms(batch) if span is batch.spans[-1] else 0)
            earlier = (r for r in known.values() if r.span_ms == span.start_ms and r.stream in (stream, ""))
            last = max(earlier, key=lambda run: run.end_ms, default=None)
            start = last.end_ms if last else span.start_ms
            end = max(start, reached)
            run = Run(batch.host, stream, start, end, span.end_ms, span.start_ms, layout, self._now)
            if last and last.stream == stream and (last.layout == layout or start == end):
                run = run._replace(start_ms=last.start_ms, layout=last.layout)
            elif last and last.stream == stream:
                self._put(last._replace(claimed_ms=last.end_ms))
            self._put(run)
            if start < end:
                sampled.append((start, end))
            elif last and last.stream != stream and span.start_ms < reached:
                sampled.append((span.start_ms, reached))  # a batch of a forgotten stream has come again
        return merged(sampled)

    def _put(self, run: Run) -> None:
        self._runs[run.host][run.stream, run.start_ms] = self._changed_runs[run[:3]] = run

    def _claim_loaded(self, batch: Batch, hosts: set[str]) -> Batch:
        given: dict[str, list[Interval]] = defaultdict(list)
        for span in batch.spans:
            given[span.gpu].append((span.start_ms, span.end_ms))
        taken = {}
        for gpu, intervals in given.items():
            name, new, own = parse_name(batch.host, gpu), merged(intervals), self._spans[batch.host][gpu]
            if length(new) < length(intervals) or common(new, merged(own)):
                raise Conflict(f"time for GPU {gpu} of {batch.host} was stored meanwhile", "load it again")
            ran = [(r.start_ms, r.end_ms) for r in self._runs_within(hosts, new) if self._may_hold(r, name)]
            loaded = (
                times for other, times in self._spans_within(hosts, new) if self._loaded_too(name, other)
            )
            taken[gpu] = merged(chain(ran, *loaded))
            given[gpu] = new
            self._add_spans(batch.host, gpu, new)
        return _trimmed(batch, given, taken)

    def _add_spans(self, host: str, gpu: str, new: list[Interval]) -> None:
        """A span that starts where a stored one ends lengthens that row."""
        starts = {end: start for start, end in self._spans[host][gpu]}
        for start, end in new:
            starts[end] = starts.pop(start, start)
            self._changed_spans[host, gpu, starts[end]] = end
        self._spans[host][gpu] = [(start, end) for end, start in starts.items()]

    def _runs_within(self, hosts: set[str], within: list[Interval]) -> list[Run]:
        start, end = within[0][0], within[-1][1]
        return [
            r for host in hosts for r in self._runs[host].values() if r.start_ms < end and r.end_ms > start
        ]

    def _spans_within(
        self, hosts: set[str], within: list[Interval]
    ) -> Iterator[tuple[GpuName, list[Interval]]]:
        start, end = within[0][0], within[-1][1]
        for host in hosts:
            for gpu, intervals in self._spans[host].items():
                if near := [each for each in intervals if each[0] < end and each[1] > start]:
                    yield parse_name(host, gpu), near

    def _also_sampled(self, run: Run, name: GpuName) -> bool:
        """Machines that share a host name have the same indexes, so between daemons only UUIDs tell."""
        return any(
            self._directory.overlap(name, other)
            for other in self._names[run.host, run.layout].values()
            if not name.uuids or not set(name.uuids).isdisjoint(other.uuids)
        )

    def _may_hold(self, run: Run, name: GpuName) -> bool:
        others = self._names[run.host, run.layout].values()
        return any(self._directory.overlap(name, other) is not False for other in others)

    def _loaded_too(self, name: GpuName, other: GpuName) -> bool:
        """Names of one kind that nothing links may be neighbours in one file. The load has judged those."""
        answer = self._directory.overlap(name, other)
        return bool(name.uuids) != bool(other.uuids) if answer is None else answer

    def _on(self, name: GpuName, loaded: Iterable[tuple[GpuName, list[Interval]]]) -> Iterator[Interval]:
        for other, intervals in loaded:
            if self._directory.overlap(name, other) is not False:
                yield from intervals

    def store(self) -> None:
        upsert(self._connection, runs, self._changed_runs.values(), _RUN_CHANGES)
        upsert(
            self._connection,
            spans,
            ((*at, end) for at, end in self._changed_spans.items()),
            {"end_ms": REPLACE},
        )


def _layout(batch: Batch) -> Layout:
    return layout_of(batch.status.gpus if batch.status else (), (charge.gpu for charge in batch.charges))


def _claimed_ahead_ms(batch: Batch) -> int:
    """Give the length of the end of a daemon's last span, which it has yet to sample."""
    if not batch.status or batch.status.stopped:
        return 0
    ahead_ms = round(min(batch.status.flush_s, LAST_MOMENT) * CLAIMED_FLUSHES * 1000)
    last_row_ms = max((row.minute for row in batch.rows), default=0) * 1000
    # A span that would then end before the batch's own rows claims nothing more than they hold.
    return 0 if len(batch.spans) == 1 and batch.spans[0].end_ms - ahead_ms < last_row_ms else ahead_ms


def _trimmed(batch: Batch, sampled: dict[str, list[Interval]], taken: dict[str, list[Interval]]) -> Batch:
    if not any(taken.values()):
        return batch
    gpus = [charge.gpu for charge in batch.charges]
    rows = (_rest(r, sampled.get(gpus[r.charge], []), taken.get(gpus[r.charge], [])) for r in batch.rows)
    return replace(batch, rows=[row for row in rows if row.gpu_us])


def _rest(row: UsageRow, ran: list[Interval], taken: list[Interval]) -> UsageRow:
    """A row does not say which of its seconds it holds, so it gives up the share that is taken."""
    covered = [(row.minute * 1000, row.end * 1000)]
    sampled = common(covered, ran) or covered
    whole = length(sampled)
    kept = whole - length(common(sampled, taken))
    sums = [None if value is None else value * kept // whole for value in row.sums]
    return replace(row, gpu_us=row.gpu_us * kept // whole, sums=sums)
