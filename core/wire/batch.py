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

    gpu: Name
    owner: Owner
    model: Name = ""
    max_warps: Annotated[int, Meta(ge=1, le=1024)] = 64
    source: Name = ""
    cause: Cause = ""
    shared: bool = False


class UsageRow(Struct, array_like=True, gc=False):
    """Sums for one charge in one minute, or in one longer sample, by metric id. Missing ones are unknown."""

    minute: Annotated[int, Meta(ge=0, le=LAST_MOMENT, multiple_of=MINUTE)]
    charge: Count  # an index into the batch's charges
    gpu_us: Annotated[int, Meta(ge=1, le=DAY * 1_000_000)]
    sums: Annotated[list[Count | None], Meta(max_length=len(METRICS))]
    peaks: Annotated[Sequence[Annotated[int, Meta(ge=0, lt=2**31)] | None], Meta(max_length=len(PEAKS))] = ()
    minutes: Annotated[int, Meta(ge=1, le=DAY // MINUTE)] = 1

    @property
    def end(self) -> int:
        return self.minute + self.minutes * MINUTE


class Span(Struct, array_like=True):
    """Time that a batch accounts for on one GPU, or on all of the host's when `gpu` is empty."""

    gpu: Name
    start_ms: Milliseconds
    end_ms: Milliseconds


class Xid(Struct):
    time: Moment
    gpu: Name
    code: Annotated[int, Meta(ge=0, lt=2**31)]


class GpuStatus(Struct, omit_defaults=True):
    uuid: Name
    index: int
    model: Name
    source: Name
    cause: Cause = ""
    throttle_reasons: tuple[Name, ...] = ()
    parent: Name = ""  # a MIG instance's card
    instance: int | None = None  # its GPU instance id


class HostStatus(Struct, kw_only=True):
    version: Name
    cluster: Name = ""
    flush_s: Annotated[float, Meta(gt=0)] = MINUTE
    stopped: bool = False
    gpus: Annotated[list[GpuStatus], Meta(max_length=1024)] = []
    health: Annotated[list[Health], Meta(max_length=1024)] = []


class Mark(Struct, frozen=True, array_like=True):
    """A batch's place in one daemon run. The server stores each place once."""

    stream: Name
    sequence: Count


class Batch(Struct, kw_only=True, omit_defaults=True):
    version: int
    host: Name
    mark: Mark | None = None  # a replayed batch has none: its spans keep it from counting twice
    origin: Origin = "live"
    # Where a longer row only joins samples of this many minutes that are all in one state. 0: each row is one sample.
    sample_minutes: Annotated[int, Meta(ge=0, le=DAY // MINUTE)] = 0
    charges: Annotated[list[Charge], Meta(max_length=MAX_ROWS)] = []
    rows: Annotated[list[UsageRow], Meta(max_length=MAX_ROWS)] = []
    spans: Annotated[list[Span], Meta(max_length=MAX_ROWS)] = []
    xids: Annotated[list[Xid], Meta(max_length=MAX_ROWS)] = []
    caches: Annotated[list[CacheRow], Meta(max_length=MAX_ROWS)] = []
    status: HostStatus | None = None


class Upload(Struct, kw_only=True):
    batches: Annotated[list[Batch], Meta(max_length=MAX_BATCHES)]
    after: Mark | None = None  # the last batch that the server acknowledged
    sent_at: Annotated[float, Meta(ge=0, le=LAST_MOMENT)] | None = None
    history: tuple[Moment, Moment] | None = None  # the start and end of a load that takes many uploads


class Receipt(Struct):
    stored: int = 0
    repeated: int = 0
    skipped_us: int = 0  # GPU time that was left out, since another source gave it first
    rewind: bool = False  # the store lacks `after`, as after a restore: send all kept batches again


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
