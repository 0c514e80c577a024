"""Keeps the folder of trace files, which every server of one database shares."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ...analysis.compressed import ExpandedFile, starts_as_json
from ...core import display
from ...core.errors import BadInput, Forbidden, NotFound, TooLarge, Unavailable
from ...core.settings import Settings
from ...core.times import HOUR
from ...core.wire.access import Caller
from ...core.wire.tracing import MAX_TRACE_BYTES, IoCapture
from ..reports.traces import combine_ranks, read_trace
from ..store.db.database import Store, lock
from ..store.traces.captures import CaptureKey
from ..store.traces.combined import store_combined, uncombined_traces
from ..store.traces.expiry import expire_traces, known_trace_ids
from ..store.traces.kernels import forget_unused_kernels

_PREFIX = "trace-"


class Download(NamedTuple):
    path: Path
    name: str
    media_type: str


def file_path(settings: Settings, key: CaptureKey) -> Path:
    return settings.trace_path / f"{_PREFIX}{key.trace}" / str(key.number)


def index_path(settings: Settings, key: CaptureKey) -> Path:
    """Return the path of the index that `analysis.trace.timeline.query` reads."""
    return file_path(settings, key).with_suffix(".timeline")


def most_bytes(settings: Settings) -> int:
    """Return the size of the largest file that this server takes."""
    return min(MAX_TRACE_BYTES, settings.traces_mib << 20)


async def receive_file(settings: Settings, key: CaptureKey, body: AsyncIterator[bytes], declared: int) -> int:
    """Save a request's body as a capture's file, whole or not at all, and return its size."""
    limit, path = most_bytes(settings), file_path(settings, key)
    too_large = TooLarge(
        f"the trace is larger than the limit of {display.size(limit)}", "gzip it, or record less"
    )
    if declared > limit:
        raise too_large
    try:
        for folder in (settings.trace_path, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            with open(draft := Path(drafts, "file"), "wb") as file:
                async for chunk in body:
                    if file.tell() + len(chunk) > limit:
                        raise too_large
                    await asyncio.to_thread(file.write, chunk)
            if not (size := draft.stat().st_size):
                raise BadInput("the file is empty", "send it as the body, as with `curl --data-binary @FILE`")
            draft.chmod(0o644)  # for the unprivileged analysis; its folder keeps others out
            draft.replace(path)
    except OSError as error:
        remedy = "make room, or set WARPWATCH_TRACE_DIR"
        raise Unavailable(
            f"the server cannot write to {settings.trace_path} ({error.strerror})", remedy
        ) from error
    return size


def may_hold_environment(path: Path) -> bool:
    """Say whether a timeline's file is of a kind that can hold its job's environment: anything but JSON."""
    try:
        with closing(ExpandedFile(path)) as file:
            return not starts_as_json(file.head())
    except (BadInput, TooLarge):
        return True


def download(store: Store, settings: Settings, caller: Caller, key: CaptureKey) -> Download:
    """Find a capture's file, if the caller may have it."""
    with store.read() as connection:
        trace = read_trace(connection, caller, key.trace, reports=False)
    part = next(
        (part for part in [*trace.captures, *trace.io] if part.number == key.number and part.bytes), None
    )
    if part is None:
        raise NotFound(
            f"trace {key.trace} has no file {key.number}", f"`warpwatch traces show {key.trace}` says why"
        )
    if part.file is None:
        raise Forbidden("block events name other users' processes, so only an admin may download them")
    path = file_path(settings, key)
    is_database = not isinstance(part, IoCapture) and path.exists() and may_hold_environment(path)
    if is_database and part.state != "done":  # the analysis replaces it with a clean copy
        raise Forbidden(
            "this file may hold its job's environment, so it is not handed out", "use your own copy"
        )
    try:
        with path.open("rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
    except OSError as error:
        raise NotFound(
            "this server lacks the file", "give all servers the same WARPWATCH_TRACE_DIR"
        ) from error
    suffix = ".io.txt" if isinstance(part, IoCapture) else ".sqlite" if is_database else ".json"
    plain_type = "application/vnd.sqlite3" if is_database else "application/json"
    name = f"{key.trace}-{key.number}{suffix}{'.gz' * gzipped}"
    return Download(path, name, "application/gzip" if gzipped else plain_type)


def remove_files(settings: Settings, trace_id: str) -> None:
    shutil.rmtree(file_path(settings, CaptureKey(trace_id, 0)).parent, ignore_errors=True)


def apply_limits(store: Store, settings: Settings) -> None:
    """Delete the traces that are too old or do not fit, with their files."""
    with store.write() as connection:
        lock(connection, ["trace expiry"])
        expired = expire_traces(connection, settings.keep_traces, settings.traces_mib << 20)
    for trace_id in expired:
        remove_files(settings, trace_id)


def conclude_traces(store: Store, trace_id: str | None = None) -> None:
    """Combine the ranks of every trace that has ended, or of this one, and store the result."""
    with store.read() as connection:
        ended = uncombined_traces(connection, trace_id)
    for found in ended:
        with store.write() as connection:
            if uncombined_traces(connection, found):  # or else it was deleted or combined meanwhile
                store_combined(connection, found, combine_ranks(connection, found))


def sweep(store: Store, settings: Settings) -> None:
    """Apply the limits, and clear up after servers that died."""
    apply_limits(store, settings)
    conclude_traces(store)
    with store.write() as connection:
        forget_unused_kernels(connection)
        known = known_trace_ids(connection)
    # A folder without a record may belong to a database that is yet to be restored, so it gets its full time.
    before = time.time() - max(settings.keep_traces, HOUR)
    for folder in settings.trace_path.glob(f"{_PREFIX}{'[0-9a-f]' * 12}"):
        if (trace_id := folder.name.removeprefix(_PREFIX)) not in known and folder.stat().st_mtime < before:
            remove_files(settings, trace_id)
