"""Follows a trace to its end and reports it, for `trace` and `traces`."""

import time

import typer

from ....core.errors import Unavailable
from ....core.process.client import Client, path_segment
from ....core.wire.tracing import Trace
from ...render.terminal import print_json, progress
from ...render.trace import print_trace, warn_of_failure

ASK_EVERY_S = 0.5
SERVER_AWAY_S = 30.0
_PROGRESS = {"queued": 0.1, "recording": 0.4, "analyzing": 0.8, "done": 1.0, "failed": 1.0}


def trace_path(trace_id: str) -> str:
    """Return a trace's path in the API."""
    return f"/traces/{path_segment(trace_id)}"


def wait_for(client: Client, trace: Trace) -> Trace:
    """Return the trace once it has ended. The wait outlasts a restart of the server."""
    heard = time.monotonic()
    with progress(f"Trace {trace.id}") as advance:
        while not trace.ended:
            parts = [*trace.captures, *trace.io]
            advance(sum(_PROGRESS[part.state] for part in parts) / len(parts))
            try:
                trace = client.get(trace_path(trace.id), Trace, {"wait_s": ASK_EVERY_S})
                heard = time.monotonic()
            except Unavailable as error:
                if time.monotonic() - heard > SERVER_AWAY_S:
                    then = f"run `warpwatch traces show {trace.id}`"
                    remedy = f"{error.remedy}, then {then}" if error.remedy else then
                    raise Unavailable(error.reason, remedy) from error
                time.sleep(ASK_EVERY_S)
    return trace


def report_trace(trace: Trace, as_json: bool) -> None:
    """Print a trace, and exit with 1 if it failed."""
    if as_json:
        print_json(trace)
    elif trace.state != "failed":
        print_trace(trace)
    if trace.state == "failed":
        warn_of_failure(trace)
        raise typer.Exit(1)
