"""What each figure and verdict means, in the words that pages show beside it."""

from typing import NamedTuple

from ..core.answers import meanings
from ..core.answers.caches import CacheFigures, Caches
from ..core.answers.job import JobDetail
from ..core.answers.job_load import InputOutput
from ..core.answers.usage import Figures, RankedRow
from ..core.answers.waste import Recoverable, Waste
from ..core.display import percent
from ..core.figures import states, verdicts
from ..core.io_report import DeviceIo, Direction
from ..core.report import Finding, Kernel, Operator
from ..core.wire.tracing import FleetKernel


class Term(NamedTuple):
    label: str
    meaning: str


class FieldTerm(NamedTuple):
    """A figure that the API gives too, explained by the comment on its field."""

    label: str
    kind: type
    field: str

    @property
    def meaning(self) -> str:
        return meanings.meaning(self.kind, self.field)


TERMS = {
    "gpu_hours": FieldTerm("GPU hours", Figures, "gpu_hours"),
    "held_gpu_hours": FieldTerm("Held h", Recoverable, "gpu_hours"),
    "cost": Term("Cost", "Of the held hours that have a price. With ≥, some have none."),
    "recoverable_gpu_hours": FieldTerm("Recoverable h", Recoverable, "recoverable_gpu_hours"),
    "recoverable_cost": FieldTerm("Recoverable cost", Recoverable, "recoverable_cost"),
    "recoverable_share": Term("Recoverable share", "Recoverable hours as a share of those held."),
    "unused_gpu_hours": Term("Unused h", "GPU hours in which nothing ran. All are recoverable."),
    "hung_gpu_hours": FieldTerm("Hung h", Recoverable, "hung_gpu_hours"),
    "underfed_estimate": FieldTerm("Underfed~ h", Recoverable, "estimated_gpu_hours"),
    "unallocated_gpu_hours": FieldTerm("Unallocated h", Waste, "unallocated_gpu_hours"),
    "peak_memory_mib": FieldTerm("Peak memory", JobDetail, "peak_memory_mib"),
    "gpu_hours_share": FieldTerm("Share", RankedRow, "gpu_hours_share"),
    "idle_gpu_hours": FieldTerm("Idle hours", Figures, "idle_gpu_hours"),
    "gpu_util": FieldTerm("GPU util", Figures, "gpu_util"),
    "sm_efficiency": FieldTerm("SM efficiency", Figures, "sm_efficiency"),
    "achieved_occupancy": FieldTerm("Occupancy", Figures, "achieved_occupancy"),
    "active_warps": FieldTerm("Active warps", Figures, "active_warps"),
    "warp_fill": FieldTerm("Warp fill", Figures, "warp_fill"),
    "tensor_active": FieldTerm("Tensor", Figures, "tensor_active"),
    "flop_util": FieldTerm("FLOP util (est.)", Figures, "flop_util"),
    "dram_active": FieldTerm("DRAM", Figures, "dram_active"),
    "power_w": FieldTerm("Power", Figures, "power_w"),
    "coverage": FieldTerm("Coverage", Figures, "coverage"),
    "verdict": Term("Verdict", "What the counters say. Point at a verdict for its rule."),
    "installed": Term("Installed", "All GPU time that daemons reported, held by a job or not."),
    "allocated": Term("Allocated", "GPU time held by a job, used or not."),
    "busy": Term("Busy", "Allocated time with any kernel running: GPU hours × GPU util."),
    "sm_active": Term("SMs active", "Allocated time weighted by the share of SMs that had work."),
    "warp_active": Term(
        "Warps active", "Allocated time weighted by the share of warp slots that were filled."
    ),
    "disk_read": FieldTerm("From disk", InputOutput, "disk_read_bytes"),
    "disk_written": FieldTerm("To disk", InputOutput, "disk_write_bytes"),
    "cpu_cores": Term("CPU cores", "Cores in use for each GPU."),
    "io_pressure": Term("I/O pressure", "Share of time with a task of the job stalled on I/O."),
    "lookups": FieldTerm("Lookups", CacheFigures, "lookups"),
    "l1_hit_rate": FieldTerm("L1 hits", CacheFigures, "l1_hit_rate"),
    "dram_hit_rate": FieldTerm("DRAM hits", CacheFigures, "dram_hit_rate"),
    "l2_hit_rate": FieldTerm("L2 hits", CacheFigures, "l2_hit_rate"),
    "ssd_hit_rate": FieldTerm("SSD hits", CacheFigures, "ssd_hit_rate"),
    "overall_hit_rate": FieldTerm("Overall", CacheFigures, "overall_hit_rate"),
    "miss_time_share": FieldTerm("Miss time", Caches, "miss_time_share"),
    "miss_curve": Term(
        "Miss ratio by cache size", "Estimated for an LRU cache, from a sample of the job's own keys."
    ),
    "lagging": Term(
        "Idle ranks",
        "GPUs or hosts at under a quarter of the SM efficiency, or else utilisation, of their job's busiest.",
    ),
    "span": Term(
        "Time judged", "The whole recording for a capture; first to last GPU event for an imported file."
    ),
    "gpu_busy": Term("Busy", "Share of the time with a kernel, copy or collective running."),
    "compute": Term("Compute", "A kernel was running, other than a collective."),
    "exposed_communication": Term(
        "Communication", "Only a collective was running. This includes waiting for ranks."
    ),
    "exposed_copy": Term("Copies", "Only a memory copy or fill was running."),
    "stall": Term("Host stalls", "The GPU had nothing queued for a long stretch, waiting for the CPU."),
    "launch_gap": Term(
        "Launch gaps", "Short waits between kernels, because the CPU launched the next too late."
    ),
    "other_idle": Term("Other idle", "Idle for a reason that the trace does not put on the host."),
    "saving": FieldTerm("Saves up to", Finding, "max_saving_us"),
    "kernel_occupancy": FieldTerm("Occupancy limit", Kernel, "occupancy"),
    "sm_fill": FieldTerm("SM fill", Kernel, "sm_fill"),
    "estimated_gpu_hours": FieldTerm("Est. GPU hours", FleetKernel, "estimated_gpu_hours"),
    "kernel_share": FieldTerm("Share", FleetKernel, "gpu_hours_share"),
    "self_time": FieldTerm("Self time", Operator, "self_us"),
    "queue_depth": Term(
        "Queue depth", "Requests issued to the device and not yet completed: mean and largest."
    ),
    "read_volume": FieldTerm("Read volume", DeviceIo, "read_volume_pct"),
    "sequential": FieldTerm("Sequential", Direction, "sequential_volume_pct"),
    "payload": Term("Usual size", "The most frequent request size, and its share of the requests."),
    "latency": Term("Latency p50 / p99", "From issue to completion."),
    "source": Term("Source", "Where SM counters come from: gpm, cupti or dcgm. With nvml there are none."),
    "xids": Term("Xids", "Driver error codes of the last week. NVIDIA's Xid catalogue explains each."),
}

