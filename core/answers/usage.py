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
    gpu_hours: float  # Time held, used or not. A MIG slice or a shared GPU counts its share
    # Measured GPU hours × (1 − SM efficiency): the time that SMs sat empty (null if none was measured)
    idle_gpu_hours: float | None
    # Share of time with any kernel running, however small. nvidia-smi shows this (0 to 1; null if not measured)
    gpu_util: float | None
    # Share of time in which the average SM had at least one warp (0 to 1; null if not measured)
    sm_efficiency: float | None
    # How full an SM's warp slots were while it was active (0 to 1; null if not measured, or never active)
    achieved_occupancy: float | None
    # Warps on the average SM over all the time held. An SM holds 32, 48 or 64 (null if not measured)
    active_warps: float | None
    # Active warps as a share of what an SM holds. The ranking's threshold is 12.5% (0 to 1; null if not measured)
    warp_fill: float | None
    tensor_active: float | None  # Tensor core activity as a share of peak (0 to 1; null if not measured)
    # An estimate of the share of peak FLOP/s: tensor activity × clock / rated clock (0 to 1; null if unknown)
    flop_util: float | None
    dram_active: float | None  # GPU memory bandwidth as a share of peak (0 to 1; null if not measured)
    power_w: float | None  # Mean watts for each GPU (null if not measured)
    # Share of the GPU hours for which SM counters were read (0 to 1; null without GPU hours)
    coverage: float | None
    verdict: Verdict  # What the counters say of this time. docs/metrics.md gives the rule of each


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

    since: datetime | None  # The start of the period that was summed (null if it is open)
    until: datetime | None  # Its end, not included (null if it is open)


class RankedRow(Figures, kw_only=True):
    name: str | None  # The name of the workflow, or other group (null for the time that has none)
    gpu_hours_share: float  # Its share of all GPU hours in the period and filters, held or not (0 to 1)
    user: str | None  # The user (null if unknown, or if there are several)
    team: str | None  # The team (null if unknown, or if there are several)
    shared: bool  # Whether any of the time was on a MIG instance, or on a GPU with several holders
    sources: list[str]  # Where the readings came from, such as `gpm`, `cupti`, `dcgm` or `nvml`
    origins: list[Origin]  # As in Ranking


class Unjudged(Struct):
    model: str | None  # As in JobGpuRow
    cause: str  # Why there were no SM counters, such as `unsupported`, `no_permission` or `no_counters`
    gpu_hours: float  # GPU hours held without them


class Ranking(Dated, kw_only=True):
    by: Grouping  # What each row sums up
    below: float | None  # The warp fill that the rows are under (0 to 1; null with `all`)
    gpu_hours: float  # All GPU hours that the filters select, held or not
    held_gpu_hours: float  # Those that jobs held, used or not
    # Held GPU hours × GPU utilisation, as far as that was measured (null if never)
    busy_gpu_hours: float | None
    # Held GPU hours × SM efficiency, as far as that was measured (null if never)
    sm_active_gpu_hours: float | None
    # Held GPU hours × warp fill, as far as that was measured (null if never)
    warp_active_gpu_hours: float | None
    # Held GPU hours without SM counters, except where utilisation alone proves a group low
    unjudged_gpu_hours: float
    unjudged: list[Unjudged]  # Those hours by model and cause, largest first
    origins: list[Origin]  # Whether the data came from daemons, an import, a replayed file or a simulation
    total: int  # How many rows there are on all pages
    rows: list[RankedRow]  # A page of groups, in the order of `sort`
    # Of the groups that are not under the threshold, the three with most idle GPU hours
    idle_above_threshold: list[RankedRow]
    # Groups under the threshold that are left out, since the hardware is their limit (0 with `all` or `verdict`)
    saturated_total: int
    saturated_gpu_hours: float  # The GPU hours that those held
    saturated: list[RankedRow]  # The three largest of them


class Point(Figures, kw_only=True):
    time: datetime  # The start of the step
    gpus: float  # GPUs held, on average over the part of the step in which the workflow ran
    means: dict[str, float | None]  # As in WorkflowDetail


