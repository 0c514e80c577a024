"""Which job holds a slot at each minute. People submit more by day and on weekdays."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from ...core.intervals import cut
from ...core.records import Owner
from ...core.times import DAY, HOUR, MINUTE
from .catalog import NIGHT, WAITING_FOR_A_RANK, Profile, Workflow
from .hardware import Slot

MEAN_WAIT_S = 25 * MINUTE
_SATURDAY = 2  # days from the first of January 1970


class Plan(NamedTuple):
    """What all of a fleet's schedules share."""

    seed: int
    start: int
    changed_at: int
    tempo: float


class Run(NamedTuple):
    """A job or one phase of it, or with no profile the wait for the next job."""

    start: int
    end: int
    owner: Owner
    profile: Profile | None = None
    busy_gpus: int = 0
    level: float = 1.0
    phase: int = 0
    throttled_rank: int | None = None


def demand(moment: float) -> float:
    """Say how readily people submit: from 1 on a weekday afternoon in UTC to about 0.1 on a weekend's night."""
    daily = 0.6 + 0.4 * math.cos(2 * math.pi * (moment % DAY - 14 * HOUR) / DAY)
    return daily * (0.5 if (moment // DAY - _SATURDAY) % 7 < 2 else 1)


class Schedule:
    """The runs that hold one slot, one after another.

    The same seed gives the same runs, however they are asked for. Asking in order of time is fastest.
    """

    def __init__(self, slot: Slot, number: int, queue: Sequence[Workflow], plan: Plan) -> None:
        self.slot = slot
        self._number, self._queue, self._plan = number, queue, plan
        self._kept: deque[Run] = deque()
        self._coming: Iterator[Run] = iter(())

    def between(self, start: int, end: int) -> list[Run]:
        """List the runs that overlap the time from `start` to `end`."""
        if not self._kept or start < self._kept[0].start:
            self._coming = self._runs()
            self._kept = deque([next(self._coming)])
        while self._kept[-1].end < end:
            self._kept.append(next(self._coming))
        while len(self._kept) > 1 and self._kept[0].end <= start:
            self._kept.popleft()
        return [run for run in self._kept if run.start < end and run.end > start]

    def _runs(self) -> Iterator[Run]:
        rng = Random(f"{self._plan.seed} {self._number}")
        nobody = Owner(cluster=self.slot.block.cluster)
        moment, serial = self._plan.start, 0
        while True:
            workflow = self.slot.resident or rng.choice(self._queue)
            wait = self._wait(rng, workflow, moment) if serial else 0
            if wait:
                yield Run(moment, moment + wait, nobody)
            # The first job began before the history does.
            hours = workflow.hours * (rng.lognormvariate(0, 0.45) if serial else rng.random())
            run = self._job(
                rng, workflow, moment + wait, round(hours * 60 / self._plan.tempo + 5) * MINUTE, serial
            )
            yield from _phases(run, workflow)
            moment, serial = run.end, serial + 1

    def _wait(self, rng: Random, workflow: Workflow, moment: int) -> int:
        if self.slot.resident:
            return 0
        wait = 0.0
        while True:
            wait += rng.expovariate(self._plan.tempo / MEAN_WAIT_S)
            if rng.random() < demand(moment + wait) ** (3 if workflow.interactive else 1.5):
                return round(wait / MINUTE) * MINUTE

    def _job(self, rng: Random, workflow: Workflow, start: int, length: int, serial: int) -> Run:
        end, profile, package = start + length, workflow.profile, workflow.package
        if workflow.changes_to and start >= self._plan.changed_at:
            profile, package = workflow.changes_to, f"{package}.1"
        elif workflow.changes_to:
            end = min(end, self._plan.changed_at)
        cluster = self.slot.block.cluster
        owner = Owner(
            cluster=cluster,
            scheduler="slurm" if cluster == "train" else "kubernetes",
            job=str((self._number + 100) * 10_000 + serial),
            workflow=workflow.name,
            user=rng.choice(workflow.users),
            team=workflow.team,
            package=package,
        )
        busy_gpus = math.ceil(self.slot.size * workflow.busy_ranks)
        level = rng.uniform(1 - workflow.noise, 1)
        return Run(start, end, owner, profile, busy_gpus, level, rng.randrange(DAY), workflow.throttled_rank)


def _phases(job: Run, workflow: Workflow) -> Iterator[Run]:
    """Split a job where it hangs, or where its load follows the clock."""
    if workflow.hung_share:
        hangs_at = job.end - round((job.end - job.start) * workflow.hung_share / MINUTE) * MINUTE
        yield job._replace(end=hangs_at)
        yield job._replace(start=hangs_at, profile=WAITING_FOR_A_RANK, busy_gpus=job.busy_gpus - 1)
    elif workflow.night_ranks is not None:
        for start, end in cut(job.start, job.end, HOUR):
            share = workflow.night_ranks if start % DAY // HOUR in NIGHT else 1
            yield job._replace(start=start, end=end, busy_gpus=math.ceil(job.busy_gpus * share))
    else:
        yield job
