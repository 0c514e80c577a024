"""What a daemon sends. Spools hold batches on disk, so a change here needs a new `FORMAT`."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ..errors import BadInput, Conflict
from ..figures.metrics import DRAM_ACTIVE, METRICS, PEAKS
from ..intervals import Interval
from ..records import Cause, Health, Owner
from ..text import MAX_NAME, clean_name, printable
from ..times import DAY, LAST_MOMENT, MINUTE
from .cache import CacheRow

FORMAT = 2  # format 1 is this one without rows' `peaks` and `minutes`
MAX_ROWS = 20_000
MAX_BATCHES = 2_000
MAX_UPLOAD_BYTES = 16 << 20

Origin = Literal["live", "imported", "replayed", "simulated"]
Name = Annotated[str, Meta(max_length=MAX_NAME, pattern=r"^[^\x00-\x1f]*(?![\s\S])")]
Moment = Annotated[int, Meta(ge=0, le=LAST_MOMENT)]
Milliseconds = Annotated[int, Meta(ge=0, le=LAST_MOMENT * 1000)]
Count = Annotated[int, Meta(ge=0, le=10**15)]


class Charge(Struct, frozen=True, array_like=True, cache_hash=True):
    """What a stretch of GPU time is filed under."""

    gpu: Name  # The GPU's UUID, or its name in a load
    owner: Owner  # Who held it (empty for nobody)
    model: Name = ""  # The GPU's model (empty if unknown)
    max_warps: Annotated[int, Meta(ge=1, le=1024)] = 64  # Warps that one of its SMs can hold
    source: Name = ""  # Where the readings came from, such as `gpm`, `cupti`, `dcgm` or `nvml`
    cause: Cause = ""  # Why there are no SM counters (empty if there are, or the cause is unknown)
    shared: bool = False  # Whether it is a MIG instance, or has several holders


class UsageRow(Struct, array_like=True, gc=False):
    """Sums for one charge in one minute, or in one longer sample, by metric id. Missing ones are unknown."""

    # The start of its first minute, in Unix seconds
    minute: Annotated[int, Meta(ge=0, le=LAST_MOMENT, multiple_of=MINUTE)]
    charge: Count  # An index into the batch's `charges`
    gpu_us: Annotated[int, Meta(ge=1, le=DAY * 1_000_000)]  # GPU time held, in microseconds
    # For each metric, value × GPU-microseconds × the metric's scale (null if not measured)
    sums: Annotated[list[Count | None], Meta(max_length=len(METRICS))]
    # The largest sample of GPU memory in use, in MiB (null if not measured)
    peaks: Annotated[Sequence[Annotated[int, Meta(ge=0, lt=2**31)] | None], Meta(max_length=len(PEAKS))] = ()
    minutes: Annotated[int, Meta(ge=1, le=DAY // MINUTE)] = 1  # How many minutes it covers

    @property
    def end(self) -> int:
        return self.minute + self.minutes * MINUTE


class Span(Struct, array_like=True):
    """Time that a batch accounts for on one GPU, or on all of the host's when `gpu` is empty."""

    gpu: Name  # The GPU's name (empty for all of the host's)
    start_ms: Milliseconds  # The start, in Unix milliseconds
    end_ms: Milliseconds  # The end, not included


class Xid(Struct):
    time: Moment  # When the driver reported it, in Unix seconds
    gpu: Name  # The GPU that it was reported for
    code: Annotated[int, Meta(ge=0, lt=2**31)]  # The driver's error code


class GpuStatus(Struct, omit_defaults=True):
    uuid: Name  # The UUID of the GPU or MIG instance
    index: int  # The physical GPU's index on its host
    model: Name  # As in Charge
    source: Name  # As in Charge
    cause: Cause = ""  # As in Charge
    throttle_reasons: tuple[Name, ...] = ()  # What holds its clocks down
    parent: Name = ""  # The UUID of a MIG instance's card (empty for a whole GPU)
    instance: int | None = None  # A MIG instance's GPU instance id (null for a whole GPU)


class HostStatus(Struct, kw_only=True):
    version: Name  # The daemon's release
    cluster: Name = ""  # The host's cluster (empty if it has no name)
    # Seconds between its batches. A host that misses three is silent
    flush_s: Annotated[float, Meta(gt=0)] = MINUTE
    stopped: bool = False  # Whether the daemon is stopping cleanly
    gpus: Annotated[list[GpuStatus], Meta(max_length=1024)] = []  # Its GPUs and MIG instances
    health: Annotated[list[Health], Meta(max_length=1024)] = []  # What each collector says of its last run


