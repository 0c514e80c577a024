"""Describes one job over its whole life, GPU by GPU."""

import math
from collections.abc import Sequence

from ....core.answers.job import Diagnosis, JobDetail, JobGpuRow
from ....core.errors import BadInput, NotFound
from ....core.figures.metrics import (
    BY_NAME,
    DRAM_ACTIVE,
    GPU_UTIL,
    NAMES,
    SM_ACTIVE,
    TENSOR_ACTIVE,
    US_PER_HOUR,
    Totals,
)
from ....core.figures.verdicts import judge
from ....core.intervals import merged
from ....core.text import natural_order
from ....core.times import DAY, WEEK, to_datetime
from ....core.wire.access import Caller
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.traces.targets import live_jobs
from ...store.usage.hosts import StoredHost, read_hosts
from ...store.usage.job_gpus import JobGpu, gpus_of_jobs
from ...store.usage.jobs import Sighting, sightings
from ...store.usage.judging import unjudged_before
from ...store.usage.labels import read_rules
from ...store.usage.sums import Selection, totals_by
from ..job_load import find_starvation, input_output, mean_figures
from ..jobs import has_reported_past, is_running
from ..names import sole_name
from ..selections import require_known
from ..traces import list_traces, read_trace
from .accounts import Books
from .advice import advise
from .causes import is_sliver, main_cause, with_quiet_hours

_TRACES_LOOKED_AT = 10


def describe_job(connection: Connection, caller: Caller, selection: Selection) -> JobDetail:
    """Work out how a job did, or all tasks of an array together. An id that several jobs have is refused."""
    seen = _the_job(connection, selection)
    first, last = min(each.first_seen for each in seen), max(each.last_seen for each in seen)
    life = Period(first - first % DAY, last + -last % DAY)  # day rows are the fewest, and never expire
    rules = read_rules(connection)
    books = Books(connection, rules, selection, life)
    account, origins, teams = books.total(), set(books.rows.origins()), books.rows.names("team")
    exempt = books.reasons[books.reason.max(initial=0)] or None
    by_workflow = totals_by(connection, selection, life, ["workflow"], width=len(NAMES))
    totals = Totals(len(NAMES))
    for each in by_workflow.values():
        totals.merge(each)
    gpus = gpus_of_jobs(connection, {(each.labels, each.job) for each in seen})
    gpus = [gpu for gpu in gpus if selection.host in (None, gpu.host)]
    hosts = read_hosts(connection, {gpu.host for gpu in gpus})
    names = {each.job: each.alias or each.name for each in seen}
    judging = unjudged_before(connection)
    # The history of an upgraded store may lack each GPU's part, for a while or for good.
    whole = judging <= life.start and all(gpu.gpu for gpu in gpus)
    explained = gpus if whole else []
    finding = None
    if not is_sliver(account):
        finding = main_cause(account, explained, account.unused_us / account.gpu_us)
        finding = with_quiet_hours(connection, selection, Period(first, last), finding)
    idle_start_s, idle_tail_s = _idle_ends(explained if len(names) == 1 else [])
    [workflow] = max(sorted(by_workflow), key=lambda key: by_workflow[key].gpu_us, default=[seen[0].workflow])
    awaited = (
        [] if origins != {"live"} else sorted(name for name, host in hosts.items() if _is_awaited(host, gpus))
    )
    return JobDetail(
        **account.figures(),
        job=seen[0].name if len(names) == 1 else selection.job or "",
        alias=seen[0].alias or None if len(names) == 1 else None,
        tasks=len(names),
        cluster=seen[0].cluster or None,
        workflow=workflow,
        user=seen[0].user or None,
        team=sole_name(teams),
        first_seen=to_datetime(first),
        last_seen=to_datetime(last),
        running=is_running(origins, last, hosts.values()),
        awaited_hosts=awaited,
        origins=sorted(origins),
        currency=rules.currency,
        verdict=judge(totals),
        gpu_util=totals.mean(GPU_UTIL),
        sm_efficiency=totals.mean(SM_ACTIVE),
        tensor_active=totals.mean(TENSOR_ACTIVE),
        flop_util=totals.flop_util,
        dram_active=totals.mean(DRAM_ACTIVE),
        peak_memory_mib=max(
            (gpu.peak_memory_mib for gpu in explained if gpu.peak_memory_mib is not None), default=None
        ),
        idle_start_s=idle_start_s,
        idle_tail_s=idle_tail_s,
        cause=finding.cause if finding else None,
        action=finding.action if finding else None,
        exempt=exempt,
        means=mean_figures(totals),
        io=input_output(totals),
        likely_cause=find_starvation(connection, selection, life, totals)
        if judge(totals) == "underfed"
        else None,
        diagnosis=_latest_diagnosis(connection, caller, seen),
        advice=advise(connection, rules, selection, Period(first, last), totals, explained),
        judging_before=to_datetime(judging) if judging > life.start else None,
        gpus=_gpu_rows(gpus, names, hosts, whole=whole),
    )


