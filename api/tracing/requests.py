"""Chooses the processes that a caller's request means, and queues their captures."""

import logging
from collections.abc import Sequence

import msgspec

from ...core.errors import BadInput, Conflict, Forbidden, NotFound, RateLimited
from ...core.records import Owner
from ...core.text import clean_name, did_you_mean
from ...core.wire.access import Caller
from ...core.wire.tracing import MAX_RANKS, PROBE_HINT, Outcome, TraceChange, TraceOptions, TraceRequest
from ..reports.traces import read_trace
from ..store.db.database import Connection
from ..store.traces.captures import (
    CaptureKey,
    NewCapture,
    count_open_traces,
    create_trace,
    new_trace_id,
    set_workflow,
    store_outcome,
)
from ..store.traces.targets import (
    LiveJob,
    Process,
    has_run,
    is_polling,
    job_origins,
    live_jobs,
    live_workflows,
)
from ..store.usage.sums import Selection

MAX_OPEN_TRACES = 32  # for each token
# Time for every daemon to hear of a trace, through any server, before its ranks start together.
FLEET_LEAD_S = 0.6
HOST_LEAD_S = 0.1
COUNTERS_LEAD_S = 1.0  # more, for each host to start sampling its GPUs

log = logging.getLogger(__name__)


def queue_trace(connection: Connection, caller: Caller, request: TraceRequest) -> str:
    """Find the job that a request names, queue its trace if the caller may, and return the trace's id."""
    _check(caller, request)
    _check_room(connection, caller)
    only_user = caller.subject if caller.role == "user" else request.user
    find = _by_name if request.pid is None else _by_pid
    job = find(connection, request, only_user)
    options = TraceOptions(**{name: getattr(request, name) for name in TraceOptions.__struct_fields__})
    ranks = MAX_RANKS if request.ranks == "all" else request.ranks
    return queue_job(connection, job, ranks, options, requested_by=caller.name, origin="request")


def queue_job(
    connection: Connection,
    job: LiveJob,
    ranks: int,
    options: TraceOptions,
    *,
    requested_by: str,
    origin: str,
) -> str:
    """Queue captures of some of a job's ranks, and return the trace's id."""
    chosen = spread([process for process in job.processes if process.probe or not job.traceable], ranks)
    parts = [NewCapture("timeline", process.host, process.pid, process.rank) for process in chosen]
    hosts = sorted({process.host for process in chosen})
    parts += [NewCapture("io", host) for host in hosts if options.io]
    lead_s = HOST_LEAD_S if len(parts) > 1 else 0
    if len(hosts) > 1:
        lead_s = FLEET_LEAD_S + (COUNTERS_LEAD_S if job.gpus else 0)
    trace_id, owner = new_trace_id(), msgspec.structs.replace(job.owner, workflow=job.reported_workflow)
    create_trace(
        connection, trace_id, owner, parts, options, requested_by=requested_by, origin=origin, lead_s=lead_s
    )
    places = ", ".join(f"{process.host}:{process.pid}" for process in chosen[:8])
    log.info(
        "%r asked for trace %s of job %r of %r (%s)", requested_by, trace_id, owner.job, owner.user, places
    )
    return trace_id


def begin_upload(connection: Connection, caller: Caller, workflow: str, file_name: str | None) -> CaptureKey:
    """Store the trace that an uploaded file will belong to."""
    owner = Owner(workflow=_own_workflow(connection, caller, workflow), user=caller.subject)
    _check_room(connection, caller)
    key, parts = CaptureKey(new_trace_id(), 0), [NewCapture("timeline")]
    create_trace(
        connection,
        key.trace,
        owner,
        parts,
        TraceOptions(),
        requested_by=caller.name,
        origin="upload",
        file_name=file_name,
    )
    store_outcome(connection, key, Outcome(method="upload"))
    return key


def correct_upload(connection: Connection, caller: Caller, trace_id: str, change: TraceChange) -> None:
    """File an uploaded trace under another workflow, or under none."""
    if read_trace(connection, caller, trace_id, reports=False).origin != "upload":
        raise Conflict(
            f"trace {trace_id} is not an upload, so it has its job's workflow", "a rule can rename that"
        )
    set_workflow(connection, trace_id, _own_workflow(connection, caller, change.workflow or ""))
    log.info("%r filed trace %s under the workflow %r", caller.name, trace_id, change.workflow)


def _own_workflow(connection: Connection, caller: Caller, typed: str) -> str:
    """An upload counts toward a workflow's kernels, so a user may name only a workflow of their own."""
    workflow = clean_name(typed.strip())
    if caller.role != "admin" and workflow:
        theirs = Selection(workflow=workflow, user=caller.subject)
        if workflow not in live_workflows(connection, caller.subject) and not has_run(connection, theirs):
            raise Forbidden(
                f"{caller.subject!r} has never run the workflow {workflow!r}", "name one of your own, or none"
            )
    return workflow


