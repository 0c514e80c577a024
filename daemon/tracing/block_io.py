"""Captures the block events of the disks that a job has open."""

import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ...collectors.load import block_trace, tracefs
from ...collectors.load.block_devices import job_storage
from ...collectors.load.job_load import job_pids
from ...collectors.owners.attribution import Identity
from ...collectors.procfs import list_folder
from ...core.records import Holder
from ...core.wire.tracing import Outcome, TraceOptions
from .failure import CaptureFailed, as_capture_failure
from .files import write_gzip

DEFAULT_S = 3.0
MOST_PIDS = 50_000


def capture_block_io(
    host_root: Path,
    job: Sequence[Identity],
    options: TraceOptions,
    start_at: float,
    stop: threading.Event,
    scratch: Path,
    file: IO[bytes],
) -> Outcome:
    """Record the job's disks from `start_at`, and write the gzipped events to `file`."""
    with as_capture_failure():
        tracefs.instances_folder(host_root)  # before any waiting, if this host cannot trace at all
    pids = job_pids(
        host_root, [Holder(member.owner, pids=(member.pid,), cgroup=member.cgroup) for member in job]
    )
    storage = job_storage(host_root, pids)
    notes = [
        f"block events cannot show the network filesystem at {mount[:200]}"
        for mount in storage.network_mounts[:10]
    ]
    if not storage.disks:
        reason = next(iter(notes), "the job has no file open on a local disk")
        raise CaptureFailed(reason, "see its read and write rates with `warpwatch workflow`")
    seconds = options.duration_ms / 1000 if options.duration_ms else DEFAULT_S
    stop.wait(start_at - time.time())
    with tempfile.NamedTemporaryFile(dir=scratch) as text:
        with as_capture_failure():
            block_trace.record(host_root, storage.disks, Path(text.name), seconds, stop=stop)
        write_gzip(file, iter(lambda: text.read(1 << 18), b""))
    tasks = {int(task) for pid in pids for task in list_folder(f"{host_root}/proc/{pid}/task")}
    return Outcome(method="block", notes=notes, own_pids=sorted(pids | tasks)[:MOST_PIDS])
