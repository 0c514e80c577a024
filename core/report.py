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
    "warm_up": "Warm-up",
    "host_sync": "Host syncs",
    "recompile": "Recompiling",
    "slow_copies": "Slow copies",
    "no_tensor_cores": "No tensor cores",
    "unfused": "Unfused kernels",
    "pipeline_bubble": "Pipeline bubble",
    "healthy": "Healthy",
    "inconclusive": "Inconclusive",
    None: "No GPU verdict",
}
# The parts of a GPU's time, which add up to all of it. In the first four it computes.
PARTS = {
    "matrix": "matrix kernels",
    "attention": "attention",
    "elementwise": "elementwise kernels",
    "other": "other kernels",
    "communication": "exposed communication",
    "copies": "exposed copies",
    "warm_up": "warm-up",
    "recompile": "recompiling",
    "host_sync": "idle after syncs",
    "stall": "host stalls",
    "launch_gap": "launch gaps",
    "other_idle": "other idle",
}
LOSSES = tuple(PARTS)[4:]


class Kernel(Struct, kw_only=True):
    """Every run of one kernel on one GPU."""

    name: str
    short_name: str  # no other kernel of its trace has the same
    kind: str | None = None  # matrix, attention, elementwise, communication or other
    total_us: float
    count: int
    step_us: float | None = None  # these two are means over the timed steps
    step_count: float | None = None
    blocks: float | None = None  # of its mean launch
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
    threads: int = 1  # that ran it

    def share(self, window_us: float) -> float:
        """Return its self time as a share of the time of the threads that ran it."""
        return min(1, self.self_us / self.threads / window_us) if window_us else 0


class OperatorRate(Struct, kw_only=True):
    """Every call of one matrix, convolution or attention operator with one shape, on one GPU."""

    name: str
    kind: str
    shape: str
    precision: str | None
    causal: bool  # if so, `tflop_s` leaves out the masked part of `flops`
    count: int
    total_us: float  # of all the kernels that it launched
    flops: float  # of one call, as torch counts them
    bytes: float | None  # of one call, reading each input and writing each output once
    tflop_s: float
    gb_s: float | None
    peak_tflop_s: float | None  # the data sheet's, for this precision
    peak_gb_s: float | None
    compute_share: float | None  # these two are of those peaks
    bandwidth_share: float | None


class Collective(Struct, kw_only=True):
    """Every run of one kind of collective with one size and group, on one GPU."""

    kind: str
    bytes: int | None
    group: str | None
    group_size: int | None
    count: int
    total_us: float
    exposed_us: float
    bus_gb_s: float | None  # of the mean run, which includes waiting for other ranks
    best_bus_gb_s: float | None  # of the quickest run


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
    class_us: dict[str, float] = {}  # summed lengths by kernel class, with copies
    account_us: dict[str, float] = {}  # the time judged, by `PARTS`
    step_account_us: dict[str, float] = {}  # the mean timed step, by `PARTS`
    timed: Usage | None = None  # the stretch of the timed steps
    operators: list[OperatorRate] = []  # up to 100, longest total first; needs recorded shapes
    collectives: list[Collective] = []  # up to 100, longest total first
    longest_idle_in: str | None = None  # what the host ran in the longest gap for which it was not late


class Finding(Struct, kw_only=True):
    pattern: str
    evidence: str
    figures: dict[str, float] = {}  # the evidence's numbers
    blame: str  # an operator, kernel or annotation
    source: str | None = None  # the user's function, as "train.py(41): route", if the trace has stacks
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
    step_us: float | None = None  # the mean length of those timed
    step_spread_us: float | None = None  # and their standard deviation
    timed_steps: int | None = None
    warm_up_steps: int = 0  # left out of the timing
    step_kinds: dict[str, int] = {}  # an inference engine's batches, by their marks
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
    within_spread: bool | None = None  # the change is no larger than steps vary anyway
    shapes_differ: bool | None = None  # so the two may not do the same work
    times: list[Change]
    kernels: list[KernelChange]  # largest change first; operators where there is no GPU work
    fixed: list[str]  # patterns
    remaining: list[str]
    introduced: list[str]
    before: Report
    after: Report