def _the_job(connection: Connection, selection: Selection) -> list[Sighting]:
    seen = sightings(connection, selection)
    if not seen:
        if live_jobs(connection, selection):
            raise NotFound(
                f"job {selection.job} is running, but none of its GPU time has arrived yet",
                "try again in a minute, if it holds a GPU",
            )
        require_known(connection, selection)
        raise NotFound(
            f"job {selection.job} held no GPU", "`warpwatch cache stats` shows what its caches reported"
        )
    owners = sorted({(each.cluster, each.user) for each in seen})
    if len(owners) > 1:
        listed = "; ".join(f"cluster {cluster!r}, user {user!r}" for cluster, user in owners[:5])
        raise BadInput(
            f"{len(owners)} jobs have the id {selection.job!r} ({listed})", "choose one by cluster or user"
        )
    return _latest_use_of_the_id(seen)


def _latest_use_of_the_id(seen: list[Sighting]) -> list[Sighting]:
    """A scheduler's ids come round again, so what ran a week before under the same one is another job."""
    start, _ = merged((each.first_seen, each.last_seen + WEEK) for each in seen)[-1]
    latest = [each for each in seen if each.first_seen >= start]
    return latest if {each.job for each in latest} == {each.job for each in seen} else seen


def _idle_ends(gpus: Sequence[JobGpu]) -> tuple[int | None, int | None]:
    """Give the seconds before any GPU was used, and after the last was. Time in a queue between runs is not idle."""
    used = [moment for gpu in gpus for moment in (gpu.first_used, gpu.last_used) if moment is not None]
    if not used:
        return None, None
    ends = min(used) - min(gpu.first_seen for gpu in gpus), max(gpu.last_seen for gpu in gpus) - max(used)
    most_s = max(math.inf if gpu.shared else gpu.totals.judged.unused_us / 1e6 for gpu in gpus)
    return round(min(ends[0], most_s)), round(min(ends[1], most_s))


def _is_awaited(host: StoredHost, gpus: Sequence[JobGpu]) -> bool:
    return not has_reported_past(host, max(gpu.last_seen for gpu in gpus if gpu.host == host.host))


def _gpu_rows(
    gpus: Sequence[JobGpu], names: dict[int, str], hosts: dict[str, StoredHost], *, whole: bool
) -> list[JobGpuRow]:
    indexes = {(name, gpu.uuid): gpu.index for name, host in hosts.items() for gpu in host.status.gpus}
    rows = [
        JobGpuRow(
            job=names[gpu.job],
            host=gpu.host,
            gpu=gpu.gpu or None,
            index=indexes.get(
                (gpu.host, gpu.gpu), int(gpu.gpu) if gpu.gpu.isdecimal() and len(gpu.gpu) < 5 else None
            ),
            model=gpu.model or None,
            shared=gpu.shared,
            gpu_hours=gpu.totals.gpu_hours,
            unused_gpu_hours=gpu.totals.judged.unused_us / US_PER_HOUR,
            hung_gpu_hours=gpu.totals.judged.hung_us / US_PER_HOUR,
            gpu_util=gpu.totals.mean(GPU_UTIL),
            sm_efficiency=gpu.totals.mean(SM_ACTIVE),
            tensor_active=gpu.totals.mean(TENSOR_ACTIVE),
            flop_util=gpu.totals.flop_util,
            sm_clock_mhz=gpu.totals.mean(BY_NAME["sm_clock_mhz"].id),
            throttled=gpu.totals.mean(BY_NAME["throttled"].id),
            peak_memory_mib=gpu.peak_memory_mib,
            never_used=whole and gpu.first_used is None,
        )
        for gpu in gpus
    ]
    return sorted(
        rows, key=lambda row: (natural_order(row.host), row.index or 0, row.gpu or "", natural_order(row.job))
    )


def _latest_diagnosis(connection: Connection, caller: Caller, seen: Sequence[Sighting]) -> Diagnosis | None:
    names = {each.alias or each.name for each in seen}
    job, workflow = (min(names), None) if len(names) == 1 else (None, seen[0].workflow)
    traces = list_traces(
        connection, caller, Period(), workflow=workflow, job=job, user=seen[0].user, limit=_TRACES_LOOKED_AT
    )
    for each in traces.rows:
        ours = each.job in names and (each.cluster or "") == seen[0].cluster
        if ours and each.verdict and (report := read_trace(connection, caller, each.id).report):
            fix = report.findings[0].fix if report.findings else None
            return Diagnosis(
                trace=each.id, created=each.created, verdict=each.verdict, summary=report.summary, fix=fix
            )
    return None