class WorkflowDetail(Figures, kw_only=True):
    name: str  # The workflow's name
    since: datetime | None  # As in Dated
    until: datetime | None  # As in Dated
    users: list[str]  # The users who ran it in the period
    teams: list[str]  # Their teams
    packages: list[str]  # The images or Python environments that it ran in
    models: list[str]  # The GPU models that it ran on
    shared: bool  # As in RankedRow
    sources: list[str]  # As in RankedRow
    origins: list[Origin]  # As in Ranking
    # Each further metric's mean for one GPU. Those whose name gives no unit run from 0 to 1, except `ipc` (null if not
    # measured)
    means: dict[str, float | None]
    io: InputOutput | None  # What it read and wrote (null if its load on the host was not measured)
    # What most likely keeps its GPUs waiting (null unless it is `underfed` and something stands out)
    likely_cause: Starvation | None
    waste: Recoverable  # Its hours by state, and their cost
    currency: str | None  # As in Waste
    # Why most of its recoverable hours were lost (null if little or nothing is recoverable, or a fix has ended it)
    cause: WasteCause | None
    action: str | None  # What to do about that cause, in words (null without one)
    advice: list[Advice]  # Further ways to save, where the figures show any
    changes: list[Change]  # Fixes and regressions that began in the period, largest first
    step_s: int  # Seconds that each point of `series` covers
    series: list[Point]  # A point for each step in which it held a GPU, oldest first


class Comparison(Struct, kw_only=True):
    name: str  # As in WorkflowDetail
    before_period: Dated  # The period before the change
    after_period: Dated  # The period after it
    before: Figures  # The figures of the first period
    after: Figures  # The figures of the second
    change: dict[str, float | None]  # Each figure after, minus the same before (null if either is)
    saving: Saving | None  # What the change saved (null if either side held no GPU)
    origins: list[Origin]  # As in Ranking


class Job(Figures, kw_only=True):
    job: str  # The job's id
    alias: str | None  # The id that people type, where it differs, such as `48220_7` (else null)
    cluster: str | None  # The cluster (null if it has no name)
    scheduler: str | None  # What started it, such as `slurm` (null if unknown)
    workflow: str  # The workflow under which it held most GPU time
    user: str | None  # Whose job it is (null if unknown)
    team: str | None  # As in RankedRow
    package: str | None  # Its image or Python environment (null if unknown, or if there are several)
    hosts: list[str]  # The hosts that it ran on in the period
    first_seen: datetime | None  # When the job was first seen
    last_seen: datetime | None  # When it was last seen
    running: bool  # Whether it runs now, as far as its hosts have reported
    traceable: bool  # Whether it runs with the probe, so that a trace shows its GPU work
    shared: bool  # As in RankedRow
    origins: list[Origin]  # As in Ranking


class Jobs(Dated, kw_only=True):
    total: int  # As in Ranking
    rows: list[Job]  # A page of jobs, with the most GPU hours first


class XidEvent(Struct):
    time: datetime  # When the driver reported it
    gpu: str  # As in Xid
    code: int  # As in Xid
    # What it makes of its host's state for a day. `job` leaves that alone, since a job usually causes it
    severity: Literal["job", "warning", "failed"] = "warning"
    meaning: str = ""  # What the code stands for, in words


class Host(Struct, kw_only=True):
    host: str  # The host's name
    cluster: str | None  # As in Job
    state: HostState  # How it is doing. docs/operating.md gives the rule of each
    origin: Origin  # Whether it is known from a daemon, an import, a replayed file or a simulation
    last_seen: datetime | None  # When its daemon last reported (null if none has)
    version: str | None  # The daemon's release (null if unknown)
    # Seconds by which its clock is ahead of the server's (negative if behind; null if unknown)
    clock_skew_s: float | None
    gpus: list[GpuStatus]  # Its GPUs and MIG instances, as last reported
    health: list[Health]  # What its collectors last said, followed by the faults that the server sees
    xids: list[XidEvent]  # Up to 20 driver errors of the last week, newest first


class Hosts(Struct):
    total: int  # As in Ranking
    rows: list[Host]  # A page of hosts, with those that need attention first