class Mark(Struct, frozen=True, array_like=True):
    """A batch's place in one daemon run. The server stores each place once."""

    stream: Name  # The random id of the daemon's run
    sequence: Count  # The batch's number in that run


class Batch(Struct, kw_only=True, omit_defaults=True):
    version: int  # The format of the batch. The server refuses one newer than its `batch_format`
    host: Name  # The host whose GPUs it is of
    # Its place in the daemon's run (null for an imported or replayed one, whose spans keep it from counting twice)
    mark: Mark | None = None
    origin: Origin = "live"  # Whether it comes from a daemon, an import, a replayed file or a simulation
    # Where a longer row only joins samples that are all in one state, their minutes (0 if each row is one sample)
    sample_minutes: Annotated[int, Meta(ge=0, le=DAY // MINUTE)] = 0
    charges: Annotated[list[Charge], Meta(max_length=MAX_ROWS)] = []  # What its rows are filed under
    rows: Annotated[list[UsageRow], Meta(max_length=MAX_ROWS)] = []  # The sums
    spans: Annotated[list[Span], Meta(max_length=MAX_ROWS)] = []  # The time that it accounts for
    xids: Annotated[list[Xid], Meta(max_length=MAX_ROWS)] = []  # Driver errors since the batch before
    # What jobs reported of their embedding caches
    caches: Annotated[list[CacheRow], Meta(max_length=MAX_ROWS)] = []
    status: HostStatus | None = None  # How the host is doing (null to leave that as it is)


class Upload(Struct, kw_only=True):
    batches: Annotated[list[Batch], Meta(max_length=MAX_BATCHES)]  # Batches in the order they were made
    after: Mark | None = None  # The last batch that the server acknowledged (null if there is none)
    # The sender's clock in Unix seconds, from which its skew is known (null to give none)
    sent_at: Annotated[float, Meta(ge=0, le=LAST_MOMENT)] | None = None
    # The start and end, in Unix seconds, of a load that takes many uploads (else null)
    history: tuple[Moment, Moment] | None = None


class Receipt(Struct):
    stored: int = 0  # Batches that were new
    repeated: int = 0  # Batches that were stored before, and changed nothing
    skipped_us: int = 0  # Microseconds of GPU time that were left out, since another source gave them first
    rewind: bool = False  # Whether the store lacks `after`, as after a restore: send all kept batches again


def encode_upload(
    batches: list[bytes],
    after: Mark | None = None,
    sent_at: float | None = None,
    history: Interval | None = None,
) -> bytes:
    """Wrap batches that are encoded already as an `Upload`."""
    return msgspec.json.encode(
        {"batches": list(map(msgspec.Raw, batches)), "after": after, "sent_at": sent_at, "history": history}
    )


class _Versioned(Struct):
    version: int = FORMAT


class _VersionedUpload(Struct):
    batches: list[_Versioned] = []


def decode_upload(body: bytes) -> Upload:
    """Decode and check an upload."""
    try:
        # A newer daemon's batch is not a bad one: it must stay in that daemon's spool.
        newest = max(
            (b.version for b in msgspec.json.decode(body, type=_VersionedUpload).batches), default=FORMAT
        )
        if newest > FORMAT:
            raise Conflict(f"this server reads batch format {FORMAT}, not {newest}", "upgrade the server")
        upload = msgspec.json.decode(body, type=Upload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"the upload is not valid: {error}") from error
    for batch in upload.batches:
        if fault := _fault(batch):
            raise BadInput(f"the batch from {batch.host!r} is not valid: {fault}")
    return upload


def clean_owner(owner: Owner) -> Owner:
    return Owner(**{field: clean_name(name) for field, name in msgspec.structs.asdict(owner).items()})


def _fault(batch: Batch) -> str:
    if not batch.host:
        return "it names no host"
    if (batch.mark is None) != (batch.origin in ("imported", "replayed")):
        return "every batch but an imported or replayed one needs a mark"
    names = [name for owner in {c.owner for c in batch.charges} for name in msgspec.structs.astuple(owner)]
    if max(map(len, names), default=0) > MAX_NAME or printable(text := "".join(names)) != text:
        return f"a name has control characters or more than {MAX_NAME} characters"
    for row in batch.rows:
        if row.charge >= len(batch.charges):
            return f"a row refers to charge {row.charge}, which is missing"
        if max(filter(None, row.sums[: DRAM_ACTIVE + 1]), default=0) > row.gpu_us:
            return "a row has more active time than GPU time"
        if row.gpu_us < row.minutes:
            return "a row has less than a microsecond of GPU time for each of its minutes"
    return ""
