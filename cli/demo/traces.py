"""Hands the simulated fleet's traces to the server, as daemons would."""

import gzip
from collections.abc import Iterator

from ...api.store.db.database import Store
from ...api.store.traces import captures
from ...api.store.traces.captures import CaptureKey, NewCapture
from ...core.process.client import Client
from ...core.times import MINUTE
from ...core.wire.tracing import Outcome, TraceOptions
from ...workloads.fleet import Fleet, catalog, traces
from ...workloads.fleet.hardware import Slot

NOTE = "this trace is simulated: no GPU ran it"


def add_traces(store: Store, client: Client, fleet: Fleet) -> None:
    """Add a simulated trace of each sample workflow. The server analyses them in the background."""
    for workflow in traces.STEP_OF:
        for slot, run in fleet.jobs(workflow.name, fleet.now - MINUTE, fleet.now):
            trace, files = captures.new_trace_id(), dict(_files(workflow, slot))
            options = TraceOptions(steps=traces.STEPS, io=any(part.kind == "io" for part in files))
            with store.write() as connection:
                captures.create_trace(
                    connection,
                    trace,
                    run.owner,
                    list(files),
                    options,
                    requested_by="demo",
                    origin="simulated",
                )
                for number in range(len(files)):
                    captures.store_outcome(connection, CaptureKey(trace, number), Outcome(notes=[NOTE]))
            for number, file in enumerate(files.values()):
                client.request(
                    "PUT",
                    f"/daemon/captures/{trace}/{number}/file",
                    content=gzip.compress(file, 1),
                    content_type="application/octet-stream",
                )


def _files(workflow: catalog.Workflow, slot: Slot) -> Iterator[tuple[NewCapture, bytes]]:
    for seat in slot.seats[: 2 if workflow == catalog.PRETRAINING else 1]:
        yield (
            NewCapture("timeline", seat.host, rank=seat.first_rank),
            traces.timeline(workflow, seat.first_rank),
        )
    if workflow == catalog.SPEECH:
        yield NewCapture("io", slot.seats[0].host), traces.block_events()
