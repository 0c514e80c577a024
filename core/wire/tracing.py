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

    duration_ms: Annotated[float, Meta(ge=1, le=MAX_DURATION_MS)] | None = None
    steps: Annotated[int, Meta(ge=1, le=MAX_STEPS)] | None = None
    shapes: bool = False
    stacks: bool = False
    io: bool = False
    force: bool = False  # even if CUPTI could not be detached afterwards


class TraceRequest(TraceOptions, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Names a workflow, a job, or a host and a pid. `user`, `cluster` and `host` narrow the first two."""

    workflow: Name | None = None
    job: Name | int | None = None
    host: Name | None = None
    pid: Pid | None = None
    user: Name | None = None
    cluster: Name | None = None
    ranks: Annotated[int, Meta(ge=1, le=MAX_RANKS)] | Literal["all"] = DEFAULT_RANKS


class TraceChange(Struct, forbid_unknown_fields=True):
    """What to correct in an uploaded trace."""

    workflow: Name | None


class Part(Struct, kw_only=True):
    """One file of a trace. A failed part has a reason and a remedy."""

    number: int
    host: str | None
    state: State
    reason: str | None = None
    remedy: str | None = None
    bytes: int | None = None
    file: str | None = None  # the path to download it from


class Capture(Part, kw_only=True):
    """The timeline of one process."""

    pid: int | None
    rank: int | None
    method: Method | None
    report: Report | None = None


class IoCapture(Part, kw_only=True):
    """The block events of one host."""

    report: IoReport | None = None


class TraceSummary(Struct, kw_only=True):
    id: str
    state: State
    reason: str | None
    remedy: str | None
    created: datetime
    requested_by: str
    origin: Literal["request", "periodic", "upload", "simulated"]
    workflow: str | None
    job: str | None
    user: str | None
    cluster: str | None
    file_name: str | None = None
    processes: int
    verdict: str | None
    bytes: int


class Trace(TraceSummary, kw_only=True):
    """`done` once every part has ended and at least one has a report."""

    options: TraceOptions
    report: Report | None  # of all captures together
    captures: list[Capture]
    io: list[IoCapture]

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")


class Traces(Struct):
    total: int
    rows: list[TraceSummary]


class KernelUse(Struct):
    workflow: str
    share: float  # of the workflow's traced GPU time
    estimated_gpu_hours: float | None  # null for a workflow with no GPU hours in the period


class FleetKernel(Struct, kw_only=True):
    name: str
    short_name: str
    communication: bool
    estimated_gpu_hours: float | None
    gpu_hours_share: float | None  # of all held GPU hours
    mean_us: float
    occupancy: float | None  # a ceiling, from launch geometry
    measured_sm_efficiency: float | None
    measured_active_warps: float | None
    workflow_count: int
    workflows: list[KernelUse]  # the largest
    trace: str | None = None


class Kernels(Dated, kw_only=True):
    gpu_hours: float  # held
    covered_gpu_hours: float  # held by workflows that have a trace with GPU work
    coverage: float | None
    origins: list[Origin]  # of the GPU hours
    traces: int
    traces_without_workflow: int = 0
    total: int
    rows: list[FleetKernel]


class Target(Struct, frozen=True, omit_defaults=True):
    """A process that a trace of its job would capture."""

    pid: Pid
    owner: Owner
    probe: bool = False
    parent: Small = 0
    rank: Small | None = None
    gpus: Annotated[float, Meta(ge=0, le=1024)] = 0


class Targets(Struct):
    host: Annotated[Name, Meta(min_length=1)]
    targets: Annotated[list[Target], Meta(max_length=MAX_TARGETS)]
    leaving: bool = False


class Claim(Struct):
    """Takes a host's queued orders, and says which earlier ones it is still working on."""

    host: Name
    working: Annotated[list[tuple[Name, Small]], Meta(max_length=2 * MAX_TARGETS)] = []


class Order(Struct, kw_only=True):
    trace: str
    number: int
    pid: int | None  # None asks for the host's block events
    user: str | None  # whose process it must be
    options: TraceOptions
    probe_only: bool = False
    delay_s: float = 0.0  # until the instant at which all ranks start


class Outcome(Struct, kw_only=True, omit_defaults=True):
    """How a capture went. Without a reason, its file follows."""

    reason: Line = ""
    remedy: Line = ""
    method: Method | None = None
    owner: Owner | None = None
    notes: Annotated[list[Line], Meta(max_length=20)] = []
    cost_ms: Small = 0  # how long the job was slowed or paused
    recent_gpu_util: Fraction | None = None  # just before the trace
    recent_sm_efficiency: Fraction | None = None
    own_pids: Annotated[list[Pid], Meta(max_length=50_000)] = []  # the user's tasks, for block events
