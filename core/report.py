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

    name: str  # The kernel's full name, demangled
    short_name: str  # A name that no other kernel of its trace has
    # `matrix`, `attention`, `elementwise`, `communication` or `other` (null if not recorded)
    kind: str | None = None
    total_us: float  # Microseconds of all its runs
    count: int  # How often it ran
    step_us: float | None = None  # Its microseconds in the mean timed step (null without timed steps)
    step_count: float | None = None  # Its runs in the mean timed step (null without timed steps)
    blocks: float | None = None  # Blocks in its mean launch (null without launch geometry)
    communication: bool = False  # Whether it is a collective, whose time includes waiting for other ranks
    operator: str | None = None  # The operator that launched most of its time (null if unknown)
    # The most that its grid, registers and shared memory allow (occupancy from 0 to 1; null without launch geometry)
    occupancy: float | None = None
    # The share of SMs that its grid can cover (0 to 1; null without launch geometry)
    sm_fill: float | None = None
    # SM efficiency during its runs (0 to 1; null unless whole counter samples fall inside them)
    measured_sm_efficiency: float | None = None
    measured_active_warps: float | None = None  # Warps on the average SM during its runs (null likewise)


class Operator(Struct, kw_only=True):
    """Every run of one operator or annotation on the host."""

    name: str  # The name of the operator or annotation
    total_us: float  # Microseconds of all its runs, with the operators that it calls
    self_us: float  # Time in the operator itself, without the operators that it calls (microseconds)
    count: int  # As in Kernel
    threads: int = 1  # How many threads ran it

    def share(self, window_us: float) -> float:
        """Return its self time as a share of the time of the threads that ran it."""
        return min(1, self.self_us / self.threads / window_us) if window_us else 0


class OperatorRate(Struct, kw_only=True):
    """Every call of one matrix, convolution or attention operator with one shape, on one GPU."""

    name: str  # The operator's name
    kind: str  # Whether it is a matrix product, a convolution or attention
    shape: str  # Its sizes, in words
    precision: str | None  # The number format that it computed in (null if unknown)
    causal: bool  # Whether it is causal attention. If so, `tflop_s` leaves out the masked part of `flops`
    count: int  # As in Kernel
    total_us: float  # Microseconds of all the kernels that it launched
    flops: float  # Floating-point operations of one call, as torch counts them
    # Bytes of one call, reading each input and writing each output once (null if unknown)
    bytes: float | None
    tflop_s: float  # The TFLOP/s that it reached
    gb_s: float | None  # The GB/s that `bytes` amounts to (null if that is)
    peak_tflop_s: float | None  # The data sheet's TFLOP/s for this precision (null if unknown)
    peak_gb_s: float | None  # The data sheet's memory bandwidth, in GB/s (null if unknown)
    compute_share: float | None  # `tflop_s` as a share of its peak (null without one)
    # `gb_s` as a share of its peak. Data that stays in cache can pass 1 (null without both)
    bandwidth_share: float | None


class Collective(Struct, kw_only=True):
    """Every run of one kind of collective with one size and group, on one GPU."""

    kind: str  # Such as `all_reduce` or `reduce_scatter`
    bytes: int | None  # The size of one run's message (null if not recorded)
    group: str | None  # The process group (null if not recorded)
    group_size: int | None  # How many ranks that has (null if not recorded)
    count: int  # As in Kernel
    total_us: float  # As in Kernel
    exposed_us: float  # The microseconds of those with no compute beside them
    # Bus bandwidth of the mean run, which includes waiting for other ranks, in GB/s (null without the sizes)
    bus_gb_s: float | None
    best_bus_gb_s: float | None  # The same of the quickest run


class Usage(Struct, kw_only=True):
    """Where a stretch of one GPU's time went.

    span = busy + idle
    busy = compute + exposed_communication + exposed_copy
    idle = stall + launch_gap + other_idle, and host_late = stall + launch_gap
    """

    start_us: float  # Where the stretch begins, in microseconds from the start of the recording
    span_us: float  # Its length, in microseconds
    busy_us: float  # Microseconds with a kernel, copy or collective running
    idle_us: float  # Microseconds with none
    compute_us: float  # Microseconds with a kernel running, other than a collective
    copy_us: float  # Microseconds with a memory copy or fill running
    exposed_copy_us: float  # The part of those with no kernel beside it
    communication_us: float  # Microseconds with a collective running, which includes waiting for ranks
    exposed_communication_us: float  # The part of those with no compute beside it
    host_late_us: float  # Idle microseconds before the host had launched the next work
    stall_us: float  # The part of `host_late_us` in pieces of 1 ms or more
    launch_gap_us: float  # The part of `host_late_us` in shorter pieces
    other_idle_us: float  # Idle microseconds that the trace does not put on the host
    # SM efficiency, estimated from launch geometry (0 to 1; null unless 90% of kernel time has that)
    sm_efficiency: float | None
    occupancy: float | None  # Mean occupancy while kernels ran, estimated likewise (0 to 1, or null)
    active_warps: float | None  # Warps on the average SM over the stretch, estimated likewise (or null)
    # SM efficiency from counter tracks (0 to 1; null unless they cover over half the stretch)
    measured_sm_efficiency: float | None
    measured_active_warps: float | None  # Warps on the average SM, from counter tracks (null likewise)


