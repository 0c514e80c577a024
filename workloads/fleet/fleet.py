"""The simulated fleet as its daemons would report it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from ...core.intervals import cut
from ...core.records import Health
from ...core.times import DAY, HOUR, MINUTE
from ...core.version import VERSION
from ...core.wire.batch import FORMAT, Batch, Charge, GpuStatus, HostStatus, Mark, Span, UsageRow, Xid
from . import catalog, readings
from .caches import cache_rows
from .hardware import BLOCKS, Block, Seat, Slot, gpu_index, slots
from .schedule import Plan, Run, Schedule

STEPS_PER_BATCH = 240
FELL_OFF_THE_BUS = 79
ROW_REMAPPED = 63
MOST_GPUS_APART = 512
SIZING_STEP = 10 * MINUTE  # the longest from which a smaller GPU is advised
_GPUS_PER_XID = 256
_NO_PERMISSION = "the driver keeps its counters for administrators: run the daemon with CAP_SYS_ADMIN"


class Fleet:
    """`days` of history up to `now`, and any time after it. The same arguments give the same fleet.

    One host stops sending at `silent_since`. At `changed_at`, `catalog.FIXED` is fixed and `catalog.REGRESSED`
    gets worse. At a `tempo` of 2, jobs and the waits between them are half as long.

    Without `each_gpu`, a row longer than a minute stands for all of a job's GPUs on a host. That is the default
    for a large fleet, which then loads quickly, with the right totals but wrong figures for single GPUs.
    """

    def __init__(
        self,
        gpus: int = 256,
        *,
        days: int = 7,
        now: float | None = None,
        seed: int = 0,
        workflows: int | None = None,
        blocks: Sequence[Block] = BLOCKS,
        tempo: float = 1,
        changed_at: int | None = None,
        each_gpu: bool | None = None,
    ) -> None:
        self.now = int(time.time() if now is None else now) // MINUTE * MINUTE
        self.start = (self.now - days * DAY) // DAY * DAY
        self.changed_at = changed_at or (self.now - days * DAY * 3 // 7) // DAY * DAY
        self._each_gpu = gpus <= MOST_GPUS_APART if each_gpu is None else each_gpu
        self.silent_since = self.now - 47 * MINUTE
        self._stream = f"simulated-{seed}"
        queues = defaultdict(list)
        wanted = max(workflows or gpus // 16, len(catalog.QUEUED))
        for workflow in islice(catalog.queued_workflows(Random(seed)), wanted):
            queues[workflow.gpus].append(workflow)
        self._seats: dict[str, list[tuple[Schedule, Seat]]] = defaultdict(list)
        plan = Plan(seed, self.start, self.changed_at, tempo)
        for number, slot in enumerate(slots(gpus, blocks)):
            schedule = Schedule(slot, number, queues[slot.size], plan)
            for seat in slot.seats:
                self._seats[seat.host].append((schedule, seat))
        self.hosts = list(self._seats)
        last_is_resident = any(schedule.slot.resident for schedule, _ in self._seats[self.hosts[-1]])
        self.silent_host = None if last_is_resident else self.hosts[-1]
        self._xids = self._plan_xids(Random(seed), gpus)

    def batches(self, start: int, end: int, step: int = MINUTE) -> Iterator[Batch]:
        """Yield every host's batches from one whole minute to another, oldest first.

        With a longer step, the store must be past keeping rows finer than that.
        """
        for first, last in cut(max(start, self.start), end, step * STEPS_PER_BATCH):
            for host in self.hosts:
                until = min(last, self.silent_since) if host == self.silent_host else last
                if first < until:
                    yield self.batch(host, first, until, step)

    def batch(self, host: str, start: int, end: int, step: int = MINUTE) -> Batch:
        batch = Batch(
            version=FORMAT,
            host=host,
            mark=Mark(self._stream, end // MINUTE),
            origin="simulated",
            spans=[Span("", self.start * 1000, end * 1000)],
            xids=[xid for xid in self._xids.get(host, ()) if start <= xid.time < end],
            status=self._status(host),
        )
        for schedule, seat in self._seats[host]:
            is_sized = step == HOUR and self._each_gpu and schedule.slot.resident is catalog.OVERSIZED
            for run in schedule.between(start, end):
                stretches = list(
                    cut(max(start, run.start), min(end, run.end), SIZING_STEP if is_sized else step)
                )
                _add_rows(
                    batch, schedule.slot, seat, run, stretches, each_gpu=self._each_gpu or step == MINUTE
                )
                if schedule.slot.resident is catalog.DLRM:
                    batch.caches += cache_rows(run, seat.first_rank, stretches)
        return batch

    def jobs(self, workflow: str, start: int, end: int) -> Iterator[tuple[Slot, Run]]:
        for schedule in dict.fromkeys(schedule for seats in self._seats.values() for schedule, _ in seats):
            yield from (
                (schedule.slot, run) for run in schedule.between(start, end) if run.owner.workflow == workflow
            )

    def _plan_xids(self, rng: Random, gpus: int) -> dict[str, list[Xid]]:
        def on(host: str, moment: int, code: int) -> list[Xid]:
            return [Xid(moment, rng.choice(self._seats[host][0][1].gpus), code)]

        xids = {
            host: on(host, self.now - rng.randrange(HOUR, DAY), ROW_REMAPPED)
            for host in rng.sample(self.hosts, -(-gpus // _GPUS_PER_XID))
        }
        if self.silent_host:
            xids[self.silent_host] = on(self.silent_host, self.silent_since - 20, FELL_OFF_THE_BUS)
        return xids

    def _status(self, host: str) -> HostStatus:
        block = self._seats[host][0][0].slot.block
        model = block.model
        uuids = dict.fromkeys(uuid for _, seat in self._seats[host] for uuid in seat.gpus)
        health = [Health(collector=name, state="ok", duration_ms=0.4) for name in ("nvml", "owners", "spool")]
        if model.cause == "no_permission":
            health.append(Health(collector="cupti", state="warning", detail=_NO_PERMISSION))
        elif not model.cause:
            health.append(Health(collector=model.source, state="ok", duration_ms=1.1))
        return HostStatus(
            version=VERSION,
            cluster=block.cluster,
            gpus=[GpuStatus(uuid, gpu_index(uuid), model.name, model.source, model.cause) for uuid in uuids],
            health=health,
        )


def _add_rows(
    batch: Batch, slot: Slot, seat: Seat, run: Run, stretches: list[tuple[int, int]], *, each_gpu: bool
) -> None:
    model = slot.block.model
    ranks = [readings.rank_pace(run, seat.first_rank + index) for index in range(len(seat.gpus))]
    parts = zip(seat.gpus, ranks, strict=True) if each_gpu else [(seat.gpus[0], sum(ranks) / len(ranks))]
    us_per_s = round(slot.share * 1e6) * (1 if each_gpu else len(ranks))
    peaks = (round(model.memory_mib * run.profile.memory) if run.profile else 0,)
    paces = [readings.pace(run, start, end) for start, end in stretches]
    for number, (uuid, rank) in enumerate(parts, seat.first_rank):
        is_throttled = each_gpu and number == run.throttled_rank
        card = model._replace(clock_mhz=model.clock_mhz * 3 // 4, throttled=0.9) if is_throttled else model
        charge = len(batch.charges)
        batch.charges.append(
            Charge(uuid, run.owner, model.name, model.max_warps, model.source, model.cause, slot.share < 1)
        )
        for (start, end), pace in zip(stretches, paces, strict=True):
            gpu_us = (end - start) * us_per_s
            sums = readings.sums(run, card, gpu_us, pace * rank)
            batch.rows.append(UsageRow(start, charge, gpu_us, sums, peaks, (end - start) // MINUTE))
