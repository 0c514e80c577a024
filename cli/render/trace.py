"""Waits for a trace, and prints it."""

import time
from urllib.parse import quote

import typer

from ...core.errors import Unavailable
from ...core.process.client import Client
from ...core.wire.tracing import Capture, IoCapture, Trace
from .block_io import print_io_reports
from .diagnosis import print_report
from .terminal import print_json, progress, say, warn

WAIT_STEP_S = 0.5
SERVER_AWAY_S = 30.0
_PROGRESS = {"queued": 0.1, "recording": 0.4, "analyzing": 0.8, "done": 1.0, "failed": 1.0}


def path_of(trace_id: str) -> str:
    return f"/traces/{quote(trace_id, safe='', errors='replace') or '-'}"


def wait_for(client: Client, trace: Trace) -> Trace:
    """Outlasts a restart of the server, since the request is in its database."""
    heard = time.monotonic()
    with progress(f"Trace {trace.id}") as advance:
        while not trace.ended:
            parts = [*trace.captures, *trace.io]
            advance(sum(_PROGRESS[part.state] for part in parts) / len(parts))
            try:
                trace = client.get(path_of(trace.id), Trace, {"wait_s": WAIT_STEP_S})
                heard = time.monotonic()
            except Unavailable as error:
                if time.monotonic() - heard > SERVER_AWAY_S:
                    raise Unavailable(f"{error}, then run `warpwatch traces show {trace.id}`") from error
                time.sleep(WAIT_STEP_S)
    return trace


def show(trace: Trace, as_json: bool) -> None:
    """Exits with 1 if the trace failed."""
    if as_json:
        print_json(trace)
    elif trace.state != "failed":
        _print(trace)
    if trace.state == "failed":
        for part in [*trace.captures, *trace.io]:
            warn(f"warpwatch: trace {trace.id} failed{_failure(part)}")
        raise typer.Exit(1)


def _print(trace: Trace) -> None:
    job = f" (job {trace.job}{f' of {trace.user}' if trace.user else ''})" if trace.job else ""
    places = ", ".join(filter(None, map(_place, trace.captures[:4]))) + (
        ", …" if len(trace.captures) > 4 else ""
    )
    say(f"Trace {trace.id}{f' of {trace.workflow}' if trace.workflow else ''}{job}{places and f': {places}'}")
    if not trace.ended:
        say(f"It is {trace.state}; `warpwatch traces show {trace.id}` waits for it.")
        return
    if trace.report:
        say()
        print_report(trace.report)
    if reports := [part.report for part in trace.io if part.report]:
        say()
        print_io_reports(reports)
    say()
    for part in [*trace.captures, *trace.io]:
        if part.state == "failed":
            say(f"Failed{_failure(part)}")
    say(f"`warpwatch traces download {trace.id}` saves the timeline for Perfetto.")


def _place(part: Capture | IoCapture) -> str:
    if isinstance(part, IoCapture):
        return f"block I/O on {part.host}"
    if not part.host:
        return ""
    return part.host + f" pid {part.pid}" * bool(part.pid) + f" (rank {part.rank})" * (part.rank is not None)


def _failure(part: Capture | IoCapture) -> str:
    place = _place(part)
    return f"{place and f' for {place}'}: {part.reason}: {part.remedy}"
