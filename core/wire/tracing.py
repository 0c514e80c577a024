"""Trace requests and their results, and what a daemon and a server say about them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..answers.usage import Dated
from ..io_report import IoReport
from ..records import Owner
from ..report import Report
from .batch import Name, Origin

MAX_DURATION_MS = 10_000
MAX_STEPS = 100
MAX_TRACE_BYTES = 1 << 30
MAX_TARGETS = 1024  # on one host
DEFAULT_RANKS = 4
MAX_RANKS = 1024
POLL_S = 55  # under the minute after which proxies commonly give up
HEARTBEAT_S = 3
SILENCE_S = 15  # without a heartbeat, after which a capture has failed

PROBE_HINT = (
    "start the job with `warpwatch run -- COMMAND`, or see docs/tracing.md to switch the probe on for all"
)

State = Literal["queued", "recording", "analyzing", "done", "failed"]
Method = Literal["probe", "py-spy", "upload", "block"]
Pid = Annotated[int, Meta(ge=1, lt=2**31)]
Small = Annotated[int, Meta(ge=0, lt=2**31)]
Line = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00]*$")]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class TraceOptions(Struct, kw_only=True, omit_defaults=True):
    """With neither a duration nor steps: two steps, or a second in a job without an optimizer."""

    # Milliseconds to record. Give at most one of this and `steps`
    duration_ms: Annotated[float, Meta(ge=1, le=MAX_DURATION_MS)] | None = None
    steps: Annotated[int, Meta(ge=1, le=MAX_STEPS)] | None = None  # Optimizer steps to record
    shapes: bool = False  # Record operators' input shapes, however long the trace
    stacks: bool = False  # Record every Python call, which slows the job more
    io: bool = False  # Also record the block I/O of the job's hosts
    force: bool = False  # Trace even if CUPTI could not be detached afterwards


class TraceRequest(TraceOptions, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Names a workflow, a job, or a host and a pid. `user`, `cluster` and `host` narrow the first two."""

    workflow: Name | None = None  # A running workflow. Of several jobs, the one with most GPUs is traced
    job: Name | int | None = None  # A running job's id or alias
    host: Name | None = None  # The host of `pid`, or else only the processes on this host
    pid: Pid | None = None  # A process on `host`. A launcher stands for its workers
    user: Name | None = None  # Only this user's jobs. Only an admin may name another
    cluster: Name | None = None  # Only this cluster's jobs
    # How many processes to trace: the first rank, the last, and others evenly between
    ranks: Annotated[int, Meta(ge=1, le=MAX_RANKS)] | Literal["all"] = DEFAULT_RANKS


class TraceChange(Struct, forbid_unknown_fields=True):
    """What to correct in an uploaded trace."""

    workflow: Name | None  # The workflow whose kernels it shows (null or empty for none)


class Part(Struct, kw_only=True):
    """One file of a trace. A failed part has a reason and a remedy."""

    number: int  # Its number in the trace, from 0
    host: str | None  # The host that it was recorded on (null for an upload)
    state: State  # How far it has got
    reason: str | None = None  # Why it failed (null unless it did)
    remedy: str | None = None  # What to do about that (null if there is nothing)
    bytes: int | None = None  # The size of its file (null without one)
    file: str | None = None  # The path to download it from (null without a file that the caller may have)


class Capture(Part, kw_only=True):
    """The timeline of one process."""

    pid: int | None  # The process (null for an upload)
    rank: int | None  # As in Target
    method: Method | None  # How it was recorded (null until that is known)
    report: Report | None = None  # Its diagnosis (null if it failed, and until the trace is done)


class IoCapture(Part, kw_only=True):
    """The block events of one host."""

    # Its figures. Only an admin sees other users' processes (null if it failed, and until the trace is done)
    report: IoReport | None = None


class TraceSummary(Struct, kw_only=True):
    id: str  # The trace's id
    state: State  # How far it has got. It ends as `done` or `failed`
    reason: str | None  # As in Part
    remedy: str | None  # As in Part
    created: datetime  # When it was asked for or uploaded
    requested_by: str  # The name of the caller who did that
    origin: Literal["request", "periodic", "upload", "simulated"]  # How it came about
    workflow: str | None  # The workflow that it shows (null if unknown)
    job: str | None  # The job that it shows (null if unknown)
    user: str | None  # The user whom it belongs to (null if unknown)
    cluster: str | None  # As in Job
    file_name: str | None = None  # The name of an uploaded file (null for a trace that was recorded here)
    processes: int  # How many processes it has a capture of, failed ones included
    verdict: str | None  # The verdict of its ranks together (null until there is one, or without GPU work)
    bytes: int  # The size of all its files