VERDICTS = {
    "idle": Term(
        "Idle", f"Held but not used: GPU util and SM efficiency are under {percent(verdicts.IDLE)}."
    ),
    "partly_idle": Term(
        "Partly idle", "A fifth of its GPU hours or more were unused: some GPUs, or some of the time."
    ),
    "hung": Term("Hung", "For a fifth of its GPU hours or more it hung, or waited long for another rank."),
    "underfed": Term(
        "Underfed",
        f"SM efficiency is under {percent(states.EFFICIENT)}: the GPU waits for data, the CPU or small kernels.",
    ),
    "low_occupancy": Term(
        "Low occupancy",
        f"SMs have work, but under {percent(verdicts.LOW_WARP_FILL, 1)} of their warp slots are filled.",
    ),
    "saturated": Term(
        "Saturated",
        f"Tensor cores are at {percent(states.TENSOR_SATURATED)} of peak or more, or memory is at "
        f"{percent(states.DRAM_SATURATED)}. Few warps are then no waste.",
    ),
    "healthy": Term("Healthy", "SMs have work, and enough warps."),
    "unmeasured": Term("Unmeasured", "There are no SM counters, and GPU util alone proves nothing."),
}

STATES = {
    "working": Term(
        "Working", f"Efficiency was {percent(states.EFFICIENT)} or more, or the hardware was the limit."
    ),
    "underfed": Term("Underfed", "In use, but waiting for much of the time. A part of it is recoverable."),
    "hung": Term("Hung", "Busy, but moving no data: a hang, or a long wait for another rank."),
    "unused": Term("Unused", f"Utilisation and SM activity were under {percent(states.UNUSED)}."),
    "unknown": Term("Unknown", "There were no readings to judge by."),
}

WASTE_CAUSES = {
    "idle_gpus": Term("Idle GPUs", "Some of a job's GPUs were unused while its others worked."),
    "idle_job": Term("Idle job", "All of a job's GPUs were unused at once."),
    "hung": STATES["hung"],
    "underfed": STATES["underfed"],
}

CAUSES = {
    "no_counters": "no counters recorded",
    "unsupported": "no source of counters",
    "no_permission": "no permission to read counters",
    "counters_busy": "another profiler held the counters",
    "paused": "sampling was paused",
    "starting": "sampling was starting",
    "suspect": "implausible readings",
    "gpu_error": "the GPU did not answer",
}
