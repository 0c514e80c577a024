"""`warpwatch trace` traces a running job and prints the diagnosis."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ....collectors.procfs import Procfs
from ....core.errors import BadInput, NotFound
from ....core.process.client import Client
from ....core.settings import load_settings
from ....core.times import parse_duration
from ....core.wire.tracing import DEFAULT_RANKS, MAX_DURATION_MS, MAX_RANKS, MAX_STEPS, Trace, TraceRequest
from ....daemon.tracing.starting import time_to_appear
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.terminal import warn

app = new_app()
NEW_JOB_S = 3.0  # for a job started a moment ago to reach the server


@app.command()
def trace(
    workflow: Annotated[str | None, Argument(help="Trace this workflow's largest running job.")] = None,
    job: Annotated[str | None, Option(help="Trace this job.")] = None,
    pid: Annotated[int | None, Option(help="Trace this process, of this host or of --host.", min=1)] = None,
    user: options.User = None,
    host: options.Host = None,
    cluster: options.Cluster = None,
    duration: Annotated[str | None, Option(help="How long to record, such as 500ms; at most 10s.")] = None,
    steps: Annotated[
        int | None,
        Option(help="Optimizer steps to record.  [default: 2, or 1s without any]", min=1, max=MAX_STEPS),
    ] = None,
    ranks: Annotated[int, Option(help="How many processes to trace.", min=1, max=MAX_RANKS)] = DEFAULT_RANKS,
    all_ranks: Annotated[bool, Option("--all-ranks", help="Trace every process.")] = False,
    shapes: Annotated[bool, Option("--shapes", help="Record input shapes even if the job feels it.")] = False,
    stacks: Annotated[bool, Option("--stacks", help="Record every Python call; slows the job more.")] = False,
    io: Annotated[bool, Option("--io", help="Also record block I/O on the job's disks.")] = False,
    force: Annotated[
        bool, Option("--force", help="Trace even if the job may stay slower afterwards.")
    ] = False,
    no_wait: Annotated[bool, Option("--no-wait", help="Print the request and return.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Capture a timeline from a running job, and print its diagnosis."""
    if (pid is None) == (workflow is None and job is None):
        raise BadInput("say what to trace", "give a WORKFLOW or --job, or else --pid")
    settings = load_settings()
    request = TraceRequest(
        workflow=workflow,
        job=job,
        host=host or (settings.host if pid else None),
        pid=pid,
        user=user,
        cluster=cluster,
        duration_ms=None if duration is None else _milliseconds(duration),
        steps=steps,
        ranks="all" if all_ranks else ranks,
        shapes=shapes,
        stacks=stacks,
        io=io,
        force=force,
    )
    with connect(settings) as client:
        asked = _ask(client, request, settings.host_root)
        from .following import report_trace, wait_for  # loads while the job is being recorded

        report_trace(asked if no_wait else wait_for(client, asked), as_json)


def _milliseconds(duration: str) -> float:
    if not 1 <= (milliseconds := round(parse_duration(duration) * 1000, 3)) <= MAX_DURATION_MS:
        raise BadInput(
            f"a trace cannot last {duration}", f"give --duration from 1ms to {MAX_DURATION_MS // 1000}s"
        )
    return milliseconds


def _ask(client: Client, request: TraceRequest, host_root: Path) -> Trace:
    """Waits for a job that has only just started."""
    if asked := _keep_asking(client, request, NEW_JOB_S):
        return asked
    if request.workflow and (left_s := time_to_appear(Procfs(host_root), request.workflow)):
        warn(f"warpwatch: {request.workflow!r} has just started: waiting up to {left_s:.0f} s for it")
        asked = _keep_asking(client, request, left_s)
    return asked or client.post("/traces", Trace, request)


def _keep_asking(client: Client, request: TraceRequest, seconds: float) -> Trace | None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(NotFound):
            return client.post("/traces", Trace, request)
        time.sleep(0.2)
    return None
