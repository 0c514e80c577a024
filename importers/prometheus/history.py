"""Imports a period a chunk at a time, oldest first, and keeps the tally."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.errors import Conflict, TooLarge, Unavailable
from ...core.figures.metrics import US_PER_HOUR
from ...core.process.client import Client
from ...core.records import Owner
from ...core.settings import Settings
from ...core.times import DAY, HOUR, MINUTE
from ..exporters import JOBSTATS
from ..sending import Uploader
from ..slurm.accounting import Accounting
from ..slurm.naming import name_stored_hosts, name_stored_jobs
from ..stored import StoredTime
from .chunk import Chunk, HeldTime
from .client import Prometheus
from .queries import Era, find_eras, names_slurm_jobs, newest_samples
from .rows import ChunkRows
from .windows import changes

STEP_S = 5 * MINUTE
STEPS_S = (MINUTE, STEP_S, 15 * MINUTE, HOUR)  # a longer one is taken where scrapes are rarer
POINTS_PER_QUERY = 150_000
SETTLE_S = 2 * MINUTE  # for the last scrape to arrive, and for a daemon to report the same time first
_MOST_CONFLICTS = 5
_SHOWS_INTERVAL_S = 3 * HOUR  # a shorter chunk may have too few scrapes to tell how far apart they are


class Imported(msgspec.Struct, kw_only=True):
    """What an import found, and what became of it."""

    url: str
    since: int | None = None  # of the samples that were found, in Unix seconds
    until: int | None = None
    exporters: list[str] = []
    metrics: list[str] = []
    schedulers: list[str] = []  # whose jobs the time was charged to
    hosts: int = 0
    gpus: int = 0  # a MIG slice counts as one
    step_s: int = STEP_S
    gpu_hours: float = 0
    unheld_gpu_hours: float = 0
    unattributed_gpu_hours: float = 0
    skipped_gpu_hours: float = 0  # stored before
    gap_gpu_hours: float = 0
    unusable_gpus: int = 0  # with no identity, or MIG slices of unknown size
    unnamed_jobs: int = 0  # Slurm's, of which only the number is known
    renamed_jobs: int = 0  # stored before, and named now
    # If jobs are joined by node, time that is stored for before this was left as it is.
    joined_since: int | None = None


class History:
    """Loads a Prometheus' history into the store. It is safe to stop after any chunk, and to load a period again."""

    def __init__(
        self, prometheus: Prometheus, client: Client, settings: Settings, accounting: Accounting | None = None
    ) -> None:
        self._prometheus, self._client, self._settings = prometheus, client, settings
        self._accounting = accounting
        self.result = Imported(url=prometheus.url)
        self.scrape_interval_s, self.last_step_s = math.inf, STEP_S  # of the last chunk
        self._longest_s = DAY
        self._series = 0
        self._last_seen: dict[tuple[str, str], int] = {}  # by host and GPU, in Unix milliseconds
        self._gpu_counts: dict[str, int] = {}
        self._by_node_only: bool | None = None
        self._unnamed: set[int] = set()

    def load(self, start: int, end: int, step: int = STEP_S) -> Iterator[float]:
        """Load the whole windows of a period, and yield the fraction done after each chunk."""
        start, end = start + -start % step, end - end % step
        eras = list(find_eras(self._prometheus, start, end))
        if not eras:
            return
        if self._accounting and self._by_node_only is None:
            self._by_node_only = not any(names_slurm_jobs(self._prometheus, era) for era in reversed(eras))
        if self._by_node_only and self._accounting and (obstacle := self._accounting.why_not_by_node()):
            raise obstacle.at("no series has a job's label, so jobs are joined by node and time")
        newest, self._series = newest_samples(self._prometheus, eras[-1])
        self._whole_period, self.last_step_s = (eras[0].start, newest), step
        self._stored = StoredTime(self._client, since_s=eras[0].start)
        whole, done = sum(era.end - era.start for era in eras), 0
        for era in eras:
            moment = era.start
            while moment < era.end:
                moment = self._load_next(era, moment, step)
                yield (done + moment - era.start) / whole
            done += era.end - era.start

    def name_stored_time(self) -> None:
        """Give time that was imported earlier the names that the dump has for it."""
        accounting, result = self._accounting, self.result
        if accounting:
            result.renamed_jobs += name_stored_jobs(self._client, accounting)
        if accounting and result.skipped_gpu_hours and result.since and result.until:
            since = max(result.since, result.until - int(self._settings.keep_minutes) - HOUR)
            result.joined_since = since if self._by_node_only and since > result.since else None
            held = accounting.whole_nodes(self._gpu_counts, since, result.until)
            result.renamed_jobs += name_stored_hosts(self._client, held)

    def _load_next(self, era: Era, start: int, step: int) -> int:
        """Load one chunk, in windows of `step` or as much longer as its scrapes need, and return its end."""
        if self._chunk_end(era, start, step) - start < _SHOWS_INTERVAL_S:
            step = self.last_step_s
        conflicts = 0
        while True:
            first = max(start - start % step, era.start + -era.start % step)
            last = self._chunk_end(era, first, step)
            if last <= max(first, start):
                return era.end
            try:
                chunk = Chunk(self._prometheus, era, first, last, step)
                if chunk and step < (needed := chunk.needed_step()) <= STEPS_S[-1]:
                    step = next(longer for longer in STEPS_S if longer >= needed)
                    continue
                if chunk.points > 3 * POINTS_PER_QUERY and last - first > 2 * step:
                    # The fleet was larger then.
                    self._series = chunk.points * step // (last - first)
                    continue
                self._store(chunk, era)
                self.last_step_s = step if chunk else self.last_step_s
                return last
            except TooLarge as error:
                if last - first <= step:
                    raise Unavailable(
                        f"{self._prometheus.url} refuses even {step // MINUTE} minutes of history ({error.reason})",
                        "raise that limit of its, or check the URL",
                    ) from error
                self._longest_s = (last - first) // 2
            except Conflict:  # a daemon or another import stored some of this time meanwhile
                if (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                    raise
                self._stored = StoredTime(self._client, since_s=start)

    def _chunk_end(self, era: Era, start: int, step: int) -> int:
        fitting_s = POINTS_PER_QUERY // self._series * step if self._series else HOUR
        end = start + max(step, min(fitting_s, self._longest_s))
        on_the_hour = end - end % HOUR  # so that an hour's windows can share a row
        end = min(era.end, on_the_hour if on_the_hour > start else end)
        return end - end % step

    def _store(self, chunk: Chunk, era: Era) -> None:
        result = self.result
        result.unusable_gpus = max(result.unusable_gpus, len(chunk.holders.unusable))
        if not chunk:
            self._series = self._series or 1
            return
        self._series = max(len(chunk.holders.devices), chunk.points * chunk.step // (chunk.end - chunk.start))
        self.scrape_interval_s = chunk.scrape_interval()
        held = chunk.held(self._stored, self._accounting)
        owners = self._owners(chunk, held)
        uploader = Uploader(self._client, self._whole_period)
        if len(held.gpu_us):
            rows = ChunkRows(
                chunk, held, owners, self._whole_period[1] - int(self._settings.keep_minutes) - HOUR
            )
            for batches in rows.by_host():
                uploader.add(map(msgspec.json.encode, batches))
            uploader.flush()
            result.gpu_hours += (int(rows.gpu_us.sum()) - uploader.skipped_us) / US_PER_HOUR
            result.unheld_gpu_hours += rows.unheld_us / US_PER_HOUR
            result.unattributed_gpu_hours += rows.unattributed_us / US_PER_HOUR
        result.skipped_gpu_hours += (chunk.stored_us + uploader.skipped_us) / US_PER_HOUR
        self._note_findings(chunk, era, owners)

    def _owners(self, chunk: Chunk, held: HeldTime) -> list[Owner]:
        """Give each holder's owner, with the names that the dump and the settings add."""
        holders, accounting = chunk.holders, self._accounting
        owners = list(holders.owners)
        firsts, lasts = np.full(len(owners), 2**62), np.zeros(len(owners), int)
        np.minimum.at(firsts, held.charged, held.pieces.start)
        np.maximum.at(lasts, held.charged, held.pieces.end)
        for holder in np.flatnonzero(lasts).tolist():
            owner = owners[holder]
            if not owner.cluster:
                owner = replace(owner, cluster=self._settings.cluster)
            if owner.scheduler == "slurm" and owner.workflow == owner.job:
                seen = (chunk.start + int(times[holder]) // 1000 for times in (firsts, lasts))
                host = holders.devices[holders.gpus[holder]].host
                if named := accounting and accounting.owner(owner, host, *seen):
                    owner = named
                else:
                    self._unnamed.add(hash((owner.cluster, owner.job)))
            owners[holder] = owner
        return owners

    def _note_findings(self, chunk: Chunk, era: Era, owners: list[Owner]) -> None:
        result, seen = self.result, chunk.seen
        if seen is None or not len(seen.gpu):
            return
        firsts = np.flatnonzero(changes(seen.gpu))
        offset = chunk.start * 1000
        starts, ends = seen.start[firsts] + offset, np.maximum.reduceat(seen.end, firsts) + offset
        covered = np.add.reduceat(seen.end - seen.start, firsts)
        for gpu, start, end, covered_ms in zip(
            *(c.tolist() for c in (seen.gpu[firsts], starts, ends, covered)), strict=True
        ):
            device = chunk.holders.devices[gpu]
            since = min(start, self._last_seen.get((device.host, device.gpu), start))
            # A slice that is made again may get the id that another had, so its absence says nothing.
            result.gap_gpu_hours += 0 if device.instance else (end - since - covered_ms) * 1000 / US_PER_HOUR
            self._last_seen[device.host, device.gpu] = end
        self._gpu_counts |= chunk.holders.gpu_counts()
        result.since = result.since or int(starts.min()) // 1000
        result.until = int(ends.max()) // 1000
        result.hosts = len({host for host, _ in self._last_seen})
        result.gpus, result.unnamed_jobs = len(self._last_seen), len(self._unnamed)
        result.step_s = max(result.step_s, chunk.step)
        exporters = {"jobstats" if name.startswith(JOBSTATS) else "dcgm-exporter" for name in era.names}
        result.exporters = sorted({*result.exporters, *exporters})
        result.metrics = list(dict.fromkeys([*result.metrics, *era.metrics]))
        result.schedulers = sorted({*result.schedulers, *(owner.scheduler for owner in owners)} - {""})
