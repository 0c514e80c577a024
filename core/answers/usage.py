"""What the API answers about GPU use. docs/metrics.md defines each figure."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from ..figures.metrics import DRAM_ACTIVE, GPU_UTIL, POWER, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, Totals
from ..figures.starvation import Starvation
from ..figures.verdicts import Verdict, judge
from ..records import Health
from ..wire.batch import GpuStatus, Origin
from .advice import Advice
from .changes import Change, Saving
from .job_load import InputOutput
from .waste import Recoverable, WasteCause

Grouping = Literal["workflow", "team", "user", "package", "model", "host", "cluster"]
SortKey = Literal[
    "gpu_hours",
    "idle_gpu_hours",
    "gpu_util",
    "sm_efficiency",
    "achieved_occupancy",
    "active_warps",
    "warp_fill",
    "tensor_active",
    "flop_util",
    "dram_active",
    "coverage",
    "name",
]
HostState = Literal["ok", "warning", "failed", "silent", "stopped", "replayed"]


class Figures(Struct, kw_only=True):
    gpu_hours: float
    idle_gpu_hours: float | None
    gpu_util: float | None
    sm_efficiency: float | None
    achieved_occupancy: float | None
    active_warps: float | None
    warp_fill: float | None
    tensor_active: float | None
    flop_util: float | None  # an estimate: tensor activity × SM clock / rated clock
    dram_active: float | None
    power_w: float | None
    coverage: float | None
    verdict: Verdict


def figures(totals: Totals) -> dict[str, Any]:
    """Work out the fields of `Figures` from sums, for it or any record that extends it."""
    return {
        "gpu_hours": totals.gpu_hours,
        "idle_gpu_hours": totals.idle_gpu_hours,
        "gpu_util": totals.mean(GPU_UTIL),
        "sm_efficiency": totals.mean(SM_ACTIVE),
        "achieved_occupancy": totals.achieved_occupancy,
        "active_warps": totals.active_warps,
        "warp_fill": totals.mean(SM_OCCUPANCY),
        "tensor_active": totals.mean(TENSOR_ACTIVE),
        "flop_util": totals.flop_util,
        "dram_active": totals.mean(DRAM_ACTIVE),
        "power_w": totals.mean(POWER),
        "coverage": totals.coverage,
        "verdict": judge(totals),
    }


class Dated(Struct, kw_only=True):
    """The period that was really summed. An open end is null."""

    since: datetime | None
    until: datetime | None


class RankedRow(Figures, kw_only=True):
    name: str | None
    gpu_hours_share: float
    user: str | None  # null when unknown, or when there are several
    team: str | None
    shared: bool
    sources: list[str]
    origins: list[Origin]


class Unjudged(Struct):
    model: str | None
    cause: str
    gpu_hours: float


class Ranking(Dated, kw_only=True):
    by: Grouping
    below: float | None
    gpu_hours: float  # all that the filters select, held or not
    held_gpu_hours: float
    # Of the held hours, as far as each was measured.
    busy_gpu_hours: float | None
    sm_active_gpu_hours: float | None
    warp_active_gpu_hours: float | None
    unjudged_gpu_hours: float
    unjudged: list[Unjudged]
    origins: list[Origin]
    total: int
    rows: list[RankedRow]
    idle_above_threshold: list[RankedRow]
    # Rows under the threshold that are left out of the default list, since the hardware is their limit.
    saturated_total: int
    saturated_gpu_hours: float
    saturated: list[RankedRow]  # the largest


class Point(Figures, kw_only=True):
    time: datetime
    gpus: float  # held, on average over the step
    means: dict[str, float | None]


class WorkflowDetail(Figures, kw_only=True):
    name: str
    since: datetime | None
    until: datetime | None
    users: list[str]
    teams: list[str]
    packages: list[str]
    models: list[str]
    shared: bool
    sources: list[str]
    origins: list[Origin]
    means: dict[str, float | None]
    io: InputOutput | None
    likely_cause: Starvation | None  # of an `underfed` verdict
    waste: Recoverable
    currency: str | None
    cause: WasteCause | None  # null if nothing is recoverable
    action: str | None
    advice: list[Advice]
    changes: list[Change]  # in the period
    step_s: int
    series: list[Point]


class Comparison(Struct, kw_only=True):
    name: str
    before_period: Dated
    after_period: Dated
    before: Figures
    after: Figures
    change: dict[str, float | None]  # after minus before
    saving: Saving | None  # null if either side held no GPU
    origins: list[Origin]


class Job(Figures, kw_only=True):
    job: str
    alias: str | None
    cluster: str | None
    scheduler: str | None
    workflow: str
    user: str | None
    team: str | None
    package: str | None
    hosts: list[str]
    first_seen: datetime | None
    last_seen: datetime | None
    running: bool
    traceable: bool
    shared: bool
    origins: list[Origin]


class Jobs(Dated, kw_only=True):
    total: int
    rows: list[Job]


class XidEvent(Struct):
    time: datetime
    gpu: str
    code: int
    severity: Literal["job", "warning", "failed"] = "warning"  # `job`: a job usually causes it itself
    meaning: str = ""


class Host(Struct, kw_only=True):
    host: str
    cluster: str | None
    state: HostState
    origin: Origin
    last_seen: datetime | None
    version: str | None
    clock_skew_s: float | None
    gpus: list[GpuStatus]
    health: list[Health]
    xids: list[XidEvent]


class Hosts(Struct):
    total: int
    rows: list[Host]