class Device(Usage, kw_only=True):
    """One GPU of one trace, from its first event to its last. `window` covers the whole recording."""

    device: int  # The GPU's number in its trace
    name: str | None  # The GPU's model (null if the trace does not say)
    trace: int = 0  # An index into the report's `traces`
    rank: int | None = None  # As in Recording
    window: Usage  # The same times over the whole recording
    kernel_count: int  # How many kernels ran
    memcpy_count: int  # How many memory copies ran
    memset_count: int  # How many memory fills ran
    comm_kernel_count: int  # How many of the kernels were collectives
    kernel_sum_us: float  # The kernels' microseconds added up, so that overlapping ones each count
    top_kernels: list[Kernel]  # Up to 200 kernels, longest total first
    class_us: dict[str, float] = {}  # Microseconds added up by class of kernel, with copies
    account_us: dict[str, float] = {}  # All microseconds of the time judged, by where they went
    step_account_us: dict[str, float] = {}  # The same for the mean timed step (empty without timed steps)
    timed: Usage | None = None  # The same times over the timed steps (null without any)
    # Up to 100 operators' rates, longest total first (empty without recorded shapes)
    operators: list[OperatorRate] = []
    collectives: list[Collective] = []  # Up to 100 collectives, longest total first
    # What the host ran in the longest gap for which it was not late (null if unknown)
    longest_idle_in: str | None = None


class Finding(Struct, kw_only=True):
    pattern: str  # What kind of problem it is, such as `cpu_bound`. docs/analyze.md lists them
    evidence: str  # What was measured, in words
    figures: dict[str, float] = {}  # The evidence's numbers, by name
    blame: str  # The operator, kernel or annotation to look at
    # The user's function, as `train.py(41): route` (null unless the trace's stacks show it)
    source: str | None = None
    start_us: float  # Where to look, in microseconds from the start of the recording
    end_us: float  # The end of that place
    fix: str  # What to do, in words
    max_saving_us: float  # An upper bound. Findings overlap, so their savings do not add up (microseconds)
    max_saving_share: float  # That bound as a share of the time judged (0 to 1)
    device: int | None = None  # The GPU's number in its trace (null if it is not of one GPU)
    trace: int = 0  # As in Device
    rank: int | None = None  # As in Recording


class Recording(Struct, kw_only=True):
    """What one trace file covers."""

    file: str  # The file's name, or what stands for it
    rank: int | None = None  # The rank that was traced (null if unknown)
    world_size: int | None = None  # How many ranks the job has (null if unknown)
    events: int  # How many events were read
    window_us: float  # The length of the recording, in microseconds
    start_unix_ns: int | None = None  # Its start, in Unix nanoseconds (null if unknown)
    captured: bool = False  # Whether warpwatch recorded it, so that it is judged over the whole window
    steps: float | None = None  # How many steps it covers (null if nothing marks them)
    step_us: float | None = None  # The mean length of the timed steps, in microseconds (null without any)
    step_spread_us: float | None = None  # Their standard deviation (null if too few were timed)
    timed_steps: int | None = None  # How many steps were timed (null if unknown)
    warm_up_steps: int = 0  # How many were left out of the timing as warm-up
    step_kinds: dict[str, int] = {}  # How often each of an inference engine's batches came, by its mark
    truncated: bool = False  # Whether the file was cut short. Its whole events were read
    damaged_metadata: bool = False  # Whether some of its metadata could not be read
    repaired_events: int = 0  # Events that were not valid, and were repaired
    dropped_events: int = 0  # Events that could not be, and were left out
    dropped_bytes: int = 0  # The size of what was left out
    top_operators: list[Operator] = []  # What the host ran, longest self time first
    host_collectives: list[Operator] = []  # Collectives that the CPU ran, as Gloo's are
    outside_operators_us: float | None = None  # Without GPU work, the time in which no thread ran an operator
    outside_source: str | None = None  # The user's function that ran most of that time, if there are stacks


class Report(Struct, kw_only=True):
    """A diagnosis of one or more traces.

    `verdict` is the first finding's pattern, `healthy`, `inconclusive`, or None without GPU work.
    """

    # The first finding's pattern, `healthy` or `inconclusive` (null with no finding and no GPU work)
    verdict: str | None
    summary: str  # The diagnosis, in a few sentences
    findings: list[Finding] = []  # What is wrong, with the largest saving first
    devices: list[Device] = []  # Each GPU that did work
    traces: list[Recording] = []  # Each file that was read
    notes: list[str] = []  # What limits the diagnosis, in words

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