def spread(processes: Sequence[Process], count: int) -> list[Process]:
    """Choose the first rank, the last, and others evenly between, to take in the most hosts and stages."""
    ordered = sorted(processes, key=lambda p: (p.rank is None, p.rank or 0, -p.gpus, p.host, p.pid))
    if count >= len(ordered) or count == 1:
        return ordered[:count]
    return [ordered[place * (len(ordered) - 1) // (count - 1)] for place in range(count)]


def _check(caller: Caller, request: TraceRequest) -> None:
    if caller.role not in ("admin", "user"):
        raise Forbidden(f"a {caller.role} token may not trace", "it needs the role user or admin")
    if caller.role == "user" and request.user not in (None, caller.subject):
        raise Forbidden(f"this token traces only the jobs of {caller.subject!r}", "ask an admin for others")
    by_name = request.workflow is not None or request.job is not None
    if by_name == (request.pid is not None) or not (by_name or request.host):
        raise BadInput("say what to trace", "a workflow, a job, or else a host and a pid")
    if request.duration_ms and request.steps:
        raise BadInput("give a duration or a number of steps, not both")


def _check_room(connection: Connection, caller: Caller) -> None:
    if count_open_traces(connection, caller.name) >= MAX_OPEN_TRACES:
        raise RateLimited(f"{MAX_OPEN_TRACES} of your traces are still under way", "wait for them to end")


def _by_name(connection: Connection, request: TraceRequest, only_user: str | None) -> LiveJob:
    job_id = None if request.job is None else str(request.job)
    jobs = live_jobs(
        connection,
        Selection(workflow=request.workflow, job=job_id, cluster=request.cluster, host=request.host),
    )
    what = f"workflow {request.workflow!r}" if job_id is None else f"job {job_id!r}"
    allowed = [job for job in jobs if only_user in (None, job.owner.user)]
    if jobs and not allowed and request.user is None:
        raise Forbidden(
            f"{what} belongs to another user, and this token traces only the jobs of {only_user!r}"
        )
    origins = set() if jobs else job_origins(connection, Selection(workflow=request.workflow, job=job_id))
    if origins and origins <= {"imported", "replayed"}:
        raise NotFound(
            f"{what} is known only from imported or replayed counters",
            "a trace needs it running on a host with a daemon: see docs/install.md",
        )
    if origins == {"simulated"}:
        real = sorted(
            live_workflows(connection, only_user), key=lambda name: (not name.startswith("demo-"), name)
        )
        no_real = "with the `workloads` extra, `warpwatch demo` starts real jobs"
        remedy = f"trace a real one, such as {' or '.join(real[:3])}" if real else no_real
        raise NotFound(f"{what} is simulated, so it has no process to trace", remedy)
    if not allowed:
        raise NotFound(f"no running process of {what} is known", _advice(connection, request, only_user))
    if len(users := sorted({job.owner.user or "?" for job in allowed})) > 1:
        raise Conflict(
            f"{what} is run by {', '.join(users[:10])}", f"choose with --user{'' if job_id else ' or --job'}"
        )
    if job_id and len(clusters := sorted({job.owner.cluster for job in allowed})) > 1:
        raise Conflict(f"{what} runs on the clusters {', '.join(clusters[:10])}", "choose with --cluster")
    return max(allowed, key=lambda job: (job.gpus, len(job.processes), job.traceable))


def _advice(connection: Connection, request: TraceRequest, only_user: str | None) -> str:
    names, wanted = live_workflows(connection, only_user), request.workflow or ""
    if wanted not in names and (suggestion := did_you_mean(wanted, names)):
        return suggestion
    hint = "`warpwatch jobs` shows what can be traced" if names else PROBE_HINT
    return f"{hint}; on a host with GPUs, a process that holds none needs --pid"


def _by_pid(connection: Connection, request: TraceRequest, only_user: str | None) -> LiveJob:
    """A launcher's pid stands for the workers that it started."""
    host, pid = request.host or "", request.pid or 0
    if not is_polling(connection, host):
        raise NotFound(
            f"no daemon on {host!r} is in touch with the server", "`warpwatch hosts` lists those that are"
        )
    jobs = live_jobs(connection, Selection(host=host))
    for field in ("pid", "parent"):
        for job in jobs:
            if processes := [process for process in job.processes if getattr(process, field) == pid]:
                if only_user not in (None, job.owner.user):
                    raise Forbidden(
                        f"process {pid} on {host} does not belong to {only_user!r}",
                        "ask an admin to trace it",
                    )
                return LiveJob(job.owner, job.reported_workflow, processes)
    # The daemon will check whose it is.
    return LiveJob(Owner(user=only_user or ""), "", [Process(host, pid, False, 0, None, 0, 0)])
