"""Finds the jobs that are known to be running now, with their GPUs' last minutes."""

from collections import defaultdict
from typing import NamedTuple

from ...core.records import UNATTRIBUTED
from ...core.rules import Rules
from ...core.times import MINUTE
from ..reports.jobs import has_reported_past
from ..reports.recovery.exemptions import Exemptions
from ..store.db.database import Connection
from ..store.notices.recent_gpus import JobLabels, RecentGpu, labels_of_jobs, recent_gpus
from ..store.rollups.periods import Period
from ..store.usage.hosts import MISSED_FLUSHES, StoredHost, read_hosts
from ..store.usage.jobs import JobNames

FRESH_S = 10 * MINUTE
GAPS_S = 10 * MINUTE  # of missing data that an idle spell may have, and that does not count towards it
LOADED_TOGETHER_S = 3 * MINUTE


class RunningJob(NamedTuple):
    names: JobLabels  # the latest
    gpus: list[RecentGpu]  # that are known to be held now
    unheard: int  # further ones that it held lately
    exempt: bool

    @property
    def key(self) -> str:
        """Give what tells it from every other job. Work with no job id goes by its workflow."""
        names = self.names
        return str(names.job or (names.cluster, names.user, names.workflow))


def _last_minutes(now: int, length_s: float) -> Period:
    """Give a period that holds any spell of this length whose data is fresh."""
    end = now - now % MINUTE + MINUTE
    return Period(int(end - length_s - FRESH_S - MINUTE) // MINUTE * MINUTE, end)


def running_jobs(connection: Connection, rules: Rules, now: int, length_s: float) -> list[RunningJob]:
    """List the jobs that have fresh data and have not been seen to end, with their last `length_s` or more."""
    gpus = recent_gpus(connection, _last_minutes(now, length_s + GAPS_S))
    hosts = read_hosts(connection, {gpu.host for gpu in gpus})
    host_last: dict[str, int] = defaultdict(int)
    loaded_last: dict[str, int] = defaultdict(int)
    by_job: dict[tuple, list[RecentGpu]] = defaultdict(list)
    for gpu in gpus:
        host_last[gpu.host] = max(host_last[gpu.host], gpu.last)
        if gpu.origin != "live":
            loaded_last[gpu.cluster] = max(loaded_last[gpu.cluster], gpu.last)
        by_job[gpu.cluster, gpu.user, gpu.job, gpu.jobless_workflow].append(gpu)

    def is_held_now(gpu: RecentGpu) -> bool:
        end = gpu.last + MINUTE
        if end < now - FRESH_S or gpu.last < host_last[gpu.host]:
            return False
        if gpu.origin != "live":  # a load only stops naming a job that ends
            return gpu.last >= loaded_last[gpu.cluster] - LOADED_TOGETHER_S
        return _still_reports(hosts.get(gpu.host), end, now)

    named: dict[tuple, list[JobLabels]] = defaultdict(list)
    for each in labels_of_jobs(connection, now - FRESH_S - MINUTE):
        if each.workflow not in ("", UNATTRIBUTED.workflow):
            named[each.cluster, each.user, each.job, "" if each.job else each.workflow].append(each)
    exemptions = Exemptions(connection, rules, Period(now, now + 1))
    return [
        RunningJob(names[-1], held, len(by_job[key]) - len(held), _is_exempt(exemptions, names, now))
        for key, names in sorted(named.items())
        if (held := list(filter(is_held_now, by_job[key])))
    ]


def _still_reports(host: StoredHost | None, job_end: int, now: int) -> bool:
    """Say whether a host is neither silent nor has reported a later time than a job's last."""
    if not (host and host.last_seen):
        return True  # it has sent no status, so only the data's age can tell
    silent = now > host.last_seen + MISSED_FLUSHES * max(host.status.flush_s, MINUTE)
    return not silent and not has_reported_past(host, job_end)


def _is_exempt(exemptions: Exemptions, names: list[JobLabels], now: int) -> bool:
    return any(exemptions.covering(each, JobNames(each.name, each.alias), now) for each in names)
