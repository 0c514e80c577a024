"""Short traces of every workflow that has the probe, which feed the ranking of kernels."""

import time
from collections import defaultdict

from ...core.tracing import TraceOptions
from ..store.database import Store, lock
from ..store.labels import read_rules
from ..store.sums import Selection
from ..store.targets import LiveJob, live_jobs
from ..store.traces import periodic_history
from .requests import queue_job

BUDGET = 0.001  # of a job's time, taking all of a trace and its export as lost
OPTIONS = TraceOptions(duration_ms=500)
AT_ONCE = 16
START_UP_S = 300  # a job's first minutes are not like the rest
ROUND_S = 30


def queue_periodic_traces(store: Store, every_s: float) -> list[str]:
    """One rank of the largest job of each workflow that is due, largest first."""
    with store.read() as connection:
        jobs = live_jobs(connection, Selection())
    now, largest = time.time(), dict[str, LiveJob]()
    for job in jobs:
        if job.traceable and job.first_seen <= now - min(every_s, START_UP_S):
            largest.setdefault(job.owner.workflow, job)
    if not largest:
        return []
    with store.write() as connection:
        lock(connection, ["periodic traces"])
        rules, not_before = read_rules(connection), defaultdict(float)
        for reported, asked, cost_s in periodic_history(connection):
            workflow, least_cost_s = rules.workflow(reported), (OPTIONS.duration_ms or 0) / 1000
            not_before[workflow] = max(
                not_before[workflow], asked + max(every_s, max(cost_s, least_cost_s) / BUDGET)
            )
        due = [job for workflow, job in largest.items() if not_before[workflow] <= now][:AT_ONCE]
        return [
            queue_job(connection, job, 1, OPTIONS, requested_by="(periodic)", origin="periodic")
            for job in due
        ]
