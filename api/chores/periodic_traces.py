"""Takes short traces of every workflow that has the probe, which feed the ranking of kernels."""

import time

from ...core.wire.tracing import TraceOptions
from ..store.db.database import Store, lock
from ..store.db.state import read_state, write_state
from ..store.traces.reading import periodic_traces
from ..store.traces.targets import LiveJob, live_jobs
from ..store.usage.labels import read_rules
from ..store.usage.sums import Selection
from ..tracing.requests import queue_job

BUDGET = 0.001  # of a job's time, taking all of a trace and its export as lost
DURATION_S = 0.5
AT_ONCE = 16
START_UP_S = 300  # a job's first minutes are not like the rest
ROUND_S = 30
_SCHEDULE = "periodic traces"


def queue_periodic_traces(store: Store, every_s: float) -> list[str]:
    """Queue a trace of one rank of each due workflow's largest job, largest first, and return their ids."""
    with store.read() as connection:
        jobs = live_jobs(connection, Selection())
    now, largest = time.time(), dict[str, LiveJob]()
    for job in jobs:
        if job.traceable and job.first_seen <= now - min(every_s, START_UP_S):
            largest.setdefault(job.owner.workflow, job)
    if not largest:
        return []
    with store.write() as connection:
        lock(connection, [_SCHEDULE])
        rules, rests = read_rules(connection), read_state(connection, _SCHEDULE, dict[str, list[float]]())
        for trace in periodic_traces(connection):
            workflow = rules.workflow(trace.workflow)
            rests[workflow] = max(
                rests.get(workflow, []), [trace.created, max(trace.cost_s, DURATION_S) / BUDGET]
            )
        rests = {
            name: [asked, rest_s]
            for name, (asked, rest_s) in rests.items()
            if now < asked + max(rest_s, every_s)
        }
        due = [workflow for workflow in largest if workflow not in rests][:AT_ONCE]
        # Kept apart from the traces, which may be deleted before their job has had its rest.
        write_state(
            connection, _SCHEDULE, rests | {workflow: [int(now), DURATION_S / BUDGET] for workflow in due}
        )
        options = TraceOptions(duration_ms=DURATION_S * 1000)
        labels = {"requested_by": "(periodic)", "origin": "periodic"}
        return [queue_job(connection, largest[workflow], 1, options, **labels) for workflow in due]