class Trace(TraceSummary, kw_only=True):
    """`done` once every part has ended and at least one has a report."""

    options: TraceOptions  # What was asked for
    # The diagnosis of all captures together (null until it is done, or if none has one)
    report: Report | None
    captures: list[Capture]  # One for each process
    io: list[IoCapture]  # One for each host, if `io` was asked for

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")


class Traces(Struct):
    total: int  # As in Ranking
    rows: list[TraceSummary]  # A page of traces, newest first


class KernelUse(Struct):
    workflow: str  # A workflow that runs the kernel
    share: float  # The kernel's share of that workflow's traced GPU time (0 to 1)
    # That share × the workflow's GPU hours (null if it has none in the period)
    estimated_gpu_hours: float | None


class FleetKernel(Struct, kw_only=True):
    name: str  # As in Kernel
    short_name: str  # A name that no other kernel of this page has
    communication: bool  # As in Kernel
    # Its share of each workflow's traces × that workflow's GPU hours (null if none has any)
    estimated_gpu_hours: float | None
    # Its estimated part of all held GPU hours (0 to 1; null without an estimate)
    gpu_hours_share: float | None
    mean_us: float  # Microseconds for one run, on average
    occupancy: float | None  # As in Kernel
    measured_sm_efficiency: float | None  # As in Kernel
    measured_active_warps: float | None  # As in Kernel
    workflow_count: int  # How many workflows run it
    workflows: list[KernelUse]  # Up to 50 of them, largest first
    # The id of the trace that weighs most in its estimate, of those that the caller may read (else null)
    trace: str | None = None


class Kernels(Dated, kw_only=True):
    gpu_hours: float  # As in Recoverable
    covered_gpu_hours: float  # Those held by workflows that have a trace with GPU work
    coverage: float | None  # Those as a share of all (0 to 1; null without GPU hours)
    origins: list[Origin]  # As in Ranking
    traces: int  # How many traces the estimates rest on
    # Traces of the period that hold GPU work but name no workflow, and so count for nothing here
    traces_without_workflow: int = 0
    total: int  # As in Ranking
    rows: list[FleetKernel]  # A page of kernels, with the most estimated GPU hours first


class Target(Struct, frozen=True, omit_defaults=True):
    """A process that a trace of its job would capture."""

    pid: Pid  # The process's id on its host
    owner: Owner  # As in CacheRow
    probe: bool = False  # Whether the probe runs in it
    parent: Small = 0  # Its parent's pid (0 if unknown)
    rank: Small | None = None  # The process's rank in its job (null if it has none)
    gpus: Annotated[float, Meta(ge=0, le=1024)] = 0  # How many GPUs it holds. A MIG instance counts its share


class Targets(Struct):
    host: Annotated[Name, Meta(min_length=1)]  # As in Host
    targets: Annotated[list[Target], Meta(max_length=MAX_TARGETS)]  # All of its processes that can be traced
    leaving: bool = False  # Whether its daemon is stopping


class Claim(Struct):
    """Takes a host's queued orders, and says which earlier ones it is still working on."""

    host: Name  # As in Host
    # The trace and number of each order that is still under way
    working: Annotated[list[tuple[Name, Small]], Meta(max_length=2 * MAX_TARGETS)] = []


class Order(Struct, kw_only=True):
    trace: str  # As in Diagnosis
    number: int  # The number of the capture to hand in
    pid: int | None  # The process to trace (null asks for the host's block events)
    user: str | None  # Whose process it must be (null for anybody's)
    options: TraceOptions  # As in Trace
    probe_only: bool = False  # Whether to fail without a probe, instead of sampling stacks with py-spy
    delay_s: float = 0.0  # Seconds until the instant at which all ranks start


class Outcome(Struct, kw_only=True, omit_defaults=True):
    """How a capture went. Without a reason, its file follows."""

    reason: Line = ""  # Why it failed (empty if it did not)
    remedy: Line = ""  # What to do about that
    method: Method | None = None  # How it was recorded (null if it was not)
    owner: Owner | None = None  # Whose process it turned out to be (null if unknown)
    notes: Annotated[list[Line], Meta(max_length=20)] = []  # Remarks to add to its report
    cost_ms: Small = 0  # Milliseconds for which the job was slowed or paused
    recent_gpu_util: Fraction | None = None  # GPU utilisation just before the trace (null if not measured)
    recent_sm_efficiency: Fraction | None = None  # SM efficiency just before the trace (null if not measured)
    # For block events, the user's own tasks, which that user may see by name
    own_pids: Annotated[list[Pid], Meta(max_length=50_000)] = []
