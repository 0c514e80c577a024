"""A trace's diagnosis, as `analyze --json` and the API give it.

Times are microseconds. A `start_us` or `end_us` counts from the start of its trace's recording window.
Fractions run from 0 to 1, and what a trace cannot tell is None.
"""

import os

from msgspec import Struct

TITLES = {
    "tiny_memcpys": "Tiny memory copies",
    "cpu_bound": "CPU-bound",
    "few_blocks": "Too few blocks",
    "dominant_kernel": "One kernel dominates",
    "too_little_work": "Too little work per kernel",
    "communication_bound": "Communication-bound",
    "straggler": "Straggler",
    "healthy": "Healthy",
    "inconclusive": "Inconclusive",
    None: "No GPU verdict",
}


class Kernel(Struct, kw_only=True):
    """Every run of one kernel on one GPU."""

    name: str
    short_name: str
    total_us: float
    count: int
    communication: bool = False  # if so, its time includes waiting for other ranks
    operator: str | None = None  # the one that launched most of its time
    occupancy: float | None = None  # a ceiling, from launch geometry
    sm_fill: float | None = None  # the share of SMs that its grid can cover
    measured_sm_efficiency: float | None = None
    measured_active_warps: float | None = None


class Operator(Struct, kw_only=True):
    """Every run of one operator or annotation on the host."""

    name: str
    total_us: float
    self_us: float
    count: int


class Usage(Struct, kw_only=True):
    """Where a stretch of one GPU's time went.

    span = busy + idle
    busy = compute + exposed_communication + exposed_copy
    idle = stall + launch_gap + other_idle, and host_late = stall + launch_gap
    """

    start_us: float
    span_us: float
    busy_us: float
    idle_us: float
    compute_us: float
    copy_us: float
    exposed_copy_us: float
    communication_us: float
    exposed_communication_us: float
    host_late_us: float
    stall_us: float
    launch_gap_us: float
    other_idle_us: float
    sm_efficiency: float | None  # these three are estimated from launch geometry
    occupancy: float | None
    active_warps: float | None
    measured_sm_efficiency: float | None  # and these two come from counter tracks
    measured_active_warps: float | None


class Device(Usage, kw_only=True):
    """One GPU of one trace, from its first event to its last. `window` covers the whole recording."""

    device: int
    name: str | None
    trace: int = 0  # an index into Report.traces
    rank: int | None = None
    window: Usage
    kernel_count: int
    memcpy_count: int
    memset_count: int
    comm_kernel_count: int
    kernel_sum_us: float
    top_kernels: list[Kernel]  # up to 200, longest total first


class Finding(Struct, kw_only=True):
    pattern: str
    evidence: str
    figures: dict[str, float] = {}  # the evidence's numbers
    blame: str  # an operator, kernel or annotation
    start_us: float  # the place to look at
    end_us: float
    fix: str
    max_saving_us: float  # findings overlap, so never add these
    max_saving_share: float  # of the time judged
    device: int | None = None
    trace: int = 0
    rank: int | None = None


class Recording(Struct, kw_only=True):
    """What one trace file covers."""

    file: str
    rank: int | None = None
    world_size: int | None = None
    events: int
    window_us: float
    start_unix_ns: int | None = None
    captured: bool = False  # by warpwatch, and so judged over the whole window
    steps: float | None = None  # how many it covers; None when nothing marks them
    step_us: float | None = None  # their mean length
    truncated: bool = False
    damaged_metadata: bool = False
    repaired_events: int = 0
    dropped_events: int = 0
    dropped_bytes: int = 0
    top_operators: list[Operator] = []  # longest self time first
    host_collectives: list[Operator] = []  # run by the CPU, as Gloo's are


class Report(Struct, kw_only=True):
    """A diagnosis of one or more traces.

    `verdict` is the first finding's pattern, `healthy`, `inconclusive`, or None without GPU work.
    """

    verdict: str | None
    summary: str
    findings: list[Finding] = []
    devices: list[Device] = []
    traces: list[Recording] = []
    notes: list[str] = []

    def judged(self, device: Device) -> Usage:
        """Return the stretch of a GPU's time that the findings speak of."""
        return device.window if self.traces[device.trace].captured else device

    def place(self, trace: int, device: int | None) -> str:
        """Name a GPU so that it differs from the report's others, as "rank 3". Empty if there is just one."""
        recording, parts = self.traces[trace], []
        if len(self.traces) > 1:
            if recording.rank is not None and sum(t.rank == recording.rank for t in self.traces) == 1:
                parts.append(f"rank {recording.rank}")
            else:
                one_folder = len({os.path.dirname(t.file) for t in self.traces}) == 1
                parts.append(os.path.basename(recording.file) if one_folder else recording.file)
        if device is not None and sum(gpu.trace == trace for gpu in self.devices) > 1:
            parts.append(f"GPU {device}")
        return " ".join(parts)


class Change(Struct, kw_only=True):
    name: str
    before_us: float | None
    after_us: float | None


class KernelChange(Change, kw_only=True):
    short_name: str
    before_count: float | None
    after_count: float | None


class Comparison(Struct, kw_only=True):
    """Two reports side by side. Figures are means over GPUs, for each `per`: a step or a whole trace."""

    summary: str
    per: str
    speedup: float | None  # of a step
    times: list[Change]
    kernels: list[KernelChange]  # largest change first; operators where there is no GPU work
    fixed: list[str]  # patterns
    remaining: list[str]
    introduced: list[str]
    before: Report
    after: Report
