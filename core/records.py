"""What collectors report about one host. Unknown is `None` for a number and "" for a name."""

from typing import Literal

from msgspec import Struct

Source = Literal["gpm", "cupti", "dcgm", "nvml"]

# Why a sample has no SM counters.
Cause = Literal[
    "", "unsupported", "no_permission", "counters_busy", "paused", "starting", "suspect", "gpu_error"
]


class Gpu(Struct, frozen=True, kw_only=True):
    """A whole GPU or one MIG instance. A GPU in MIG mode appears only as its parts."""

    uuid: str
    index: int
    minor: int | None = None
    model: str = ""
    max_warps: int = 64
    sm_count: int | None = None
    share: float = 1.0  # of the physical GPU
    parent: str = ""  # a MIG instance's physical GPU
    instance: int | None = None  # its GPU instance id


class Reading(Struct, gc=False):
    """One GPU's means over one sampling interval. Fractions run from 0 to 1."""

    gpu_util: float | None = None
    sm_active: float | None = None
    sm_occupancy: float | None = None  # per elapsed cycle
    tensor_active: float | None = None
    dram_active: float | None = None
    power_w: float | None = None
    memory_used_mib: float | None = None
    fp64_active: float | None = None
    fp32_active: float | None = None
    fp16_active: float | None = None
    ipc: float | None = None
    pcie_tx_mib_s: float | None = None
    pcie_rx_mib_s: float | None = None
    nvlink_tx_mib_s: float | None = None
    nvlink_rx_mib_s: float | None = None
    temperature_c: float | None = None
    sm_clock_mhz: float | None = None
    throttled: float | None = None  # 1 while power or heat holds the clocks down


class JobLoad(Struct, gc=False):
    """What a whole job asks of one host's CPUs and storage, as means over one interval."""

    read_mib_s: float | None = None  # only 0.1.0 measured these two, which count pipes
    write_mib_s: float | None = None
    disk_read_mib_s: float | None = None  # that reached a block device
    disk_write_mib_s: float | None = None
    cpu_cores: float | None = None
    cpu_saturation: float | None = None  # how close the job is to its CPU limit, 0 to 1
    io_pressure: float | None = None  # share of time with a task stalled on I/O
    network_fs: float | None = None  # 1 while it uses a filesystem that block counters miss
    io_wait: float | None = None  # share of samples with a thread that waits for I/O
    worker_busy: float | None = None  # how busy its workers are, or its GPUs' busiest threads if more


class GpuProcess(Struct, frozen=True, gc=False):
    pid: int
    sm_util: float | None = None  # only a weight between the processes of one GPU


class GpuSample(Struct, kw_only=True):
    """One GPU at one tick. A GPU that does not answer still gets one, with an empty reading."""

    gpu: Gpu
    source: Source
    reading: Reading
    cause: Cause = ""
    processes: tuple[GpuProcess, ...] | None = ()  # None when they could not be listed
    throttle_reasons: tuple[str, ...] = ()
    xids: tuple[int, ...] = ()  # new since the last sample


class Owner(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """Who GPU time is charged to. A job is keyed by cluster, `job` and user."""

    cluster: str = ""  # The cluster (empty if it has no name)
    scheduler: str = ""  # What started the job, such as `slurm` (empty if unknown)
    job: str = ""  # The job's id (empty if it has none)
    alias: str = ""  # The id that people type, where it differs, such as `48220_7`
    workflow: str = ""  # The name that runs of the same work share (empty for time that nobody holds)
    user: str = ""  # The user's name (empty if unknown)
    team: str = ""  # The team (empty if unknown)
    package: str = ""  # The image or Python environment (empty if unknown)


NOBODY = Owner()
UNATTRIBUTED = Owner(workflow="(unattributed)")


class Holder(Struct, frozen=True):
    """One owner's part of a GPU. The shares of a GPU's holders sum to one."""

    owner: Owner
    share: float = 1.0
    pids: tuple[int, ...] = ()  # its processes on that GPU; none for an unused allocation
    cgroup: str = ""  # the folder of the cgroup that holds this job and nothing else


class Health(Struct, kw_only=True):
    """A collector's own account of its last run. `no_data` is not a failure."""

    collector: str  # The part of the daemon, or the check of the server, that says this
    state: Literal["ok", "no_data", "warning", "failed"]  # How its last run went
    detail: str = ""  # The cause and the remedy, in words
    duration_ms: float = 0.0  # Milliseconds that the run took
